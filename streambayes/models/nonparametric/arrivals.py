"""The rate at which events arrive, from their times alone, whether or not they come in bursts."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64, is_traced, or_one
from streambayes.distributions.continuous.counted_rate import CountedRate
from streambayes.distributions.discrete.unbounded import NegativeBinomial
from streambayes.models.core.exposure import Exposure
from streambayes.models.core.inputs import LARGEST, NO_TIME, Input
from streambayes.models.core.model import Marginals
from streambayes.models.core.priors import NonNegative, Positive
from streambayes.models.core.summary import MergeableModel, Sums
from streambayes.models.nonparametric.blocks import TIME_BLOCKS, GroupMean, TimeBlocks
from streambayes.models.pooling.families import GammaHierarchy
from streambayes.precision import as_float64
from streambayes.pytree import Pytree, select_tree, static

_BLOCKS = TIME_BLOCKS - 1
"""One fewer than a summary has, so that a stray time coarsens none of them."""
_BLOCKS_IN_HALF_LIFE = 4
_PLAIN_SDS = 3
_FEW_BLOCKS = 3
"""With d degrees of freedom, Student's 95% interval is as if the variance were 1 + 3/d times."""
_SLOW_CORRELATION = 0.2, 0.4
"""Over this range of neighbouring blocks' correlation, bursts are taken to outlast a block."""


class ArrivalTimes(Pytree):
    """The number of events, in all and in each block of time, and when the first ones came."""

    count: Numbers
    first: Numbers
    second: Numbers
    """The earliest time after `first`. Both are `LARGEST` until there is one."""
    latest: Numbers
    """The time that the state describes: that of its last event, or a later one."""
    blocks: TimeBlocks[Sums]

    def add(self, weight: Numbers, time: Numbers) -> Self:
        blocks = self.blocks.add(Sums(weight), time)
        earliest = self._earliest_with(time, LARGEST)
        return type(self)(self.count + weight, *earliest, jnp.maximum(self.latest, time), blocks)

    def combine(self, other: Self) -> Self:
        return type(self)(
            self.count + other.count,
            *self._earliest_with(other.first, other.second),
            jnp.maximum(self.latest, other.latest),
            self.blocks.combine(other.blocks),
        )

    def decay(self, weight: Numbers) -> Self:
        return self.replace(count=weight * self.count, blocks=self.blocks.decay(weight))

    def _earliest_with(self, first: Numbers, second: Numbers) -> tuple[Array, Array]:
        later = jnp.where(first == self.first, LARGEST, jnp.maximum(first, self.first))
        return jnp.minimum(first, self.first), jnp.minimum(later, jnp.minimum(second, self.second))


class _Fit(NamedTuple):
    """What the events say about the rate. Times are in steps."""

    events: Array
    exposure: Array
    variance: Array
    """The variance of `events`, over its mean."""
    dispersion: Array
    """How many times that is the variance of independent events."""
    step_dispersion: Array
    """The same for the count of one step."""


