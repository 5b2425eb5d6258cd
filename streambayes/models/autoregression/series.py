"""What has been learned of a series of steps, and how the next step adds to it.

    transform(y[t]) = effects · features[t] + u[t]
    u[t] = u[t − s] + coefficients · regressors(u) + drift + noise

The lags are those of u, so a holiday does not echo in the next season. That makes the model
bilinear, and it is linearised at each step, as in an extended Kalman filter.
"""

from functools import partial
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from streambayes.distributions.arrays import Numbers, or_one
from streambayes.distributions.vectorised import log
from streambayes.inference.compilation import materialise, rarely
from streambayes.models.autoregression.bank import Bank, Fit, Row
from streambayes.models.autoregression.history import (
    FILLED,
    OBSERVED,
    OUTLIER,
    SAMPLE_STEPS,
    TRANSFORMS,
    History,
    Range,
)
from streambayes.models.autoregression.lags import MARGIN, Lags, coefficient_prior
from streambayes.models.autoregression.open_step import OpenStep
from streambayes.models.autoregression.outliers import Streak, measure_surprise
from streambayes.models.core.outliers import find_outliers
from streambayes.pytree import Pytree, select_tree, static

POWERS, MEMORIES = (each.ravel() for each in np.meshgrid(TRANSFORMS, [5000.0, 300.0]))
"""The candidates of the bank. A memory is the steps over which a row's weight falls to 1/e."""

_DRIFT_SD, _SEASONAL_DRIFT_SD = 0.2, 0.05
"""The prior's sd of the drift in a step, in sds of the noise. Seasons' lags also follow a trend."""
_EFFECT_SD = 100
"""The prior's sd of a feature's effect, in errors of the baseline for its first change."""
_NEW_SEASON_WIDENING = 9
"""The factor on the coefficients' variances when the lags of a longer season come into use."""
_FIRST_REVIEW, _WILD_DOUBLINGS = 16, 4
FEATURE_ROUNDING, _ROUNDING = 1e-9, 1e-14


