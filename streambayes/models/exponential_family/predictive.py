"""The distribution of an exponential family's next event, with the parameters averaged out."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, as_numbers
from streambayes.distributions.discrete.bounded import Categorical
from streambayes.distributions.joint import Joint
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.inference.laplace.approximation import find_mode, fit_integrated
from streambayes.inference.laplace.slices import find_extent
from streambayes.inference.laplace.target import LaplaceTarget
from streambayes.precision import as_float64
from streambayes.pytree import Pytree

_OUTCOMES = 1024
"""Counts that spread over more than this are tabulated in even strides."""
_MAX_MISSING = 2e-3
"""How far from 1 a table's total probability may be."""


class PredictiveTable(Pytree):
    """A tabulated predictive. `distribution` is that of (value − first) / stride."""

    distribution: Univariate
    first: Numbers
    stride: Numbers

    def mean(self) -> Array:
        return as_float64(self._to_values(self.distribution.mean()))

    def mode(self) -> Array:
        return as_float64(self._to_values(self.distribution.mode()))

    def quantile(self, p: Any) -> Numbers:
        return self._to_values(self.distribution.quantile(p))

    def interval(self, level: Any) -> Any:
        return self._to_values(self.distribution.interval(level))

    def hpd(self, level: Any) -> Any:
        return self._to_values(self.distribution.hpd(level))

    def tails(self, x: Any) -> tuple[Numbers, Numbers]:
        first, stride = as_numbers(self.first), as_numbers(self.stride)
        return self.distribution.tails((as_numbers(x) - first) / stride)

    def _to_values(self, answers: Any) -> Any:
        first, stride = as_numbers(self.first), as_numbers(self.stride)
        return jax.tree.map(lambda x: first + stride * x, answers)


class FamilyPredictive(Pytree):
    """The predictive of one state of a family, or of a batch of states.

        p(x) = h(x) F(α + φ(x), ν + 1) / F(α, ν)

    `log_prob` is that ratio. The other answers come from a table of the density, and are NaN unless
    it sums to 1 over the family's `support`.
    """

    state: Any

    def log_prob(self, x: Any) -> Array:
        x, event = as_float64(x), self.state.inputs[0].shape
        if x.shape[x.ndim - len(event) :] != event:
            raise UsageError(
                f"x has shape {x.shape}, but its last axis must have {event[0]} entries."
            )
        if shape := np.shape(self.state.summary.count):
            raise UsageError(f"This is a batch of states, of shape {shape}. Use jax.vmap.")
        flat: Array = _log_ratios(self.state, x.reshape(-1, *event))
        return flat.reshape(x.shape[: x.ndim - len(event)])

    def mean(self) -> Array:
        return self.tabulated().mean()

    def mode(self) -> Array:
        return self.tabulated().mode()

    def sd(self) -> Array:
        table = self.tabulated()
        return as_float64(table.stride * table.distribution.sd())

    def quantile(self, p: Any) -> Numbers:
        return self.tabulated().quantile(p)

    def interval(self, level: Any = 0.95) -> Any:
        return self.tabulated().interval(level)

    def hpd(self, level: Any = 0.95) -> Any:
        return self.tabulated().hpd(level)

    def tabulated(self) -> PredictiveTable:
        """Tabulate the density: the costly part of every answer but `log_prob`.

        A caller with several questions can ask them of the table.
        """
        table: PredictiveTable = _tabulate(self.state)
        return table


@Univariate.register
class ScalarPredictive(FamilyPredictive):
    """The predictive of a family whose events are single numbers."""

    @property
    def discrete(self) -> bool:
        return bool(self.state.inputs[0].support.whole)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.state.summary.count))

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        table, ahead = self.tabulated(), (None,) * len(shape)
        draws = table.distribution.sample(key, shape)
        return as_float64(table.first[ahead] + table.stride[ahead] * draws)

    def cdf(self, x: Any) -> Numbers:
        return self.tails(x)[0]

    def sf(self, x: Any) -> Numbers:
        return self.tails(x)[1]

    def tails(self, x: Any) -> tuple[Numbers, Numbers]:
        return self.tabulated().tails(x)