class Arrivals(MergeableModel):
    """The number of events in a `step` of time, from their times alone.

        rate ~ Gamma(½ + n / φ, T / φ)

    Here n events came in the time T, and the estimate is n / T. The dispersion φ is 1 for a Poisson
    process. It is raised to what the counts in blocks of time show, so that bursts widen the
    interval. `n_effective` is n / φ. There is no evidence, since no likelihood is assumed.

    An engine gives each key the time for which the whole stream was watched. A state on its own is
    watched from its first event to its last, or to the time given to `at`.

    Args:
        shape: The shape of a gamma prior, in place of the ½, which counts as that many events.
        rate: The rate of that prior, which counts as that many steps.
        step: The time that the rate is per, in the unit of the events' times.
        half_life: The age at which an event counts half. `Forgetting` sets it.
        exposure: When events were watched for. An engine sets it.

    Example:
        >>> import streambayes as sb
        >>> state = sb.update(Arrivals(step=60), [0, 14, 31, 55, 70, 101, 120])
        >>> print(state.posterior().mean(), state.at(840).posterior().mean())
        3.5 0.5
    """

    shape: NonNegative = 0.0
    rate: NonNegative = 0.0
    step: Positive = 1.0
    half_life: float | None = static(default=None)
    exposure: Exposure | None = field(default=None, repr=False)

    name: ClassVar[str] = "arrivals"
    inputs = (Input("time"),)
    is_parametric: ClassVar[bool] = False
    failures: ClassVar[tuple[str, ...]] = ("no time has passed in which to count their events",)

    def empty(self) -> ArrivalTimes:
        never, blocks = np.array(LARGEST), TimeBlocks.empty(Sums.empty(), self._longest_block)
        return ArrivalTimes(np.zeros(()), never, never, np.array(NO_TIME), blocks)

    @in_float64
    def observe(self, time: Numbers) -> Any:
        return self.summary.add(1.0, as_float64(time))

    @in_float64
    def observe_weighted(self, weight: Numbers, time: Numbers) -> Any:
        return self.summary.add(weight, as_float64(time))

    @in_float64
    def at(self, time: Numbers) -> Self:
        latest = jnp.maximum(self.summary.latest, time)
        return self.replace(summary=self.summary.replace(latest=latest))

    def with_exposure(self, exposure: Exposure) -> Self:
        return self.replace(exposure=exposure)

    def with_step(self, step: float) -> Self:
        return self.replace(step=np.float64(step))

    def with_half_life(self, half_life: Numbers) -> Self:
        if is_traced(half_life):
            return self
        changed = self.replace(half_life=None if half_life is None else float(half_life))
        return changed.replace(summary=changed.empty())

    def fit_half_life(self) -> Any:
        return self.summary.replace(blocks=self.summary.blocks.with_level_capped())

    def has_proper_prior(self) -> Array:
        return jnp.logical_and(self.shape > 0, self.rate > 0)

    def densities(self) -> int:
        return 0

    @in_float64
    def measures(self) -> Mapping[str, Array]:
        return {"n_effective": self.summary.count / self._fit().dispersion}

    def marginals(self) -> Marginals:
        return {"rate": self.posterior()}

    def log_evidence(self) -> Array:
        return as_float64(np.nan)

    @in_float64
    def report(self) -> tuple[Marginals, Array, Array | int]:
        posterior = self.posterior()
        return {"rate": posterior}, self.log_evidence(), jnp.where(posterior.rate > 0, -1, 0)

    @in_float64
    def posterior(self) -> CountedRate:
        fit = self._fit()
        count, time = (
            self.shape + fit.events / fit.variance,
            self.rate + fit.exposure / fit.variance,
        )
        with_prior = CountedRate(count, time, as_float64(0.0), count / time)
        # An event that began the exposure was bound to be there, so alone it sets no lower bound.
        is_first = (self.summary.first == self._exposure.origin) & (self.summary.second == LARGEST)
        told = jnp.where(is_first & (self._exposure.tick == 0), jnp.maximum(count - 1, 0), count)
        without = CountedRate.of(told, time).replace(estimate=count / time)
        return select_tree(self.shape > 0, with_prior, without)

    @in_float64
    def predictive(self) -> NegativeBinomial:
        """Return the distribution of the number of events in one more step."""
        posterior = self.posterior()
        mean = (posterior.shape - posterior.shift) / posterior.rate
        # The variance over the mean, less the 1 of a Poisson count at a known rate.
        excess = self._fit().step_dispersion - 1 + 1 / posterior.rate
        return NegativeBinomial(mean / excess, 1 / excess)

    @in_float64
    def hierarchy(self) -> GammaHierarchy:
        fit = self._fit()
        level = fit.events / or_one(fit.exposure)
        return GammaHierarchy(fit.events, fit.exposure / fit.dispersion, level)

    @property
    def _exposure(self) -> Exposure:
        return self.exposure or Exposure(self.summary.first, origin=self.summary.first)

    @property
    def _longest_block(self) -> float | None:
        return self.half_life and self.half_life / _BLOCKS_IN_HALF_LIFE

    @jax.jit
    def _fit(self) -> _Fit:
        """Find the exposure, and compare the blocks' counts with their shares of it."""
        summary = self.summary
        exposure = self._exposure
        end = exposure.end(summary.latest)
        # Events from before the stream's start lengthen the exposure, but one stray does not.
        start = jnp.minimum(exposure.start, summary.second)
        start = jnp.clip(start, jnp.minimum(summary.first, end) - exposure.idle, end)

        def weigh(since: Numbers, until: Numbers, power: int = 1) -> Array:
            return self._weigh(since, until, power, exposure.tick)

        length, edges, counts = self._count_in_blocks(start)
        edges = exposure.round_up(jnp.concat([start[None], jnp.clip(edges, start, end), end[None]]))
        total, squared = weigh(start, end), weigh(start, end, 2)
        shares, variances = (_normalise(weigh(edges[:-1], edges[1:], power)) for power in (1, 2))
        independent = jnp.where(squared > 0, squared / or_one(total), 1.0)
        count = jnp.where(total > 0, summary.count, 0.0)
        measured, allowance, correlation = _disperse(counts, shares, variances, independent)
        # How much of the present tick has passed is not known.
        unsure = (summary.latest < exposure.stop) * weigh(end - exposure.tick, end) / or_one(total)
        dispersion = measured * allowance + count / independent * jnp.minimum(unsure, 1) ** 2 / 3
        # No burst is larger than all the events together.
        dispersion = jnp.clip(dispersion, 1, jnp.maximum(count / independent, 1))

        # Bursts that outlast a block add less to the variance of a step than those of a moment do.
        low, high = _SLOW_CORRELATION
        slowness = jnp.clip((correlation - low) / (high - low), 0, 1)
        in_step = (measured - 1) * jnp.minimum(self.step / length, 1) ** slowness
        return _Fit(count, total / self.step, independent * dispersion, dispersion, 1 + in_step)

    def _count_in_blocks(self, start: Array) -> tuple[Array, Array, Array]:
        """Return the length of equal blocks up to the state's time, their edges and their counts.

        The length is a power of 2, so each of the summary's own blocks lies within one of them.
        The first block takes in all that is older.
        """
        latest, bins = self.summary.latest, self.summary.blocks.bins()
        exponent = jnp.frexp(or_one(latest - start) / (_BLOCKS - 1))[1]
        if self._longest_block:
            exponent = jnp.minimum(exponent, np.frexp(self._longest_block)[1] - 1)
        length = jnp.ldexp(1.0, exponent)
        edges = (jnp.floor(latest / length) + np.arange(2 - _BLOCKS, 1)) * length
        # The summary's blocks mirror each other about 0.
        position = bins.entries.position[:, None]
        places = jnp.where(position < 0, position > edges[None], position >= edges[None]).sum(1)
        counts = jnp.where(bins.is_used, bins.entries.events.count, 0.0)
        return length, edges, jnp.zeros(_BLOCKS).at[places].add(counts)

    def _weigh(self, since: Numbers, until: Numbers, power: int, tick: Numbers) -> Array:
        """Integrate a power of the weights over time. A tick has the weight of its start."""
        if self.half_life is None:
            return as_float64(until - since)
        fall = power * np.log(2) / self.half_life
        unit = jnp.where(tick > 0, tick / or_one(-jnp.expm1(-fall * tick)), 1 / fall)
        newest = jnp.exp(-fall * jnp.maximum(self.summary.latest - (until - tick), 0))
        return unit * newest * -jnp.expm1(-fall * (until - since))


