"""Forecasts of series whose truth is known. Each case is a key, so that few engines compile."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import streambayes as sb
from streambayes.engine.state.layout import Layout
from streambayes.errors import LimitError, UsageError

pytestmark = pytest.mark.usefixtures("quick_compiling")

END, AHEAD, COPIES = 700, 48, 4
HOURS = np.arange(END + AHEAD, dtype=float)


def day(t):
    return 50 + 20 * np.sin(2 * np.pi * t / 24) + 5 * np.cos(2 * np.pi * t / 8)


def week(t):
    return day(t) - 10 * (t // 24 % 7 > 4)


def noisy(mean, times=lambda _: HOURS, errors=lambda _: 0):
    """A series with normal noise of sd 1. `errors` are added to its training part alone."""

    def draw(random):
        t = times(random)
        return t, mean(t) + random.normal(size=len(t)) + errors(t) * (t < END)

    return draw


def counts(mean):
    return lambda random: (HOURS, 1.0 * random.poisson(mean(HOURS)))


def only(condition):
    return lambda random: HOURS[condition(HOURS, random) | (HOURS >= END)]


def spike(time, size):
    return noisy(day, errors=lambda t: size * (t == time))


def outage(random):
    t, values = noisy(day)(random)
    return t, values * ((t < END - 20) | (t > END - 10))


def explosive(random):
    errors = random.normal(size=len(HOURS)) * (HOURS > END - 60)
    return HOURS[END - 60 :], signal.lfilter([1], [1, -1.1], errors)[END - 60 :]


def bursts(random):
    t = np.arange(3 * len(HOURS)) // 3.0
    return t, 1e8 * random.lognormal(size=len(t)) * (random.random(len(t)) < 0.3)


def multiplicative(random):
    return HOURS, np.exp(day(HOURS) / 10 + random.normal(0, 0.05, len(HOURS)))


# Each case has the most that its root mean squared error may be. No forecast can have less than 1.
ACCURATE = {
    "daily": (noisy(day), 1.2),
    "weekly": (noisy(week), 1.5),
    "negative": (noisy(lambda t: week(t) - 50), 1.5),
    "offset": (noisy(lambda t: week(t) + 1e12), 1.5),
    "trend": (noisy(lambda t: day(t) + t / 20), 1.6),
    "two days": (noisy(day, only(lambda t, _: t >= END - 48)), 1.7),
    "gaps": (noisy(day, only(lambda t, random: random.random(len(t)) < 0.7)), 1.4),
    "long gap": (noisy(day, only(lambda t, _: (t < 200) | (t > 650))), 1.6),
    "three in a step": (noisy(day, lambda _: HOURS.repeat(3)), 1.2),
    "jitter": (
        noisy(lambda t: day(t.round()), lambda r: HOURS + r.uniform(0, 0.04, len(HOURS))),
        1.2,
    ),
    "uneven": (noisy(day, lambda random: np.sort(random.uniform(0, END + AHEAD, 3000))), 2.6),
    "first is wild": (spike(0, 1e9), 1.2),
    "spike": (spike(END - 30, 40), 1.2),
    "last is wild": (spike(END - 1, -1e9), 1.2),
    "outage": (outage, 1.2),
    "incident": (noisy(day, errors=lambda t: 60 * (abs(t - END + 15) < 5)), 1.2),
    "older jump": (noisy(lambda t: day(t) - 15 * (t > END - 60)), 1.4),
    "jump": (noisy(lambda t: day(t) + 15 * (t > END - 9)), 1.4),
}
OTHERS = {
    "night": counts(lambda t: 40.0 * (t % 24 > 5)),
    "strong season": noisy(lambda t: 100 * day(t), only(lambda t, _: t >= END - 120)),
    "stuck": lambda random: (
        t := np.arange(-6000.0, END + AHEAD),
        1.0 * random.poisson(np.select([t < -5500, t < END - 100], [5, 0], 500)),
    ),
    "uneven outage": noisy(
        day, lambda r: np.sort(r.uniform(0, END + AHEAD, 1200)) - 3000 * (np.arange(1200) < 900)
    ),
    "new pattern": noisy(lambda t: 10 * day(t + 3 * (t > END - 120))),
    "rare": counts(lambda t: day(t) / 500),
    "halved": counts(lambda t: 20 * day(t) / (1 + (t > END - 9))),
    "opening hours": noisy(day, only(lambda t, _: abs(t % 24 - 13) <= 4)),
    "explosive": explosive,
    "multiplicative": multiplicative,
    "constant": lambda _: (HOURS, np.full(len(HOURS), 7.0)),
    "one": noisy(day, only(lambda t, _: t == END - 1)),
    "bursts": bursts,
    "small bursts": bursts,
    "small weekly": noisy(week),
    "minutes": noisy(day, lambda _: np.arange(60 * (END - 72), 60 * (END + AHEAD)) / 60),
}


@pytest.fixture(scope="module")
def rows():
    parts = []
    for case, draw in ({name: draw for name, (draw, _) in ACCURATE.items()} | OTHERS).items():
        for copy in range(COPIES):
            t, y = draw(np.random.default_rng(copy))
            unit = 1e-30 if case.startswith("small") else 1
            parts.append(pd.DataFrame({"case": case, "copy": copy, "t": t, "y": unit * y}))
    return pd.concat(parts, ignore_index=True).sort_values("t", kind="stable")


def make_engine():
    return sb.Engine("autoregression", value="y", by=["case", "copy"], time="t", season=[24, 168])


@pytest.fixture(scope="module")
def engine(rows):
    engine = make_engine()
    engine.update(rows[rows["t"] < END])
    return engine


@pytest.fixture(scope="module")
def forecasts(engine, rows):
    """By case: each key's next steps, beside the first event that came in each."""
    table = engine.forecast(steps=AHEAD).to_pandas().fillna({"time": END}).sort_values("time")
    future = rows[rows["t"] >= END].assign(time=lambda each: each["t"] + 0.05).drop(columns="t")
    table = pd.merge_asof(
        table, future, on="time", by=["case", "copy"], direction="forward", tolerance=1
    )
    return dict(iter(table.groupby("case")))


