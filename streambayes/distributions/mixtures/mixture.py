"""A weighted mixture of distributions of any one family."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from streambayes.distributions.arrays import Numbers, in_float64
from streambayes.distributions.discrete.unbounded import search_count_quantile
from streambayes.distributions.host.roots import find_roots, probit
from streambayes.distributions.univariate import Interval, Univariate

_ONE_SD = 0.1587
_MAX_LOGIT = 14


class Mixture(Univariate):
    """A mixture whose `components` run along the last axis, with `weights` that sum to 1.

    >>> from streambayes.distributions.continuous.beta import Beta
    >>> print(Mixture(np.array([0.5, 0.5]), Beta([2, 8], [8, 2])).quantile(0.5).round(9))
    0.5
    """

    weights: Numbers
    components: Univariate

    _parameter_axes: ClassVar[int] = 1

    def __post_init__(self) -> None:
        """The leaves are left in their own shapes."""

    @classmethod
    def over(cls, weights: Numbers, answer: Callable[..., Any], *cases: Any) -> Any:
        """Evaluate `answer` for each of the `cases`, and mix every distribution in its result."""

        def mixed(components: Univariate) -> "Mixture":
            return cls(jnp.broadcast_to(weights, components.batch_shape), components)

        answers = jax.vmap(answer, out_axes=-1)(*cases)
        return jax.tree.map(mixed, answers, is_leaf=lambda node: isinstance(node, Univariate))

    @property
    def discrete(self) -> bool:  # type: ignore[override]
        return self.components.discrete

    @in_float64
    def mean(self) -> Array:
        """Return the mean, which exists wherever the components' do, even before their spread."""
        return jnp.asarray(self._mean())

    def _proper(self) -> Numbers:
        return (self.components._proper() & (self.weights >= 0)).all(-1)

    def _mean(self) -> Numbers:
        # Measured from one component, so that equal means give exactly that mean.
        means = self.components.mean()
        return means[..., 0] + (self.weights * (means - means[..., :1])).sum(-1)

    def _sd(self) -> Numbers:
        sds, gaps = self.components.sd(), self.components.mean() - self._mean()[..., None]
        unit = jnp.maximum(sds.max(-1, keepdims=True), 1e-300)
        return unit[..., 0] * jnp.sqrt((self.weights * (jnp.hypot(sds, gaps) / unit) ** 2).sum(-1))

    def _mode(self) -> Numbers:
        """The highest point among the components' modes and on ever finer grids between them."""
        modes = self.components.mode()
        low, high = jnp.nanmin(modes, -1), jnp.nanmax(modes, -1)
        offsets = jnp.linspace(-1.0, 1.0, 33).reshape(-1, *[1] * low.ndim)

        def highest(points: Array) -> Array:
            heights = jnp.nan_to_num(jax.vmap(self._log_prob)(points), nan=-jnp.inf)
            return jnp.take_along_axis(points, heights.argmax(0)[None], 0)[0]

        def closer(step: int, best: Array) -> Array:
            points = best[None] + offsets * ((high - low) / 8.0**step)[None]
            return highest(points.round() if self.discrete else points)

        return jax.lax.fori_loop(0, 8, closer, highest(jnp.moveaxis(modes, -1, 0)))

    def _log_prob(self, x: Array) -> Numbers:
        each = self.components.log_prob(x[..., None])
        return jax.nn.logsumexp(each, axis=-1, b=self.weights)

    def _sample(self, key: Array) -> Numbers:
        return sample_mixture(key, self.weights, self.components)

    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        kept = np.nonzero(self.weights)
        return sum_tails(kept[0], self.weights[kept], self.components._rows(kept), x)

    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        found = np.array(self._heaviest()._quantile(below, above), float)
        rows = self._is_mixed() & (below > 0) & (above > 0)
        if rows.any():
            part = self._rows(rows)
            search = search_count_quantile if self.discrete else type(self)._search_quantile
            found[rows] = search(part, below[rows], above[rows], found[rows])
        return found

    def _shortest(self, level: Numbers) -> Interval:
        ends = np.array(self._heaviest()._shortest(level), float)
        if (rows := self._is_mixed()).any():
            part, outside = self._rows(rows), 1 - level[rows]
            shares = np.linspace(0, 1, 17) if self.discrete else [0, 1, part._best_share(outside)]
            tried = np.array([interval_leaving(part, outside, share) for share in shares])
            best = np.nan_to_num(tried[:, 1] - tried[:, 0], nan=np.inf).argmin(0)
            ends[:, rows] = tried[best, :, np.arange(len(best))].T
        return ends

    def _heaviest(self) -> Univariate:
        return self.components._rows((np.arange(len(self.weights)), self.weights.argmax(-1)))

    def _is_mixed(self) -> Numbers:
        return np.count_nonzero(self.weights, axis=-1) > 1

    def _search_quantile(self, below: Numbers, above: Numbers, start: Numbers) -> Numbers:
        """Search for a continuous quantile, from `start`.

        The search is on an unconstrained scale, and by its asinh, since the tails may be very
        heavy.
        """
        heaviest, tail = self._heaviest(), np.full_like(start, _ONE_SD)
        unconstrain, constrain = _unconstraining_maps(heaviest)
        low, high = (unconstrain(heaviest._quantile(p, 1 - p)) for p in (tail, 1 - tail))
        centre, unit = unconstrain(start), np.where(high > low, (high - low) / 2, 1.0)
        wanted = probit(below, above)

        def point(y: Numbers, rows: Any) -> Numbers:
            return constrain(centre[rows] + unit[rows] * np.sinh(np.clip(y, -300, 300)))

        def residual(y: Numbers, rows: Numbers) -> Numbers:
            reached = probit(*self._rows(rows)._tails(point(y, rows)))
            return np.clip(reached, -40, 40) - wanted[rows]

        found = find_roots(residual, np.zeros_like(start), np.ones_like(start), 1e-9)
        return point(found, slice(None))

    def _best_share(self, outside: Numbers) -> Numbers:
        """The share to leave below for the interval's ends to have one density."""

        def imbalance(logit: Numbers, rows: Numbers) -> Numbers:
            part, share = self._rows(rows), 1 / (1 + np.exp(-logit))
            lower, upper = interval_leaving(part, outside[rows], share)
            step = 1e-5 * (upper - lower)
            rise = part._tails(lower + step)[0] - part._tails(lower - step)[0]
            fall = part._tails(upper - step)[1] - part._tails(upper + step)[1]
            return np.where(abs(logit) < _MAX_LOGIT, np.log(rise / fall), 0.0)

        logit = find_roots(imbalance, np.zeros_like(outside), np.ones_like(outside), 1e-5)
        return 1 / (1 + np.exp(-np.nan_to_num(logit)))


