"""Runs a series' best regression forwards, for the mean and the variance of the steps to come.

The recursion is linear, so one loop carries the forecast, its gradient in the coefficients, and the
response to one error. The variance is that of the errors to come, plus that of the coefficients by
the delta method. Where it outgrows the variance of repeating the last season, the forecast gives
way to that baseline. So a regression with explosive roots gives a bounded forecast.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import sequential_vmap
from jax.flatten_util import ravel_pytree

from streambayes.distributions.arrays import or_one
from streambayes.inference.compilation import as_one_function, materialise
from streambayes.models.autoregression.series import FEATURE_ROUNDING, POWERS, Series
from streambayes.pytree import index_tree, put_entry, take_entry

_LONGEST_RUN = 4
"""In lengths of the history. Later steps repeat the last season of the run, less certainly."""
_BASELINE_ALLOWANCE = 2
"""The baseline's variance is taken this many times, since it ignores any trend."""


class Forecast(NamedTuple):
    """The mean and the variance of some steps' transformed values."""

    mean: Array
    variance: Array


def forecast_steps(series: Series, seasons: Array, steps: Array, features: Array) -> Forecast:
    """Forecast the steps that lie so far ahead, given a row of features for each.

    Step 0 is the latest in the history, and has no variance. Under `vmap` keys take turns, since
    each runs its own number of steps.
    """
    order = jnp.argsort(steps) if len(steps) > 1 else np.arange(len(steps))
    # One array, since XLA aborts if such a function is handed an empty one.
    packed, unpack = ravel_pytree((series, seasons, steps[order], features[order]))
    run = sequential_vmap(as_one_function(lambda packed: _forecast(*unpack(packed))))
    rising = run(materialise(packed))
    return Forecast(*(jnp.zeros_like(part).at[order].set(part) for part in rising))


def _forecast(series: Series, seasons: Array, steps: Array, features: Array) -> Forecast:
    history, best, lags = series.history, series.best(), series.lags(seasons)
    bank, size = index_tree(series.bank, (..., best)), len(history.values)
    coefficients, drift, effects = jnp.split(bank.coefficients, series.lag_count + np.arange(2))
    sd, factors, other_count = jnp.sqrt(bank.noise), bank.factors, series.lag_count + 1
    u = series.range.transform(jnp.asarray(POWERS)[best]).apply(history.values)
    u -= (history.features * effects).sum(1)
    # A row holds u, its gradient, the response to the first step's error, and its sum of squares.
    known = jnp.column_stack([u, jnp.zeros((size, other_count)), -history.features])
    start = jnp.pad(jnp.where(jnp.isnan(u)[:, None], jnp.nan, known), [(0, 0), (0, 2)])
    next_place = history.places(0)

    def place(step: Array) -> Array:
        return (next_place + step.astype(np.int32) - 1 + size) % size

    def run_step(step: Array, ring: Array) -> Array:
        here = place(step)
        places = jnp.where(here < lags.lags, here + size, here) - lags.lags
        season, regressors = lags.regressors(jnp.take(ring, places, axis=0, mode="clip"))
        row = season + (coefficients[:, None] * regressors).sum(0)
        response = row[-2] + (step == 1)
        squares = take_entry(ring, place(step - 1))[-1] + response**2
        added = [drift * sd, regressors[:, 0], sd[None], jnp.zeros_like(effects)]
        row = jnp.concatenate([row[:-2] + jnp.concatenate(added), jnp.stack([response, squares])])
        return put_entry(ring, here, row)

    def forecast_one(
        carry: tuple[Array, Array], target: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Forecast]:
        (ring, done), (step, given) = carry, target
        longest, limit = jnp.maximum(seasons.max(), 1), _LONGEST_RUN * size
        run_to = jnp.where(step > limit, limit - (limit - step) % longest, step).astype(np.int32)
        ring = lax.fori_loop(done + 1, run_to + 1, run_step, ring)
        row, explained = take_entry(ring, place(run_to)), (effects * given).sum()
        own = jnp.pad(given, (other_count, 0))
        variance = bank.noise * (row[-1] + series.carried[best] * row[-2] ** 2)
        variance = (variance + factors.variance(row[1:-2] + own)) * step / or_one(run_to)

        cycles = jnp.ceil(step / lags.season)
        repeated = take_entry(start, place(step - cycles * lags.season))
        allowed = _BASELINE_ALLOWANCE * bank.baseline_noise * cycles
        allowed += factors.variance(repeated[1:-2] + own)
        trust = jnp.where(variance <= allowed, 1.0, allowed / variance)
        mean = repeated[0] + jnp.where(trust > 0, trust * (row[0] - repeated[0]), 0.0)
        change = abs(given + repeated[1 + other_count : -2])
        is_new = (factors.diagonal[other_count:] == 0) & (change > FEATURE_ROUNDING * abs(given))
        mean = jnp.where(is_new.any(), jnp.nan, mean + explained)
        return (ring, jnp.maximum(done, run_to)), Forecast(mean, jnp.fmin(variance, allowed))

    return lax.scan(forecast_one, (start, jnp.zeros((), np.int32)), (steps, features))[1]