def error_of(table):
    return np.sqrt(((table["mean"] - table["y"]) ** 2).mean())


def coverage_of(table):
    table = table.dropna(subset="y")
    return table["y"].between(table["lower"], table["upper"]).mean()


@pytest.mark.parametrize("case", ACCURATE)
def test_the_forecast_is_near_the_best_possible_and_its_interval_covers(forecasts, case):
    assert forecasts[case]["upper"].notna().all()
    assert error_of(forecasts[case]) < ACCURATE[case][1]
    assert coverage_of(forecasts[case]) > 0.88


@pytest.mark.parametrize("case", ["daily", "gaps", "three in a step", "spike", "first is wild"])
def test_the_interval_is_little_wider_than_the_noise_needs(forecasts, case):
    assert (forecasts[case]["upper"] - forecasts[case]["lower"]).mean() < 1.3 * 2 * 1.96


@pytest.mark.parametrize("case", ["weekly", "bursts"])
def test_the_unit_does_not_matter(forecasts, case):
    for column in "mean", "upper":
        small, usual = forecasts[f"small {case}"][column], forecasts[case][column]
        np.testing.assert_allclose(np.sort(small) * 1e30, np.sort(usual), rtol=1e-6)


def test_counts_stay_above_zero_and_a_quiet_night_is_expected(forecasts):
    night, rare = forecasts["night"], forecasts["rare"]
    is_night = night["time"] % 24 <= 5
    assert night["lower"].min() == rare["lower"].min() == 0
    assert night["upper"][is_night].max() < 5
    assert night["lower"][~is_night].min() > 20
    assert rare["mean"].mean() == pytest.approx(0.1, abs=0.05)


def test_a_long_quiet_stretch_leaves_the_noise_able_to_return(forecasts):
    assert coverage_of(forecasts["stuck"]) > 0.85
    assert error_of(forecasts["stuck"]) < 2 * np.sqrt(500)


def test_the_size_of_a_season_does_not_widen_a_short_historys_interval(forecasts):
    assert (forecasts["strong season"]["upper"] - forecasts["strong season"]["lower"]).mean() < 8


def test_a_pattern_that_has_changed_is_learned(forecasts):
    assert error_of(forecasts["new pattern"]) < 30  # The old pattern is off by 120.


def test_a_jump_in_counts_scales_their_pattern(forecasts):
    assert error_of(forecasts["halved"]) < 1.4 * np.sqrt(500)


def test_the_evidence_picks_the_transform_and_the_spacing_gives_the_step(engine):
    def choices(case):
        return engine.state(case, 0).choices()

    assert (choices("multiplicative").power, choices("negative").power) == (0, 1)
    assert choices("gaps").step == choices("opening hours").step == 1
    assert choices("uneven outage").step <= 1
    assert choices("minutes").step == pytest.approx(24 / 53)


def test_an_explosive_series_gets_a_bounded_forecast_at_any_horizon(engine, rows):
    times = END + np.resize([0, 10, 300, 1e4, 1e9], AHEAD)
    guess = engine.predict({"case": ["explosive"] * AHEAD, "copy": [0] * AHEAD, "t": times})
    seen = rows.query("case == 'explosive' and copy == 0 and t < @END")["y"].abs().max()
    assert np.abs(guess["mean"]).max() < 5 * seen
    assert np.isfinite(guess["upper"]).all()


def test_what_is_unknown_is_null_with_a_reason(forecasts):
    shop = forecasts["opening hours"]
    is_open = abs(shop["time"] % 24 - 13) <= 4
    assert error_of(shop[is_open]) < 1.3
    assert shop["mean"][~is_open].isna().all()
    assert shop["reason"].notna().eq(~is_open).all()
    assert forecasts["constant"]["mean"].eq(7).all()
    assert set(forecasts["constant"]["reason"]) == {
        "their values have only repeated, so their noise is unknown"
    }
    assert "too few" in forecasts["one"]["reason"].iloc[0]