def sample_mixture(key: Array, weights: Array, components: Univariate) -> Numbers:
    """Draw once from each mixture: choose a component by its weight, and draw from that."""
    choosing, drawing = jax.random.split(key)
    which = jax.random.categorical(choosing, jnp.log(weights))[..., None]
    chosen = jax.tree.map(lambda leaf: jnp.take_along_axis(leaf, which, -1), components)
    return chosen._sample(drawing)[..., 0]


def sum_tails(
    rows: Numbers, weights: Numbers, components: Univariate, x: Numbers
) -> tuple[Numbers, Numbers]:
    """The tails of mixtures at `x`, from a flat list of components and the row of each."""
    below, above = components._tails(x[rows])
    return np.bincount(rows, weights * below), np.bincount(rows, weights * above)


def interval_leaving(mixture: Univariate, outside: Numbers, share: Numbers) -> Interval:
    """The interval that leaves out the probability `outside`, with that `share` of it below."""
    below, above = outside * share, outside * (1 - share)
    return mixture._quantile(below, 1 - below), mixture._quantile(1 - above, above)


def _unconstraining_maps(
    family: Univariate,
) -> tuple[Callable[..., Numbers], Callable[..., Numbers]]:
    """The maps to the whole line and back, for outcomes that are real, positive, or from 0 to 1."""
    low, high = family._rows(np.zeros(2, int))._quantile(np.array([0.0, 1]), np.array([1.0, 0]))
    if low < 0:
        return np.positive, np.positive
    if high > 1:
        return lambda x: np.clip(np.log(x), -700, 700), np.exp
    return lambda x: np.clip(scipy.special.logit(x), -700, 37), scipy.special.expit
