"""The regressors of an autoregression: differences between a series' earlier values.

With s steps in the shortest season, the regression explains y[t] − y[t − s]. So coefficients of 0
repeat the last season, and adding a constant to the series changes nothing. Without a season, and
until one has passed, s is 1. A profile is the mean of the values at one phase of a season, over its
latest cycles, and has less noise than any one of them.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one

MARGIN = 2
"""How many steps further back than a whole number of seasons the lags reach."""
_WEIGHTS, _WEIGHTS_OF_LONGER = np.ones(16), 0.5 ** np.arange(4)
"""Those of a profile's cycles, from the latest back, for the shortest season and for others."""
_OFFSETS = np.array([-1, 0, 1])

_PRIOR = [
    (0.2, 0.15),
    (0, 0.18),
    (0, 0.18),
    (0, 0.18),
    (0, 0.18),
    (0.2, 0.15),
    (0.2, 0.15),
    (0, 0.18),
]
_PRIOR_OF_LONGER = [(0, 0.3), (0, 0.3), (0, 0.18)]
"""The mean and the sd of each coefficient, in the order of `Lags.regressors`."""


def coefficient_prior(seasons: int) -> tuple[Numbers, Numbers]:
    """Return the means and the sds of the lags' coefficients, for a number of seasons."""
    means, sds = np.transpose(_PRIOR + _PRIOR_OF_LONGER * max(seasons - 1, 0))
    return means, sds


def seasons_in_steps(lengths: Array, size: int) -> Array:
    """Round the seasons' lengths in steps. Those that are unusable come last, as 0.

    A season needs two steps. A longer one is a whole number of the shortest, so that a year of
    weeks has 364 days.

    >>> print(seasons_in_steps(jnp.array([1, 7, 365.24]), size=400))
    [  7. 364.   0.]
    """
    skipped, places = (~(lengths >= 1.5)).sum(), np.arange(len(lengths))
    lengths = jnp.take(lengths, places + skipped, mode="fill", fill_value=0.0)
    shortest = or_one(jnp.round(lengths[0]))
    cycles = jnp.minimum(jnp.round(lengths / or_one(lengths[0])), (size - MARGIN) // shortest)
    return jnp.where((places == 0) | (cycles > 1), cycles * shortest, 0.0)


class Lags(NamedTuple):
    """The lags that the regressors read, for a history of some length."""

    lags: Array
    are_known: Array
    """Whether the history reaches each. All lags of a cycle come into use together."""
    weights: tuple[Numbers, ...]
    """For each season, those of its cycles."""

    @classmethod
    def of(cls, seasons: Array, steps: Numbers, size: int) -> Self:
        """Return the lags for seasons of so many steps, after `steps` in a ring of `size`."""
        kept = jnp.minimum(steps, size)
        s = jnp.where((seasons[0] > 0) & (steps >= seasons[0]), seasons[0], 1.0)
        lags = [jnp.array([1.0, 2.0]), s + np.array([-1, 0, 1, 2])]
        known = [kept >= lags[0], kept >= s + np.array([MARGIN, 0, MARGIN, MARGIN])]
        weights = (_WEIGHTS, *[_WEIGHTS_OF_LONGER] * (len(seasons) - 1))
        for length, cycles in zip([s, *seasons[1:]], weights, strict=True):
            whole = length * np.arange(1, len(cycles) + 1)
            lags.append((whole[None] + _OFFSETS[:, None]).ravel())
            is_usable = (length > 0) & (length + _OFFSETS[:, None] > 0)
            known.append((is_usable & (kept >= whole + MARGIN)[None]).ravel())
        joined = jnp.concatenate(lags)
        are_known = jnp.concatenate(known) & (joined > 0)
        return cls(jnp.where(are_known, joined, 1).astype(np.int32), are_known, weights)

    @property
    def season(self) -> Array:
        """The steps in the season that is repeated: s."""
        return self.lags[3]

    def regressors(self, lagged: Array) -> tuple[Array, Array]:
        """Return y[t − s] and the regressors, for each column of the values at the lags.

        Both are linear in the values. A regressor that needs a NaN is 0.
        """
        lagged = jnp.where(self.are_known[:, None], lagged, jnp.nan)
        last, second_last, season_next, season, season_last, season_second_last = lagged[:6]
        by_season = jnp.split(
            lagged[6:], 3 * np.cumsum(list(map(len, self.weights[:-1])), dtype=int)
        )
        profiles = map(_average_cycles, by_season, self.weights)
        rows = [
            last - season_last,
            second_last - season_second_last,
            last - second_last,
            season_next - season,
            season_last - season,
        ]
        for profile_next, profile, profile_last in profiles:
            rows += [profile - season, last - profile_last, profile_next - profile]
        stacked = jnp.stack(rows)
        return season, jnp.where(jnp.isnan(stacked), 0.0, stacked)


def _average_cycles(values: Array, weights: Numbers) -> Numbers:
    """Return a season's profile at each offset, from its lags. NaN is left out."""
    values, weights = values.reshape(len(_OFFSETS), len(weights), -1), weights[:, None]
    is_known = ~jnp.isnan(values)
    return jnp.where(is_known, weights * values, 0.0).sum(1) / (is_known * weights).sum(1)
