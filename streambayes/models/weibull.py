"""Lifetimes whose risk rises or falls with age, at a known pace."""

from dataclasses import field
from typing import ClassVar

from streambayes.distributions.arrays import Numbers
from streambayes.models.entry import Entry
from streambayes.models.inputs import POSITIVE
from streambayes.models.lifetimes import Lifetimes
from streambayes.models.priors import parameter


class WeibullKnownShape(Lifetimes):
    """Weibull lifetimes of known shape k. The scale s is the age by which 63% have ended.

        P(X > x) = exp(−(x / s)ᵏ)
        s⁻ᵏ ~ Gamma(weight, weight · scaleᵏ)

    After n lifetimes s⁻ᵏ ~ Gamma(weight + n, weight · scaleᵏ + Σxᵏ). One with `censored` = 1 had
    not ended, and adds to Σxᵏ but not to n. Without `scale` the prior is p(s) ∝ 1/s, which suits
    any unit. A `scale` without `weight` is worth one event.

    >>> import streambayes as sb
    >>> state = sb.update(WeibullKnownShape(known_shape=2), [3, 4, 5], censored=[0, 0, 1])
    >>> print(f"{state.posterior().mean():.4f}")
    6.2666
    """

    known_shape: Numbers = field(kw_only=True)

    name: ClassVar[str] = "weibull"

    def __post_init__(self) -> None:
        self._settle(known_shape=parameter("known_shape", self.known_shape, POSITIVE))
        super().__post_init__()

    @property
    def _power(self) -> Numbers:
        return self.known_shape


ENTRY = Entry(
    (WeibullKnownShape,),
    group="Waits",
    about="The typical life of things that wear out, or wear in.",
    use_when="Each row is a lifetime, and you know the Weibull shape, --known shape=K: above 1 "
    "the risk rises with age. Mark lives that had not ended with a 1 in --censored.",
    parameters="scale, the age by which 63% have ended, in the data's unit.",
    prior="scale,weight: a guess at the scale, worth weight lifetimes, or 1 unless given. The "
    "default is ∝ 1/scale, which suits any unit and has no evidence.",
    example="--model weibull --value hours --known shape=1.5 --censored running --by part",
)
