"""On a cluster of two executor processes, against one machine."""

import os
import shutil
import signal
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streambayes as sb
from streambayes.distributions.normal import Normal
from streambayes.pytree import Pytree
from streambayes.spark import experiments, posteriors, rejects
from streambayes.spark.results import COUNT_FIELDS
from streambayes.spark.types import to_arrow_type
from tests.manual.blocks import run_page
from tests.spark import test_ab
from tests.spark.by_hand import counts_of
from tests.spark.events import (
    assert_same,
    assert_same_rows,
    by_owner,
    events,
    on_one_machine,
    visits,
)
from tests.spark.frames import to_frame, to_table
from tests.spark.test_ab import BASE
from tests.spark.test_snapshots import LEVEL, NORMAL, RARE, TIMED
from tests.stored import streams

pytestmark = [
    pytest.mark.filterwarnings("ignore:::pyspark"),
    pytest.mark.filterwarnings("ignore::ResourceWarning"),
    pytest.mark.usefixtures("quick_compiling"),
]
EVENTS = events()
STAMPS = (EVENTS["t"].to_numpy() * 3600).astype("datetime64[s]")
DATED = EVENTS.set_column(2, "t", pa.array(STAMPS, pa.timestamp("us", "UTC")))


@pytest.fixture
def frame(spark, tmp_path_factory):
    """A DataFrame of a few partitions, which has the table's rows in their order."""
    return partial(to_frame, spark, tmp_path_factory.mktemp("frames"))


@pytest.fixture
def observation(spark):
    from pyspark.sql import Observation

    return Observation()


