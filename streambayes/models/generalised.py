"""What logistic and Poisson regression share: a normal belief, and a buffer of whole rows.

A row that is folded into a normal belief is linearised where the fit stands then, and is wrong by
as much as the fit moves later. So rows wait in the buffer. When it is full the model is fitted,
and those whose predictor η is best known are folded in. Answers come from a fresh fit
to the belief and the buffer, by Laplace's method, which leaves the state as it was.
"""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, in_float64, or_one
from streambayes.distributions.gaussian import Gaussian
from streambayes.distributions.normal import Normal
from streambayes.distributions.triangular import row_norms, triangularise
from streambayes.errors import UsageError
from streambayes.inference.expansion import Expansion, Frame, Rows
from streambayes.inference.inline import combination, largest_first, product, stored
from streambayes.inference.refit import Problem
from streambayes.models.buffer import Buffer
from streambayes.models.feature_scales import Scales
from streambayes.models.features import OnFeatures
from streambayes.models.inputs import POSITIVE
from streambayes.models.model import Marginals
from streambayes.models.priors import if_proper
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

_FEWEST_ROWS, _ROWS_PER_COEFFICIENT = 640, 8
_FOLDING_TOLERANCE, _FINAL_TOLERANCE = 0.5, 1e-3
_LEAST_WEIGHT = 1e-300


class Belief(Pytree):
    """What the rows that have been folded in left behind, and the frame of the last fit."""

    scales: Scales
    frame: Frame
    folded: Expansion


class Buffered(Pytree):
    """Unlike other summaries this one bears a trace of the prior, in where rows were folded."""

    count: Numbers
    filled: Numbers
    fade: Numbers
    """The log of what all weights have been multiplied by since rows were last folded."""
    buffer: Buffer
    """Rows of features, offset, value and log weight. The notes are a `Belief`."""


class Fit(NamedTuple):
    """`frame` is at the mode and white. It is NaN on a failure."""

    scales: Scales
    frame: Frame
    loc: Array
    root: Array
    """The coefficients' mode, and a root of their covariance."""
    log_evidence: Array
    failure: Array


