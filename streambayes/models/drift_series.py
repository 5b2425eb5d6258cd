"""What `level` and `trend` have in common: a season, and forecasts."""

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers
from streambayes.distributions.univariate import Univariate
from streambayes.errors import UsageError
from streambayes.models.drift_answers import Drifting
from streambayes.models.drift_base import Track
from streambayes.models.inputs import NO_TIME, NON_NEGATIVE, POSITIVE, Input, Support
from streambayes.models.model import Marginals
from streambayes.models.priors import parameter
from streambayes.models.wrapper import TIME
from streambayes.pytree import static

_HARMONICS = Support("a whole number from 1 to 50", low=1, high=50, whole=True)
_USUAL_HARMONICS = 6
"""Enough for any pattern over the days of a week, or the months of a year."""


class Series(Drifting):
    """A value is a drifting level, plus any repeating pattern, plus noise.

    The pattern is a sum of sines and cosines with a flat prior. A wave that the events' times
    cannot tell from slower ones is left out, so nothing is reported until a season has passed.

    `forecast` is a duration, or several in a list or under labels.
    """

    season: Numbers = field(default=None, kw_only=True)
    forecast: Any = field(default=None, kw_only=True)
    harmonics: Any = static(default=None)

    def __post_init__(self) -> None:
        if self.season is not None:
            waves = _USUAL_HARMONICS if self.harmonics is None else self.harmonics
            self._settle(season=parameter("season", self.season, POSITIVE))
            self._settle(harmonics=int(parameter("harmonics", waves, _HARMONICS)))
        elif self.harmonics is not None:
            raise UsageError("harmonics says how detailed the season is. Give --season too.")
        self._settle(forecast=_checked_forecast(self.forecast))
        super().__post_init__()

    @property
    def inputs(self) -> tuple[Input, ...]:
        return Input("value"), TIME

    def empty(self) -> Track:
        """With a season, `seen` is the time of the first event, from which phases are measured."""
        track = super().empty()
        return track if self.season is None else track.replace(seen=np.zeros(()))

    def observe(self, value: Numbers, time: Numbers = NO_TIME) -> Any:
        return self._observed(value, time)

    def predictive(self, time: Any = NO_TIME) -> Univariate:
        """The value at this time, or at each of these. NaN at a time before the latest event."""
        return self._predictive(time)

    @property
    def _proper(self) -> bool:
        return self.sd is not None and self.season is None

    def _shapes(self) -> Array:
        return jnp.eye(len(self._names))

    def _start(self) -> tuple[Numbers, Numbers]:
        padding = np.eye(len(self._names) + 2 * (self.harmonics or 0), len(self._names))
        mean, precision = super()._start()
        return padding @ mean, padding @ precision

    def _noted(self, time: Array, *given: Any) -> Track:
        track: Track = self.summary
        if self.season is None:
            return track
        return track.replace(seen=jnp.where(track.used > 0, track.seen, time))

    def _design(self, time: Array, *given: Any) -> Array:
        level = jnp.eye(len(self._names))[0]
        if self.season is None:
            return level
        turns = (time - self.summary.seen) % self.season / self.season
        angles = 2 * np.pi * turns * np.arange(1, self.harmonics + 1)
        waves = jnp.stack([jnp.cos(angles), jnp.sin(angles)], axis=1).ravel()
        # A wave that is only ever seen at its nodes must not be fitted to their rounding errors.
        return jnp.append(level, jnp.where(abs(waves) < 1e-9, 0.0, waves))

    def _ready(self) -> Numbers:
        if self.season is None:
            return True
        return (self.summary.time - self.summary.seen >= self.season) & (self._spare() > 0).all()

    def _marginals(self) -> Marginals:
        """The parameters now, the season's part of the value now, and the values to come."""
        now = self._latest()
        rows = {
            name: (pick, now, 0.0) for name, pick in zip(self._names, self._picks(), strict=True)
        }
        if self.season is not None:
            rows["season"] = self._design(now).at[0].set(0.0), now, 0.0
        for name, ahead in self._forecasts().items():
            rows[name] = self._design(now + ahead), now + ahead, 1.0
        return {tuple(rows): self._combinations(*map(jnp.array, zip(*rows.values(), strict=True)))}

    def _forecasts(self) -> dict[str, Numbers]:
        if isinstance(self.forecast, Mapping):
            return {f"forecast[{label}]": ahead for label, ahead in self.forecast.items()}
        return {} if self.forecast is None else {"forecast": self.forecast}


def _checked_forecast(given: Any) -> Any:
    def checked(ahead: Any) -> Numbers:
        return parameter("forecast", ahead, NON_NEGATIVE)

    if isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) > 0:
        given = {f"{checked(ahead):.15g}": ahead for ahead in given}
    if isinstance(given, Mapping):
        # Ordered, because JAX sorts the keys of a plain dict.
        return OrderedDict((str(label), checked(ahead)) for label, ahead in given.items())
    return None if given is None else checked(given)