def _normalise(weights: Array) -> Array:
    return weights / or_one(weights.sum())


def _disperse(
    counts: Array, shares: Array, variances: Array, independent: Array
) -> tuple[Array, Array, Array]:
    """Return the blocks' dispersion, the factor that allows for its errors, and their correlation.

    As for the mean, the fewness of the blocks and the correlation of neighbours count only as far
    as the blocks plainly differ.

    Args:
        counts: The events in each block.
        shares: Each block's share of the exposure.
        variances: Each block's share of the variance of the total, were events independent.
        independent: That variance over the total's mean.
    """
    total, groups = counts.sum(), 1 / or_one((variances**2).sum())
    expected = independent * total * (variances * (1 - 2 * shares) + shares**2).sum()
    squares = ((counts - total * shares) ** 2).sum()
    measured = jnp.maximum(jnp.where(expected > 0, squares / or_one(expected), 1.0), 1)
    df = jnp.maximum(groups - 1, 1)
    plainness = jnp.minimum((measured - 1) / (_PLAIN_SDS * jnp.sqrt(2 / df)), 1)
    correlation = GroupMean(shares, counts / or_one(shares)).serial_correlation(groups)
    allowance = (1 + plainness * _FEW_BLOCKS / df) * (
        1 + plainness**2 * 2 * correlation / (1 - correlation)
    )
    return measured, allowance, correlation