@Joint.register
class VectorPredictive(FamilyPredictive):
    """The predictive of a family whose events are vectors."""

    def sf(self, x: Any) -> Numbers:
        """Return each entry's probability of exceeding `x`."""
        return self.tabulated().tails(as_numbers(x)[..., None])[1]

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        first, second = jax.random.split(key)
        points = self.state.posterior().sample(first, shape)
        points = points.reshape(-1, points.shape[-1])
        draws: Array = jax.vmap(self.state.draw)(jax.random.split(second, len(points)), points)
        return draws.reshape(*shape, -1)


@jax.jit
def _log_ratios(state: Any, values: Array) -> Array:
    """Return the log predictive density at each value, as a ratio of normalisers."""
    # The state itself rides along as the last row, so that the integration is compiled once.
    grown = jax.vmap(state.observe)(values)
    both = jax.tree.map(lambda many, one: jnp.concatenate([many, one[None]]), grown, state.summary)
    log_f = jax.vmap(lambda summary: state.replace(summary=summary).log_normaliser())(both)
    ratios = jax.vmap(state.log_base)(values) + (log_f[:-1] - log_f[-1])
    possible = state.inputs[0].support.holds(values).reshape(len(values), -1).all(1)
    for rule in state.rules:
        possible &= rule.holds(values)
    unknown = jnp.isnan(values).reshape(len(values), -1).any(1) | jnp.isnan(log_f[-1])
    return jnp.where(unknown, jnp.nan, jnp.where(possible, ratios, -jnp.inf))


@jax.jit
def _tabulate(state: Any) -> Any:
    """Tabulate the predictive of each entry of the value."""
    if np.ndim(state.summary.count):
        return jax.vmap(_tabulate)(state)
    # The ratio of normalisers is the likelihood's posterior mean, so the same points serve any x.
    points, log_weights = state.fit(refine=True).weighted_points()
    heaviest = points[log_weights.argmax()]
    points = jnp.where((log_weights == -jnp.inf)[:, None], heaviest[None], points)
    part = state.inputs[0]

    def of_entry(entry: Array) -> PredictiveTable:
        args = state, points, log_weights, entry
        target = LaplaceTarget(_log_mixture_density, args, (state.value_domain(),))
        start = target.constrain(jnp.full(1, 0.1))
        if part.support.whole:
            return _tabulate_masses(target, start, part.support)
        return _tabulate_density(target, start)

    return jax.vmap(of_entry)(jnp.arange(part.shape[0])) if part.shape else of_entry(jnp.array(0))


def _log_mixture_density(
    x: Array, state: Any, points: Array, log_weights: Array, entry: Array
) -> Array:
    """Return the log density of one entry of the value, averaged over weighted parameters."""
    each = jax.vmap(lambda point: state.entry_log_likelihood(point, entry, x[0]))(points)
    return jax.nn.logsumexp(log_weights + each)


def _tabulate_density(target: LaplaceTarget, start: Array) -> PredictiveTable:
    """Tabulate a continuous predictive. It is NaN unless it integrates to 1."""
    fit = fit_integrated(target, start)
    stride = jnp.where(jnp.abs(fit.log_normaliser) < _MAX_MISSING, 1.0, jnp.nan)
    return PredictiveTable(fit.marginals[0], 0 * stride, stride)


def _tabulate_masses(target: LaplaceTarget, start: Array, support: Any) -> PredictiveTable:
    """Tabulate a predictive of whole numbers. It is NaN unless it sums to 1."""
    first, last = support.low, support.high
    if last - first >= _OUTCOMES:
        peak, _ = find_mode(target.barrier_density, target, start)
        middle, sd = peak.point[0], peak.root[0, 0]
        sds = find_extent(
            lambda sds: peak.value - target.barrier_density(peak.point + sds * sd), 18.0
        )
        first = jnp.maximum(jnp.floor(middle - sds[0] * sd), first)
        last = jnp.minimum(jnp.ceil(middle + sds[1] * sd), last)
    stride = jnp.floor((last - first) / _OUTCOMES) + 1
    outcomes = first + stride * jnp.arange(int(min(_OUTCOMES, support.high - support.low + 1)))
    masses = stride * jnp.exp(jax.vmap(target.log_density)(outcomes[:, None]))
    masses = jnp.where(outcomes <= support.high, masses, 0.0)
    masses = jnp.where(jnp.abs(masses.sum() - 1) < _MAX_MISSING, masses + 1e-300, jnp.nan)
    return PredictiveTable(Categorical(masses), as_float64(first), stride)
