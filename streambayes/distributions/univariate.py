"""The interface of every distribution of one number."""

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.display import HasMarginals
from streambayes.distributions.arrays import (
    Numbers,
    Parameters,
    as_numbers,
    call_host,
    in_float64,
    is_traced,
)
from streambayes.errors import UsageError
from streambayes.precision import as_float64
from streambayes.pytree import index_tree

Interval: TypeAlias = Any
"""The lower and the upper ends of intervals: a pair of arrays, or one array with two rows."""


class Univariate(Parameters, HasMarginals, ABC):
    """A distribution of one number, or a batch of as many as its parameters broadcast to.

    Every result is NaN where it does not exist, as under parameters that are improper.

    `mean`, `sd`, `mode`, `log_prob` and `sample` are pure JAX. The rest need incomplete beta and
    gamma functions that JAX has too few digits of, so they run on the host: directly, giving NumPy
    arrays, or through a callback when traced.

    A subclass writes the underscored methods, and sees only proper parameters there. Those that run
    on the host get NumPy vectors, all of one length.

    Example:
        >>> from streambayes.distributions.normal import Normal
        >>> pair = Normal(loc=[0, 10], scale=2)
        >>> print(pair.batch_shape, pair.cdf(10).round(3), pair.quantile(0.975).round(2))
        (2,) [1.  0.5] [ 3.92 13.92]
    """

    discrete: ClassVar[bool] = False
    """Whether the outcomes are whole numbers, and `log_prob` is of a probability."""
    support: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    """Bounds on the outcomes that hold for the whole family."""
    _signed: ClassVar[tuple[str, ...]] = ("loc",)
    """The parameters that may be any finite number. By default the others must be positive."""

    _parameter_axes: ClassVar[int] = 0
    """How many trailing axes of each parameter belong to a single distribution."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the batch of distributions, which is `()` for a single one."""
        full = np.broadcast_shapes(*map(np.shape, jax.tree.leaves(self)))
        return full[: len(full) - self._parameter_axes]

    def mean(self) -> Array:
        """Return the mean."""
        return self._in_jax(type(self)._mean)

    def sd(self) -> Array:
        """Return the standard deviation."""
        return self._in_jax(type(self)._sd)

    def mode(self) -> Array:
        """Return the point at which the density is highest, or NaN if no single point is."""
        return self._in_jax(type(self)._mode)

    def log_prob(self, x: Any) -> Array:
        """Return the log density, or a count's log probability: −inf outside the support.

        Args:
            x: The points, which broadcast against the batch.
        """
        shape = np.broadcast_shapes(self.batch_shape, np.shape(x := as_float64(x)))
        x = jnp.broadcast_to(x, shape)
        finite = jnp.isfinite(x)
        at = jnp.where(finite, x, 0.0)
        beyond = jnp.where(jnp.isnan(x), jnp.nan, -jnp.inf)
        return self._in_jax(lambda safe: jnp.where(finite, safe._log_prob(at), beyond), shape)

    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        """Draw random values, in an array of shape `shape + self.batch_shape`.

        Args:
            key: A JAX random key.
            shape: How many draws to take from each distribution.
        """
        return self._in_jax(lambda safe: safe._sample(key), (*shape, *self.batch_shape))

    def cdf(self, x: Any) -> Numbers:
        """Return P(X ≤ x).

        Args:
            x: The points, which broadcast against the batch.
        """
        return self._on_host(lambda rows, x: rows._tails(x)[:1], x, 1)[0]

    def sf(self, x: Any) -> Numbers:
        """Return the survival function P(X > x), with all its digits however small it is.

        Args:
            x: The points, which broadcast against the batch.
        """
        return self._on_host(lambda rows, x: rows._tails(x)[1:], x, 1)[0]

    def tails(self, x: Any) -> tuple[Numbers, Numbers]:
        """Return `cdf` and `sf` together, for the cost of one.

        Args:
            x: The points, which broadcast against the batch.
        """
        below, above = self._on_host(type(self)._tails, x, 2)
        return below, above

    def quantile(self, p: Any) -> Numbers:
        """Return the least x with P(X ≤ x) ≥ p.

        Args:
            p: Probabilities from 0 to 1, which broadcast against the batch.
        """
        p = _validate_probability("p", p, ends=True)
        return self._on_host(lambda rows, p: (rows._quantile(p, 1 - p),), p, 1)[0]

    def interval(self, level: Any = 0.95) -> tuple[Numbers, Numbers]:
        """Return the ends of the central interval, which leaves equal probability on each side.

        Args:
            level: The probability inside the interval, between 0 and 1.
        """
        lower, upper = self._on_host(type(self)._central, _validate_probability("level", level), 2)
        return lower, upper

    def hpd(self, level: Any = 0.95) -> tuple[Numbers, Numbers]:
        """Return the ends of the shortest interval, which has the highest density given one mode.

        Args:
            level: The probability inside the interval, between 0 and 1.
        """
        lower, upper = self._on_host(type(self)._shortest, _validate_probability("level", level), 2)
        return lower, upper

    def entry(self, place: int) -> Self:
        """Return the distributions at one position along the batch's last axis.

        Args:
            place: The position, counted from 0.
        """
        index = (..., place, *[slice(None)] * self._parameter_axes)
        return self._broadcast(self.batch_shape, jnp if is_traced(self) else np)._rows(index)

    def _proper(self) -> Numbers:
        """Whether the parameters make a distribution, in NumPy or JAX. All ones must do so."""
        checks = (
            abs(x) < np.inf if name in self._signed else is_positive(x)
            for name, x in self._parameters().items()
        )
        return functools.reduce(operator.and_, checks)

    @abstractmethod
    def _mean(self) -> Numbers: ...

    @abstractmethod
    def _sd(self) -> Numbers: ...

    @abstractmethod
    def _mode(self) -> Numbers: ...

    @abstractmethod
    def _log_prob(self, x: Array) -> Numbers: ...

    @abstractmethod
    def _sample(self, key: Array) -> Numbers:
        """One draw for each distribution of the batch."""

    @abstractmethod
    def _tails(self, x: Numbers) -> tuple[Numbers, Numbers]:
        """P(X ≤ x) and P(X > x), on the host."""

    @abstractmethod
    def _quantile(self, below: Numbers, above: Numbers) -> Numbers:
        """The point with these tails, on the host. They sum to 1, and the smaller is exact."""

    def _shortest(self, level: Numbers) -> Interval:
        """The ends of `hpd`, on the host. By default, the best of 65 ways to share the tails."""
        best = np.array(self._central(level))
        for share in np.linspace(0, 1, 65):
            below, above = (1 - level) * share, (1 - level) * (1 - share)
            ends = np.array([self._quantile(below, 1 - below), self._quantile(1 - above, above)])
            best = np.where(ends[1] - ends[0] < best[1] - best[0], ends, best)
        return best

    def _central(self, level: Numbers) -> Interval:
        """The ends of `interval`, on the host."""
        tail, rest = (1 - level) / 2, (1 + level) / 2
        return self._quantile(tail, rest), self._quantile(rest, tail)

    def _rows(self, which: Numbers) -> Self:
        """The part of the batch that the index `which` selects."""
        return index_tree(self, which)

    def _broadcast(self, shape: tuple[int, ...], xp: Any) -> Self:
        """This batch with every parameter broadcast to `shape`, by the array library `xp`."""

        def broadcast(leaf: Numbers) -> Numbers:
            own = np.shape(leaf)[np.ndim(leaf) - self._parameter_axes :]
            return xp.broadcast_to(leaf, shape + own)

        batch: Self = jax.tree.map(broadcast, self)
        return batch

    @in_float64
    def _in_jax(
        self, method: Callable[[Self], Numbers], shape: tuple[int, ...] | None = None
    ) -> Array:
        """Evaluate `method` on the batch, broadcast to `shape`, with NaN for improper members."""
        batch = self._broadcast(self.batch_shape if shape is None else shape, jnp)
        proper = batch._proper()
        keep = proper.reshape(proper.shape + (1,) * self._parameter_axes)
        # Improper members are computed as harmless ones, so that no gradient meets a NaN.
        safe = jax.tree.map(lambda leaf: jnp.where(keep, leaf, 1.0), batch)
        return jnp.where(proper, method(safe), jnp.nan)

    def _on_host(
        self, method: Callable[[Self, Numbers], tuple[Numbers, ...]], x: Any, parts: int
    ) -> list[Numbers]:
        """Evaluate `method`, which returns so many `parts`, on the proper members in NumPy."""
        leaves, structure = jax.tree.flatten(self)

        def compute(x: Numbers, *leaves: Numbers) -> Numbers:
            given = jax.tree.unflatten(structure, leaves)
            shape = np.broadcast_shapes(given.batch_shape, x.shape)
            batch, x = given._broadcast(shape, np), np.broadcast_to(x, shape)
            result = np.full((parts, *shape), np.nan)
            with np.errstate(all="ignore"):
                known = batch._proper() & ~np.isnan(x)
                if known.size and known.all():
                    # Without the mask nothing is copied, not even one level for all.
                    rows = jax.tree.map(lambda v: v.reshape(x.size, *v.shape[x.ndim :]), batch)
                    for part, values in enumerate(method(rows, x.reshape(-1))):
                        result.reshape(parts, -1)[part] = values
                elif known.any():
                    for part, values in enumerate(method(batch._rows(known), x[known])):
                        result[part, ...][known] = values
            return np.moveaxis(result, 0, -1)

        if is_traced((self, x)):
            shape = np.broadcast_shapes(self.batch_shape, np.shape(x := as_float64(x)))
            arrays = [jnp.broadcast_to(x, shape), *jax.tree.leaves(self._broadcast(shape, jnp))]
            result = call_host(compute, (*shape, parts), list(map(as_float64, arrays)))
        else:
            result = compute(as_numbers(x), *map(as_numbers, leaves))
        return [result[..., part][()] for part in range(parts)]


def is_positive(x: Numbers) -> Numbers:
    """Whether `x` is above 0 and finite, in NumPy or JAX."""
    return (x > 0) & (x < np.inf)


def _validate_probability(name: str, p: Any, *, ends: bool = False) -> Numbers:
    """Refuse a probability outside 0 to 1, or make it NaN if traced. `ends` allows 0 and 1."""
    p = as_numbers(p)
    outside = (p < 0) | (p > 1) if ends else (p <= 0) | (p >= 1)
    if is_traced(p):
        return jnp.where(outside, jnp.nan, p)
    if outside.any():
        raise UsageError(
            f"{name} is {p[outside][0]:g}, but must lie between 0 and 1, as 0.95 does."
        )
    return p
