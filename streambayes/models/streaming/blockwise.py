"""Fits a stream that has no summary, one block of a key's rows at a time.

A key holds up to `keep + block` rows. When they are full the posterior is fitted, and they are
folded into `keep` weighted rows, a coreset. If those are too few for the number of parameters, the
oldest `block` rows are folded into a Gaussian factor instead, which holds only while the fit stays
near. Answers come from a fresh fit, which leaves the state as it was.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import digamma

from streambayes.distributions.approximate.empirical import Empirical, EmpiricalJoint
from streambayes.distributions.arrays import Numbers, is_traced, validate_integer
from streambayes.errors import DataError
from streambayes.inference.streaming.coreset import REPLICATES, compress, coreset_size
from streambayes.inference.streaming.folding import (
    NOT_CONVERGED,
    NOT_FINITE,
    BlockFit,
    BlockPosterior,
    GaussianFactor,
    Reservoir,
    interval_error,
)
from streambayes.inference.streaming.variational import fit_laplace
from streambayes.models.core.buffer import Buffer
from streambayes.models.core.inputs import Support
from streambayes.models.core.model import Marginals
from streambayes.models.streaming.likelihood import LikelihoodModel, predict_from_draws
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, mask_tree, static

_FOLD_ERROR = 3
_SDS = Support("a number of sds above 0", low=1e-140, high=np.inf)


class LastFit(Pytree):
    """What the last fit left behind: its result, the folded rows, and any failure."""

    steps: Numbers
    mean: Numbers
    draws: Any
    log_evidence: Numbers
    folded: GaussianFactor
    witnesses: Reservoir
    """A sample of the rows in the Gaussian factor, by which its error is measured."""
    failure: Numbers
    failed_at: Numbers
    """The count of events when a failure cost the key some rows for good, or else NaN."""
    weights: Numbers
    """Replicates × `keep`: the weights of the rows that stayed."""
    mass: Numbers
    """That of the `witnesses`. NaN means that every step so far added to them, and none faded."""

    @property
    def is_usable(self) -> Array:
        """Whether the next fit can start from this one."""
        return jnp.asarray((self.steps > 0) & (self.failure < 0))

    @property
    def witness_mass(self) -> Array:
        harmonic = jnp.where(self.steps > 0, digamma(self.steps + 1) + np.euler_gamma, 0.0)
        return jnp.where(jnp.isnan(self.mass), harmonic, self.mass)


class BlockSummary(Pytree):
    """The number of events, how many rows of the buffer are filled, and the buffer."""

    count: Numbers
    filled: Numbers
    buffer: Buffer
    """The rows that stayed at the last fold, and then the new ones. The notes are a `LastFit`."""
    fade: Numbers
    """What the weight of the Gaussian factor has been multiplied by since the last fold."""
    row_fades: Numbers
    """The same for each row, since it came if that was later."""


class BlockwiseModel(LikelihoodModel):
    """Base of the streaming methods, which differ only in how they fit a block.

    A key has no estimate if folding has moved an interval by over `max_fold_error` sds.
    """

    _: KW_ONLY
    block: int = static(default=256)
    keep: int = static(default=256)
    max_fold_error: Numbers = 0.5
    seed: Numbers = 0

    is_costly: ClassVar[bool] = True
    tolerance: ClassVar[float] = 0.15
    failures: ClassVar[tuple[str, ...]] = (
        "the posterior has no mode, as under a flat prior with too few events",
        "the log density or its gradient was NaN or infinite near the posterior; state the domain",
        "the fit did not converge",
        "the older rows were folded with too much error; raise keep",
    )
    added_fields: ClassVar[tuple[str, ...]] = (
        "buffer.notes.weights",
        "buffer.notes.mass",
        "fade",
        "row_fades",
    )

    def __post_init__(self) -> None:
        self._set_fields(block=validate_integer("block", self.block, 1))
        self._set_fields(keep=validate_integer("keep", self.keep, 0))
        self._check_fields(max_fold_error=_SDS)
        if not is_traced(self.seed):
            self._set_fields(seed=validate_integer("seed", self.seed, 0))
        super().__post_init__()

    @abstractmethod
    def _fit(
        self, problem: BlockPosterior, start: Array, previous: LastFit, key: Array, *, last: bool
    ) -> BlockFit:
        """Fit the posterior. The fit is the `last` if it gives an answer, and not just a fold."""

    def _empty_draws(self) -> Numbers:
        """Return room for draws, in a method that carries them from one block to the next."""
        return None

    def _draws(self, fit: BlockFit) -> Any:
        return fit.draws

    @property
    def _coreset_size(self) -> int:
        return coreset_size(self._space.size, self.keep)

    def empty(self) -> BlockSummary:
        size, width = self._space.size, sum(int(np.prod(part.shape)) for part in self.inputs)
        zero, capacity = np.zeros(()), self.keep + self.block
        previous = LastFit(
            steps=zero,
            mean=np.zeros(size),
            draws=self._empty_draws(),
            log_evidence=zero,
            folded=GaussianFactor.flat(size),
            witnesses=Reservoir.empty(width, size),
            failure=np.array(-1.0),
            failed_at=np.array(np.nan),
            weights=np.ones((REPLICATES, self.keep)),
            mass=np.array(np.nan),
        )
        buffer = Buffer(np.zeros((capacity, width)), previous)
        return BlockSummary(zero, zero, buffer, np.ones(()), np.ones(capacity))

    def decay(self, weight: Numbers) -> Any:
        past = self.summary
        is_filled = np.arange(len(past.row_fades)) < past.filled
        row_fades = past.row_fades * jnp.where(is_filled, weight, 1.0)
        return past.replace(count=weight * past.count, fade=weight * past.fade, row_fades=row_fades)

    def observe(self, *event: Any, **named: Any) -> BlockSummary:
        given = [*event, *(named[part.name] for part in self.inputs[len(event) :])]
        summary, row = self.summary, jnp.concatenate([as_float64(part).ravel() for part in given])
        full = as_float64(summary.filled) + 1 == self.keep + self.block

        def revise(buffer: Buffer) -> Any:
            # Under vmap a conditional would fit at every event, but a loop only when one is due.
            due = (full, buffer)
            return lax.while_loop(lambda c: c[0], lambda c: (~c[0], self._fold_block(c[1])), due)[1]

        buffer = summary.buffer.put(as_float64(summary.filled), row).revise_if(full, revise)
        filled = jnp.where(full, self.keep, summary.filled + 1)
        fades = (jnp.where(full, 1.0, each) for each in (summary.fade, summary.row_fades))
        return BlockSummary(summary.count + 1, filled, buffer, *fades)

    def report(self) -> tuple[Marginals, Array, Array]:
        fit, points = _final_fit(self)
        return self._marginals(fit, points), fit.log_evidence, fit.failure

    def measures(self) -> Mapping[str, Array]:
        return {"failed_at": as_float64(self.summary.buffer.notes.failed_at)}

    def marginals(self) -> Marginals:
        return self._marginals(*self._fit_or_raise())

    def log_evidence(self) -> Array:
        return as_float64(jnp.nan)

    def posterior(self) -> Any:
        return EmpiricalJoint(self._report(self._fit_or_raise()[1]))

    def predictive(self, *given: Any, **named: Any) -> Any:
        """Return the distribution of a new event's value.

        Args:
            *given: The event's features, or a row of them for each event, if the model has any.
            **named: The same, as `features`.
        """
        key = jax.random.key(jnp.asarray(self.seed).astype(int))
        return predict_from_draws(self, self._fit_or_raise()[1], key, *given, **named)

    def _marginals(self, fit: BlockFit, points: Array) -> Marginals:
        return {self.names: Empirical(self._report(points).T)}

    def _fit_or_raise(self) -> tuple[BlockFit, Array]:
        """Return the fit, and its draws as flat vectors. Raise a failure, unless it is traced."""
        fit, points = _final_fit(self)
        if not is_traced(fit.failure) and fit.failure >= 0:
            at = np.nan_to_num(self.summary.buffer.notes.failed_at, nan=self.summary.count)
            raise DataError(
                f"{self.name} has no estimate after event {at:,.0f}, near "
                f"{self._prior.describe(fit.mean)}: {self.failures[fit.failure]}."
            )
        return fit, points

    def _weights(self, previous: LastFit, filled: Array) -> Array:
        """Return each replicate's present weight for each place in the buffer."""
        weights = jnp.hstack([previous.weights, jnp.ones((REPLICATES, self.block))])
        is_filled = np.arange(self.keep + self.block) < filled
        return weights * jnp.where(is_filled, self.summary.row_fades, 0.0)[None]

    def _fit_buffer(
        self, buffer: Buffer, filled: Array, *, last: bool
    ) -> tuple[BlockPosterior, BlockFit]:
        """Fit the first `filled` rows under the prior and the Gaussian factor."""
        previous = buffer.notes
        folded, weights = previous.folded.scale(self.summary.fade), self._weights(previous, filled)
        problem = BlockPosterior(
            self._likelihood, self._prior, folded, buffer.rows, weights.mean(axis=0), filled
        )
        has_failed = ~jnp.isnan(previous.failed_at)
        start = jnp.where(previous.is_usable | has_failed, previous.mean, self._start)
        key = jax.random.key(jnp.asarray(self.seed).astype(int))
        key = jax.random.fold_in(key, previous.steps.astype(int))
        if self._coreset_size and not last and previous.draws is None:
            # A coreset needs to know only roughly where the posterior lies.
            mode, root, failure = fit_laplace(problem, start)
            fit = BlockFit(mode, root, None, jnp.nan, failure)
        else:
            fit = self._fit(problem, start, previous, key, last=last)
        mean = jnp.where(jnp.isfinite(fit.mean).all() & ~has_failed, fit.mean, start)
        return problem, fit._replace(mean=mean)

    def _fold_block(self, buffer: Buffer) -> Buffer:
        """Fit a full buffer, and return the `keep` rows that remain at its start."""
        previous, filled = buffer.notes, as_float64(len(buffer.rows))

        def fitted() -> Buffer:
            problem, fit = self._fit_buffer(buffer, filled, last=False)
            notes = previous.replace(
                steps=previous.steps + 1,
                mean=fit.mean,
                draws=None if previous.draws is None else fit.draws,
                log_evidence=as_float64(fit.log_evidence),
                folded=problem.folded,
                failure=as_float64(fit.failure),
                weights=self._weights(previous, filled),
                mass=self.summary.fade * previous.witness_mass,
            )
            fold = self._fold_into_coreset if self._coreset_size else self._fold_into_factor
            kept = fold(problem, fit, notes)
            return kept.replace(rows=jnp.vstack([kept.rows, buffer.rows[self.keep :]]))

        revised: Buffer = lax.cond(jnp.isnan(previous.failed_at), fitted, lambda: buffer)
        return revised

    def _fold_into_coreset(self, problem: BlockPosterior, fit: BlockFit, notes: LastFit) -> Buffer:
        """Compress the oldest rows. No row is lost if the fit failed, so the key may recover."""
        stop = self._coreset_size + self.block
        rows, weights = compress(
            problem, fit, problem.rows[:stop], notes.weights[:, :stop], self._coreset_size
        )
        weights = jnp.hstack([weights, notes.weights[:, stop:]])
        return Buffer(jnp.vstack([rows, problem.rows[stop:]]), notes.replace(weights=weights))

    def _fold_into_factor(self, problem: BlockPosterior, fit: BlockFit, notes: LastFit) -> Buffer:
        """Replace the oldest block by a Gaussian factor. If that fails, the key fails for good."""
        block, mass = self.block, notes.mass + 1 / notes.steps
        leaving = problem.replace(rows=problem.rows[:block], weights=problem.weights[:block])
        folded = problem.folded.absorb(leaving.weighted_sum, fit.mean, fit.root)
        is_finite = jnp.isfinite(folded.value + folded.slope.sum() + folded.curvature.sum())
        # A rough fit will do to fold at, since the answer checks what folding has cost.
        is_rough = (fit.failure == NOT_CONVERGED) & (notes.draws is None)
        failure = jnp.where(is_rough, -1, fit.failure)
        failure = jnp.where(is_finite | (failure >= 0), failure, NOT_FINITE)
        notes = notes.replace(
            folded=folded,
            witnesses=notes.witnesses.update(notes.steps, mass, leaving, fit),
            failure=as_float64(failure),
            failed_at=jnp.where(failure < 0, jnp.nan, self.keep + block * notes.steps),
            weights=notes.weights[:, block:],
            mass=mass,
        )
        return Buffer(problem.rows[block:], notes)


@jax.jit
def _final_fit(state: BlockwiseModel) -> tuple[BlockFit, Array]:
    """Fit all that a state holds, and check how much error the folding has caused."""
    summary, previous = state.summary, state.summary.buffer.notes
    problem, fit = state._fit_buffer(summary.buffer, summary.filled, last=True)
    # A state with a coreset has a Gaussian factor too, if it was stored with one.
    error = previous.witnesses.folding_error(problem, fit, summary.fade * previous.witness_mass)
    if state._coreset_size:
        excess = state._weights(previous, summary.filled)[0] - problem.weights
        error += interval_error(jax.grad(problem.replace(weights=excess).weighted_sum), fit)
    is_accurate = (error <= state.max_fold_error) | (previous.steps == 0)
    failure = jnp.where((fit.failure >= 0) | is_accurate, fit.failure, _FOLD_ERROR)
    failure = jnp.where(jnp.isnan(previous.failed_at), failure, previous.failure.astype(int))
    points = jax.vmap(state._space.constrain_flat)(state._draws(fit))
    root, evidence, points = mask_tree(failure >= 0, (fit.root, fit.log_evidence, points))
    return BlockFit(fit.mean, root, None, evidence, failure), points
