"""Seasons and the steps of a forecast, against known patterns and least squares."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streambayes as sb
from streambayes.models.core.calendar import DAY, YEAR
from streambayes.models.state_space.seasons import Season
from tests.reference import drift

pytestmark = [pytest.mark.usefixtures("quick_compiling"), pytest.mark.slow]

ZONE = "Europe/Berlin"
SALES = np.array([20, 35, 60, 90, 95, 55, 40, 45, 30])
MONTHS = np.array([-25, -20, -10, -5, 0, 5, 10, 5, -5, -10, 5, 50])


def dates(start, periods, freq):
    return pd.date_range(start, periods=periods, freq=freq, tz=ZONE)


def fit(series, **options):
    """An engine that has had each key's pair of times and true values, plus noise of sd 1."""
    parts = (pd.DataFrame({"k": k, "t": t, "y": np.asarray(y)}) for k, (t, y) in series.items())
    rows = pd.concat(parts).sort_values("t", kind="stable")
    rows["y"] += np.random.default_rng(0).normal(size=len(rows))
    engine = sb.Engine("level", value="y", time="t", by="k", timezone=ZONE, **options)
    engine.update(rows)
    return engine


def results(engine):
    return engine.snapshot().to_pandas().set_index(["parameter", "k"]).sort_index()


@pytest.mark.parametrize(("forecast", "expected"), [("9h", np.nan), ("16h", 20), ("990m", 27.5)])
def test_opening_hours_have_their_own_level_and_no_forecast_at_night(forecast, expected):
    times = dates("2024-05-01", 24 * 40, "h")
    times = times[(times.hour >= 9) & (times.hour <= 17)]
    found = results(fit({0: (times, SALES[times.hour - 9])}, season="1d", forecast=forecast))
    level, ahead = found.loc["level", 0], found.loc["forecast", 0]
    assert (level["mean"], pd.isna(level.reason)) == (pytest.approx(SALES.mean(), abs=0.5), True)
    assert_allclose(ahead["mean"], expected, atol=0.7)
    assert ("no event at that time" in str(ahead.reason)) == np.isnan(expected)


def test_a_season_keeps_to_the_local_clock():
    times = dates("2024-03-01", 795, "h")
    load = 100 + 50 * np.sin((times.hour - 9) * np.pi / 12)
    engine = fit({0: (times, load)}, season="1d", forecast="6h")
    ahead = results(engine).loc["forecast", 0]
    assert (times[-1].hour, ahead["mean"]) == (3, pytest.approx(100, abs=0.7))
    assert ahead.sd == pytest.approx(1, abs=0.1)
    elsewhere = sb.Engine("level", value="y", time="t", by="k", season="1d", forecast="6h")
    with pytest.raises(sb.UsageError, match="timezone=Europe/Berlin"):
        elsewhere.resume(engine.freeze().stored())


@pytest.mark.parametrize("freq", ["MS", "ME"])
def test_a_year_of_months_has_its_pattern_and_its_coverage(freq):
    times = dates("2012-01", 59, freq)
    series = dict.fromkeys(range(100), (times, 200 + MONTHS[times.month - 1]))
    found = results(fit(series, season="365d", forecast="3mo"))
    for name, truth in {"level": 200, "season": MONTHS[10], "forecast": 200 + MONTHS[1]}.items():
        rows = found.loc[name]
        assert rows["mean"].mean() == pytest.approx(truth, abs=0.15)
        assert ((rows.lower < truth) & (truth < rows.upper)).mean() >= 0.9


def test_what_is_too_short_or_too_sparse_has_a_reason():
    days, years = dates("2024-01-01", 240, "D"), dates("2022", 3, "7MS")
    # As many keys as above, so that nothing more compiles.
    series = {0: (days, np.zeros(240))} | dict.fromkeys(range(1, 100), (years, np.zeros(3)))
    found = results(fit(series, season="365d", forecast="3mo"))
    assert found["mean"].isna().all()
    assert found.reason.xs(0, level="k").str.contains("whole season").all()
    assert found.reason.xs(1, level="k").str.contains("too few").all()


def traffic(times):
    """A daily rhythm that shrinks at the weekend, a dip on Wednesdays, and a weekly swell."""
    day, hours = times.day_of_week.to_numpy(), times.hour.to_numpy()
    rhythm = 100 + 30 * np.sin((hours - 8) * np.pi / 12) + 8 * np.sin(hours * np.pi / 6)
    swell = 5 * np.sin((day + hours / 24) * 2 * np.pi / 7)
    return rhythm * np.where(day >= 5, 0.7, 1) - 9 * (day == 2) + swell