class Generalised(OnFeatures):
    """A value whose distribution depends on η = xᵀβ, under the prior βⱼ ~ Normal(meanⱼ, sdⱼ²).

    Without `sd`, each slope has an sd of 5 for each standard deviation of its feature, and η at
    the features' means has an sd of 10. With no intercept, it is 10 for each root mean square.
    """

    sd: Numbers = None
    """It is kept as 0 if it is not given."""

    tolerance: ClassVar[float] = 0.15
    failures: ClassVar[tuple[str, ...]] = (
        "the search for the mode did not converge",
        "later rows moved the fit too far from earlier ones, as when they are sorted by value",
    )
    _likelihood: ClassVar[type[Expansion]]

    def __post_init__(self) -> None:
        if self.mean is not None and self.sd is None:
            raise UsageError("The prior has mean but no sd. Give sd too.")
        super().__post_init__()
        given = self.sd is not None
        self._settle(sd=self._per_coefficient("sd", 1, POSITIVE) * given)

    @property
    def capacity(self) -> int:
        """The rows in a full buffer. With fewer events than this, nothing has been folded."""
        return max(_FEWEST_ROWS, _ROWS_PER_COEFFICIENT * len(self.coefficient_names))

    @property
    def _kept(self) -> int:
        return self.capacity * 3 // 10

    def empty(self) -> Buffered:
        width, size = len(self.features), len(self.coefficient_names)
        scales = Scales.empty(width, self.intercept)
        belief = Belief(scales, Frame.identity(size), self._likelihood.empty(size))
        buffer = Buffer(np.zeros((self.capacity, width + 3)), belief)
        return Buffered(np.zeros(()), np.zeros(()), np.zeros(()), buffer)

    @in_float64
    def decay(self, weight: Numbers) -> Any:
        past = self.summary
        fade = past.fade + jnp.log(jnp.maximum(weight, _LEAST_WEIGHT))
        return past.replace(count=weight * past.count, fade=fade)

    @in_float64
    def posterior(self) -> Gaussian:
        _, _, loc, root, *_ = _fit(self)
        known = ~jnp.isnan(loc)[:, None]
        chol = jnp.where(known, triangularise(jnp.where(known, root, 0.0)), jnp.nan)
        return Gaussian._unchecked(loc=loc, chol=chol)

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
    def _observed(self, value: Numbers, features: Numbers, offset: Numbers) -> Buffered:
        past = self.summary
        row = jnp.append(as_float64(features), as_float64(jnp.stack([offset, value, -past.fade])))
        full = past.filled + 1 == self.capacity
        return Buffered(
            past.count + 1,
            jnp.where(full, self._kept, past.filled + 1),
            jnp.where(full, 0.0, past.fade),
            past.buffer.put(past.filled, row).revised(full, self._folded),
        )

    def _folded(self, buffer: Buffer) -> Buffer:
        """What is left of a full buffer when its best known rows are folded in."""
        scales, problem = self._problem(buffer, True)
        found, _ = problem.search(_FOLDING_TOLERANCE)
        frame = problem.frame.of(found)
        white = product(frame.basis, problem.rows.design)
        variances = combination(jnp.ones(len(white)), white**2)
        order = largest_first(lax.stop_gradient(problem.rows.weights * variances), self._kept)
        staying, leaving = (
            buffer.rows.at[part].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for part in (order[: self._kept], order[self._kept :])
        )
        folded = problem.folded.moved(found.point).rebased(found.basis)
        folded += folded.of(self._rows(scales, leaving, True), frame)
        is_weight = np.arange(staying.shape[1]) == staying.shape[1] - 1
        staying += jnp.where(is_weight, self.summary.fade, 0.0)[None]
        return Buffer(staying, Belief(scales, frame, folded))

    def _problem(self, buffer: Buffer, present: Numbers) -> tuple[Scales, Problem]:
        belief, first = buffer.notes, buffer.notes.scales.count == 0
        scales = belief.scales.anchored(buffer.rows, present)
        rows = self._rows(scales, buffer.rows, present)
        # After a fold, the places past the kept rows hold the latest ones, as a ring buffer does.
        start, fade = jnp.where(first, 0, self._kept), jnp.exp(self.summary.fade)
        stop = jnp.where(first, jnp.broadcast_to(present, self.capacity).sum(), self.capacity)
        weights = jnp.where(np.arange(self.capacity) >= start, rows.weights, 0.0)
        scales = scales.added(rows.replace(weights=weights), (start, stop), fade)
        if present is not True:
            rows = rows.replace(design=jnp.where(present[None], rows.design, 0.0))
        root, target, guess = scales.weak_prior()
        given, sd = self.has_proper_prior(), or_one(self.sd)
        root = jnp.where(given, scales.unshifted(jnp.eye(len(sd))) / sd[:, None], root)
        target = jnp.where(given, self.mean / sd, target)
        frame = jax.tree.map(partial(jnp.where, first), lax.stop_gradient(guess), belief.frame)
        return scales, Problem(root, target, frame, belief.folded.scaled(fade), rows)

    def _rows(self, scales: Scales, table: Array, present: Numbers) -> Rows:
        offsets, values, log_weights = table[:, -3:].T
        design = scales.design(table[:, :-3])
        weights = jnp.exp(jnp.where(present, log_weights + self.summary.fade, -jnp.inf))
        return stored(Rows(design, values, offsets, weights))

    @in_float64
    def _predictor(self, features: Any) -> tuple[Array, Array]:
        """The mean and sd of η, without any offset, at these features or each row of them."""
        points, fit = self._points(features), _fit(self)
        flat = points.reshape(-1, len(self.features))
        design = fit.scales.design(flat)
        mean, sd = fit.frame.point @ design, row_norms((fit.frame.basis @ design).T)
        mean = jnp.where(fit.scales.open_at(flat) & ~self.has_proper_prior(), jnp.nan, mean)
        return mean.reshape(points.shape[:-1]), sd.reshape(points.shape[:-1])


@jax.jit
def _fit(state: Generalised) -> Fit:
    present = jnp.arange(state.capacity) < state.summary.filled
    scales, problem = state._problem(state.summary.buffer, present)
    found, converged = problem.search(_FINAL_TOLERANCE)
    found = problem.polished(found)
    frame = problem.frame.of(found)
    refuted = problem.folded.moved(found.point).is_refuted(frame.point)
    failure = jnp.where(converged, jnp.where(refuted, 1, -1), 0)
    frame = jax.tree.map(lambda part: jnp.where(failure < 0, part, jnp.nan), frame)
    unknown = scales.open_coefficients() & ~state.has_proper_prior()
    both = scales.unshifted(jnp.hstack([frame.point[:, None], frame.basis.T]))
    both = jnp.where(unknown[:, None], jnp.nan, both)
    widths, loss = frame.basis.diagonal(), problem.loss(found.point)
    evidence = if_proper(lambda sd: jnp.log(widths / sd).sum() - loss, state.sd)
    return Fit(scales, frame, both[:, 0], both[:, 1:], evidence, failure)
