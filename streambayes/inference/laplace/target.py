"""A log density to approximate, with its data and the domain of each parameter."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from streambayes.distributions.domain import Domain
from streambayes.pytree import Pytree, static


class LaplaceTarget(Pytree):
    """A log density `function(point, *args)`, up to a constant, of a vector in `domains`.

    Its methods apply those of each entry's `Domain`.
    """

    function: Callable[..., Any] = static()
    args: tuple[Any, ...]
    domains: tuple[Domain, ...]

    def __len__(self) -> int:
        return len(self.domains)

    @property
    def ends(self) -> tuple[Array, Array]:
        low, high = zip(*(domain.ends for domain in self.domains), strict=True)
        return jnp.array(low, float), jnp.array(high, float)

    def holds(self, point: Array) -> Array:
        return self._per_entry(Domain.holds, point).all()

    def constrain(self, free: Array) -> Array:
        return self._per_entry(Domain.constrain, free)

    def unconstrain(self, point: Array) -> Array:
        return self._per_entry(Domain.unconstrain, point)

    def log_slopes(self, free: Array) -> Array:
        return self._per_entry(Domain.log_slope, free)

    def log_density(self, point: Array) -> Array:
        return jnp.asarray(self.function(point, *self.args), float).reshape(())

    def barrier_density(self, point: Array) -> Array:
        """The log density of the unconstrained point, as a function of the constrained one.

        It falls to −∞ at every end, so it has a peak even where the density is highest at an end.
        """
        return jnp.add(self.log_density(point), self._log_jacobian(self.unconstrain(point)))

    def free_density(self, free: Array) -> Array:
        """The log density of a free point: −∞ where it cannot be computed."""
        value = self.log_density(self.constrain(free)) + self._log_jacobian(free)
        return jnp.where(value < jnp.inf, value, -jnp.inf)

    def _log_jacobian(self, free: Array) -> Any:
        # A sum of scalars fuses with its neighbours, and a reduction does not.
        return sum(domain.log_slope(free[i]) for i, domain in enumerate(self.domains))

    def _per_entry(self, method: Callable[[Domain, Array], Any], vector: Array) -> Array:
        return jnp.stack([method(domain, vector[i]) for i, domain in enumerate(self.domains)])
