"""The catalogue's families whose conjugate prior has no closed form."""

from abc import abstractmethod
from dataclasses import field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.domain import Domain
from streambayes.errors import UsageError
from streambayes.models.family_model import FamilyModel
from streambayes.models.inputs import POSITIVE, Support
from streambayes.models.priors import parameter


class GuessedFamily(FamilyModel):
    """The prior is a guess at the parameters, worth `weight` events: α = ν E[φ(x) | guess].

    Without a guess it is flat in the parameters' logarithms, which suits any unit. The prior
    that is flat in w would be overconfident: it puts nearly all its weight on narrow spreads.
    """

    weight: Numbers = field(default=None, kw_only=True)

    _guesses: ClassVar[dict[str, Support]]
    """The fields that make up the guess, in the order of the parameters."""

    def __post_init__(self) -> None:
        lacking = [name for name in self._guesses if getattr(self, name) is None]
        if lacking and (len(lacking) < len(self._guesses) or self.weight is not None):
            raise UsageError(
                f"The prior of {self.name} is a guess at {' and '.join(self._guesses)}, worth "
                f"weight events. Give {' and '.join(lacking)} too."
            )
        if not lacking:
            shape = self.inputs[0].shape
            for name, support in self._guesses.items():
                guess = parameter(name, getattr(self, name), support, shape)
                self._settle(**{name: guess + np.zeros(shape)})
            weight = 1 if self.weight is None else self.weight
            self._settle(weight=parameter("weight", weight, POSITIVE))
        super().__post_init__()

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(self._guesses)

    @property
    def _fewest_events(self) -> int:
        return 2 if self.weight is None else 0

    @abstractmethod
    def _start(self) -> Array:
        """A rough estimate from α and ν, inside the domains whatever they are."""

    def _prior(self) -> tuple[Numbers, Numbers]:
        if self.weight is None:
            return 0.0, 0.0
        if np.ndim(self.weight):
            return jax.vmap(type(self)._prior)(self)
        guess = jnp.hstack([getattr(self, name) for name in self._guesses])
        return self.weight * jax.grad(self.log_partition)(self.natural(guess)), self.weight

    def _domains(self) -> tuple[Domain, ...]:
        return (Domain("above"),) * len(self.parameter_names)

    def _log_measure(self, parameters: Array) -> Numbers:
        return -sum(map(jnp.log, parameters)) if self.weight is None else 0.0

    def _log_prior_normaliser(self) -> Numbers:
        return jnp.nan if self.weight is None else super()._log_prior_normaliser()
