"""The tasks of a job, without Spark, against one engine."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.models.catalogue import CATALOGUE
from streambayes.spark import partials, snapshots
from streambayes.spark.partials import assign_buckets
from streambayes.spark.snapshots import check_supported
from tests.spark.by_hand import counts_of, job_of, partitions, run_tasks, snapshot, sorted_by_key
from tests.spark.events import assert_same, events, on_one_machine
from tests.stored.cases import ARGUMENTS, INTEGRATED, ROWS

pytestmark = pytest.mark.usefixtures("quick_compiling")
EVENTS = events()
NORMAL = {"model": "normal", "value": "x", "by": "key"}
TIMED = NORMAL | {"time": "t"}
LEVEL = NORMAL | {"model": "level", "noise_sd": 1, "drift_sd": 0.5}
RARE = [pytest.mark.slow, pytest.mark.exhaustive]
CASES = {
    "keys": NORMAL | {"by": ["region", "key"], "where": "z > -1"},
    "no keys": NORMAL | {"by": None},
    "all filtered": NORMAL | {"where": "z > 9"},
    "half-life": TIMED | {"half_life": 30},
    "as of": TIMED | {"half_life": 30, "as_of": 150},
    "windows": TIMED | {"window": 40, "slide": 20},
    "expiry": TIMED | {"expire": 12},
    "categories": NORMAL | {"model": "categorical", "value": "word"},
    "bad rows": NORMAL | {"value": "IF(z > 1, 'a', x::TEXT)", "skip_bad": True},
    "the default": TIMED | {"model": "mean", "cluster": "word"},
    "drift": LEVEL | {"time": "t"},
}
RARE_CASES = {
    "the default, forgetting": TIMED | {"model": "mean", "half_life": 30},
    "clusters": NORMAL | {"cluster": "word"},
    "quantiles": NORMAL | {"model": "quantiles", "prior": {"bins": 16}},
    "drift in order": LEVEL | {"order": "id"},
    "drift without keys": LEVEL | {"time": "t", "by": None},
    "drift in windows": LEVEL | {"time": "t", "window": 50},
    "forgetting by events": NORMAL | {"half_life": 9, "order": "id"},
    "faded categories": CASES["categories"] | {"time": "t", "half_life": 30},
    "categories in windows": CASES["categories"] | {"time": "t", "window": 40, "slide": 20},
    "levels": NORMAL
    | {
        "model": "regression",
        "features": "z,region",
        "by": "word",
        "levels": {"region": ["0", "1"]},
    },
    "pool": NORMAL | {"pool": True},
    "pool by": NORMAL | {"by": "word", "pool_by": "region"},
    "pool in windows": TIMED | {"pool": True, "window": 100},
    "crowds": {"model": "bernoulli", "value": "z > 0", "by": "id", "pool_by": "region"},
}


def assert_as_on_one_machine(table, arguments, **settings):
    job, expected = job_of(table, **arguments, **settings), on_one_machine(table, **arguments)
    if not job.spec.obstacle_to_merging:
        parts = partitions(table)
    else:
        order = [arguments[name] for name in ("time", "order") if name in arguments]
        keys, expires = [key.name for key in job.keys], "expire" in arguments
        parts = sorted_by_key(table, keys, ["group"] * (not expires) + order)
        if expires:
            parts = [
                [b.set_column(7, "group", pa.repeat(0, len(b))) for b in part] for part in parts
            ]
    actual, counts = snapshot(job, parts)
    assert_same(actual, expected.snapshot())
    assert counts == counts_of(expected)


@pytest.mark.parametrize("case", [*CASES, *(pytest.param(c, marks=RARE) for c in RARE_CASES)])
def test_tasks_that_hand_on_their_summaries_early_agree_with_one_engine(case):
    assert_as_on_one_machine(EVENTS, (CASES | RARE_CASES)[case], task_bytes=3000)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [n for n in CATALOGUE if n not in (*INTEGRATED, "arrivals")])
def test_every_named_model_agrees_with_one_engine(name):
    table = pa.table({name: np.tile(values, 4) for name, values in ROWS.items()})
    table = table.append_column("key", [np.arange(36) % 2]).append_column("id", [np.arange(36)])
    arguments = {"model": name, "value": "x", "by": "key", "order": "id"}
    assert_as_on_one_machine(table, arguments | ARGUMENTS.get(name, {}))


def test_a_task_that_saw_keys_but_no_category_merges_with_the_others():
    table = pa.table({"key": list("abacabab"), "x": [None] * 4 + list("uvvw")})
    assert_as_on_one_machine(table, NORMAL | {"model": "categorical"})


def test_a_task_holds_no_more_keys_than_its_share_of_memory():
    job = job_of(EVENTS, **NORMAL | {"by": "id"}, buckets=1, task_bytes=6000)
    rows = [
        row
        for row in run_tasks(snapshots.summarise_rows, job, [EVENTS.to_batches()])
        if not row["bucket"]
    ]
    sizes = [len(partials.decode(row["partial"])[0].tables["states"]) for row in rows]
    assert sum(sizes) == len(EVENTS)
    assert max(sizes) <= 2 * 6000 // job.slot_bytes()


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([0.0, np.nan, -0.0, None, -np.nan, 1.5, 1e300, -np.inf]),
        pa.array([0.0, 1.0, -0.0, 1.0, 0.5, np.nan, None, 0.0], pa.float32()),
        pa.array([None, None, "", "NA", "007", "7", "", None]),
        pa.array([None, None, 1, -1, 127, 1, None, -128], pa.int8()),
        pa.array([b"\xff", b"", None, b"\xff", b"a", b"", b"\0", b"a"]),
        pa.array(
            [Decimal(x) for x in ["1.50", "0", "-1", "1.5", "0.01", "0", "100", "-1"]],
            pa.decimal128(9, 2),
        ),
        pa.array([None, None, *(date(2020, 1, 1 + day % 2) for day in range(6))]),
        pa.array([None, None, *(datetime(2020, 1, 1, h % 2, tzinfo=UTC) for h in range(6))]),
        pa.array([True, True, False, None, True, False, None, None]),
        pa.nulls(8),
    ],
    ids=lambda keys: str(keys.type),
)
def test_keys_keep_their_type_and_are_equal_where_an_engines_are(keys):
    table = pa.table({"mean": keys, "x": np.arange(8.0)})
    arguments = NORMAL | {"by": "MEAN"}
    actual, _ = snapshot(job_of(table, **arguments), partitions(table))
    assert actual.schema.field("mean_key").type == keys.type
    assert_same(actual, on_one_machine(table, **arguments).snapshot())


def test_keys_spread_evenly_over_the_buckets():
    for keys in (pa.array(np.arange(64_000) << 20), pa.array(np.arange(64_000).astype(str))):
        sizes = np.bincount(assign_buckets([keys], len(keys), 64), minlength=64)
        assert 850 < sizes.min() < sizes.max() < 1150


@pytest.mark.parametrize(
    ("times", "words"),
    [(["13/1/2020", "1/13/2020"], "the day first"), (["2020-01-01", "5"], "plain numbers")],
)
def test_tasks_that_read_times_differently_fail_the_job(times, words):
    table = pa.table({"key": ["a", "b"], "x": [1.0, 2.0], "t": times})
    with pytest.raises(sb.DataError, match=words):
        snapshot(job_of(table, **TIMED), partitions(table, 2))


def test_tasks_that_read_a_column_in_different_units_fail_the_job():
    table = pa.table({"key": ["a", "b"], "x": ["12 ms", "1 s"]})
    with pytest.raises(sb.DataError, match="x in ms, and another in s"):
        snapshot(job_of(table, **NORMAL), partitions(table, 2))


def test_a_bad_row_is_told_by_its_values():
    table = pa.table({"key": ["a", None], "x": ["1", "one"]})
    with pytest.raises(sb.DataError, match=r"key=null, x=one: x is 'one', .* skip_bad=True"):
        snapshot(job_of(table, **NORMAL), partitions(table, 1))


@pytest.mark.parametrize(
    ("arguments", "is_stream", "words"),
    [
        (LEVEL, False, "Give time, or name columns"),
        (NORMAL | {"half_life": 9}, True, "Give time, or name columns"),
        (TIMED | {"window": 9, "lateness": 0}, False, "Only a stream"),
        (NORMAL | {"live": True}, True, "Leave live out"),
        (CASES["categories"], True, "Give categories"),
    ],
)
def test_what_has_no_meaning_on_a_cluster_is_refused(arguments, is_stream, words):
    with pytest.raises(sb.UsageError, match=words):
        check_supported(sb.Engine(**arguments), 64, has_order=False, is_stream=is_stream)
