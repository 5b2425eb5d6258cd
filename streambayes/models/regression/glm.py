"""One-pass fitting of generalised linear models, for logistic and Poisson regression.

A key keeps a normal approximation of its older rows, and a buffer of whole rows. A row that is
folded into the approximation is linearised where the fit stands then, and is wrong by as much as
the fit moves later. So rows wait in the buffer. When it is full the model is fitted, and the rows
whose predictor η is best known are folded in.

Answers come from a fresh fit to both parts, by Laplace's method, which leaves the state as it was.
A key also keeps a sample of its folded rows. If that shows that the fit has left the approximation
behind, as after a sudden change, the answer is from the sample, and is widened by its noise.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.linalg import row_norms, triangularise_known
from streambayes.distributions.multivariate.gaussian import Gaussian
from streambayes.distributions.normal import Normal
from streambayes.errors import UsageError
from streambayes.inference.compilation import (
    combine_rows,
    materialise,
    matmul,
    partition_largest,
)
from streambayes.inference.glm import AffineFrame, DesignRows, GlmPosterior, LossExpansion
from streambayes.inference.glm_sample import RowSample, SampleFit
from streambayes.models.core.buffer import Buffer
from streambayes.models.core.inputs import POSITIVE
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import if_proper
from streambayes.models.regression.base import RegressionModel
from streambayes.models.regression.feature_scales import FeatureScales
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, mask_tree, select_tree

_MIN_ROWS, _ROWS_PER_COEFFICIENT = 640, 8
_FOLDING_TOLERANCE, _FINAL_TOLERANCE = 0.5, 1e-3
_MIN_WEIGHT = 1e-300
_NEGLIGIBLE = 0.2
"""An error of the folded rows' expansion, in sds, that is not worth a fit to their sample."""


class FoldedRows(Pytree):
    """What is kept of the rows that were folded in, and the frame of the last fit."""

    scales: FeatureScales
    frame: AffineFrame
    folded: LossExpansion
    sample: RowSample


class GlmSummary(Pytree):
    """The buffered and the folded rows.

    Unlike other summaries it depends a little on the prior, through where rows were folded.
    """

    count: Numbers
    filled: Numbers
    fade: Numbers
    """The log of what all weights have been multiplied by since rows were last folded."""
    buffer: Buffer
    """Rows of features, offset, value and log weight. The notes are a `FoldedRows`."""


class GlmFit(NamedTuple):
    """A Laplace approximation. `frame` is centred at the mode and whitened, or NaN on a failure."""

    scales: FeatureScales
    frame: AffineFrame
    loc: Array
    root: Array
    """The coefficients' mode, and a root of their covariance."""
    log_evidence: Array
    failure: Array


class _Mode(NamedTuple):
    """A mode, with the two parts of its evidence: the diagonal of Laplace's root, and the loss."""

    frame: AffineFrame
    widths: Array
    loss: Array
    failure: Array