@pytest.mark.each_spark
def test_the_manual_shows_what_happens(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(Path(__file__).parents[2] / "docs/reference/spark.md")


@pytest.mark.each_spark
def test_odd_names_and_types_of_keys_survive_and_expressions_are_those_of_one_machine(frame):
    odd = {
        "a.`b`": pa.array([0.0, -0.0, np.nan, None, 1.5] * 120, pa.float32()),
        "Mean": pa.array([Decimal("1.50"), None] * 300, pa.decimal128(9, 2)),
        "c0": pa.array([datetime(2020, 1, 1, hour, tzinfo=UTC) for hour in range(3)] * 200),
        "x": EVENTS["x"],
        "X": EVENTS["word"],
        "t": DATED["t"],
    }
    df, by = frame(table := pa.table(odd)), ["a.`b`", "mean", "c0"]
    arguments = TIMED | {"by": by, "where": "hour(t) // 2 > 3", "window": "4d"}
    result = posteriors(df, **arguments)
    assert result.dtypes[:3] == [
        *zip(["a.`b`", "Mean_key", "c0"], dict(df.dtypes).values(), strict=False)
    ]
    assert_same(to_table(result), on_one_machine(table, **arguments).snapshot())


@pytest.mark.each_spark
def test_each_type_reaches_a_task_as_it_is_declared(spark):
    plain = ["NULL", "true", "1Y", "1S", "1", "1L", "1F", "1D", "1.50", "'a'", "X'ff'"]
    times = ["DATE'2020-01-02'", "TIMESTAMP_NTZ'2020-01-02'", "INTERVAL 90 MINUTES"]
    nested = ["array<int>", "map<string, int>", "struct<x: double>"]
    cells = [*plain, *times, *(f"CAST(NULL AS {kind})" for kind in nested)]
    df = spark.range(1).selectExpr(*(f"{cell} AS c{place}" for place, cell in enumerate(cells)))

    def list_types(batches):
        for batch in batches:
            yield pa.record_batch({"schema": [batch.schema.serialize().to_pybytes()]})

    (sent,) = df.mapInArrow(list_types, "schema binary").first()
    declared = [to_arrow_type(field.dataType) for field in df.schema]
    assert pa.ipc.read_schema(pa.py_buffer(sent)).types == declared


@pytest.mark.each_spark
def test_an_ordered_model_takes_each_key_by_time_and_equal_times_as_they_came(frame):
    arguments = LEVEL | {"time": "t"}
    text = DATED.set_column(2, "t", pa.array(STAMPS.astype(str)))
    actual = to_table(posteriors(frame(text), **arguments, interval="hpd", level=0.5, above=1e3))
    expected = on_one_machine(DATED, **arguments).snapshot(interval="hpd", level=0.5, above=1e3)
    assert_same(actual, expected)


def test_a_filter_on_a_key_keeps_the_same_rows_while_they_are_sorted(frame):
    """In a key NA is a country, and elsewhere it is missing."""
    table = EVENTS.set_column(0, "key", [np.where(EVENTS["region"], "NA", "NO")])
    arguments = LEVEL | {"time": "t", "where": "key <> 'NO'"}
    actual = to_table(posteriors(frame(table), **arguments))
    assert_same(actual, on_one_machine(table, **arguments).snapshot())


@pytest.mark.parametrize("arguments", [NORMAL, LEVEL | {"time": "t"}])
def test_a_key_may_be_an_expression(frame, arguments):
    table = EVENTS.append_column("name", pa.array(["a", "A", "b", "B ", "b"] * 120))
    arguments = arguments | {"by": ["lower(trim(name))", "region"]}
    actual = to_table(posteriors(frame(table), **arguments))
    assert set(actual["lower(trim(name))"].to_pylist()) == {"a", "b"}
    assert_same(actual, on_one_machine(table, **arguments).snapshot())


def test_a_field_of_a_struct_is_named_with_dots(frame):
    table = EVENTS.select(["key", "x"]).rename_columns(["user.a `b`.key", "user.x"])
    df = frame(EVENTS).selectExpr("struct(struct(key) AS `a ``b```, x, z) AS user")
    arguments = NORMAL | {"by": "user.a `b`.key", "value": "user.x"}
    actual = to_table(posteriors(df, **arguments))
    assert_same(actual, on_one_machine(table, **arguments).snapshot())
    assert rejects(df, **arguments, skip_bad=True, order="user.z").columns == ["user", "reason"]


@pytest.mark.each_spark
def test_a_model_that_no_executor_can_import_works_and_is_sorted_by_order(frame):
    class Last(Pytree):
        count: object
        level: object

    class Smoothed(sb.Model):
        weight: float

        def empty(self):
            return Last(np.zeros(()), np.zeros(()))

        def observe(self, value):
            seen = self.summary
            return Last(seen.count + 1, seen.level + self.weight * (value - seen.level))

        def marginals(self):
            return {"level": Normal(self.summary.level, 1 / jnp.sqrt(self.summary.count))}

        def log_evidence(self):
            return jnp.nan

    arguments = NORMAL | {"model": Smoothed(jnp.asarray(0.1)), "order": "id"}
    actual = to_table(posteriors(frame(EVENTS), **arguments))
    assert_same(actual, on_one_machine(EVENTS, **arguments).snapshot())


def test_units_are_reduced_on_the_cluster(frame, observation):
    options = BASE | {"experiment": "test", "by": "country", "covariate": "before"}
    (expected := sb.Experiments(**options)).update(visits())
    result = experiments(frame(visits()), **options, observation=observation)
    assert result.dtypes[0] == ("experiment", "smallint")
    assert_same(to_table(result), expected.snapshot())
    assert observation.get == counts_of(expected)


def test_experiments_with_a_time_have_the_looks_of_one_machine(frame):
    (expected := sb.Experiments(**BASE, time="day", experiment="test")).update(visits())
    actual = to_table(experiments(frame(visits()), **BASE, time="day", experiment="test"))
    assert_same(actual, expected.snapshot())


@pytest.mark.parametrize(
    ("case", "is_stacked"),
    [
        ("schedule", False),
        *(pytest.param(c, False, marks=RARE) for c in ("looks", "filter", "no time", "ids")),
        *(pytest.param(c, True, marks=RARE) for c in ("windows", "quantile", "ids")),
    ],
)
def test_exposures_join_events_on_the_cluster(frame, observation, case, is_stacked):
    options = test_ab.JOINED | (test_ab.SPREAD | test_ab.IN_ONE_TASK)[case]
    expected = test_ab.joined_on_one_machine(options, is_stacked=is_stacked)
    df = frame(test_ab.STACKED if is_stacked else test_ab.EVENTS)
    exposures = None if is_stacked else frame(test_ab.EXPOSURES)
    result = experiments(df, exposures=exposures, **options, observation=observation)
    assert result.dtypes[0] == ("experiment", "smallint")
    assert_same(to_table(result), expected.snapshot())
    assert observation.get == counts_of(expected)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_units_of_two_types_are_joined_and_each_table_has_its_rejects(frame):
    expected = test_ab.joined_on_one_machine(test_ab.JOINED, is_stacked=False).snapshot()
    df, exposures = frame(test_ab.EVENTS), frame(test_ab.EXPOSURES)
    options = test_ab.JOINED | {"exposures": exposures}
    as_text = df.withColumn("user", df.user.cast("string"))
    assert_same(to_table(experiments(as_text, **options, order="order")), expected)
    options |= {"experiment": None, "split": "old,newer", "metric": "spent * 1e200"}
    assert rejects(exposures, **options).count() == exposures.where("arm = 'new'").count()
    assert rejects(df, **options).count() == df.where("spent > 0").count()


def test_columns_that_neither_table_has_are_refused(frame):
    df, options = frame(test_ab.EVENTS), test_ab.JOINED | {"exposures": frame(test_ab.EXPOSURES)}
    for changed, reason in [
        ({"metric": "spend"}, "spent"),
        ({"order": "ordre"}, "order"),
        ({"unit": "country"}, "country"),
        ({"exposures": test_ab.EXPOSURES}, "Expected a Spark DataFrame"),
    ]:
        with pytest.raises(sb.UsageError, match=reason):
            experiments(df, **options | changed)


def test_a_stream_goes_on_from_the_checkpoint_of_an_earlier_release(spark, tmp_path):
    for folder in streams.copies_of("query"):
        actual = streams.one_micro_batch(
            spark, shutil.copytree(folder, tmp_path / folder.parent.name)
        )
        rows = to_table(streams.events_of(spark.range(2 * streams.ROWS).toDF("value")))
        assert_same(actual, on_one_machine(rows, **streams.QUERY).snapshot())


@pytest.mark.each_spark
def test_a_stream_that_is_restarted_counts_each_event_once(spark, frame, tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    latest, schema = {}, frame(EVENTS[:1]).schema

    def run(failing_batch):
        def write(changed, number):
            latest.update(by_owner(to_table(changed)))
            assert number != failing_batch, "The sink is down."

        source = spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).parquet(str(inbox))
        writer = posteriors(source, **NORMAL, buckets=3, observation="rows").writeStream
        writer = writer.outputMode("update").option("checkpointLocation", str(tmp_path / "state"))
        query = writer.foreachBatch(write).trigger(availableNow=True).start()
        query.awaitTermination()
        return {name: query.lastProgress["observedMetrics"]["rows"][name] for name in COUNT_FIELDS}

    for number, part in enumerate([EVENTS[:400], EVENTS[400:]], 1):
        pq.write_table(part, path := inbox / f"{number}.parquet")
        os.utime(path, (number, number))
    # The second batch's state is written by then, but must not count.
    with pytest.raises(Exception, match="The sink is down"):
        run(failing_batch=1)
    assert run(failing_batch=None) == counts_of(on_one_machine(EVENTS[400:], **NORMAL))
    assert_same_rows(latest, by_owner(on_one_machine(EVENTS, **NORMAL).snapshot()))


@pytest.mark.parametrize("event_id", ["event", "nullif(id % 200, 7)"])
def test_repeats_are_dropped_across_partitions(frame, observation, event_id):
    table = EVENTS.append_column("event", pa.array([n % 250 or None for n in range(len(EVENTS))]))
    arguments = NORMAL | {"id": event_id, "where": "z > -1", "order": "id"}
    expected = on_one_machine(table, **arguments)
    result = posteriors(frame(table), **arguments, observation=observation)
    assert_same(to_table(result), expected.snapshot())
    assert observation.get == counts_of(expected)
    assert expected.counts.duplicate > 200


def test_ids_are_refused_where_repeats_could_not_meet(spark, frame):
    with pytest.raises(sb.UsageError, match="both by id and by key"):
        posteriors(frame(EVENTS), **LEVEL, time="t", id="id")
    with pytest.raises(sb.UsageError, match="keep no ids"):
        posteriors(spark.readStream.format("rate").load(), value="value", id="value")


@pytest.mark.each_spark
def test_faults_in_the_arguments_show_before_any_task_runs(frame):
    df = frame(EVENTS.append_column("tags", pa.array([[1]] * len(EVENTS))))
    with pytest.raises(sb.UsageError, match="Did you mean 'key'"):
        posteriors(df, **NORMAL | {"by": "keys"})
    with pytest.raises(sb.DataError, match="cannot be a key"):
        posteriors(df, **NORMAL | {"by": "tags"})
    with pytest.raises(sb.UsageError, match="Leave device out"):
        posteriors(df, **NORMAL, device="gpu")
    with pytest.raises(sb.UsageError, match="Expected a Spark DataFrame"):
        posteriors(EVENTS, **NORMAL)
    with pytest.raises(sb.UsageError, match="by takes names, not Spark's Column"):
        posteriors(df, **NORMAL | {"by": [df.key]})
    with pytest.raises(sb.UsageError, match="`order` is a Column, but it takes text"):
        experiments(df, **BASE, order=df.t)
    with pytest.raises(sb.UsageError, match="since it holds interval year to month"):
        posteriors(df.selectExpr("x", "make_ym_interval(t) AS key"), **NORMAL)


@pytest.mark.each_spark
def test_only_the_columns_in_use_are_read(spark, tmp_path, capsys):
    pq.write_table(EVENTS, path := tmp_path / "events.parquet")
    schema = "key string, t long, x double, s struct<y: long, z: double>"
    posteriors(spark.read.schema(schema).parquet(str(path)), **NORMAL, where="s.z > 0").explain()
    assert "ReadSchema: struct<key:string,x:double,s:struct<z:double>>" in capsys.readouterr().out


@pytest.mark.parametrize("case", [pytest.param(c, marks=RARE) for c in range(5)])
def test_more_cases_agree_with_one_machine(frame, case):
    table, arguments = [
        (EVENTS[:0], NORMAL | {"by": None}),
        (EVENTS[:0], NORMAL),
        (EVENTS, TIMED | {"expire": 12}),
        (EVENTS, LEVEL | {"by": None, "time": "t"}),
        (EVENTS, NORMAL | {"model": "categorical", "value": "word"}),
    ][case]
    actual = to_table(posteriors(frame(table), **arguments))
    assert_same(actual, on_one_machine(table, **arguments).snapshot())


@pytest.mark.slow
@pytest.mark.exhaustive
def test_an_ordered_stream_goes_on_from_its_checkpoint_but_not_with_another_model(
    spark, frame, tmp_path
):
    (inbox := tmp_path / "inbox").mkdir()
    latest, arguments = {}, LEVEL | {"time": "t", "by": ["key", "region"]}
    engine, schema = sb.Engine(**arguments, live=True), frame(DATED[:1]).schema

    def run(part, **changed):
        pq.write_table(part, inbox / f"{len(list(inbox.iterdir()))}.parquet")
        source = spark.readStream.schema(schema).parquet(str(inbox))
        writer = posteriors(source, **arguments | changed, buckets=3).writeStream
        writer = writer.outputMode("update").option("checkpointLocation", str(tmp_path / "state"))
        writer = writer.foreachBatch(lambda rows, _: latest.update(by_owner(to_table(rows))))
        writer.trigger(availableNow=True).start().awaitTermination()
        engine.update(part.sort_by("t"))

    run(DATED[:20])
    run(DATED[20:])
    assert_same_rows(latest, by_owner(engine.snapshot()))
    with pytest.raises(Exception, match=r"The stored state has .* for the prior"):
        run(DATED[:1], noise_sd=2)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_bad_row_fails_the_job_or_is_listed(frame):
    df = frame(pa.table({"arm": ["old", "new"], "x": ["1", "one"], "reason": [1, 2]}))
    with pytest.raises(Exception, match="In the row with x=one: x is 'one'"):
        posteriors(df, "normal", value="x").collect()
    (row,) = rejects(df, variant="arm", control="old", metric="x", row_per_unit=True).collect()
    assert (row.reason, row.reason_rejected[:11]) == (2, "x is 'one',")


def test_an_executor_that_is_killed_midway_changes_nothing(frame, observation, tmp_path):
    from pyspark import TaskContext

    def ending_its_executor_once(batches):
        # A task's Python is a child of a daemon, which its executor started.
        status = Path(f"/proc/{os.getppid()}/stat").read_text()
        executor = int(status.rpartition(")")[2].split()[1])
        assert b"CoarseGrainedExecutorBackend" in Path(f"/proc/{executor}/cmdline").read_bytes()
        for number, batch in enumerate(batches):
            if (TaskContext.get().partitionId(), number) == (3, 1) and not note.exists():
                note.write_text(str(executor))
                os.kill(executor, signal.SIGKILL)
                os._exit(1)
            yield batch

    df, note = frame(EVENTS), tmp_path / "killed"
    df = df.mapInArrow(ending_its_executor_once, df.schema)
    actual = to_table(posteriors(df, **NORMAL, observation=observation))
    expected = on_one_machine(EVENTS, **NORMAL)
    assert note.exists()
    assert_same(actual, expected.snapshot())
    assert observation.get == counts_of(expected)