class Series(Pytree):
    """The history of a series, and the regressions on it.

    The coefficients are those of the lags, then the drift, then the features' effects. An effect
    has variance 0 until its feature has varied.
    """

    history: History
    range: Range
    bank: Bank
    carried: Numbers
    """The variance that filled steps pass on to the next one, over that of the noise."""
    streak: Streak
    season_count: int = static()

    @classmethod
    def empty(cls, size: int, seasons: int, features: int) -> Self:
        bank = Bank.start(*_prior(seasons, features), len(POWERS))
        return cls(
            History.empty(size, features),
            Range.empty(),
            bank,
            np.zeros(len(POWERS)),
            Streak.empty(),
            seasons,
        )

    @property
    def lag_count(self) -> int:
        """The number of the lags' coefficients."""
        return len(self.bank.coefficients) - 1 - int(self.history.features.shape[1])

    @property
    def drift(self) -> Array:
        """Each candidate's drift in sds of its noise. One past 1 would feed that noise."""
        return jnp.clip(self.bank.coefficients[self.lag_count], -1, 1)

    def lags(self, seasons: Array) -> Lags:
        return Lags.of(seasons, self.history.steps, len(self.history.values))

    def best(self) -> Array:
        """Return the candidate with the most evidence, of those whose transform is allowed."""
        return jnp.argmax(jnp.where(self.range.allows(POWERS), self.bank.fit.evidence, -np.inf))

    def add(self, seasons: Array, step: OpenStep, is_empty: Array) -> Self:
        """Return the series after a step or, if `is_empty`, after one that had no event."""
        nothing = step.replace(value=np.nan, ends=np.full(2, np.nan), features=step.usual_features)
        step = select_tree(is_empty, nothing, step)
        # The first change sets the noise, so the transforms must already suit its size.
        extremes = select_tree(
            self.bank.fit.noise[0] > 0, self.range, self.range.include(step.ends)
        )
        return self.replace(range=extremes)._learn(seasons, step)._review(seasons)

    def _learn(self, seasons: Array, step: OpenStep) -> Self:
        value, features = step.value, step.features
        extra_noise = jnp.tile(step.extra_noise(), len(POWERS) // len(TRANSFORMS))
        lags, best, transform = self.lags(seasons), self.best(), self.range.transform(POWERS)
        mean, baseline, design, persistence = materialise(self._predict(lags, features))
        observed, log_slope = transform.apply(value), log(transform.slope(value))
        # Once the whole history is constant, more of the same would wear the noise down to nothing.
        changes = abs(design[: self.lag_count, 0]).max() + abs(value - baseline[0])
        is_stuck = (changes <= _ROUNDING * abs(value)) & (self.bank.fit.noise[0] > 0)
        errors = materialise((jnp.where(is_stuck, np.nan, observed - mean), observed - baseline))
        bank = self._admit_effects(design, errors[1])
        row = Row(
            bank.project(design), errors[0], 1 + self.carried, extra_noise, errors[1], log_slope
        )
        variance = bank.error_variance(row)
        forecast = transform.invert(mean)[best]
        surprise = measure_surprise(bank.fit, row.error, variance)[best]
        streak, is_outlier, is_jump = self.streak.add(
            value, forecast, surprise, self.history, seasons
        )
        kind = jnp.where(jnp.isnan(value), FILLED, jnp.where(is_outlier, OUTLIER, OBSERVED))
        extremes = self.range.include(jnp.where(kind == OBSERVED, step.ends, np.nan))

        # A mean of unusually few events is moved towards the forecast.
        doubt = jnp.where(is_jump, 0.0, (extra_noise / or_one(variance))[best])
        kept = value + jnp.nan_to_num(doubt * (forecast - value))
        kept = jnp.where(kind == OBSERVED, kept, jnp.clip(forecast, extremes.least, extremes.most))
        history = self.replace(streak=streak).moved_if(is_jump).history.add(kept, features, kind)

        is_new_season = ((seasons[1:] > 0) & (history.steps == seasons[1:] + MARGIN)).any()
        widening = jnp.where(is_new_season, _NEW_SEASON_WIDENING, 1 + 1 / MEMORIES)
        bank = self._forget(bank.learn(row, MEMORIES, is_outlier | is_jump), widening)
        is_filled = (kind != OBSERVED) & ~jnp.isnan(kept)
        carried = jnp.where(is_filled, persistence**2 * (1 + self.carried), 0.0)
        series = self.replace(history=history, range=extremes, bank=bank, carried=carried)
        streak = select_tree(kind == OBSERVED, Streak.empty(), streak)
        return series.replace(streak=streak)

    def moved_if(self, condition: Array) -> Self:
        """Return the series with its history at the level of the streak, if a condition holds."""
        move = partial(self.streak.move, is_relative=jnp.asarray(POWERS)[self.best()] < 1)
        return self.replace(history=rarely(condition, move, self.history))

    def _predict(self, lags: Lags, features: Array) -> tuple[Array, Array, Array, Array]:
        """Return each candidate's forecast, its baseline, its gradient, and its weight of lag 1."""
        places, count, transforms = self.history.places(lags.lags), self.lag_count, len(TRANSFORMS)
        values = jnp.take(self.history.values, places, mode="clip")[:, None]
        columns = [
            self.range.transform(TRANSFORMS).apply(values),
            lags.lags[:, None] == 1,
            jnp.take(self.history.features, places, axis=0, mode="clip"),
        ]
        season, regressors = lags.regressors(
            jnp.where(jnp.isnan(values), values, jnp.hstack(columns))
        )
        both = jnp.vstack([season, regressors])
        of_values, of_lag_one, of_features = jnp.split(both, [transforms, transforms + 1], axis=1)
        coefficients, drift, effects = jnp.split(self.bank.coefficients, [count, count + 1])
        weights = jnp.vstack([jnp.ones_like(drift), coefficients])
        of_u = jnp.tile(of_values, len(POWERS) // transforms)
        of_u -= (of_features[:, :, None] * effects[None]).sum(1)
        explained, sd = (features[:, None] * effects).sum(0), jnp.sqrt(self.bank.fit.noise)
        change = features[:, None] - (of_features[:, :, None] * weights[:, None]).sum(0)
        change = jnp.where(abs(change) > FEATURE_ROUNDING * abs(features)[:, None], change, 0.0)
        return (
            explained + (weights * of_u).sum(0) + self.drift * sd,
            explained + of_u[0],
            jnp.vstack([of_u[1:], sd, change]),
            jnp.clip((weights * of_lag_one).sum(0), 0, 1),
        )

    def _admit_effects(self, design: Array, baseline_error: Array) -> Bank:
        """Give a wide prior to the effect of each feature that varies for the first time."""
        variances, first = self.bank.variances, self.lag_count + 1
        scale = jnp.fmax(self.bank.fit.baseline_noise, baseline_error**2)
        is_new = (np.arange(len(design)) >= first)[:, None] & (variances == 0) & (design != 0)
        wide = _EFFECT_SD**2 * scale / or_one(design**2)
        return self.bank.replace(variances=jnp.where(is_new, wide, variances))

    def _forget(self, bank: Bank, factor: Numbers) -> Bank:
        """Widen the coefficients' variances, up to the prior's. Effects are never forgotten."""
        prior = self._prior()[1][:, None]
        widened = jnp.minimum(bank.variances * factor, prior)
        return bank.replace(variances=jnp.where(prior > 0, widened, bank.variances))

    def _review(self, seasons: Array) -> Self:
        """Look over the first values, when they have grown to a season or to 16 steps."""
        steps = self.history.steps
        is_due = (steps == seasons[0]) | ((steps == _FIRST_REVIEW) & (seasons[0] < _FIRST_REVIEW))
        return rarely(is_due, lambda series: series._restart(steps == seasons[0]), self)

    def _restart(self, is_first_season: Array) -> Self:
        """Start the regressions again, after a first season or if the first values had wild ones.

        A wild value gives way to the median. The forecasts that filled the first season's gaps knew
        nothing of its pattern, so they are dropped. The ring has not yet wrapped.
        """
        kinds = self.history.kinds(np.arange(len(self.history.values)))
        values = jnp.where(is_first_season & (kinds == FILLED), np.nan, self.history.values)
        history, steps = self.history.replace(values=values), self.history.steps
        values, kinds = values[:SAMPLE_STEPS], kinds[:SAMPLE_STEPS]
        known = self.history.values[None, :SAMPLE_STEPS]
        found = find_outliers(known, 0, jnp.minimum(steps, len(values)), _WILD_DOUBLINGS)
        is_wild = found.mask[0] & (kinds == OBSERVED) & (steps >= _FIRST_REVIEW / 2)
        values = jnp.where(is_wild, found.median[0], values)
        extremes = select_tree(is_wild.any(), Range.empty().include(values), self.range)
        changes = jnp.diff(extremes.transform(POWERS).apply(values[:, None]), axis=0)
        noise = jnp.nansum(changes**2, 0) / or_one((~jnp.isnan(changes)).sum(0))
        # These changes stand in for the errors, until the first of those replaces them.
        fit = Fit(noise, noise, jnp.zeros_like(noise), jnp.zeros_like(noise))
        restarted = self.replace(
            history=history.with_first(values, jnp.where(is_wild, OUTLIER, kinds)),
            range=extremes,
            bank=Bank.start(*self._prior(), len(POWERS)).replace(fit=fit),
            carried=jnp.zeros_like(noise),
        )
        return select_tree(is_first_season | is_wild.any(), restarted, self)

    def _prior(self) -> tuple[Numbers, Numbers]:
        return _prior(self.season_count, self.history.features.shape[1])


def _prior(seasons: int, features: int) -> tuple[Numbers, Numbers]:
    """Return the mean and the variance of every coefficient before any step."""
    means, sds = coefficient_prior(seasons)
    return np.pad(means, (0, 1 + features)), np.pad(
        np.append(sds, _SEASONAL_DRIFT_SD if seasons else _DRIFT_SD) ** 2, (0, features)
    )
