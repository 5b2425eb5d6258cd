"""Events join their units as they do in SQL, in whatever order they come."""

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import streambayes as sb
from streambayes.experiments.totals import event_log
from tests.experiments.helpers import make_experiments, rows_of

JOINED = {"unit": "user", "experiment": "test", "time": "t"}
METRICS = ["x", "x:any", "ms:mean", "x/(x IS NOT NULL)"]


def logs(seed=0, users=300):
    """Users are exposed many times to two tests. A few cross over, and some are never exposed."""
    rng = np.random.default_rng(seed)
    user, test = rng.integers(users, size=4 * users), rng.integers(2, size=4 * users)
    treated = (user // (1 + test)) % 2 ^ (rng.random(len(user)) < 0.01)
    exposures = {
        "user": user,
        "test": test,
        "arm": np.where(treated, "b", "a"),
        "t": rng.integers(20, 100, len(user)),
    }

    def events(name, count):
        who, when = rng.integers(users + 20, size=count), rng.integers(0, 100, count)
        return pa.table({"user": who, "t": when, name: rng.integers(0, 50, count) * 1.0})

    return pa.table(exposures), events("x", 10 * users), events("ms", 15 * users)


def stack(*tables):
    return pa.concat_tables(tables, promote_options="default")


def joined_in_sql(exposures, events, within, before=0):
    """By test and user: the sums after the first exposure, and then those before it."""
    sums = ", ".join(
        f"coalesce(sum(x) FILTER ({span}), 0), coalesce(bool_or(x != 0) FILTER ({span}), 0)"
        for span in (f"t >= t0 AND t < t0 + {within}", f"t >= t0 - {before} AND t < t0")
    )
    rows = duckdb.sql(f"""
        SELECT test, "user", {sums} FROM (
            SELECT test, "user", min(t) AS t0 FROM exposures GROUP BY ALL
            HAVING count(DISTINCT arm) = 1
        ) LEFT JOIN events USING ("user") GROUP BY ALL
    """).fetchall()
    return {row[:2]: tuple(map(float, row[2:])) for row in rows}


def held_by_unit(ab, inputs):
    tables = ab.freeze().stored().tables
    tests, names = tables["experiments"]["key_0"].to_pylist(), tables["names"]["unit"].to_pylist()
    units = tables["units"].to_pylist()[1:]
    return {
        (tests[pair["experiment"] - 1], names[pair["name"] - 1]): tuple(
            unit[f"value_{place}"] for place in inputs
        )
        for pair, unit in zip(tables["enrolments"].to_pylist(), units, strict=True)
        if unit["arm"] != -1
    }


def as_tables(exposures, events, **options):
    ab = make_experiments(exposures=exposures, **options)
    for table in events:
        ab.update(table)
    return ab


def as_one_log(exposures, events, **options):
    ab = make_experiments(**options)
    ab.update(stack(*events, exposures))
    return ab


def as_shuffled_stream(exposures, events, **options):
    """Each batch first fails, and the state is stored and loaded halfway."""
    ab, rows = make_experiments(live=True, **options), stack(*events, exposures)
    rows = rows.take(np.random.default_rng(1).permutation(len(rows)))
    for number, batch in enumerate(rows.combine_chunks().to_batches(700)):
        with pytest.raises(ZeroDivisionError), ab.transaction() as add:  # noqa: PT012
            add(batch, skip_bad=False, now=None)
            _ = 1 / 0
        ab.update(batch)
        if number == 5:
            ab = sb.Experiments.like(stored := ab.freeze().stored())
            ab.restore(stored)
    return ab


WAYS = [as_tables, as_one_log, as_shuffled_stream]


@pytest.mark.parametrize("feed", WAYS)
def test_every_unit_has_the_sums_of_a_join(feed):
    exposures, *events = logs()
    ab = feed(exposures, events[:1], metric=["x", "x:any"], within=20, before=15, **JOINED)
    assert held_by_unit(ab, [0, 2, 1, 3]) == joined_in_sql(exposures, events[0], 20, 15)


@pytest.mark.parametrize("feed", WAYS)
def test_without_a_window_events_count_from_the_first_exposure_on(feed):
    exposures, *events = logs()
    ab = feed(exposures, events[:1], metric=["x", "x:any"], **JOINED)
    expected = joined_in_sql(exposures, events[0], 1000)
    assert held_by_unit(ab, [0, 1]) == {unit: sums[:2] for unit, sums in expected.items()}


@pytest.mark.parametrize("feed", WAYS)
def test_only_closed_windows_count_for_each_kind_of_metric(feed):
    exposures, *events = logs()
    options = JOINED | {"metric": [*METRICS, "x + 0 AS capped", "ms:p70"]}
    rows = feed(exposures, events, within=20, cap="capped=p90", **options).snapshot().to_pylist()
    every = stack(*events)  # noqa: F841
    expected = duckdb.sql("""
        WITH first AS (
            SELECT test, "user", min(arm) AS arm, min(t) AS t0 FROM exposures GROUP BY ALL
            HAVING count(DISTINCT arm) = 1 AND t0 + 20 <= 99
        ), units AS (
            SELECT test, arm, coalesce(sum(x), 0) AS x, count(x) AS orders, avg(ms) AS ms,
                list(ms) FILTER (ms IS NOT NULL) AS all_ms
            FROM first LEFT JOIN every ON first.user = every.user AND t >= t0 AND t < t0 + 20
            GROUP BY test, arm, first.user
        ), caps AS (SELECT test, quantile_cont(x, 0.9) AS cap FROM units GROUP BY test)
        SELECT count(*), avg(x), avg((x > 0)::INT), avg(ms), sum(x) / sum(orders),
            avg(least(x, cap)), list_aggregate(flatten(list(all_ms)), 'quantile_cont', 0.7)
        FROM units JOIN caps USING (test) GROUP BY test, arm ORDER BY test, arm
    """).fetchall()
    assert [row["n"] for row in rows if row["metric"] == "x"] == [each[0] for each in expected]
    for place, metric in enumerate([*METRICS, "capped", "ms:p70"], 1):
        tolerance = 1 if metric == "ms:p70" else 1e-9
        found = [row["mean"] for row in rows if row["metric"] == metric]
        assert found == pytest.approx([each[place] for each in expected], abs=tolerance)
    assert "do not count yet" in rows[0]["note"]


@pytest.mark.parametrize("options", [{"within": 20, "before": 9, "cap": "x=p95"}, {}])
def test_a_sorted_log_gives_the_same_however_it_is_cut(options):
    rows = stack(*logs(users=900)).sort_by("t").combine_chunks()
    found = []
    for size in (len(rows), 997):
        ab = make_experiments(metric=["x", "ms:p50"], split="any", **JOINED, **options)
        with ab.transaction() as add:
            add(rows.to_reader(size), skip_bad=False, now=None)
        found.append((ab.snapshot(), ab.history()))
    assert found[0] == found[1]
    assert len(found[0][1]) > 20


def test_purchases_that_name_no_variant_count_for_their_user_without_any_time():
    data = {
        "user": [3, 1, 2, 3, 1, 2, 2, 9],
        "arm": [None, "a", "b", "a", None, None, None, None],
        "x": [4, None, None, None, 1, 2, 5, 100],
    }
    ab = make_experiments(unit="user")
    ab.update(data)
    assert ab.snapshot()["mean"].to_pylist() == [2.5, 7]
    assert (ab.counts.used, ab.count_unexposed()) == (8, 1)


def test_an_event_that_names_an_experiment_is_for_that_one_alone():
    data = {
        "user": [1] * 5,
        "test": ["p", "p", "q", "q", None],
        "arm": [None, "a", "a", None, None],
        "x": [1, None, None, 10, 100],
    }
    assert [row["mean"] for row in rows_of(data, unit="user", experiment="test")] == [101, 110]


def test_beside_a_table_of_exposures_an_event_enrols_nobody_and_a_filter_keeps_to_its_table():
    exposures = {"user": [1, 2, 3], "arm": ["a", "b", "b"], "country": ["NO", "NO", "SE"]}
    ab = make_experiments(unit="user", exposures=exposures, where="country = 'NO' AND x < 50")
    ab.update({"user": [1, 1, 2, 3, 4], "arm": list("bbbbb"), "x": [1, 60, 2, 3, 4]})
    assert ab.snapshot().select(["n", "mean"]).to_pydict() == {"n": [1, 1], "mean": [1, 2]}


def test_a_metric_is_missing_in_a_table_that_lacks_its_columns():
    exposures = {"user": [1, 2], "arm": ["a", "a"]}
    ab = make_experiments(unit="user", exposures=exposures, metric=["coalesce(x, 0):mean", "y"])
    ab.update({"user": [1, 1], "x": [6, None]})
    ab.update({"user": [1, 2], "y": [1, 1]})
    assert ab.snapshot().select(["n", "mean"]).to_pylist()[0] == {"n": 1, "mean": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [({"by": "status"}, "have no status"), ({"where": "user = 1 OR x > 2"}, "keep to one table")],
)
def test_a_column_from_the_wrong_table_is_refused(options, message):
    with pytest.raises(sb.UsageError, match=message):
        make_experiments(unit="user", exposures={"user": [1], "arm": ["a"]}, **options)


def test_events_with_dates_alone_cannot_be_placed_beside_exposures_with_times():
    users = np.arange(40)
    exposures = {"user": users, "arm": ["a"] * 40, "t": ["2024-03-01 10:23:45"] * 40}
    events = {"user": users, "t": ["2024-03-01"] * 40, "x": np.ones(40)}
    with pytest.raises(sb.UsageError, match="only a date") as refusal:
        make_experiments(unit="user", time="t", exposures=exposures).update(events)
    ab = make_experiments(unit="user", time=str(refusal.value).split('"')[1], exposures=exposures)
    ab.update(events)
    assert ab.snapshot()["mean"].to_pylist() == [1]


def test_events_whose_ids_match_no_exposure_give_no_judgement():
    exposures = {"user": np.arange(100), "arm": ["a", "b"] * 50}
    ab = make_experiments(unit="user", exposures=exposures, final=True)
    ab.update({"user": ["u1", "u2"], "x": [1, 1]})
    assert "none of 100 users has a value" in ab.snapshot()["advice"][1].as_py()


def test_a_column_that_no_table_has_is_an_error():
    ab = make_experiments(unit="user", exposures={"user": [1], "arm": ["a"]})
    ab.update({"user": [1], "xx": [1]})
    with pytest.raises(sb.UsageError, match="'x'"):
        ab.snapshot()
    with pytest.raises(sb.UsageError, match="'user'"):
        ab.update({"usr": [1], "x": [1]})


def test_old_events_are_dropped_and_an_exposure_that_needs_them_is_late(monkeypatch):
    monkeypatch.setattr(event_log, "KEPT_EVENTS", 50)
    ab = make_experiments(unit="user", time="t", within=5, before=5, live=True)
    for t in range(0, 1000, 10):
        ab.update({"user": np.arange(10), "t": t + np.arange(10), "x": np.ones(10)})
    assert len(ab.freeze().stored().tables["events"]) < 100
    ab.update({"user": [1, 2], "arm": ["a", "a"], "t": [500, 990]})
    assert (ab.counts.late, ab.snapshot()["n"].to_pylist()) == (1, [1])


def test_repeated_events_are_dropped_by_their_id():
    rows = pa.table({"id": [1, 2, 3], "user": [1, 2, 1], "arm": list("aba"), "x": [1, 2, 4]})
    ab = make_experiments(unit="user", id="id")
    ab.update(rows[:2])
    again = sb.Experiments.like(stored := ab.freeze().stored())
    again.restore(stored)
    again.update(rows)
    assert (again.snapshot()["mean"].to_pylist(), again.counts.duplicate) == ([5, 2], 2)


def test_tables_that_each_number_their_rows_get_their_ids_from_an_expression():
    options = {"unit": "user", "metric": ["x", "y"], "id": "id || ':' || (x IS NULL)"}
    ab = make_experiments(exposures={"user": [1, 2], "arm": ["a", "a"]}, **options)
    for name in "xyx":
        ab.update({"id": [1, 2], "user": [1, 2], name: [2, 4]})
    assert (ab.snapshot()["mean"].to_pylist(), ab.counts.duplicate) == ([3, 3], 2)


def test_an_archived_experiment_keeps_its_result_and_frees_its_units():
    exposures, *events = logs()
    rows = stack(exposures, *events).sort_by("t")
    options = JOINED | {"metric": ["x", "ms:p50"], "within": 10, "live": True}
    kept, archived = (make_experiments(**options) for _ in range(2))
    for ab in (kept, archived):
        ab.update(rows[:5000])
    then, units = archived.snapshot(), len(archived.freeze().stored().tables["units"])
    archived.archive(0)
    assert len(archived.freeze().stored().tables["units"]) < 0.6 * units
    for ab in (kept, archived):
        ab.update(rows[5000:])
    numbers, now, first = (
        ["n", "mean", "lift_lower"],
        archived.snapshot(),
        pc.field("experiment") == 0,
    )
    assert now.filter(first).select(numbers) == then.filter(first).select(numbers)
    for name in numbers:
        np.testing.assert_allclose(*(each.filter(~first)[name] for each in (now, kept.snapshot())))
    assert now.filter(first)["decision"].drop_null().unique().to_pylist() == ["inconclusive"]
    assert archived.counts.filtered > 0
    with pytest.raises(sb.UsageError, match="experiment"):
        archived.archive("none")