def test_the_cuts_of_batches_do_not_matter(engine, rows):
    other, training = make_engine(), rows[rows["t"] < END]
    for start in range(0, len(training), 9973):
        other.update(training[start : start + 9973])
    assert other.forecast(steps=AHEAD).equals(engine.forecast(steps=AHEAD))


def test_a_key_with_a_week_of_hours_takes_at_most_8_kilobytes():
    assert Layout.of(sb.Autoregression(season=[24, 168]).summary).row_bytes <= 8000


def test_settings_that_cannot_work_are_refused():
    with pytest.raises(UsageError, match="at least two steps"):
        sb.Autoregression(season=1, step=1)
    with pytest.raises(LimitError, match="longer `step`"):
        sb.Autoregression(season=1e6, step=1)


@pytest.fixture(scope="module")
def calendar():
    """Hours across a change of the clocks, with holidays; months; and days. All end on one day."""
    random, zone = np.random.default_rng(0), "Europe/Berlin"
    hours = pd.date_range("2024-03-01", "2024-04-03", freq="h", tz=zone, inclusive="left")
    months = pd.date_range("2012-01-01", "2025-03-01", freq="MS", tz=zone)
    days = pd.date_range("2023-08-01", "2024-04-10", freq="D", tz=zone)
    holiday = 1.0 * np.isin(hours.day_of_year, [68, 89, 93])
    cases = {
        "hours": (hours, day(hours.hour.to_numpy()) - 30 * holiday, holiday),
        "months": (months, 100 + 30 * (months.month == 12) + np.arange(len(months)) / 5, 0.0),
        "days": (days, np.full(len(days), 100), 0.0),
    }
    rows = pd.concat(
        pd.DataFrame({"case": case, "t": t, "y": y + random.normal(size=len(t)), "holiday": x})
        for case, (t, y, x) in cases.items()
    ).sort_values("t", ignore_index=True)
    options = {"value": "y", "by": "case", "time": "t", "timezone": zone, "features": "holiday"}
    engine = sb.Engine("autoregression", season="1d,1y", **options)
    is_past = rows["t"] <= pd.Timestamp("2024-04-01", tz=zone)
    engine.update(rows[is_past])
    future = rows[~is_past].reset_index(drop=True)
    guesses = engine.predict(future.drop(columns="y")).select(["mean", "lower", "upper"])
    return engine, dict(iter(future.join(guesses.to_pandas()).groupby("case")))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["hours", "months", "days"])
def test_seasons_follow_the_calendar_and_holidays_do_not_echo(calendar, case):
    assert error_of(calendar[1][case]) < 2
    assert coverage_of(calendar[1][case]) > 0.85


@pytest.mark.slow
def test_the_steps_ahead_run_through_a_change_of_the_clocks(calendar):
    times = calendar[0].state("hours").time_after(np.arange(-48, 0))
    assert (np.diff(times) == 3600).all()


@pytest.mark.slow
def test_the_effect_of_a_feature_that_never_varied_is_unknown(calendar):
    asked = {"case": ["days"] * 2, "t": ["2024-04-05"] * 2, "holiday": [0, 1]}
    assert calendar[0].predict(asked)["mean"].is_null().to_pylist() == [False, True]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_alert_tells_an_outage_from_a_quiet_night():
    t, y = OTHERS["night"](np.random.default_rng(0))
    y[684:688] = 0
    engine = sb.ScoringEngine("autoregression", value="y", time="t", season=24, alert=0.001)
    engine.update({"t": t, "y": y})
    starts = engine.incidents()["start"].to_pylist()
    assert 684 in starts
    assert len(starts) <= 3
    assert all(start % 24 > 5 for start in starts if start > 48)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_without_a_season_a_random_walk_gets_the_textbook_interval():
    walks = np.random.default_rng(0).normal(size=(200, 500)).cumsum(1)
    engine = sb.Engine("autoregression", value="y", by="key")
    engine.update({"key": np.arange(200).repeat(500), "y": walks.ravel()})
    sds = engine.forecast(steps=16)["sd"].to_numpy().reshape(200, 16)
    np.testing.assert_allclose(np.median(sds, 0), np.sqrt(np.arange(1, 17)), rtol=0.1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_monthly_season_finds_the_first_of_each_month():
    days = pd.date_range("2021-01-01", "2024-12-31")
    sales = 100 + 400 * (days.day == 1) + np.random.default_rng(0).normal(size=len(days))
    engine = sb.Engine("autoregression", value="y", time="t", season="1mo")
    engine.update({"t": days[days.year < 2024], "y": sales[days.year < 2024]})
    table = engine.forecast(steps=256).to_pandas()
    assert list(table["time"].dt.tz_localize(None)) == list(days[days.year == 2024][:256])
    np.testing.assert_allclose(table["mean"], 100 + 400 * (table["time"].dt.day == 1), atol=8)
