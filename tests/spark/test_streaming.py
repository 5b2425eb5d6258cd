"""The steps of a stream, without Spark, against one live engine."""

import time

import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.engine.time.windows import Windows
from streambayes.io.checkpoint.format import StoredState
from streambayes.spark import partials
from tests.spark.by_hand import Stream, counts_of, job_of
from tests.spark.events import assert_same, assert_same_rows, by_owner, events
from tests.spark.test_snapshots import LEVEL, NORMAL, RARE, TIMED
from tests.stored import streams

pytestmark = pytest.mark.usefixtures("quick_compiling")
EVENTS = events(300)
# Roughly in order of time, so that some rows are late.
EVENTS = EVENTS.take((EVENTS["t"].to_numpy() + 15 * EVENTS["z"].to_numpy()).argsort())
BATCHES = [EVENTS[:100], EVENTS[100:102], EVENTS[102:200], EVENTS[200:]]
CASES = {
    "keys": NORMAL | {"where": "z > -1"},
    "no keys": NORMAL | {"by": None},
    "half-life": TIMED | {"half_life": 30},
    "windows": TIMED | {"window": 40, "slide": 20},
    "drift": LEVEL | {"time": "t", "where": "z > -1"},
    "expiry": TIMED | {"expire": 12},
    "pool": NORMAL | {"by": "word", "pool_by": "region"},
}
RARE_CASES = ("pool", "windows", "half-life", "no keys")


def in_order(batch):
    return batch.sort_by("t")


@pytest.mark.parametrize("case", [pytest.param(c, marks=RARE * (c in RARE_CASES)) for c in CASES])
def test_the_latest_row_of_each_key_is_that_of_one_engine(case):
    stream, engine = Stream(job_of(EVENTS, **CASES[case])), sb.Engine(**CASES[case])
    for batch in BATCHES:
        changed = stream.take(batch)
        engine.update(in_order(batch), skip_bad=True)
        expected = by_owner(engine.snapshot())
        assert_same_rows({owner: stream.latest[owner] for owner in expected}, expected)
        assert by_owner(changed).keys() <= by_owner(engine.snapshot(changed=True)).keys()
        assert stream.counts == counts_of(engine)
    assert (stream.counts["late"] > 0) == (case in ("drift", "expiry"))


def test_closed_windows_take_no_more_rows_and_leave_the_state():
    arguments = TIMED | {"window": 40, "slide": 20, "lateness": 5}
    stream, engine, closed = Stream(job_of(EVENTS, **arguments)), sb.Engine(**arguments), []
    for batch in BATCHES:
        stream.take(batch)
        engine.update(in_order(batch))
        closed += filter(None, [engine.closed_windows()])
    assert_same_rows(stream.latest, by_owner(pa.concat_tables([*closed, engine.snapshot()])))
    assert stream.counts == counts_of(engine)
    assert stream.counts["late"] > 0
    held = [partials.decode(stream.states[bucket])[1].tables["states"] for bucket in range(5)]
    assert min(pane for states in held for pane in states["pane"].to_pylist()) == 8


def test_a_row_from_the_future_takes_the_clock_no_further_than_the_wall_clock():
    now, arguments = time.time(), NORMAL | {"time": "t", "time_format": "s", "expire": "10m"}
    rows = pa.table({"key": ["a", "fast"], "t": [now, now + 3540], "x": [1.0, 2.0]})
    stream = Stream(job_of(rows, **arguments))
    stream.take(rows)
    assert stream.take(rows[:1])["n"].to_pylist() == [2, 2]
    assert (stream.counts["used"], stream.counts["late"]) == (3, 0)


def test_a_stream_keeps_the_alignment_that_its_windows_began_with(monkeypatch):
    rows = pa.table({"key": ["a"], "t": pa.array([86400], pa.timestamp("s", "UTC")), "x": [1.0]})
    arguments = NORMAL | {"time": "t", "window": "7d"}
    with monkeypatch.context() as patch:
        patch.setattr(Windows, "in_zone", lambda windows, zone: windows)
        stream = Stream(job_of(rows, **arguments))
        stream.take(rows)
    resumed = Stream(job_of(rows, **arguments))
    resumed.states = stream.states
    (row, _) = resumed.take(rows).to_pylist()
    assert (row["window_start"].timestamp(), row["n"]) == (0, 2)


def test_a_small_batch_touches_only_the_buckets_of_its_keys():
    arguments = NORMAL | {"by": "id"}
    stream, engine = Stream(job_of(EVENTS, **arguments, buckets=16)), sb.Engine(**arguments)
    stream.take(EVENTS)
    before, one = dict(stream.states), EVENTS.drop_null()[:1]
    engine.update(pa.concat_tables([one, one]))
    assert_same(stream.take(one), engine.snapshot())
    assert sum(stream.states[bucket] is not before[bucket] for bucket in range(16)) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": "lognormal"}, "normal for `model`, not lognormal.*checkpointLocation"),
        ({"buckets": 6}, "5 for `buckets`, not 6"),
        ({"where": "z > 99"}, "for `where`"),
    ],
)
def test_a_changed_model_is_refused_even_where_no_key_has_a_state(change, words):
    first, second = Stream(job_of(EVENTS, **NORMAL)), Stream(job_of(EVENTS, **NORMAL | change))
    first.take(EVENTS[:0])
    second.states = first.states
    with pytest.raises(sb.UsageError, match=words):
        second.take(EVENTS[:9])


@pytest.mark.parametrize("case", streams.CASES)
def test_the_states_of_an_earlier_release_take_more_rows(case):
    first, second = streams.halves()
    engine = sb.Engine(**streams.CASES[case], live=True)
    engine.update(first)
    if "lateness" in streams.CASES[case]:
        engine.closed_windows()
    engine.update(second)
    for path in streams.copies_of(f"{case}.arrows"):
        stream = streams.stream_of(case)
        stream.states = dict(
            zip(*pa.ipc.open_stream(path).read_all().to_pydict().values(), strict=True)
        )
        assert_same(stream.take(second), engine.snapshot())


def test_a_state_of_a_later_format_or_with_damage_is_refused():
    stream = Stream(job_of(EVENTS, **NORMAL))
    stream.take(EVENTS)
    envelope, stored = partials.decode(state := stream.states[partials.COUNTS_BUCKET])
    stream.states[partials.COUNTS_BUCKET] = partials.encode(
        StoredState(envelope.manifest | {"format": 2}, {}), stored
    )
    with pytest.raises(sb.DataError, match="has format 2"):
        stream.take(EVENTS)
    stream.states[partials.COUNTS_BUCKET] = state.replace(b"normal", b"formal")
    with pytest.raises(sb.DataError, match="checksum"):
        stream.take(EVENTS)
