"""Runs a series' best regression forwards, for the mean and the variance of the steps to come.

The recursion is linear, so one loop carries the forecast, its gradient in the coefficients, and the
response to one error. The variance is that of the errors to come, plus that of the coefficients by
the delta method. Where it outgrows the variance of repeating the last season, the forecast gives
way to that baseline. So a regression with explosive roots gives a bounded forecast.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import or_one
from streambayes.distributions.continuous.box_cox import BoxCoxStudent
from streambayes.inference.compilation import in_turn, materialise
from streambayes.models.autoregression.history import TRANSFORMS
from streambayes.models.autoregression.open_step import OpenStep
from streambayes.models.autoregression.series import FEATURE_ROUNDING, POWERS, Series
from streambayes.pytree import index_tree, put_entry, take_entry

_LONGEST_RUN = 4
"""In lengths of the history. Later steps repeat the last season of the run, less certainly."""
_LEAST_SEASONAL_DF = 3
_BASELINE_ALLOWANCE = 2
"""The baseline's variance is taken this many times, since it ignores any trend."""


@in_turn
def forecast_events(
    series: Series, latest: OpenStep, seasons: Array, steps: Array, features: Array
) -> BoxCoxStudent:
    """Return the distribution of an event in each of some steps, given its features.

    `steps` count from the open step, `latest`, and never fall.
    """
    series = series.add(seasons, latest, is_empty=latest.count == 0)
    series = series.moved_if(series.streak.is_trusted)
    mean, variance = _forecast_steps(series, seasons, steps, features)
    best = series.best()
    which, fit = best % len(TRANSFORMS), take_entry(series.bank.fit, best)
    within, power = latest.within[which], jnp.asarray(POWERS)[best]
    # Another event of the open step differs from that step's mean, as far as that is known.
    again = within + fit.noise * within / or_one(fit.noise * latest.count + within)
    variance += jnp.where(steps > 0, latest.spread[which], jnp.where(within > 0, again, fit.noise))
    # The first season's changes stand in for errors, until seasons have been compared.
    is_seasonal = (seasons[0] > 0) & (series.history.steps >= seasons[0])
    df = jnp.maximum(fit.rows, jnp.where(is_seasonal, _LEAST_SEASONAL_DF, 1))
    transform, floor = series.range.transform(power), series.range.floor(power)
    loc, scale = mean + latest.offset[which], jnp.sqrt(variance)
    return BoxCoxStudent(loc, scale, df, power, transform.low, transform.high, floor)


def _forecast_steps(
    series: Series, seasons: Array, steps: Array, features: Array
) -> tuple[Array, Array]:
    """Return the mean and the variance of the steps' transformed values. Step 0 is the latest."""
    history, best, lags = series.history, series.best(), series.lags(seasons)
    bank, size = index_tree(series.bank, (..., best)), len(history.values)
    coefficients, _, effects = jnp.split(bank.coefficients, series.lag_count + np.arange(2))
    sd, other_count = jnp.sqrt(bank.fit.noise), series.lag_count + 1
    u = series.range.transform(jnp.asarray(POWERS)[best]).apply(history.values)
    u = materialise(
        u - sum(x * effect for x, effect in zip(history.features.T, effects, strict=True))
    )
    # A row holds u, its gradient, the response to the first step's error, and its sum of squares.
    columns = np.arange(len(bank.coefficients) + 3)
    start = jnp.where(columns < len(columns) - 2, u[:, None] * (columns == 0), 0.0)
    start = lax.dynamic_update_slice(start, 0 * u[:, None] - history.features, (0, 1 + other_count))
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
        added = [series.drift[best, None] * sd, regressors[:, 0], sd[None], jnp.zeros_like(effects)]
        row = jnp.concatenate([row[:-2] + jnp.concatenate(added), jnp.stack([response, squares])])
        return put_entry(ring, here, row)

    def forecast_one(
        carry: tuple[Array, Array], target: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        (ring, done), (step, given) = carry, target
        longest, limit = jnp.maximum(seasons.max(), 1), _LONGEST_RUN * size
        run_to = jnp.where(step > limit, limit - (limit - step) % longest, step).astype(np.int32)
        ring = lax.fori_loop(done + 1, run_to + 1, run_step, ring)
        row, explained = take_entry(ring, place(run_to)), (effects * given).sum()
        own = jnp.pad(given, (other_count, 0))
        variance = bank.fit.noise * (row[-1] + series.carried[best] * row[-2] ** 2)
        variance = (variance + bank.variance(bank.project(row[1:-2] + own))) * step / or_one(run_to)

        cycles = jnp.ceil(step / lags.season)
        repeated, then = take_entry((u, history.features), place(step - cycles * lags.season))
        allowed = _BASELINE_ALLOWANCE * bank.fit.baseline_noise * cycles
        allowed += bank.variance(bank.project(jnp.pad(given - then, (other_count, 0))))
        trust = jnp.where(variance <= allowed, 1.0, allowed / variance)
        mean = repeated + jnp.where(trust > 0, trust * (row[0] - repeated), 0.0)
        change = abs(given - then)
        is_new = (bank.variances[other_count:] == 0) & (change > FEATURE_ROUNDING * abs(given))
        mean = jnp.where(is_new.any(), jnp.nan, mean + explained)
        return (ring, jnp.maximum(done, run_to)), (mean, jnp.fmin(variance, allowed))

    return lax.scan(forecast_one, (start, jnp.zeros((), np.int32)), (steps, features))[1]
