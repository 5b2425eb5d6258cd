"""A measurement whose mean moves along a slope that wanders."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.inference.kalman_information import Information, Surprise
from streambayes.models.drift_base import Track
from streambayes.models.drift_ladder import SLOPE, WALK, Ladder
from streambayes.models.drift_line import Line
from streambayes.models.drift_series import Series
from streambayes.models.entry import Entry


class Trend(Series):
    """A level that follows a slope, while both take random walks in continuous time.

    After a gap of d steps the level has gained d · slope, and with drift variances a for the level
    and b for the slope, the two have gained the covariance

        a · [[d, 0], [0, 0]] + b · [[d³/3, d²/2], [d²/2, d]]

    `drift_sd` is the pair (√a, √b), or √b alone for a smooth trend, where a = 0. If it is not
    given, both are learned, as is `noise_sd`. `mean` and `sd` are for the first event, as one
    number or a pair. The start is flat without them.

    >>> import streambayes as sb
    >>> state = sb.update(Trend(noise_sd=1, drift_sd=0), [1, 3, 4, 8], time=[0, 1, 2, 3])
    >>> print(state.posterior().mean().round(9), f"{state.predictive(10).mean():.6g}")
    [7.3 2.2] 22.7
    """

    name: ClassVar[str] = "trend"

    def empty(self) -> Track:
        track = super().empty()
        return track.replace(belief=Line.of(track.belief)) if self.season is None else track

    @property
    def _names(self) -> tuple[str, ...]:
        return "level", "slope"

    @property
    def _kinds(self) -> tuple[Ladder, ...]:
        return WALK, SLOPE

    @property
    def _belief(self) -> Information:
        belief: Information | Line = self.summary.belief
        return belief.information() if isinstance(belief, Line) else belief

    def _given_drift(self) -> Array:
        alone = not np.ndim(self.drift_sd)
        return jnp.stack([0.0, self.drift_sd]) if alone else super()._given_drift()

    def _exposures(self, gap: Array) -> Array:
        return jnp.stack([gap, gap**3])

    def _variances(self, gap: Array) -> tuple[Array, Array]:
        """The drift over a gap, as independent moves along (1, 0) and (gap / 2, 1)."""
        level, slope = self._rates()
        return gap * (level + slope * (gap * gap / 12)), gap * slope

    def _moves(self, gap: Array) -> tuple[Array, Array]:
        return jnp.array([[1.0, 0.0], [gap / 2, 1.0]]), jnp.stack(self._variances(gap))

    def _carried(self, gap: Array) -> Information:
        return self._belief.sheared(gap[None])

    def _drifted(self, gap: Array) -> Any:
        belief = super()._drifted(gap)
        return Line.of(belief) if self.season is None else belief

    def _earlier(self, design: Array, gap: Array) -> Array:
        return design.at[1].add(gap * design[0])

    def _stepped(self, gap: Array, design: Array, value: Array) -> tuple[Any, Surprise]:
        if self.season is not None:
            return super()._stepped(gap, design, value)
        line: Line = self.summary.belief
        return line.stepped(gap, *self._variances(gap), value)


ENTRY = Entry(
    (Trend,),
    group="Over time",
    about="Where a drifting measurement is now, and how fast it is moving: a local linear trend.",
    use_when="As for level, where the measurement tends to keep rising or falling. --drift-sd is "
    "how much the slope changes in a --step.",
    parameters="level, and slope per --step. --season and --forecast add what they do to level.",
    prior="mean,sd: the level and slope at the first event, as one number or two; flat by default, "
    "and they need --noise-sd. harmonics: the number of waves in the season, 6 by default.",
    example="--model trend --value arr_delay --by carrier --time time_hour --forecast 7d",
)
