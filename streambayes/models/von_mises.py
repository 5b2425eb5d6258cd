"""Directions, and times of the day or the year."""

import math
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.domain import Domain
from streambayes.distributions.smooth import log_bessel
from streambayes.distributions.special import LOG_TWO_PI
from streambayes.inference.fits import Fit
from streambayes.models.entry import Entry
from streambayes.models.family_guess import GuessedFamily
from streambayes.models.inputs import POSITIVE, Input, Support
from streambayes.models.model import Marginals

_ANGLE = Support("an angle in radians, from −2π to 2π", low=-6.2832, high=6.2832)


class VonMises(GuessedFamily):
    """Angles about a mean direction μ, more tightly so the higher the concentration κ.

        x ~ VonMises(μ, κ)
        φ(x) = [cos x, sin x]        w = κ [cos μ, sin μ]        h(x) = 1 / 2π
        log Z = log I₀(κ)

    The circle is cut opposite the posterior's own direction. So the mean is within π of the
    prior's direction, or of 0, and an interval runs on past that: 3.0 to 3.3, not 3.0 to −2.98.
    The default prior, ∝ 1 / √(1 + κ²), is flat in μ and needs two different angles.

    >>> import streambayes as sb
    >>> state = sb.update(VonMises(), [3.0, -3.0])
    >>> print(state.alpha.round(3), state.nu)
    [-1.98  0.  ] 2.0
    """

    direction: Numbers = None
    concentration: Numbers = None

    name: ClassVar[str] = "von-mises"
    _guesses: ClassVar[dict[str, Support]] = {"direction": _ANGLE, "concentration": POSITIVE}

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Input("value", _ANGLE, 'For degrees, use --value "radians(column)".'),)

    def statistic(self, value: Array) -> Array:
        return jnp.stack([jnp.cos(value), jnp.sin(value)])

    def log_partition(self, w: Array) -> Array:
        return log_bessel(jnp.sqrt(w[0] ** 2 + w[1] ** 2))

    def log_base(self, value: Array) -> float:
        return -LOG_TWO_PI

    def natural(self, parameters: Array) -> Array:
        return parameters[1] * self.statistic(parameters[0])

    def draw(self, key: Array, parameters: Array) -> Array:
        """By inverting the distribution function, on a table that spans eight sds or the circle."""
        edges = jnp.linspace(-1, 1, 513) * jnp.minimum(math.pi, 8 / jnp.sqrt(parameters[1]))
        masses = jnp.exp(-2 * parameters[1] * jnp.sin((edges[1:] + edges[:-1]) / 4) ** 2)
        below = jnp.append(0.0, masses.cumsum()) / masses.sum()
        return _wrapped(parameters[0] + jnp.interp(jax.random.uniform(key), below, edges))

    def value_domain(self) -> Domain:
        return self._domains()[0]

    def _heading(self) -> Array:
        near = 0.0 if self.direction is None else self.direction
        return lax.stop_gradient(near + _wrapped(jnp.arctan2(self.alpha[1], self.alpha[0]) - near))

    def _domains(self) -> tuple[Domain, ...]:
        return Domain("circle", self._heading() - math.pi, 2 * math.pi), Domain("above")

    def _log_measure(self, parameters: Array) -> Array:
        kappa = parameters[1]
        return -jnp.log(1 + kappa**2) / 2 if self.weight is None else jnp.log(kappa)

    def _start(self) -> Array:
        spread = 1 - jnp.linalg.norm(self.alpha) / or_one(self.nu)
        return jnp.stack([self._heading(), 0.5 / or_one(spread)])

    def _named(self, fit: Fit) -> Marginals:
        # Angles that cancel exactly leave every direction as likely as any other.
        aimless = jnp.linalg.norm(self.alpha) <= 1e-12 * self.nu
        direction = jax.tree.map(lambda x: jnp.where(aimless, jnp.nan, x), fit.marginals[0])
        return {"direction": direction, "concentration": fit.marginals[1]}


def _wrapped(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


ENTRY = Entry(
    (VonMises,),
    group="Measurements",
    about="The mean direction of angles, and how tightly they gather about it.",
    use_when="Each row is an angle in radians, or a time of day scaled to one, so that the "
    "largest values lie next to the smallest.",
    parameters="direction, from −π to π, with an interval that may run past those; and "
    "concentration, which is about 1/variance when it is large.",
    prior="direction,concentration,weight=1: a guess at both, worth weight events. The default "
    "favours no direction, and has no evidence.",
    example='--model von-mises --value "radians(wind_dir)" --by origin',
)
