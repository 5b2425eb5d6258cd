"""Fits a stream that has no summary, one block of a key's rows at a time.

A key holds up to `keep + block` rows. When they are full the posterior is fitted, and the oldest
`block` of them are folded into a Gaussian factor, which joins the prior of all later fits. Answers
come from a fresh fit, which leaves the state as it was.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.approximate.empirical import Empirical, EmpiricalJoint
from streambayes.distributions.arrays import Numbers, is_traced, validate_integer
from streambayes.errors import DataError
from streambayes.inference.streaming.folding import (
    NOT_CONVERGED,
    NOT_FINITE,
    BlockFit,
    BlockPosterior,
    GaussianFactor,
    Reservoir,
)
from streambayes.models.core.buffer import Buffer
from streambayes.models.core.inputs import Support
from streambayes.models.core.model import Marginals
from streambayes.models.streaming.likelihood import LikelihoodModel, predict_from_draws
from streambayes.precision import as_float64, require_float64
from streambayes.pytree import Pytree, mask_tree, static

_FOLD_ERROR = 3
_SDS = Support("a number of sds above 0", low=1e-140, high=np.inf)


class LastFit(Pytree):
    """What the last fit left behind: its result, the folded rows' factor, and any failure."""

    steps: Numbers
    mean: Numbers
    draws: Any
    log_evidence: Numbers
    folded: GaussianFactor
    witnesses: Reservoir
    """A sample of the folded rows, by which the error of folding is measured."""
    failure: Numbers
    failed_at: Numbers


class BlockSummary(Pytree):
    """The number of events, how many rows of the buffer are filled, and the buffer."""

    count: Numbers
    filled: Numbers
    buffer: Buffer
    """The latest rows, oldest first. The notes are a `LastFit`."""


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
        "the older rows were folded with too much error, as when events are rare or rows are "
        "sorted; raise keep, or shuffle the rows",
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

    def empty(self) -> BlockSummary:
        size, width = self._space.size, sum(int(np.prod(part.shape)) for part in self.inputs)
        zero, reservoir = np.zeros(()), Reservoir.empty(width, size)
        flat, no_failure = GaussianFactor.flat(size), (np.array(-1.0), np.array(np.nan))
        previous = LastFit(
            zero, np.zeros(size), self._empty_draws(), zero, flat, reservoir, *no_failure
        )
        return BlockSummary(zero, zero, Buffer(np.zeros((self.keep + self.block, width)), previous))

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
        return BlockSummary(summary.count + 1, filled, buffer)

    def report(self) -> tuple[Marginals, Array, Array]:
        require_float64()
        fit, points = _final_fit(self)
        return self._marginals(fit, points), fit.log_evidence, fit.failure

    def measures(self) -> Mapping[str, Array]:
        return {"failed_at": as_float64(self.summary.buffer.notes.failed_at)}

    def marginals(self) -> Marginals:
        return self._marginals(*self._fit_or_raise())

    def log_evidence(self) -> Array:
        return as_float64(jnp.nan)

    def posterior(self) -> Any:
        return EmpiricalJoint(self._fit_or_raise()[1])

    def predictive(self, *given: Any, **named: Any) -> Any:
        """Return the distribution of a new event's value.

        Args:
            *given: The event's features, or a row of them for each event, if the model has any.
            **named: The same, as `features`.
        """
        key = jax.random.key(jnp.asarray(self.seed).astype(int))
        return predict_from_draws(self, self._fit_or_raise()[1], key, *given, **named)

    def _marginals(self, fit: BlockFit, points: Array) -> Marginals:
        return {self.names: Empirical(points.T)}

    def _fit_or_raise(self) -> tuple[BlockFit, Array]:
        """Return the fit, and its draws as flat vectors. Raise a failure, unless it is traced."""
        require_float64()
        fit, points = _final_fit(self)
        if not is_traced(fit.failure) and fit.failure >= 0:
            at = np.nan_to_num(self.summary.buffer.notes.failed_at, nan=self.summary.count)
            raise DataError(
                f"{self.name} has no estimate after event {at:,.0f}, near "
                f"{self._prior.describe(fit.mean)}: {self.failures[fit.failure]}."
            )
        return fit, points

    def _fit_buffer(
        self, buffer: Buffer, filled: Array, *, last: bool
    ) -> tuple[BlockPosterior, BlockFit]:
        """Fit the first `filled` rows under the prior and the folded factor."""
        previous, rows = buffer.notes, buffer.rows
        problem = BlockPosterior(self._likelihood, self._prior, previous.folded, rows, filled)
        start = jnp.where(previous.steps > 0, previous.mean, self._start)
        key = jax.random.key(jnp.asarray(self.seed).astype(int))
        key = jax.random.fold_in(key, previous.steps.astype(int))
        fit = self._fit(problem, start, previous, key, last=last)
        mean = jnp.where(jnp.isfinite(fit.mean).all() & (previous.failure < 0), fit.mean, start)
        log_evidence = previous.log_evidence + fit.log_evidence
        return problem, fit._replace(mean=mean, log_evidence=log_evidence)

    def _fold_block(self, buffer: Buffer) -> Buffer:
        """Fit a full buffer, and fold its oldest block into the Gaussian factor."""
        previous, leaving = buffer.notes, buffer.rows[: self.block]

        def fitted() -> LastFit:
            problem, fit = self._fit_buffer(buffer, as_float64(len(buffer.rows)), last=False)
            folded = previous.folded.absorb(
                lambda x: problem.log_likelihoods(x, leaving).sum(), fit.mean, fit.root
            )
            is_finite = jnp.isfinite(folded.value + folded.slope.sum() + folded.curvature.sum())
            # A rough fit will do to fold at, since the answer checks what folding has cost.
            is_rough = (fit.failure == NOT_CONVERGED) & (previous.draws is None)
            failure = jnp.where(is_rough, -1, fit.failure)
            failure = jnp.where(is_finite | (failure >= 0), failure, NOT_FINITE)
            return LastFit(
                previous.steps + 1,
                fit.mean,
                None if previous.draws is None else fit.draws,
                as_float64(fit.log_evidence),
                folded,
                previous.witnesses.update(previous.steps + 1, leaving, problem, fit),
                as_float64(failure),
                jnp.where(failure < 0, jnp.nan, self.summary.count + 1),
            )

        notes = lax.cond(previous.failure < 0, fitted, lambda: previous)
        return Buffer(jnp.roll(buffer.rows, -self.block, axis=0), notes)


@jax.jit
def _final_fit(state: BlockwiseModel) -> tuple[BlockFit, Array]:
    """Fit all that a state holds, and check how much error the folding has caused."""
    previous = state.summary.buffer.notes
    problem, fit = state._fit_buffer(state.summary.buffer, state.summary.filled, last=True)
    error = previous.witnesses.folding_error(problem, fit, previous.steps)
    is_accurate = error <= state.max_fold_error
    failure = jnp.where((fit.failure >= 0) | is_accurate, fit.failure, _FOLD_ERROR)
    failure = jnp.where(previous.failure < 0, failure, previous.failure.astype(int))
    points = jax.vmap(state._space.constrain_flat)(state._draws(fit))
    root, evidence, points = mask_tree(failure >= 0, (fit.root, fit.log_evidence, points))
    return BlockFit(fit.mean, root, None, evidence, failure), points
