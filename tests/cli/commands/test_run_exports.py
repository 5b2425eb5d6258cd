"""Files as other programs export them, through whole commands."""

import shutil
from pathlib import Path

import pytest

import streambayes as sb

BINOMIAL = "run running_totals.csv --model binomial --value failures --trials requests"


@pytest.fixture(autouse=True)
def _exports(command):
    shutil.copytree(Path(__file__).with_name("exports"), ".", dirs_exist_ok=True)


def estimate(done):
    return int(done.column("n")[0]), pytest.approx(float(done.column("mean")[0]))


def test_rows_of_totals_are_left_out_and_named(command):
    done = command("run totals_rows.csv --model normal --value Spend")
    assert estimate(done) == (2, 200)
    assert "3 rows from 6 to 8 are left out, as each is a total" in done.err
    assert "5 read = 2 used + 0 missing + 0 filtered + 3 rejected" in done.err
    kept = command("run totals_rows.csv --model normal --value Spend --keep-totals")
    assert estimate(kept) == (5, 240)


def test_a_filter_that_names_totals_decides_for_itself(command):
    line = "run totals_rows.csv --model normal --value Spend --where"
    assert estimate(command(f"{line} \"State = 'Total: Account'\"")) == (1, 400)
    assert estimate(command(f"{line} \"State <> 'Paused'\"")) == (2, 200)


@pytest.mark.parametrize("more", ["", "--rejects bad.csv", "--time 'Nth day' --expire 9"])
def test_a_second_table_is_left_out_and_named(command, more):
    done = command(f"run two_tables.csv --model normal --value Seconds {more}")
    assert estimate(done) == (3, 110)
    assert "belongs to another table, headed 'Nth day,Views' in row 8" in done.err
    assert "8 read = 3 used" in done.err


@pytest.mark.parametrize(
    ("column", "mean", "note"),
    [
        ("ctr", 0.05, "ctr is read as a fraction: '4.5%' is 4.5 / 100."),
        ("cost", 1000, "cost is read in $"),
        ("temp", 13, "temp is read in °C"),
        ("latency", 13, "latency is read in ms"),
    ],
)
def test_a_unit_is_read_and_told_once(command, column, mean, note):
    done = command(f"run units.csv units.csv --model normal --value {column} --plot p.svg")
    assert estimate(done)[1] == mean
    assert done.err.count(note) == 1


def test_a_state_keeps_its_unit(command):
    line = "--model normal --value latency --state"
    Path("slow.jsonl").write_text('{"latency": "1.3 s"}\n')
    command(f"run units.csv {line} fast")
    command(f"run slow.jsonl {line} slow")
    assert "latency in ms, and another in s" in command("merge fast slow").err
    assert estimate(command(f"run slow.jsonl {line} fast")) == (3, (12 + 14 + 1300) / 3)


def test_a_failed_update_teaches_no_unit():
    engine = sb.Engine(model="normal", value="x")
    with pytest.raises(sb.DataError, match="is not in kg"):
        engine.update({"x": ["1 kg", "2 lb"]})
    engine.update({"x": ["2 lb", "4 lb"]})
    assert engine.snapshot()["mean"][0].as_py() == 3


def test_an_experiment_sums_amounts_of_money(command):
    rows = "".join(f"{i % 4},{'ab'[i % 2]},USD {i}\n" for i in range(8))
    done = command("ab events.csv --unit u --variant v --control a --metric x", "u,v,x\n" + rows)
    assert list(map(float, done.column("mean"))) == [(0 + 4 + 2 + 6) / 2, (1 + 5 + 3 + 7) / 2]


def test_running_totals_stop_a_run_until_it_is_told_otherwise(command):
    done = command(f"{BINOMIAL} --state state")
    assert (done.status, done.out) == (1, "")
    assert done.err.count("failures and requests grow from row to row as running totals") == 1
    added = command(f"{BINOMIAL} --state state --incremental")
    assert estimate(added) == (20, 2201 / 21_002)
    assert "running totals" not in added.err
    assert estimate(command(f"{BINOMIAL} --where 'second = 20'")) == (1, 401 / 2002)


@pytest.mark.parametrize(
    "line",
    [
        "run events.csv --model normal --value x",
        "run events.csv --model level --value x --time t --noise-sd 1 --drift-sd 1",
        "replay events.csv --model level --value x --time t --noise-sd 1 --drift-sd 1",
        "ab events.csv --row-per-unit --variant v --control a --metric x",
    ],
)
def test_rejects_are_suggested_only_where_rows_would_be_left(command, line):
    bad = "".join(f"{i},a,{i} apples\n" for i in range(100))
    broken, good = "1,a,2,3\n" * 3, "".join(f"{100 + i},a,{i % 3}\n" for i in range(9))
    for rows in (bad, broken):
        done = command(line, "t,v,x\n" + rows)
        assert done.status == 1
        assert "--rejects" not in done.err
        assert "add --rejects FILE" in command(line, "t,v,x\n" + rows + good).err
        assert command(f"{line} --rejects bad.csv").status == 0
