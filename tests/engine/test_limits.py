"""The limits on keys and memory, which in a live engine turn away only what is new."""

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.engine import limits
from tests.engine.feeding import batch, engine_of


def events(keys, time=0):
    return batch([(str(key), time, 1) for key in keys])


def counts_of(snapshot):
    return dict(zip(snapshot["k"].to_pylist(), snapshot["n"].to_pylist(), strict=True))


def test_the_limit_turns_away_only_the_rows_of_new_keys():
    engine = engine_of("bernoulli", max_keys=3, live=True)
    engine.update(events("ab"))
    bad = engine.update(events("dacdbce"), skip_bad=True)
    assert [(row.position, row.value) for row in bad] == [(2, "c"), (5, "c"), (6, "e")]
    assert "raise `max_keys`" in bad[0].reason
    assert counts_of(engine.snapshot()) == {"a": 2, "b": 2, "d": 2}
    assert (engine.counts, engine.vitals.keys) == (sb.Counts(used=6, rejected=3), 3)
    with pytest.raises(sb.LimitError, match="this key is new"):
        engine.update(events("az"))
    assert engine.counts.used == 6


@pytest.mark.parametrize("options", [{"window": 2, "lateness": 0}, {"expire": 2, "live": True}])
def test_room_comes_back_after_a_burst(options):
    engine = engine_of("bernoulli", max_keys=1000, **options)
    engine.update(events(range(1000)))
    assert [row.value for row in engine.update(events([5, "new"], 1), skip_bad=True)] == ["new"]
    for time in (4, 6, 8):
        assert engine.update(events([f"{time}-{n}" for n in range(400)], time)) == []


def test_a_known_key_is_not_turned_away_from_its_next_window():
    engine = engine_of("bernoulli", max_keys=2, window=1, lateness=5)
    for time in range(4):
        assert [row.value for row in engine.update(events("abc", time), skip_bad=True)] == ["c"]


def test_a_flood_of_keys_is_turned_away_by_memory():
    engine = engine_of("bernoulli", max_memory=2**20, live=True)
    bad = engine.update(events(range(20_000)), skip_bad=True)
    assert "raise `max_memory`" in bad[0].reason
    assert 1000 < engine.vitals.keys < 2**20 // 16
    assert engine.update(events([0])) == []


def test_a_flood_of_categories_is_refused_and_the_old_ones_go_on():
    engine = sb.Engine("categorical", value="x", by="k", live=True, max_memory=16 * 2**30)
    engine.update({"k": np.arange(10_000), "x": ["ok"] * 10_000})
    junk = {"k": np.zeros(16_001, int), "x": [*map(str, range(16_000)), "ok"]}
    with pytest.raises(sb.LimitError, match=r"16,001 categories.*`max_memory`"):
        engine.update(junk)
    assert len(engine.update(junk, skip_bad=True)) == 16_000
    assert engine.update({"k": [1], "x": ["error"]}) == []
    assert engine.snapshot(keys={"k": [0]})["mean"].to_pylist() == [0.25, 0.75]


@pytest.mark.parametrize(("max_memory", "kept"), [(None, range(50, 52)), (2**16, range(1, 50))])
def test_kept_windows_are_bounded_and_each_is_given_once(max_memory, kept):
    engine, given = engine_of("bernoulli", window=1, keep_windows=50, max_memory=max_memory), []
    for time in range(120):
        engine.update(events("ab", time))
        given += filter(None, [engine.closed_windows()])
    assert len(engine.snapshot()) // 2 in kept
    rows = pa.concat_tables([*given, engine.snapshot()])
    assert sorted(rows["window_start"].to_pylist()) == sorted([*range(120)] * 2)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b\n", {"a/memory.max": "4096\n", "a/b/memory.max": "max\n"}),
        ("0::/\n", {"memory.max": "4096\n"}),
        ("5:cpu:/x\n4:memory:/docker/1f\n", {"memory/memory.limit_in_bytes": "4096\n"}),
    ],
)
def test_the_default_memory_comes_from_the_cgroup(membership, files, tmp_path, monkeypatch):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "default_memory", limits.default_memory.__wrapped__)
    assert limits.default_memory() == 3072


def test_open_windows_past_the_memory_turn_away_only_the_rows_that_need_more():
    engine, used = engine_of("bernoulli", window=10, lateness=50, max_memory=2**20), []
    for time in range(0, 70, 10):
        engine.update(events(range(1000), time), skip_bad=True)
        used.append(engine.counts.used - sum(used))
        assert engine.clock.now == time
    assert used[:2] == [1000, 1000]
    assert used[4:] == [0, 0, 1000]
    (row,) = engine.update(batch([("999", 30, 1), ("999", 60, 1)]), skip_bad=True)
    assert (row.position, "raise `max_memory`" in row.reason) == (0, True)
    rows = pa.concat_tables([engine.closed_windows(), engine.snapshot()])
    assert sum(rows["n"].to_pylist()) == engine.counts.used


def test_a_key_that_fills_windows_far_ahead_leaves_room_for_the_others():
    engine = engine_of("bernoulli", window=10, lateness=20, max_memory=2**20)
    engine.update(events("abab"))
    for start in range(10**6, 10**6 + 50_000, 10_000):
        engine.update(batch([("z", start + 10 * n, 1) for n in range(1000)]), skip_bad=True)
    for time in range(0, 100, 10):
        assert engine.update(events(range(100), time)) == []
