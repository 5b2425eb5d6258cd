"""A replay that is judged at a horizon, beside its baselines."""

import tomllib

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb
from streambayes.errors import UsageError
from tests.reference.forecasters import RandomWalk

pytestmark = pytest.mark.usefixtures("quick_compiling")


def seasonal(*lengths):
    class Seasonal(RandomWalk):
        def season_lengths(self):
            return lengths

    return Seasonal()


TWO_SEASONS = seasonal(10.0, 35.0)


def by_the_book(log, wait, season=None):
    """For each event, the time and value of the latest known one, and a baseline's forecast."""
    events = list(zip(log["k"], log["t"], log["x"], strict=True))
    for key, time, _ in events:
        known = [(t, x) for k, t, x in events if k == key and t <= time - wait]
        if not known:
            yield np.nan, np.nan, np.nan
            continue
        target = time - season * np.ceil(wait / season) if season else time
        nearest = min(known, key=lambda event: abs(event[0] - target))
        yield *known[-1], (nearest if known[0][0] <= target else known[-1])[1]


@pytest.fixture(scope="module")
def log():
    random = np.random.default_rng(0)
    # Three keys with uneven times, and one long silence.
    times = np.cumsum(random.exponential(1, 600) + 300 * (np.arange(600) == 400))
    return {"k": random.choice([*"abc"], 600), "t": times, "x": random.uniform(0, 9, 600)}


@pytest.mark.parametrize(("batch", "delay"), [(600, 0), (7, 3)])
def test_each_event_is_judged_by_what_was_known_a_horizon_earlier(log, batch, delay):
    replay = sb.Replay(TWO_SEASONS, value="x", by="k", time="t", forecast=12, delay=delay)
    table = pa.table(log)
    replay.run(pa.RecordBatchReader.from_batches(table.schema, table.to_batches(batch)))
    walk, short, long = replay.leaderboard().to_pylist()
    (time, value, first), (*_, second) = (
        np.array(list(by_the_book(log, 12 + delay, season))).T for season in (10, 35)
    )
    logs = stats.norm(value, np.sqrt(log["t"] - time)).logpdf(log["x"])
    errors = np.abs(log["x"] - [value, first, second])
    means = np.nanmean(errors, axis=1)
    assert [short["model"], long["model"]] == ["baseline: repeat 10", "baseline: repeat 35"]
    assert walk["n"] == short["n"] == np.isfinite(logs).sum() == 600 - walk["left_out"]
    assert (walk["log_score"], short["log_score"]) == (pytest.approx(np.nansum(logs)), None)
    assert [row["median_error"] for row in (walk, short, long)] == pytest.approx(means)
    assert walk["relative_error"] == pytest.approx(means[0] / means[1:].min())
    own = np.nanmean(errors[:, log["k"] == "b"], axis=1)
    rows = [row for row in replay.by_key().to_pylist() if row["k"] == "b"]
    assert [row["relative_error"] for row in rows] == pytest.approx(own / own[1:].min())
    assert [row["gap"] for row in rows] == [0, None, None]


def test_without_a_season_the_baseline_is_the_last_value_and_any_model_can_be_judged(log):
    models = [{"model": "normal", "noise_sd": 3, "prior": {"mean": 4, "sd": 9}, "by": "k"}] * 2
    models[1] = models[1] | {"by": None}
    replay = sb.Replay(models, value="x", time="t", forecast=5).run(log)
    best, _, baseline = replay.leaderboard().to_pylist()
    errors = np.abs(log["x"] - [last for *_, last in by_the_book(log, 5)])
    assert baseline["model"] == "baseline: last value"
    assert (baseline["n"], baseline["relative_error"]) == (np.isfinite(errors).sum(), 1)
    assert baseline["median_error"] == pytest.approx(np.nanmean(errors))
    assert "forecast" not in tomllib.loads(replay.config())
    page = replay.report()
    assert f"{1 - best['relative_error']:.0%} smaller than that of the best baseline" in page
    assert "what was known 5 before it" in page
    assert "baseline: last value could not yet predict" in page


def test_a_horizon_and_a_season_follow_the_calendar():
    months = np.arange("2019-01", "2025-01", dtype="M8[M]")
    log = {"t": months.astype("M8[s]"), "x": np.arange(72.0) ** 2}
    year = 365.2425 * 86400
    walk, yearly = (
        sb.Replay(seasonal(year), value="x", time="t", forecast="1mo").run(log).leaderboard()
    ).to_pylist()
    # In its first year the baseline has only the last month.
    repeated = np.append(log["x"][:11], log["x"][:-12])
    assert yearly["model"] == "baseline: repeat 1y"
    assert walk["median_error"] == pytest.approx(np.diff(log["x"]).mean())
    assert yearly["median_error"] == pytest.approx((log["x"][1:] - repeated).mean())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"forecast": 3}, "needs `time`"),
        ({"forecast": 0, "time": "t"}, "longer than that"),
        ({"forecast": "3h", "time": "t"}, "`forecast` has a unit"),
        ({"models": [{"model": "level", "forecast": 3}], "time": "t"}, "only at one horizon"),
    ],
)
def test_a_horizon_that_cannot_apply_is_refused(log, arguments, message):
    with pytest.raises(UsageError, match=message):
        sb.Replay(**{"models": TWO_SEASONS, "value": "x"} | arguments).run(log)