def test_a_week_of_hours_or_of_days_is_forecast_better_than_by_repeating_it():
    hours = dates("2024-02-29 05:00", 7 * 168, "h")
    past, week = hours[:-168], hours[-168:]
    noons = past[past.hour == 12]
    late = noons + pd.to_timedelta(np.random.default_rng(0).integers(0, 900, len(noons)), "s")
    weekdays = noons[noons.day_of_week < 5]
    series = {0: (past, traffic(past)), 1: (late, traffic(noons)), 2: (weekdays, traffic(weekdays))}
    engine = fit(series, season="7d")
    asked = pd.DataFrame({"k": np.repeat([0, 1, 2], 168), "t": week.append([week, week])})
    means = np.asarray(engine.predict(asked)["mean"], float).reshape(3, 168)
    errors, is_noon = means - traffic(week), week.hour == 12
    # Repeating last week would carry its noise, whose sd is 1.
    assert np.sqrt(np.mean(errors[0] ** 2)) < 0.4
    assert np.sqrt(np.mean(errors[1, is_noon] ** 2)) < 0.7
    assert np.isnan(errors[2, is_noon]).tolist() == (week[is_noon].day_of_week >= 5).tolist()


@pytest.mark.exhaustive
def test_two_seasons_are_least_squares_with_an_effect_for_each_step_of_each():
    def effects(times):
        return np.hstack([(np.eye(m) - 1 / m)[np.mod(times, m), 1:] for m in (4, 11)])

    random = np.random.default_rng(0)
    times = np.sort(random.choice(90, 70, replace=False))
    values, now = random.normal(size=70).cumsum() + effects(times) @ np.arange(13), times[-1]
    prior = sb.Trend(noise_sd=2, drift_sd=[0.5, 0.1], season=[11, 4], forecast=3)
    (found,) = sb.update(prior, values, time=times).marginals().values()
    fits = [drift.trend(values, times, t, 4, 0.25, 0.01, effects(times)) for t in (now, now + 3)]
    picks = [*np.eye(2, 15), np.r_[0, 0, effects([now])[0]], np.r_[1, 0, effects([now + 3])[0]]]
    pairs = list(zip(picks, [fits[0]] * 3 + fits[1:], strict=True))
    assert_allclose(found.loc, [pick @ each.mean for pick, each in pairs], rtol=1e-8)
    variances = np.add([pick @ each.cov @ pick for pick, each in pairs], [0, 0, 0, 4])
    assert_allclose(found.scale**2, variances, rtol=1e-8)
    assert prior.season_lengths() == (4, 11)


@pytest.mark.exhaustive
def test_a_prior_is_for_the_level_at_the_patterns_average():
    prior = sb.Level(noise_sd=1, drift_sd=0, mean=10, sd=0.5, season=13)
    posterior = sb.update(prior, np.arange(26) % 13).posterior()
    assert_allclose([posterior.mean(), posterior.sd()], [[(4 * 10 + 26 * 6) / 30], [30**-0.5]])


def test_steps_keep_the_usual_spacing_on_the_calendar():
    hours = dates("2024-03-01", 24 * 29 + 23, "h")
    grids = {
        "days": dates("2024-02-01", 63, "D"),
        "hours": dates("2024-03-28", 76, "h"),
        "months": dates("2023-11-15", 6, pd.DateOffset(months=1)),
        "month ends": dates("2020-01", 52, "ME"),
        "quarters": dates("2020-01", 21, "QS"),
        "years": dates("2019", 7, "YS"),
        "four weeks": dates("2023-01-01", 12, "28D"),
        "thirty days": dates("2021-01-01", 30, "30D"),
    }
    past = {key: times[:-3] for key, times in grids.items()}
    past["months"], past["quarters"] = past["months"][1:], past["quarters"].delete([1, 7, 16])
    past["open"] = hours[(hours.hour >= 9) & (hours.hour <= 17)][:-8]
    grids["open"], past["one"] = dates("2024-03-30 10:00", 3, "h"), hours[:1]
    series = {key: (times, np.zeros(len(times))) for key, times in past.items()}
    found = fit(series, noise_sd=1, drift_sd=1).forecast(steps=3).to_pandas().groupby("k").time
    for key, times in grids.items():
        assert found.get_group(key).tolist() == times[-3:].tolist(), key
    assert found.get_group("one").isna().all()


@pytest.mark.parametrize("season", ["1d,7d", "1w+24h", ["7d", timedelta(days=1)]])
def test_a_week_includes_its_day(season):
    both, week = (sb.Engine("level", value="y", time="t", season=s).prior for s in (season, "7d"))
    assert both.season_lengths() == (DAY, 7 * DAY)
    assert both.summary.belief.upper.shape == week.summary.belief.upper.shape


def test_only_a_cycle_that_fits_the_calendar_follows_the_clocks():
    assert Season.of(365.25 * DAY, ZONE) == Season(YEAR, ZONE)
    assert Season.of(365 * DAY, None) == Season(365 * DAY, None)
    assert Season.of(12.42 * 3600, ZONE).zone is None