class GeneralisedLinearModel(RegressionModel):
    """Base of the models whose value depends on η = xᵀβ, with βⱼ ~ Normal(meanⱼ, sdⱼ²).

    Without `sd`, each slope has an sd of 5 for each standard deviation of its feature, and η at the
    features' means has an sd of 10. With no intercept, it is 10 for each root mean square.
    """

    sd: Numbers = None
    """The prior's sd for each coefficient. It is kept as 0 if it is not given."""

    tolerance: ClassVar[float] = 0.15
    failures: ClassVar[tuple[str, ...]] = (
        "the search for the mode did not converge",
        "later rows moved the fit too far from earlier ones",
    )
    added_fields: ClassVar[tuple[str, ...]] = ("buffer.notes.sample",)
    _likelihood: ClassVar[type[LossExpansion]]
    _trust: ClassVar[float] = 1.0
    """By how many of its own standard errors the sample must differ to overrule the expansion."""

    def __post_init__(self) -> None:
        if self.mean is not None and self.sd is None:
            raise UsageError("The prior has mean but no sd. Give sd too.")
        super().__post_init__()
        given = self.sd is not None
        self._set_fields(sd=self._per_coefficient("sd", 1, POSITIVE) * given)

    @property
    def capacity(self) -> int:
        """The rows in a full buffer. With fewer events than this, nothing has been folded."""
        return max(_MIN_ROWS, _ROWS_PER_COEFFICIENT * len(self.coefficient_names))

    @property
    def _kept_rows(self) -> int:
        return self.capacity * 3 // 10

    def empty(self) -> GlmSummary:
        width, size = len(self.features), len(self.coefficient_names)
        scales = FeatureScales.empty(width, self.intercept)
        sample = RowSample.empty(size, 2 ** int(np.log2(self.capacity)))
        notes = FoldedRows(scales, AffineFrame.identity(size), self._likelihood.empty(size), sample)
        buffer = Buffer(np.zeros((self.capacity, width + 3)), notes)
        return GlmSummary(np.zeros(()), np.zeros(()), np.zeros(()), buffer)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        past = self.summary
        fade = past.fade + jnp.log(jnp.maximum(weight, _MIN_WEIGHT))
        return past.replace(count=weight * past.count, fade=fade)

    @in_float64
    def posterior(self) -> Gaussian:
        fit = _fit(self)
        chol = triangularise_known(fit.root, jnp.isnan(fit.loc))
        return Gaussian._unchecked(loc=fit.loc, chol=chol)

    def predictor(self, features: Any) -> Normal:
        return Normal(*self._predictor_moments(features))

    def marginals(self) -> Marginals:
        return self.report()[0]

    def log_evidence(self) -> Array:
        return self.report()[1]

    def has_proper_prior(self) -> Array:
        return jnp.all(self.sd > 0)

    @in_float64
    def report(self) -> tuple[Marginals, Array, Array]:
        fit = _fit(self)
        marginals: Marginals = {self.coefficient_names: Normal(fit.loc, row_norms(fit.root))}
        return marginals, fit.log_evidence, fit.failure

    @in_float64
    def _observe_row(self, value: Numbers, features: Numbers, offset: Numbers) -> GlmSummary:
        """Append an event to the buffer, and fold the buffer if that fills it."""
        past = self.summary
        row = jnp.append(as_float64(features), as_float64(jnp.stack([offset, value, -past.fade])))
        full = past.filled + 1 == self.capacity
        return GlmSummary(
            past.count + 1,
            jnp.where(full, self._kept_rows, past.filled + 1),
            jnp.where(full, 0.0, past.fade),
            past.buffer.put(past.filled, row).revise_if(full, self._fold),
        )

    def _fold(self, buffer: Buffer) -> Buffer:
        """Fit the model, fold in a full buffer's best known rows, and return what is left."""
        scales, problem = self._make_posterior(buffer, True)
        result, _ = problem.find_mode(_FOLDING_TOLERANCE)
        frame = problem.frame.compose(result)
        white = matmul(frame.basis, problem.rows.design)
        weighted_variances = problem.rows.weights * combine_rows(jnp.ones(len(white)), white**2)
        order = partition_largest(lax.stop_gradient(weighted_variances), self._kept_rows)
        staying, leaving = (
            buffer.rows.at[part].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for part in (order[: self._kept_rows], order[self._kept_rows :])
        )
        rows = self._design_rows(scales, leaving, True)
        expansion = problem.folded.from_rows(rows, frame)
        folded = problem.folded.shift(result.point).rebase(result.basis) + expansion
        sample = self._faded_sample(buffer).add(
            rows, expansion.quadratic, result, frame, scales.emphasis(rows.design)
        )
        is_weight = np.arange(staying.shape[1]) == staying.shape[1] - 1
        staying += jnp.where(is_weight, self.summary.fade, 0.0)[None]
        return Buffer(staying, FoldedRows(scales, frame, folded, sample))

    def _faded_sample(self, buffer: Buffer) -> RowSample:
        sample: RowSample = buffer.notes.sample
        return sample.scale(jnp.exp(self.summary.fade))

    def _make_posterior(
        self, buffer: Buffer, present: Numbers
    ) -> tuple[FeatureScales, GlmPosterior]:
        """Build the posterior from the prior, the folded rows and the buffer's `present` rows."""
        notes, first = buffer.notes, buffer.notes.scales.count == 0
        scales = notes.scales.with_origin(buffer.rows, present)
        rows = self._design_rows(scales, buffer.rows, present)
        # After a fold, the places past the kept rows hold the latest ones, as a ring buffer does.
        start, fade = jnp.where(first, 0, self._kept_rows), jnp.exp(self.summary.fade)
        stop = jnp.where(first, jnp.broadcast_to(present, self.capacity).sum(), self.capacity)
        weights = jnp.where(np.arange(self.capacity) >= start, rows.weights, 0.0)
        scales = scales.add(rows.replace(weights=weights), (start, stop), fade)
        if present is not True:
            rows = rows.replace(design=jnp.where(present[None], rows.design, 0.0))
        root, target, guess = scales.weak_prior()
        given, sd = self.has_proper_prior(), or_one(self.sd)
        root = jnp.where(given, scales.unshift(jnp.eye(len(sd))) / sd[:, None], root)
        target = jnp.where(given, self.mean / sd, target)
        frame = select_tree(first, lax.stop_gradient(guess), notes.frame)
        return scales, GlmPosterior(root, target, frame, notes.folded.scale(fade), rows)

    def _design_rows(self, scales: FeatureScales, table: Array, present: Numbers) -> DesignRows:
        """Unpack rows of the buffer, giving those that are not `present` a weight of 0."""
        offsets, values, log_weights = table[:, -3:].T
        design = scales.design(table[:, :-3])
        weights = jnp.exp(jnp.where(present, log_weights + self.summary.fade, -jnp.inf))
        return materialise(DesignRows(design, values, offsets, weights))

    @in_float64
    def _predictor_moments(self, features: Any) -> tuple[Array, Array]:
        """Return the mean and sd of η, less any offset, at these features or each row of them."""
        points, fit = self._check_features(features), _fit(self)
        flat = points.reshape(-1, len(self.features))
        design = fit.scales.design(flat)
        mean, sd = fit.frame.point @ design, row_norms((fit.frame.basis @ design).T)
        mean = jnp.where(fit.scales.is_unscaled_at(flat) & ~self.has_proper_prior(), jnp.nan, mean)
        return mean.reshape(points.shape[:-1]), sd.reshape(points.shape[:-1])


