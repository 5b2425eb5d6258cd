"""What alerts find, and how often they fire, on drawn and on real events."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import streambayes as sb
from tests.reference.alerts import find_alerts, read_nab, select_counts, standard_score

OF_NAB = {"value": "value", "by": "series", "time": "timestamp"}
LAWS = {
    "normal": lambda random, size: random.normal(size=size),
    "log-normal": lambda random, size: random.lognormal(0, 1.5, size),
    "correlated": lambda random, size: lfilter([1], [1, -0.9], random.normal(size=size)),
}


def interleave(series):
    keys, length = series.shape
    at = np.repeat(np.arange(length), keys)
    return pd.DataFrame({"k": np.tile(np.arange(keys), length), "at": at, "x": series.T.ravel()})


def alerts_of(model, series, rate=0.001):
    return find_alerts(model, interleave(np.atleast_2d(series)), rate, value="x", by="k")


def incidents_of(series, model="mean"):
    engine = sb.ScoringEngine(model, value="x", alert=0.001)
    engine.update({"x": series})
    return engine.incidents().to_pandas()


@pytest.mark.parametrize("model", ["mean", "normal"])
@pytest.mark.parametrize("law", LAWS)
@pytest.mark.parametrize("length", [30, 1000, 20_000])
@pytest.mark.parametrize("rate", [0.01, 0.001])
def test_the_rate_holds_for_any_shape_and_any_length_of_key(model, law, length, rate):
    series = LAWS[law](np.random.default_rng(0), (200_000 // length, length))
    assert 0.5 < len(alerts_of(model, series, rate)) / series.size / rate < 2


def test_the_rate_holds_where_the_tail_probability_underflows():
    counts = np.floor(np.random.default_rng(0).lognormal(6, 1.5, (5, 20_000)))
    engine = sb.ScoringEngine("poisson", value="x", by="k", alert=0.001)
    engine.update(interleave(counts))
    scores = engine.scores().to_pandas()
    assert 50 < len(scores) < 200
    assert (scores.p_tail == 0).mean() > 0.9
    assert scores.value.median() > np.quantile(counts, 0.995)


@pytest.mark.parametrize("size", [1, -1, 5, 50])
def test_a_long_shift_is_found_and_does_not_hide_the_next(size):
    is_shifted = np.arange(8000) // 2000 % 2
    alerts = alerts_of("mean", np.random.default_rng(0).normal(size=(20, 8000)) + size * is_shifted)
    for start in (2000, 6000):
        assert alerts[alerts["at"].between(start, start + 150)].k.nunique() >= 19
    assert len(alerts) < 0.003 * 20 * 8000


@pytest.mark.parametrize(("usual", "raised"), [(0.01, 0.2), (0, 1)])
def test_a_rise_in_an_error_rate_is_found_twice(usual, raised):
    chances = np.where(np.arange(8000) // 2000 % 2, raised, usual)
    alerts = alerts_of("mean", 1.0 * (np.random.default_rng(0).random((40, 8000)) < chances))
    assert alerts[alerts["at"].between(2000, 2200)].k.nunique() >= 38
    assert alerts[alerts["at"].between(6000, 6200)].k.nunique() >= 32


def test_a_shift_is_one_incident_that_is_open_until_it_is_over():
    series = np.random.default_rng(1).normal(size=5000)
    series[2000:4000] += 50
    during, after = (incidents_of(series[:stop]).set_index("start") for stop in (3000, 5000))
    assert np.isnan(during.end[2001])
    assert 4000 <= after.end[2001] < 4150
    assert after.alerts[2001] < 10


@pytest.mark.parametrize("usual", [0.0, 45.0])
def test_an_incident_of_a_constant_key_ends(usual):
    series = np.full(1200, usual)
    series[1000] += 1
    assert incidents_of(series)[["start", "end"]].to_numpy().tolist() == [[1001, 1001]]


def test_a_spike_in_a_long_incident_begins_another():
    series = np.random.default_rng(1).normal(size=3000)
    series[2000:] += 1.5
    series[2600] = 40
    assert 2601 in incidents_of(series).start.to_list()


def test_a_lasting_shift_becomes_the_new_normal():
    series = np.random.default_rng(1).normal(size=30_000)
    series[1000:] += 50
    series[25_000] += 10
    incidents = incidents_of(series).set_index("start")
    assert incidents.end[1001] < 11_000
    assert 25_001 in incidents.index
    assert incidents.alerts.sum() < 60


def test_a_day_without_its_usual_peak_is_found_by_the_time():
    seconds = np.arange(14 * 288) * 300
    is_peak = (seconds // 3600 % 24 // 8 == 1) & (seconds // 86400 != 12)
    values = np.random.default_rng(0).normal(size=len(seconds)) + 30 * is_peak
    events = pd.DataFrame({"t": pd.to_datetime(seconds + 19_000 * 86400, unit="s"), "x": values})
    alerts = find_alerts("mean", events, 0.001, value="x", time="t")
    assert 12 * 288 + 96 in alerts.index


@pytest.mark.parametrize("model", ["mean", "normal"])
def test_a_wild_key_leaves_the_alerts_of_young_keys_alone(model):
    random = np.random.default_rng(0)
    series = random.normal(size=(21, 200))
    series[0] = random.choice([-1, 1], 200) * 10.0 ** np.linspace(0, 150, 200) ** random.random(200)
    series[1:, 150] = np.where(np.arange(20) % 10, 0, 7)
    alerts = alerts_of(model, series)
    assert alerts[(alerts["at"] == 150) & (alerts.k > 0)].k.to_list() == [1, 11]
    assert (alerts.k > 0).sum() < 12


def test_a_young_key_borrows_from_the_others():
    series = np.random.default_rng(0).lognormal(0, 1.5, (2000, 30))
    series[-1] = [*np.tile([1.0, 2.0, 3.0], 10)[:-1], 8]
    assert alerts_of("normal", series[-1])["at"].to_list() == [29]
    assert 1999 not in alerts_of("normal", series).k.to_list()


@pytest.fixture(scope="module")
def nab(reference_data):
    return read_nab(reference_data)


def test_the_standard_score_runs_from_0_to_100(nab):
    starts = nab[nab.window >= 0].drop_duplicates(["series", "window"])
    starts = starts.assign(incident=starts.window)
    assert len(starts) == 116
    assert standard_score(nab, starts) == pytest.approx(100)
    assert standard_score(nab, starts[:0]) == 0


def test_the_default_model_scores_60_on_nab(nab):
    alerts = find_alerts("mean", nab, 0.001, **OF_NAB)
    held_out = sorted(nab.series.unique())[1::2]
    assert standard_score(nab, alerts) >= 60
    assert standard_score(nab[nab.series.isin(held_out)], alerts) >= 60


REAL_MODELS = ["mean", "normal", "poisson", pytest.param("level", marks=pytest.mark.slow)]


@pytest.mark.parametrize("model", REAL_MODELS)
def test_the_rate_holds_on_nab_outside_its_windows(nab, model):
    events = select_counts(nab) if model == "poisson" else nab
    alerts = find_alerts(model, events, 0.001, **OF_NAB)
    assert 0.0002 < (alerts.window < 0).sum() / (events.window < 0).sum() < 0.002


@pytest.mark.slow
@pytest.mark.parametrize("model", REAL_MODELS)
def test_the_rate_holds_on_the_flights(flights_file, model):
    flights = pd.read_csv(flights_file, usecols=["carrier", "time_hour", "arr_delay"]).dropna()
    flights = flights.sort_values("time_hour", kind="stable")
    value = "greatest(arr_delay, 0)" if model == "poisson" else "arr_delay"
    alerts = find_alerts(model, flights, 0.001, value=value, by="carrier", time="time_hour")
    assert 0.0002 < len(alerts) / len(flights) < 0.002
