"""Positive amounts of unknown shape and rate."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.smooth import log_gamma
from streambayes.models.entry import Entry
from streambayes.models.family_guess import GuessedFamily
from streambayes.models.gamma_known_shape import GammaKnownShape
from streambayes.models.inputs import POSITIVE, Input, Support


class GammaShapeRate(GuessedFamily):
    """Positive values with mean shape / rate, whose spread is in proportion to it.

        x ~ Gamma(shape, rate)
        φ(x) = [log x, x]        w = [shape, −rate]        h(x) = 1 / x
        log Z = log Γ(shape) − shape · log rate

    The default prior, ∝ 1 / (shape · rate), needs two different values.

    >>> import streambayes as sb
    >>> state = sb.update(GammaShapeRate(), [2.0, 3.0])
    >>> print(state.alpha.round(3), state.nu)
    [1.792 5.   ] 2.0
    """

    shape: Numbers = None
    rate: Numbers = None

    name: ClassVar[str] = "gamma"
    _guesses: ClassVar[dict[str, Support]] = {"shape": POSITIVE, "rate": POSITIVE}

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Input("value", POSITIVE, "For amounts with zeros, use --model hurdle-lognormal."),)

    def statistic(self, value: Array) -> Array:
        return jnp.stack([jnp.log(value), value])

    def log_partition(self, w: Array) -> Array:
        return log_gamma(w[0]) - w[0] * jnp.log(-w[1])

    def log_base(self, value: Array) -> Array:
        return -jnp.log(value)

    def natural(self, parameters: Array) -> Array:
        return jnp.stack([parameters[0], -parameters[1]])

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.maximum(jax.random.gamma(key, parameters[0]) / parameters[1], POSITIVE.low)

    def _start(self) -> Array:
        means = self.alpha / or_one(self.nu)
        mean = or_one(means[1])
        shape = 0.5 / or_one(jnp.log(mean) - means[0])
        return jnp.stack([shape, shape / mean])


ENTRY = Entry(
    (GammaShapeRate, GammaKnownShape),
    group="Waits",
    about="The shape and rate of positive amounts.",
    use_when="Each row is a wait, a size or a cost above 0, skewed to the right but with a lighter "
    "tail than lognormal's.",
    parameters="shape and rate; the mean is shape / rate. With --known shape=K, only rate.",
    prior="shape,rate,weight=1: a guess at both, worth weight events. The default is ∝ 1/(shape · "
    "rate), which suits any unit and has no evidence. With --known shape=K it is shape=0,rate=0: "
    "Gamma(shape, rate) for the rate.",
    example="--model gamma --value air_time --by dest",
)
