"""Queries, against the engine's own snapshot sorted and filtered in plain Python."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.errors import UsageError
from streambayes.server.query import selection, throttle, views
from streambayes.server.query.keys import KeyCatalog, KeyFilter
from streambayes.server.query.request import Query
from streambayes.server.query.sorting import argsort_smallest
from tests.server.contexts import chunk, context_of, normal

pytestmark = pytest.mark.usefixtures("quick_compiling")


def rows(context, since=None, **query):
    page = context.model().view().select(Query(**query), since)
    return pa.concat_tables(page.blocks).to_pylist()


def ranked(snapshot, column, falling, parameter):
    chosen = [row for row in snapshot.to_pylist() if row["parameter"] == parameter]
    known = [row for row in chosen if row[column] is not None]
    ordered = sorted(known, key=lambda row: row[column], reverse=falling)
    return ordered + [row for row in chosen if row[column] is None]


def random_events(seed, count):
    rng = np.random.default_rng(seed)
    first = [f"k{n}" if n else None for n in rng.integers(0, 40 + seed, count)]
    return chunk(k=first, j=rng.integers(-6, 6, count), x=rng.normal(size=count))


def test_every_sort_and_page_follows_the_state_as_it_moves(monkeypatch):
    monkeypatch.setattr(views, "_BLOCK_ROWS", 400)
    with context_of(engine := normal(by=["k", "j"])) as context:
        for seed, count in enumerate([1000, 30, 30]):
            context.coordinator.push([random_events(seed, count)])
            whole = engine.snapshot(above=0.5)
            assert rows(context, above=0.5) == whole.to_pylist()
            for column in ("k", "j", "n", "mean", "sd", "lower", "p_above", "log_evidence"):
                for way, parameter in (("asc", "mean"), ("desc", "variance"), ("desc", "mean")):
                    expected = ranked(whole, column, way == "desc", parameter)
                    asked = {"sort": f"{column}:{way}", "parameters": [parameter], "above": 0.5}
                    assert rows(context, offset=7, limit=20, **asked) == expected[7:27]
            assert rows(context, **asked) == expected
            assert rows(context, limit=0) == rows(context, offset=10**30) == []


def test_filters_and_searches_combine():
    keys = {"k": ["Élan", "plan", "", None, "p%n", "plan"], "j": [1, 12, 1, 1, 2, 3]}
    with context_of(normal(by=["k", "j"])) as context:
        context.coordinator.push([chunk(**keys, x=[1.0] * 6)])

        def found(**query):
            return [(r["k"], r["j"]) for r in rows(context, parameters=["mean"], **query)]

        assert found(search="éLAN") == [("Élan", 1)]
        assert found(search="lan 1") == [("plan", 12), ("Élan", 1)]
        assert found(search="%") == [("p%n", 2)]
        assert found(search=".") == []
        assert found(keys={"k": [""]}) == [("", 1), (None, 1)]
        assert found(keys={"K": ["plan", "p%n"], "j": ["2", "3"]}) == [("p%n", 2), ("plan", 3)]
        for key in ([None, "1"], ["", "1"]):
            assert context.model().view().find(key)[1].columns["k"].to_pylist() == key[:1]
        for wrong in ({"keys": {"z": ["1"]}}, {"sort": "z"}, {"parameters": ["z"], "limit": 0}):
            with pytest.raises(UsageError, match="'z'"):
                context.model().view().select(Query(**wrong))


ROUTES = [
    ("JFK", "LAX"),
    ("LAX", "JFK"),
    ("JFK", "SFO"),
    ("GET", "/a-b"),
    ("x, y", "5"),
    ("z", None),
]


@pytest.mark.parametrize(
    ("searches", "places"),
    [
        ("JFK · LAX;JFK,LAX;JFK-LAX;jfk, lax;JFK → LAX;JFK->LAX;JFK/LAX;JFK·LAX;fk - la", [0]),
        ("JFK LAX", [0, 1]),
        ("GET · /a-b;GET,/a-b;a-b", [3]),
        ("x, y;x, y · 5", [4]),
        ("-5;JFK.LAX;JFK-(;\\E-", []),
    ],
)
def test_a_search_may_run_over_the_columns_of_a_key(searches, places):
    keys = KeyFilter([pa.array(column) for column in zip(*ROUTES, strict=True)], len(ROUTES))
    for search in searches.split(";"):
        assert np.flatnonzero(keys.matching(["a", "b"], Query(search=search))).tolist() == places


@pytest.mark.parametrize(
    ("value", "spellings"),
    [
        (7.0, ["7", "7.0"]),
        (Decimal("1.50"), ["1.5", "1.50"]),
        (dt.datetime(2020, 1, 2), ["2020-01-02 00:00:00", "2020-01-02 00:00:00.000000"]),
        (b"\xff", ["\\xff"]),
        (True, ["true"]),
    ],
)
def test_a_typed_key_is_found_as_a_snapshot_or_a_text_file_spells_it(value, spellings):
    keys = KeyFilter([pa.array([value, None])], 2)
    for text in spellings:
        assert keys.matching(["k"], Query(keys={"key": [text]})).tolist() == [True, False]


def test_only_keys_that_moved_are_given_since_a_mark():
    with context_of() as context:
        context.coordinator.push([chunk(k=list("abcdefghijklmnopqrst"), x=[1.0] * 20)])
        for moved in ("c", "zdb"):
            version = context.model().view().engine.version
            context.coordinator.push([chunk(k=list(moved), x=[1.0] * len(moved))])
            assert [row["k"] for row in rows(context, version)[::2]] == sorted(moved)


def test_keys_that_expire_leave_every_order():
    with context_of(engine := normal(time="t", expire=10)) as context:
        for start in (0, 8, 16, 100):
            keys = [f"k{(start + n) % 12}" for n in range(5) for _ in range(3)]
            context.coordinator.push([chunk(k=keys, x=np.arange(15.0) + start, t=[start] * 15)])
            expected = ranked(engine.snapshot(), "mean", True, "mean")
            assert rows(context, sort="mean", parameters=["mean"]) == expected


@pytest.mark.parametrize("few", [0, 100])
@pytest.mark.parametrize(("slide", "starts"), [(None, [20, 0, 10]), (5, [15, -5, 10])])
def test_the_latest_window_is_the_first_that_holds_the_last_event(monkeypatch, slide, starts, few):
    monkeypatch.setattr(selection, "_FEW", few)
    with context_of(engine := normal(time="t", window=10, slide=slide)) as context:
        keys, times = [None, "a", "b", "a", "a"], [15, 21, 2, 1, 17]
        context.coordinator.push([chunk(k=keys, x=np.arange(5.0), t=times)])
        whole, wanted = engine.snapshot(), set(zip(["a", "b", None], starts, strict=True))
        expected = [row for row in whole.to_pylist() if (row["k"], row["window_start"]) in wanted]
        assert rows(context, window="latest") == expected
        assert rows(context) == whole.to_pylist()
        for column in ("k", "mean", "n", "window_end"):
            by_column = rows(context, sort=f"-{column}", parameters=["mean"])
            assert by_column == ranked(whole, column, True, "mean")


def test_a_category_ranks_keys_by_its_own_share():
    with context_of(engine := sb.Engine("categorical", value="x", by="k")) as context:
        assert rows(context, sort="mean") == []
        for seen in ("uuvuvv", "wwwuvu"):
            context.coordinator.push([chunk(k=list("aaabbc"), x=list(seen))])
            expected = ranked(engine.snapshot(), "upper", True, "v")
            assert rows(context, sort="upper", parameters=["v"]) == expected


def test_a_model_without_keys_has_one_row_and_no_filter():
    with context_of(normal(by=None)) as context:
        context.coordinator.push([chunk(x=[1.0, 3.0])])
        assert rows(context, sort="mean", level=0.5)[0]["lower"] == pytest.approx(1)
        with pytest.raises(UsageError, match="no keys"):
            rows(context, keys={"k": ["a"]})


TEXTS = st.sampled_from([None, "", "a", "B", "nan", "NaN", "9", "10", "010", "1e1", "-1", "é"])


@given(st.lists(st.lists(st.tuples(TEXTS, st.none() | st.integers(-2, 2)), max_size=3)), st.data())
def test_new_keys_fall_where_a_whole_sort_puts_them(batches, data):
    names, earlier = data.draw(st.sampled_from(["k", "kj", "jk"])), None
    keys, first = KeyIndex(names), [(str(n), n) for n in range(40)]
    for batch in (first, *batches):
        columns = {"k": pa.array([k for k, _ in batch], pa.string())}
        columns["j"] = pa.array([j for _, j in batch], pa.int64())
        keys.assign([columns[name] for name in names], len(batch))
        listed = KeyCatalog(keys.freeze(), 0)
        earlier = listed.reuse(earlier) if earlier else listed
        ids = np.array(keys.slots, np.int32)
        assert earlier.order.tolist() == ids[sort_order(keys.values(ids))].tolist()


@given(st.lists(st.sampled_from([math.nan, -1.0, 0.0, 2.0])), st.none() | st.integers(0, 8))
def test_the_least_few_are_the_start_of_a_stable_sort(values, count):
    order = sorted(range(len(values)), key=lambda i: 9 if math.isnan(values[i]) else values[i])
    assert argsort_smallest(np.array(values), count).tolist() == order[:count]


class Clocks:
    """Another thread uses `others` of a core."""

    def __init__(self, others):
        self.now, self.own, self.others = 0.0, 0.0, others
        self.monotonic = self.time = lambda: self.now
        self.thread_time = lambda: self.own
        self.process_time = lambda: self.own + self.others * self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(("others", "share"), [(1, throttle._CORE_SHARE), (0.1, 1)])
def test_reading_gives_way_only_to_busy_ingest(monkeypatch, others, share):
    monkeypatch.setattr(throttle, "time", clocks := Clocks(others))
    pacing = throttle.ReadThrottle(clocks.time)
    for _ in range(2000):
        with pacing.step():
            clocks.now, clocks.own = clocks.now + 0.01, clocks.own + 0.01
    assert clocks.own / clocks.now == pytest.approx(share, rel=0.05)


def test_a_query_keeps_the_server_s_own_report_where_it_is_silent():
    assert Query(level=0.5).snapshot_options(SnapshotOptions(0.9, "hpd")) == SnapshotOptions(
        0.5, "hpd"
    )