@jax.jit
def _fit(state: GeneralisedLinearModel) -> GlmFit:
    """Fit the model to all its rows, by Laplace's method."""
    present = jnp.arange(state.capacity) < state.summary.filled
    scales, problem = state._make_posterior(state.summary.buffer, present)
    result, converged = problem.find_mode(_FINAL_TOLERANCE)
    result = problem.polish(result)
    frame = problem.frame.compose(result)
    refuted = problem.folded.shift(result.point).is_refuted(frame.point)
    failure = jnp.where(converged, jnp.where(refuted, 1, -1), 0)
    mode = _Mode(frame, frame.basis.diagonal(), problem.loss(result.point), failure)

    sample = state._faded_sample(state.summary.buffer)
    # A state may have been stored with folded rows and no sample of them.
    is_sampled = (sample.count > 0) & (
        sample.count + problem.rows.weights.sum() > (1 - 1e-6) * scales.count
    )
    is_accurate = (failure < 0) & (jnp.abs(sample.correction(problem, frame)) < _NEGLIGIBLE).all()
    fit = _fit_sample_if(is_sampled & ~is_accurate, *lax.stop_gradient((sample, problem)))
    mode = _choose_mode(mode, fit, problem.frame, state._trust)

    frame = mask_tree(mode.failure >= 0, mode.frame)
    unknown = scales.unscaled_coefficients() & ~state.has_proper_prior()
    both = scales.unshift(jnp.hstack([frame.point[:, None], frame.basis.T]))
    both = jnp.where(unknown[:, None], jnp.nan, both)
    evidence = if_proper(lambda sd: jnp.log(mode.widths / sd).sum() - mode.loss, state.sd)
    evidence = mask_tree(mode.failure >= 0, evidence)
    return GlmFit(scales, frame, both[:, 0], both[:, 1:], evidence, mode.failure)


@sequential_vmap  # type: ignore[no-untyped-call,untyped-decorator,unused-ignore]
def _fit_sample_if(is_needed: Array, sample: RowSample, problem: GlmPosterior) -> SampleFit:
    """Keys are taken one at a time, so that those which need no such fit pay nothing."""
    size = len(problem.target)
    fit: SampleFit = lax.cond(
        is_needed, lambda: sample.fit(problem, _FINAL_TOLERANCE), lambda: SampleFit.failed(size)
    )
    return fit


def _choose_mode(expanded: _Mode, fit: SampleFit, outer: AffineFrame, trust: float) -> _Mode:
    """Move from the expansion's mode toward the sample's, whose `fit` is in the `outer` frame.

    The share is James and Stein's: 1 − trust² / z², for a gap of z of the sample's standard errors.
    """
    point, basis = outer.point + fit.frame.point @ outer.basis, fit.frame.basis @ outer.basis
    is_sound = expanded.failure < 0
    gap = jnp.where(is_sound, expanded.frame.point - point, 0.0)
    variances = (fit.noise @ basis * basis).sum(axis=0)
    squared_z = lax.stop_gradient((gap**2 / or_one(variances)).max())
    doubt = jnp.where(is_sound, jnp.minimum(trust**2 / squared_z, 1.0), 0.0)
    widening = jnp.linalg.cholesky(jnp.eye(len(gap)) + (1 - doubt) * fit.noise)
    loss = fit.loss + jnp.where(is_sound, doubt * (expanded.loss - fit.loss), 0.0)
    frame = AffineFrame(point + doubt * gap, widening.T @ basis)
    sampled = _Mode(frame, basis.diagonal(), loss, jnp.array(-1))
    return select_tree(fit.converged & (doubt < 1), sampled, expanded)
