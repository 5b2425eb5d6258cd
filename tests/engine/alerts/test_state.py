"""Alerts are the same however the events come, and their state is stored, undone and freed."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import streambayes as sb
from streambayes.engine.alerts import detector
from streambayes.engine.native import loops
from tests.engine.test_pipeline import stream

ROWS = 6000
RETENTIONS = [
    {},
    {"half_life": "2d"},
    {"window": "1d"},
    {"window": "1h", "lateness": "1h"},
    {"expire": "12h"},
]


def make_events(seed=0):
    """Keys with spikes and a shift. Those from 2 on come and go, and some values are missing."""
    random, step = np.random.default_rng(seed), np.arange(ROWS)
    values = random.standard_t(3, ROWS) + 6 * (abs(step - 3000) < 300)
    keys = np.where(step % 3 < 2, step % 3, 2 + step // 150 % 20)
    times = pa.array(1_600_000_000 + 180 * step, pa.timestamp("s"))
    return pa.record_batch({"k": keys, "t": times, "x": pa.array(values, mask=step % 97 == 0)})


def make_engine(model="mean", **options):
    return sb.ScoringEngine(
        model, **{"value": "x", "by": "k", "time": "t", "alert": 0.01} | options
    )


def list_alerts(engine):
    return [(each["row"], each["k"], each["incident"]) for each in engine.scores().to_pylist()]


def run_whole(events, model="mean", **options):
    (engine := make_engine(model, **options)).update(events)
    alerts = list_alerts(engine)
    assert len(alerts) > 20
    return alerts, engine.incidents()


@pytest.fixture
def eager_alerts(monkeypatch):
    monkeypatch.setattr(detector, "_FEWEST_KEYS_TO_FREE", 0)


@pytest.mark.usefixtures("eager_freeing", "eager_alerts")
@pytest.mark.parametrize("options", RETENTIONS)
def test_cuts_failed_updates_and_checkpoints_change_no_alert(options, tmp_path):
    events, engine, alerts = make_events(), make_engine(**options), []
    cuts = [0, 1, 7, *range(100, ROWS, 590), ROWS]
    for number, (start, stop) in enumerate(pairwise(cuts)):
        with pytest.raises(OSError, match="gone"):
            engine.update(stream([events[start:stop], events[stop:], events[:0]], OSError("gone")))
        engine.update(events[start:stop])
        alerts += list_alerts(engine)
        if number % 2:
            engine.save(tmp_path)
            engine = sb.ScoringEngine.load(tmp_path)
    assert (alerts, engine.incidents()) == run_whole(events, **options)


@pytest.mark.parametrize("model", ["mean", "normal"])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (-1e12, 0), (1, 1e6)])
def test_the_unit_changes_no_alert(model, scale, offset):
    events = make_events()
    scaled = events.set_column(2, "x", pc.add(pc.multiply(events["x"], scale), offset))
    assert run_whole(scaled, model) == run_whole(events, model)


def test_the_unit_changes_no_surprise_whose_tail_probability_underflows():
    values = np.append(np.random.default_rng(0).normal(size=1000), 1e4)
    maxima = []
    for scale in (1, 1e30):
        (engine := sb.ScoringEngine("normal", value="x", alert=0.001)).update({"x": values * scale})
        assert engine.scores()["p_tail"][-1].as_py() == 0
        maxima.append(engine.freeze().stored().tables["alerts"]["signal.escalation"][0][0].as_py())
    assert maxima[0] == pytest.approx(maxima[1])


def test_the_interpreted_loop_agrees_with_the_compiled_one(monkeypatch):
    monkeypatch.setattr(loops, "add_work", lambda _: True)
    compiled = run_whole(make_events())
    monkeypatch.setattr(loops, "add_work", lambda _: False)
    assert run_whole(make_events()) == compiled


def test_a_frozen_engine_is_left_alone_by_later_events():
    events, engine = make_events(), make_engine()
    engine.update(events[:3000])
    frozen, expected = engine.freeze(), engine.freeze().stored().tables
    engine.update(events[3000:])
    assert frozen.stored().tables == expected


@pytest.mark.usefixtures("eager_alerts")
@pytest.mark.parametrize("options", [{"expire": 10}, {"window": 1, "lateness": 0}])
def test_idle_keys_are_freed_and_their_incidents_end(options):
    engine = sb.ScoringEngine("normal", value="x", by="k", time="t", alert=0.001, **options)
    engine.update({"k": [-1] * 5, "t": [0.0] * 5, "x": [10.1, 9.8, 10.0, 10.2, 14.0]})
    assert engine.incidents()["end"].to_pylist() == [None]
    for start in range(0, 2000, 100):
        times = np.arange(start, start + 100)
        engine.update({"k": times, "t": times.astype(float), "x": np.ones(100)})
    assert len(engine.freeze().stored().tables["alerts"]) < 500
    assert engine.incidents().to_pylist() == [
        {"k": -1, "incident": 1, "start": 0, "end": 0, "alerts": 1}
    ]


def test_clearing_forgets_only_the_incidents_that_have_ended():
    engine = sb.ScoringEngine("normal", value="x", alert=0.001)
    engine.update({"x": [10.1, 9.8, 10.0, 10.2, 14.0, *[10.0] * 30, 1000.0]})
    with pytest.raises(OSError, match="full"), engine.taking_incidents():
        raise OSError("full")
    assert engine.incidents(clear=True)["end"].to_pylist() == [5, None]
    assert engine.incidents().to_pylist() == [
        {"incident": 2, "start": 36, "end": None, "alerts": 1}
    ]


def test_incidents_need_an_alert_rate():
    with pytest.raises(sb.UsageError, match="`alert` rate"):
        sb.ScoringEngine("normal", value="x").incidents()


def test_states_with_and_without_alerts_open_in_either_engine(tmp_path):
    events, plain = make_events(), sb.Engine("mean", value="x", by="k", time="t")
    plain.update(events[:3000])
    plain.save(tmp_path)
    engine = sb.ScoringEngine.load(tmp_path, alert=0.01)
    engine.update(events[3000:])
    assert 10 < len(engine.scores()) < 60
    engine.save(tmp_path)
    assert sb.Engine.load(tmp_path).snapshot() == engine.snapshot()


def test_another_rate_keeps_the_incidents_and_their_numbers(tmp_path):
    events, engine = make_events(), make_engine()
    engine.update(events[:3000])
    engine.save(tmp_path)
    before, resumed = engine.incidents(), sb.ScoringEngine.load(tmp_path, alert=0.02)
    assert before["end"].null_count
    assert resumed.incidents() == before
    resumed.update(events[3000:])
    after = resumed.incidents().to_pandas()
    assert len(after) > len(before)
    assert not after.duplicated(["k", "incident"]).any()


def test_merging_keeps_each_keys_longer_history():
    events, ours, theirs = make_events(), make_engine("normal"), make_engine("normal")
    ours.update(events[:300])
    theirs.update(events[300:])
    expected = theirs.freeze().stored().tables["alerts"].sort_by("key.k")[:2]
    ours.merge(theirs)
    assert ours.freeze().stored().tables["alerts"].sort_by("key.k")[:2] == expected


def test_alerts_count_against_the_memory_limit():
    given = {"value": "x", "by": "k", "max_memory": 2**20, "live": True}
    rows = {"k": np.arange(1000), "x": np.ones(1000)}
    assert not sb.ScoringEngine("mean", **given).update(rows, skip_bad=True)
    engine = sb.ScoringEngine("mean", alert=0.01, **given)
    turned_away = len(engine.update(rows, skip_bad=True))
    assert turned_away > 800
    # A journal must fare the same in an engine without alerts.
    replayer = sb.Engine("mean", **given).as_stored(engine.freeze().stored())
    assert len(replayer.update(rows, skip_bad=True)) == turned_away


@pytest.mark.parametrize("options", [{}, {"expire": "12h"}])
def test_replay_gives_each_candidate_an_engines_alerts(options):
    events, parts = make_events(), []
    replay = sb.Replay(["mean", "normal"], value="x", by="k", time="t", alert=0.01, **options)
    replay.run(pa.Table.from_batches([events[:2500], events[2500:]]), scores=parts.append)
    for model in ("mean", "normal"):
        alerts, incidents = run_whole(events, model, **options)
        scores, found = (
            table.filter(pc.starts_with(table["model"], model))
            for table in (pa.concat_tables(parts), replay.incidents())
        )
        assert scores["incident"].to_pylist() == [incident for _, _, incident in alerts]
        assert found.drop_columns("model") == incidents
