"""A measurement whose mean wanders."""

from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from streambayes.models.drift_ladder import WALK, Ladder
from streambayes.models.drift_series import Series
from streambayes.models.entry import Entry


class Level(Series):
    """A level that takes a random walk in continuous time.

        value ~ Normal(level, noise_sd²)
        level after a gap of d steps ~ Normal(level, d · drift_sd²)

    At the first event the level is Normal(mean, sd²), and flat unless `sd` is given. Whichever of
    `noise_sd` and `drift_sd` is not given is learned.

    >>> import streambayes as sb
    >>> state = sb.update(Level(noise_sd=2, drift_sd=1), [4, 7], time=[0, 4])
    >>> print(state.posterior().mean().round(9), state.predictive(10).sd().round(2))
    [6.] 3.56
    """

    name: ClassVar[str] = "level"

    @property
    def _names(self) -> tuple[str, ...]:
        return ("level",)

    @property
    def _kinds(self) -> tuple[Ladder, ...]:
        return (WALK,)

    def _exposures(self, gap: Array) -> Array:
        return gap[None]

    def _moves(self, gap: Array) -> tuple[Array, Array]:
        return jnp.ones((1, 1)), self._rates() * gap


ENTRY = Entry(
    (Level,),
    group="Over time",
    about="Where a drifting measurement is now: a Kalman filter for a local level.",
    use_when="Each row is a noisy number whose mean wanders, and you want its present value or a "
    "forecast. Gaps may be uneven. --noise-sd and --drift-sd (per --step) are learned "
    "if not given. Where the noise is learned, a wild value is skipped.",
    parameters="level. With --season, also season, the pattern's part of the value now. With "
    "--forecast D, also a forecast of the value that far ahead.",
    prior="mean,sd: the level at the first event, flat by default; they need --noise-sd. "
    "harmonics: the number of waves in the season, 6 by default.",
    example="--model level --value arr_delay --by carrier --time time_hour",
)
