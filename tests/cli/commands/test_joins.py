"""Exposures and events, by every way in, against a plain SQL join: equal sums for each unit."""

import json
import signal
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import streambayes as sb
from tests.server.processes import Command, request, until

PLAIN = "--unit user --variant arm --control old --experiment test --metric amount,pages --time ts"
WINDOWS = f"{PLAIN} --within 7d --before 5d"
LIVE = "--http 0 --state state --checkpoint-every 1h"


def make_logs(count=300):
    """Some users are exposed twice, to two tests, to two variants, or never. Times have ties."""
    random = np.random.default_rng(0)

    def common(rows, users):
        days = np.datetime64("2024-03-01T00:00:00") + random.integers(0, 60, rows) * 43_200
        return {"user": [f"u{u}" for u in random.integers(0, users, rows)], "ts": days}

    exposures, test = common(count, count // 2), random.integers(0, 2, count)
    arm = np.array([int(user[1:]) for user in exposures["user"]]) + test
    arm += random.random(count) < 0.03
    exposures |= {"test": np.array(["a", "b"])[test], "arm": np.array(["old", "new"])[arm % 2]}
    orders = common(3 * count, count * 2 // 3) | {"amount": random.integers(1, 99, 3 * count)}
    views = common(3 * count, count * 2 // 3) | {"pages": random.integers(1, 9, 3 * count)}
    return {"exposures": pa.table(exposures), "orders": pa.table(orders), "views": pa.table(views)}


LOGS = make_logs()
ROWS = sum(map(len, LOGS.values()))


def sums_by_sql(design, most_variants=1):
    """Each unit's sums, in the order of a checkpoint's values. One in two variants has none."""
    within = "ts >= since" + " AND ts < since + INTERVAL 7 DAY" * ("--within" in design)
    spans = [within] + ["ts < since AND ts >= since - INTERVAL 5 DAY"] * ("--before" in design)
    sums = [f"coalesce(sum({c}) FILTER ({s}), 0)" for c in ("amount", "pages") for s in spans]
    with duckdb.connect() as sql:
        for name, table in LOGS.items():
            sql.register(name, table)
        rows = sql.sql(f"""
            SELECT test, "user", {", ".join(sums)}
            FROM (
                SELECT test, "user", min(ts) AS since FROM exposures
                GROUP BY ALL HAVING count(DISTINCT arm) <= {most_variants}
            )
            LEFT JOIN (FROM orders UNION ALL BY NAME FROM views) USING ("user")
            GROUP BY ALL
        """).fetchall()
    return {row[:2]: list(row[2:]) for row in rows}


def sums_in_state(folder="state"):
    tables = sb.Experiments.load(folder).freeze().stored().tables
    tests = dict(zip(*tables["experiments"].to_pydict().values(), strict=True))
    names, sums = tables["names"]["unit"].to_pylist(), {}
    # Names and units count from 1, and a unit whose cell is −1 is left out.
    for who, unit in zip(
        tables["enrolments"].to_pylist(), tables["units"][1:].to_pylist(), strict=True
    ):
        if unit["arm"] != -1:
            values = [value for name, value in unit.items() if name.startswith("value")]
            sums[tests[who["experiment"]], names[who["name"] - 1]] = values
    return sums


def write_logs(suffix, part=slice(None), stem=""):
    for name, table in LOGS.items():
        write = pq.write_table if suffix == "parquet" else pyarrow.csv.write_csv
        write(table[part], f"{name}{stem}.{suffix}")


def as_json(rows):
    return "".join(json.dumps(row, default=str) + "\n" for row in rows)


def post(server, rows, **headers):
    return request(f"{server.url()}/events", as_json(rows).encode(), **headers)


def wait_for_rows(folder, count):
    until(lambda: Path(folder).exists() and rows_in(folder) == count)


def rows_in(folder):
    try:
        return sb.Experiments.load(folder).counts.used
    except sb.UsageError:
        return None


@pytest.mark.parametrize("design", [PLAIN, WINDOWS])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files(command, design, suffix):
    write_logs(suffix)
    line = f"ab orders.{suffix} views.{suffix} {design}"
    once = command(f"{line} --exposures exposures.{suffix}")
    assert f"{ROWS:,} read = {ROWS:,} used" in once.err
    assert "no column" not in once.err
    assert command(f"{line} --exposures exposures.{suffix} --state state").out == once.out
    assert sums_in_state() == sums_by_sql(design)
    stacked = command(f"{line} exposures.{suffix} --state stacked")
    assert stacked.column("mean") == once.column("mean")
    assert sums_in_state("stacked") == sums_by_sql(design)


def test_several_runs_with_a_state(command):
    for number, part in enumerate([slice(100), slice(100, 200), slice(200, None)]):
        write_logs("csv", part, number)
        done = command(f"ab 'orders*' 'views*' --exposures 'exposures*' {WINDOWS} --state state")
        assert done.status == 0, done.err
        assert "misspelt" not in done.err
    assert sums_in_state() == sums_by_sql(WINDOWS)


def test_a_condition_passes_over_rows_of_json_that_lack_its_fields(command):
    write_logs("csv")
    events = [*LOGS["orders"].to_pylist(), *LOGS["views"].to_pylist()]
    Path("events.jsonl").write_text(as_json(events))
    Path("exposures.jsonl").write_text(as_json(LOGS["exposures"].to_pylist()))
    line = f"ab {WINDOWS} --where \"test = 'a' and amount > 5\""
    expected = command(f"{line} orders.csv views.csv --exposures exposures.csv")
    assert "1,884 used + 0 missing + 216 filtered" in expected.err
    actual = command(f"{line} events.jsonl --exposures exposures.jsonl")
    assert (actual.out, actual.err) == (expected.out, expected.err)


def test_an_exposure_in_json_that_lacks_a_field_fails_a_condition_on_it(command):
    rows = [{"u": 1, "arm": "a", "country": "NO"}, {"u": 2, "arm": "a"}]
    Path("exposures.jsonl").write_text(as_json(rows))
    Path("events.jsonl").write_text(as_json([{"u": 1, "x": 3}, {"u": 2, "x": 5}]))
    line = (
        "ab events.jsonl --exposures exposures.jsonl --unit u --variant arm --control a --metric x"
    )
    assert "1 filtered" in command(f"{line} --where \"country = 'NO'\"").err


def test_a_backlog_of_files_holds_the_windows_open(tmp_path):
    """The variant's users buy sooner, in a file that is read first, and no more often."""
    users = np.arange(4000)
    exposures = pa.table({"u": users, "arm": users % 2, "t": users / 100})
    orders = pa.table({"u": users, "t": users / 100 + np.where(users % 2, 1, 6), "x": users % 3})
    files = {"exposures": exposures, "a": orders[1::2], "b": orders[::2]}
    for name, table in files.items():
        pyarrow.csv.write_csv(table, tmp_path / f"{name}.csv")
    line = "ab a.csv b.csv --exposures exposures.csv --unit u --variant arm --control 0 --metric x"
    with Command(f"{line} --time t --within 7 --follow --state state", tmp_path) as run:
        wait_for_rows(tmp_path / "state", 8000)
        assert run.stop() == 0
    row = sb.Experiments.load(tmp_path / "state").snapshot().to_pylist()[1]
    assert (row["verdict"], row["n"]) == ("continue", 1949)


def test_events_may_put_the_day_first_beside_exposures_in_iso(command):
    Path("exposures.csv").write_text("u,arm,t\n1,a,2024-03-05 10:00:01\n")
    Path("events.csv").write_text("u,t,x\n1,04/03/2024 12:00,1\n1,13/03/2024 12:00,20\n")
    design = "--unit u --variant arm --control a --metric x --time t"
    done = command(f"ab events.csv --exposures exposures.csv {design}")
    assert list(map(float, done.column("mean"))) == [20]


def test_exposures_are_known_by_any_kind_of_path(command):
    write_logs("csv")
    line = f"ab orders.csv views.csv {WINDOWS} --exposures"
    expected = command(f"{line} exposures.csv").out
    Path("deep/er/still").mkdir(parents=True)
    Path("deep/er/still/link.csv").symlink_to(Path("exposures.csv").resolve())
    with zipfile.ZipFile("all [1].zip", "w") as archive:
        archive.write("exposures.csv")
    for number, path in enumerate(["deep", "deep/**/*.csv", "all [1].zip"]):
        assert command(f"{line} '{path}'").out == expected
        assert command(f"{line} '{path}' --state state{number}").out == expected
    # A name that only looks like a later generation of the exposures holds events.
    Path("orders.csv").rename("exposures.csv.1")
    assert command(f"{line.replace('orders.csv', 'exposures.csv.1')} exposures.csv").out == expected


def test_followed_files_through_a_crash_and_a_rotation(command, tmp_path):
    def append(part):
        for name, table in LOGS.items():
            with Path(f"{name}.jsonl").open("a") as file:
                file.write(as_json(table[part].to_pylist()))

    line = f"ab orders.jsonl views.jsonl --exposures exposures.jsonl {WINDOWS} --state state"
    append(slice(100))
    with Command(f"{line} --follow", tmp_path) as run:
        wait_for_rows("state", 300)
        append(slice(100, 150))
        run.stop(signal.SIGKILL)
    append(slice(150, 200))
    Path("exposures.jsonl").rename("exposures-1.jsonl")
    append(slice(200, None))
    with Command(f"{line} --follow", tmp_path) as run:
        wait_for_rows("state", ROWS)
        assert run.stop() == 0
    assert sums_in_state() == sums_by_sql(WINDOWS)


@pytest.mark.parametrize("design", [PLAIN, WINDOWS])
def test_shuffled_json_through_a_crash(command, tmp_path, design):
    rows = [row for table in LOGS.values() for row in table.to_pylist()]
    np.random.default_rng(1).shuffle(rows)
    # The first batch has one row, and so lacks columns.
    batches = list(enumerate(np.split(np.array(rows), [1, 500, 1000, 1500])))
    for some in (batches[:3], batches[2:]):
        with Command(f"serve {design} {LIVE}", tmp_path) as server:
            for number, batch in some:
                assert not post(server, batch, Producer="shop", Batch=str(number))["rejected"]
            server.stop(signal.SIGKILL)
    assert rows_in("state") == ROWS
    assert sums_in_state() == sums_by_sql(design)


@pytest.mark.parametrize("design", [PLAIN, WINDOWS])
def test_tables_that_are_sent_with_the_exposures_last(command, tmp_path, design):
    write_logs("parquet")
    for files in ("orders.parquet", "orders.parquet views.parquet exposures.parquet"):
        with Command(f"serve {design} {LIVE} --listen tcp://127.0.0.1:0", tmp_path) as server:
            sent = command(f"send {files} {server.url('tcp')}")
            assert sent.status == 0, sent.err
            server.stop(signal.SIGKILL)
    assert sums_in_state() == sums_by_sql(design)


def test_a_server_from_toml_reads_exposures_and_takes_events(command, tmp_path):
    write_logs("csv")
    Path("serve.toml").write_text("""
        [[experiments]]
        exposures = "exposures.csv"
        unit = "user"
        variant = "arm"
        control = "old"
        experiment = "test"
        time = "ts"
        within = "7d"
        before = "5d"
        id = "event"
        metric = "amount AS revenue"
        secondary = ["pages"]
        cap = { revenue = 250 }
        max-units = 5000
        split = ["old=1,new=1", "old=11,new=9 from 2024-03-20"]
    """)
    # A variant in an event is no exposure, once exposures have a file of their own.
    rows = [*LOGS["orders"].to_pylist(), *LOGS["views"].to_pylist()]
    rows = [row | {"event": n, "arm": "new", "test": "a"} for n, row in enumerate(rows)]
    for some, repeats in [(rows[:1000], 0), (rows[900:], 100)]:
        with Command(f"serve --config serve.toml {LIVE} --follow", tmp_path) as server:
            assert post(server, some)["duplicate"] == repeats
            wait_for_rows("state", ROWS if repeats else 1300)
            server.stop(signal.SIGKILL)
    # Under a schedule, a unit stays in its first variant.
    assert sums_in_state() == sums_by_sql(WINDOWS, most_variants=2)


def test_a_replay_ends_with_the_results_of_ab(command):
    stacked = pa.concat_tables(LOGS.values(), promote_options="default")
    stacked = stacked.append_column("event", pa.array(range(ROWS)))
    stacked = stacked.append_column(
        "cohort", [[user[-1] < "5" for user in stacked["user"].to_pylist()]]
    )
    pq.write_table(stacked, "log.parquet")
    pq.write_table(stacked[:900], "again.parquet")
    expected = command(f"ab log.parquet {WINDOWS} --by cohort")
    replayed = command(f"replay log.parquet again.parquet {WINDOWS} --by cohort --id event")
    assert "900 duplicate" in replayed.err
    is_treated = [variant == "new" for variant in expected.column("variant")]
    for ours, theirs in [("final_lift", "lift"), ("breakdown",) * 2, ("cohort",) * 2]:
        assert replayed.column(ours) == np.array(expected.column(theirs))[is_treated].tolist()
    write_logs("csv")
    apart = command(f"replay exposures.csv orders.csv views.csv {WINDOWS}")
    assert set(apart.column("final_lift")) <= set(expected.column("lift"))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("serve --final --http 0", "--final is the one analysis"),
        ("ab orders.csv --exposures exposures.csv --final --follow", "--final is the one analysis"),
        ("ab '*.csv' --exposures exposures.csv", "also in --exposures"),
        ("serve '*.csv' --exposures exposures.csv --out out.jsonl", "also in --exposures"),
        ("ab orders.csv --exposures exposures.csv", "'pages'"),
        ("ab orders.csv --exposures exposures.csv --state state", "'pages'"),
        ("ab orders.csv views.csv --exposures nowhere.csv", "nowhere.csv"),
    ],
)
def test_what_cannot_be_joined_is_refused(command, line, reason):
    write_logs("csv")
    done = command(f"{line} {WINDOWS}")
    assert done.status == 2
    assert reason in done.err
