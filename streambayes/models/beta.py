"""Fractions."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.models.dirichlet import SHARE, Shares
from streambayes.models.entry import Entry
from streambayes.models.inputs import POSITIVE, Input, Support


class BetaFractions(Shares):
    """Values between 0 and 1, with mean a / (a + b).

        x ~ Beta(a, b)
        φ(x) = [log x, log(1 − x)]        w = [a, b]        h(x) = 1 / (x (1 − x))
        log Z = log B(a, b)

    The default prior, ∝ 1 / (a b), needs two different values.

    >>> import streambayes as sb
    >>> state = sb.update(BetaFractions(), [0.25, 0.5])
    >>> print(state.alpha.round(3), state.nu)
    [-2.079 -0.981] 2.0
    """

    a: Numbers = None
    b: Numbers = None

    name: ClassVar[str] = "beta"
    _guesses: ClassVar[dict[str, Support]] = {"a": POSITIVE, "b": POSITIVE}

    @property
    def inputs(self) -> tuple[Input, ...]:
        return (Input("value", SHARE, "For successes out of trials, use --model binomial."),)

    def statistic(self, value: Array) -> Array:
        return jnp.stack([jnp.log(value), jnp.log1p(-value)])

    def draw(self, key: Array, parameters: Array) -> Array:
        return jnp.clip(jax.random.beta(key, parameters[0], parameters[1]), SHARE.low, SHARE.high)


ENTRY = Entry(
    (BetaFractions,),
    group="Measurements",
    about="The centre and spread of a fraction.",
    use_when="Each row is a measured fraction between 0 and 1, such as a humidity or a fill "
    "rate, and not a count of successes.",
    parameters="a and b; the mean is a / (a + b), and the larger their sum the less rows vary.",
    prior="a,b,weight=1: a guess at both, worth weight events. The default is ∝ 1/(a · b), and "
    "has no evidence.",
    example='--model beta --value "humid / 100" --where "humid < 100" --by origin',
)
