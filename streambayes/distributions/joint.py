"""The interface of every distribution of a vector, such as a posterior of several parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from itertools import count, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.display import HasMarginals
from streambayes.distributions.arrays import Numbers, Parameters, as_numbers
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.precision import as_float64


class Joint(Parameters, HasMarginals, ABC):
    """A distribution of a vector, whose entries run along the last axis of points and results.

    `mode`, `log_prob` and `sample` are of the whole vector. The rest are of each entry's marginal.

    Example:
        >>> import streambayes as sb
        >>> pair = sb.Gaussian.from_cov([0, 10], [1, 4])
        >>> print(pair.sd(), pair.quantile(0.975).round(2))
        [1. 2.] [ 1.96 13.92]
    """

    def mean(self) -> Array:
        """Return the mean of each entry."""
        return jnp.asarray(self._per_entry(lambda entry: entry.mean()))

    def sd(self) -> Array:
        """Return the standard deviation of each entry."""
        return jnp.asarray(self._per_entry(lambda entry: entry.sd()))

    def sf(self, x: Any) -> Numbers:
        """Return each entry's probability of exceeding a bound.

        Args:
            x: The bound, which is the same for all entries. An array of them adds leading axes.
        """
        return self._per_entry(lambda entry, x: entry.sf(x), x)

    def quantile(self, p: Any) -> Numbers:
        """Return a quantile of each entry.

        Args:
            p: The probability below the quantile. An array of them adds leading axes.
        """
        return self._per_entry(lambda entry, p: entry.quantile(p), p)

    def interval(self, level: Any = 0.95) -> tuple[Numbers, Numbers]:
        """Return the lower and upper ends of each entry's central interval.

        Args:
            level: The probability inside each interval, between 0 and 1.
        """
        lower, upper = self._per_entry(lambda entry, level: entry.interval(level), level)
        return lower, upper

    def hpd(self, level: Any = 0.95) -> tuple[Numbers, Numbers]:
        """Return the lower and upper ends of each entry's shortest interval.

        Args:
            level: The probability inside each interval, between 0 and 1.
        """
        lower, upper = self._per_entry(lambda entry, level: entry.hpd(level), level)
        return lower, upper

    @abstractmethod
    def mode(self) -> Array:
        """Return the vector at which the joint density is highest."""

    @abstractmethod
    def log_prob(self, x: Any) -> Array:
        """Return the joint log density.

        Args:
            x: Points, with their entries along the last axis.
        """

    @abstractmethod
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array:
        """Draw random vectors, with their entries along the last axis.

        Args:
            key: A JAX random key.
            shape: How many vectors to draw.
        """

    @abstractmethod
    def _blocks(self) -> tuple[Univariate, ...]:
        """The marginals, each with a last axis over one or more entries."""

    def _name_entries(self) -> Iterable[str]:
        """What to call the entries when they are printed or plotted. By default, their places."""
        return (f"[{place}]" for place in count())

    def _marginals_by_name(self) -> dict[tuple[str, ...], Univariate]:
        names = iter(self._name_entries())
        return {tuple(islice(names, block.batch_shape[-1])): block for block in self._blocks()}

    @staticmethod
    def _validate_points(x: Any, length: int) -> Array:
        if (shape := (points := as_float64(x)).shape)[-1:] != (length,):
            raise UsageError(f"x has shape {shape}, but its last axis must have length {length}.")
        return points

    def _per_entry(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Evaluate `method` on each block of marginals, and join the results along the entries."""

        def join(*parts: Numbers) -> Numbers:
            on_host = all(isinstance(part, np.ndarray) for part in parts)
            return (np if on_host else jnp).concatenate(parts, axis=-1)

        columns = [as_numbers(argument)[..., None] for argument in arguments]
        return jax.tree.map(join, *(method(block, *columns) for block in self._blocks()))
