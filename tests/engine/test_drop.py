"""Dropping keys, against engines that never saw them."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import streambayes as sb
from streambayes.engine.dropping import KeyedModels
from streambayes.engine.scoring import ScoringEngine
from streambayes.io.checkpoint.removed import RemovedModels


def events(start, count=60):
    t = np.arange(start, start + count)
    x = np.random.default_rng(start).normal(size=count)
    return pa.table({"k": np.array(["a", "gone", "c"])[t % 3], "g": t % 2, "t": t, "x": x})


def without(table, key="gone"):
    return table.filter(pc.field("k") != key)


def stored_keys(engine):
    tables = engine.freeze().stored().tables
    return {n: set(t["key.k"].to_pylist()) for n, t in tables.items() if "key.k" in t.column_names}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": ["g", "k"]},
        {"time": "t", "window": 20, "slide": 10},
        {"time": "t", "expire": 100, "live": True},
        {"time": "t", "half_life": 30},
    ],
    ids=str,
)
def test_other_keys_do_not_change_and_the_key_starts_anew(options):
    engine, never = (sb.Engine("normal", **{"value": "x", "by": "k"} | options) for _ in "12")
    engine.update(events(0))
    before, counts = engine.snapshot(), engine.counts
    assert engine.drop(k="gone") == (2 if "by" in options else 1)
    assert (engine.snapshot(), engine.counts) == (without(before), counts)
    never.update(without(events(0)))
    for each in (engine, never):
        each.update(events(60))
    assert engine.snapshot() == never.snapshot()


def test_pooling_no_longer_learns_from_it():
    engine, never = (sb.Engine("bernoulli", value="x > 0", by="k", pool=True) for _ in "12")
    engine.update(events(0))
    never.update(without(events(0)))
    assert engine.learned_prior() != never.learned_prior()
    engine.drop("gone")
    assert engine.learned_prior() == never.learned_prior()


def test_the_live_clock_forgets_it_and_its_stray_time():
    engine = sb.Engine("normal", value="x", by="k", time="t", half_life=30, live=True)
    engine.update(events(0))
    engine.update({"k": ["gone"], "t": [1000], "x": [1.0]})
    assert stored_keys(engine)["clock"] == {"c", "gone"}
    engine.drop("gone")
    assert stored_keys(engine) == {"states": {"a", "c"}, "changes": set(), "clock": {"c"}}
    # Otherwise this would confirm a leap.
    engine.update({"k": ["a"], "t": [1001], "x": [1.0]})
    assert engine.clock.latest == 59


def test_its_alerts_and_incidents_go_and_the_others_stay():
    engine = ScoringEngine("normal", value="x", by="k", alert=0.001)
    values = [10.1, 9.8, 10.0, 10.2, 14.0] + [10.0] * 20
    engine.update({"k": ["gone"] * 25 + ["a"] * 25, "x": values * 2})
    before, incidents = engine.freeze().stored().tables, engine.incidents()
    assert set(incidents["k"].to_pylist()) == {"a", "gone"}
    engine.drop("gone")
    assert engine.incidents() == without(incidents)
    kept = before["alerts"].filter(pc.field("key.k") == "a")
    assert str(engine.freeze().stored().tables["alerts"].to_pylist()) == str(kept.to_pylist())
    assert len(engine.scores()) == 2


@pytest.mark.slow
def test_its_waiting_change_points_go(quick_compiling):
    engine = sb.Engine("changepoint", value="x", by="k")
    x = np.random.default_rng(0).normal(size=160) + np.repeat([0, 30], 80)
    engine.update({"k": ["gone"] * 160 + ["a"] * 160, "x": np.tile(x, 2)})
    assert set((before := engine.changes())["k"].to_pylist()) == {"a", "gone"}
    engine.drop("gone")
    assert engine.changes() == without(before)


@pytest.mark.parametrize(
    ("keys", "spellings"),
    [
        ([7, 8], [7, 7.0, "7", np.int32(7)]),
        ([7.0, 7.5], [7, "7", "7.0"]),
        ([2**63 + 1, 2**63 + 2], [2**63 + 1]),
        ([None, ""], [None]),
        (["", None], [""]),
        ([True, False], [True, "true"]),
        ([b"\xff", b"a"], [b"\xff"]),
        ([Decimal("1.50"), Decimal("2.25")], [1.5, "1.50"]),
        ([date(2024, 3, 8), date(2024, 3, 9)], [date(2024, 3, 8), "2024-03-08"]),
        (
            [datetime(2024, 3, d, tzinfo=UTC) for d in (8, 9)],
            [datetime(2024, 3, 8, tzinfo=UTC), "2024-03-08 00:00:00Z"],
        ),
    ],
    ids=str,
)
def test_a_key_may_be_spelled_as_any_output_has_it(keys, spellings):
    column = pa.array(keys, pa.uint64() if keys[0] == 2**63 + 1 else None)
    for spelling in spellings:
        engine = sb.Engine("normal", value="x", by="k")
        engine.update({"k": column, "x": [1.0, 2.0]})
        assert engine.drop(spelling) == 1, spelling
        assert engine.states()[0]["k"].to_pylist() == keys[1:]


def test_mistakes_drop_nothing():
    engine = sb.Engine("normal", value="x", by=["k", "g"])
    engine.update(events(0))
    before = engine.snapshot()
    assert (engine.drop("nobody", 0), engine.drop(k=[])) == (0, 0)
    for call, reason in [
        (engine.drop, "a value for each"),
        (lambda: engine.drop("a"), "a value for each"),
        (lambda: engine.drop("a", 0, k="c"), "a value for each"),
        (lambda: engine.drop(kk="a"), "no key column 'kk'"),
        (lambda: engine.drop(k=object()), "cannot be the value"),
        (lambda: sb.Engine("normal", value="x").drop(), "no keys"),
        (lambda: KeyedModels([engine], RemovedModels(None), None, print).drop({}), "at least one"),
    ]:
        with pytest.raises(sb.UsageError, match=reason):
            call()
    assert engine.snapshot() == before
