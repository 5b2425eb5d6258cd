"""What every posterior of several parameters can answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, Parameters, as_numbers
from streambayes.distributions.univariate import Univariate


class Joint(Parameters, ABC):
    """A distribution of a vector, whose entries run along the last axis of points and answers.

    `mode`, `log_prob` and `sample` are of the whole vector. The rest are of each entry alone.
    """

    def mean(self) -> Array:
        return jnp.asarray(self._each(lambda entry: entry.mean()))

    def sd(self) -> Array:
        return jnp.asarray(self._each(lambda entry: entry.sd()))

    def quantile(self, p: Any) -> Numbers:
        return self._each(lambda entry, p: entry.quantile(p), p)

    def interval(self, level: Any = 0.95) -> tuple[Numbers, Numbers]:
        lower, upper = self._each(lambda entry, level: entry.interval(level), level)
        return lower, upper

    def hpd(self, level: Any = 0.95) -> tuple[Numbers, Numbers]:
        lower, upper = self._each(lambda entry, level: entry.hpd(level), level)
        return lower, upper

    @abstractmethod
    def mode(self) -> Array: ...

    @abstractmethod
    def log_prob(self, x: Any) -> Array: ...

    @abstractmethod
    def sample(self, key: Array, shape: tuple[int, ...] = ()) -> Array: ...

    @abstractmethod
    def _blocks(self) -> tuple[Univariate, ...]:
        """The marginals, each with a last axis over one or more entries."""

    def _each(self, ask: Callable[..., Any], *arguments: Any) -> Any:
        def join(*parts: Numbers) -> Numbers:
            on_host = all(isinstance(part, np.ndarray) for part in parts)
            return (np if on_host else jnp).concatenate(parts, axis=-1)

        columns = [as_numbers(argument)[..., None] for argument in arguments]
        return jax.tree.map(join, *(ask(block, *columns) for block in self._blocks()))
