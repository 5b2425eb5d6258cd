"""Lengths of vectors whose two components are normal about 0."""

import math
from typing import ClassVar

from streambayes.models.entry import Entry
from streambayes.models.lifetimes import Lifetimes


class Rayleigh(Lifetimes):
    """Rayleigh values. The scale σ is the sd of each component, and the likeliest value.

        P(X > x) = exp(−x² / (2σ²))
        σ² ~ InverseGamma(weight, weight · scale²)

    After n values σ² ~ InverseGamma(weight + n, weight · scale² + Σx² / 2). Without `scale` the
    prior is p(σ) ∝ 1/σ, which suits any unit. A `scale` without `weight` is worth one event.

    >>> import streambayes as sb
    >>> print(f"{sb.update(Rayleigh(), [6, 8]).posterior().mean():.4f}")
    6.2666
    """

    name: ClassVar[str] = "rayleigh"
    _stretch: ClassVar[float] = math.sqrt(2)

    @property
    def _power(self) -> float:
        return 2.0


ENTRY = Entry(
    (Rayleigh,),
    group="Measurements",
    about="The scale of a magnitude in two dimensions.",
    use_when="Each row is the length of a vector with two normal components about 0: a wind "
    "speed, a wave height, a distance from a target.",
    parameters="scale, the sd of each component. The mean length is 1.2533 times it.",
    prior="scale,weight: a guess at the scale, worth weight values, or 1 unless given. The "
    "default is ∝ 1/scale, which suits any unit and has no evidence.",
    example='--model rayleigh --value wind_speed --where "wind_speed > 0" --by origin',
)
