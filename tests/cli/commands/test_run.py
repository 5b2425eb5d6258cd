import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

NORMAL = "run events.csv --model normal --value x --parameter mean"
BERNOULLI = "run events.csv --model bernoulli --value x"
SOME = "k,x\na,1\nb,0\nb,0\nc,1\nc,1\n"


def test_the_flights(command, flights_file):
    done = command(f"run {flights_file} --model normal --value arr_delay --by carrier")
    place = done.column("carrier").index("UA")
    assert done.column("n")[place] == "57782"
    assert float(done.column("mean")[place]) == pytest.approx(3.558011, abs=5e-7)
    misfit, counts = done.err.splitlines()
    assert misfit.startswith("These intervals are at least")
    assert misfit.endswith("Use --model mean with --time.")
    assert counts == "336,776 read = 327,346 used + 9,430 missing + 0 filtered + 0 rejected"


def test_keys_are_spelled_as_given(command):
    keys = ["007", "18446744073709551616", "18446744073709551617", "7", "NA", "NO"]
    assert command(f"{NORMAL} --by k", "k,x\n" + ",1\n".join(keys) + ",1\n").column("k") == keys


def test_a_late_fraction_is_not_rounded(command):
    (mean,) = command(NORMAL, "x\n" + "1\n" * 30_000 + "1.5\n").column("mean")
    assert float(mean) * 30_001 == pytest.approx(30_001.5, rel=1e-15)


def test_a_row_with_a_field_too_many_stops_the_run_or_is_set_aside(command):
    Path("out.csv").write_text("earlier")
    stopped = command(f"{NORMAL} --out out.csv", "k,x\n" + "a,1\n" * 100 + "a,1,2\n")
    assert stopped.status == 1
    assert stopped.err.startswith("Error: events.csv, row 102: the row has 3 ")
    assert {path.name for path in Path().iterdir()} == {"events.csv", "out.csv"}
    assert Path("out.csv").read_text() == "earlier"

    done = command(f"{NORMAL} --rejects bad.jsonl")
    assert done.column("n") == ["100"]
    assert done.err.startswith("101 read = 100 used + 0 missing + 0 filtered + 1 rejected")
    assert json.loads(Path("bad.jsonl").read_text())["record"] == "a,1,2"


def test_the_first_bad_row_is_named_with_file_column_and_value(command):
    stopped = command(BERNOULLI, "k,x\na,1\n\nb,2\nc,1,1\n")
    assert stopped.status == 1
    assert "events.csv, row 4: x is 2, but bernoulli takes 0 or 1." in stopped.err


def test_a_pipe_gets_the_terminals_table_on_request(command, monkeypatch):
    monkeypatch.setenv("STREAMBAYES_FORCE_TTY", "1")
    header, row = command(BERNOULLI, "k,x\na,1\n").out.splitlines()
    assert dict(zip(header.split(), row.split(), strict=True))["mean"] == "0.667"


def test_files_of_two_formats_share_their_keys(command):
    pq.write_table(pa.table({"K": [7, 8], "X": [True, False]}), "more.parquet")
    done = command(f"{BERNOULLI} more.parquet --by k", "k,x\n7,1\n")
    assert (done.column("k"), done.column("n")) == (["7", "8"], ["2", "1"])


def test_the_prior_filter_and_report_reach_the_engine(command):
    done = command(
        f"{BERNOULLI} --prior 'a=1, b=.5e1' --where \"k='b'\" --above 0.5 --level .5", SOME
    )
    assert float(*done.column("p_above")) == pytest.approx(0.5**7)
    assert float(*done.column("upper")) == pytest.approx(1 - 0.25 ** (1 / 7))


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ("--sort mean", "cab"),
        ("--sort Mean:asc --top 2", "ba"),
        ("--top 1", "c"),
        ("--sort k", "abc"),
        ("--sort -k", "cba"),
        ("--sort n", "bca"),
    ],
)
def test_keys_are_ranked(command, options, keys):
    assert command(f"{BERNOULLI} --by k {options}", SOME).column("k") == list(keys)


def test_a_keys_rows_stay_together_and_nulls_go_last(command):
    events = "k,x\na,\nb,1\nb,9\nc,6\nc,7\n"
    done = command("run events.csv --model normal --value x --by k --sort mean:asc", events)
    assert done.column("k") == list("bbccaa")


def test_snapshots_along_the_way_hold_the_keys_that_changed(command):
    done = command(f"{BERNOULLI} --by k --every 2 --rejects bad.csv", SOME + "c,1,1\n")
    rows = list(zip(*map(done.column, ("snapshot", "k", "n")), strict=True))
    assert ["".join(row) for row in rows] == ["1a1", "1b1", "2b2", "2c1", "3c2"]
    assert done.err.startswith("6 read = 5 used")


def test_a_file_without_rows_gives_a_header(command):
    assert command(f"{BERNOULLI} --by k --every 5", "k,x\n").out.startswith("snapshot,k,parameter,")


def test_formulas_and_terminal_codes_stay_text(command):
    events = "k,x\n=1+1,1\n\x1b[2J,1\n"
    assert command(f"{BERNOULLI} --by k", events).column("k") == ["\\x1b[2J", "'=1+1"]
    command(f"{BERNOULLI} --by k --out out.parquet")
    assert pq.read_table("out.parquet")["k"].to_pylist() == ["\x1b[2J", "=1+1"]
    assert "\x1b" not in command(BERNOULLI, "\x1b[2J,y\n1,1\n").err


def test_text_features_take_their_levels_from_the_files(command):
    events = "y,kind,month\n1,b,10\n2,a,9\n4,b,9\n9,a,10\n5,a,9\n"
    done = command(
        "run events.csv --model regression --value y --features kind,month --levels month", events
    )
    assert done.column("parameter") == ["intercept", "kind[b]", "month[10]", "variance"]
    assert done.err.startswith("The levels of month: 9, 10.\nThe levels of kind: a, b.\n")


def test_a_typo_in_a_numeric_feature_is_a_bad_row(command):
    done = command("run events.csv --model regression --value y --features x", "y,x\n1,l\n2,2\n")
    assert "row 2: x is 'l', which is not a number" in done.err


def test_a_users_own_prior_is_found_in_the_working_folder(command):
    Path("own_prior.py").write_text("import streambayes as sb\nprior = sb.BetaBernoulli(2, 3)\n")
    assert command("run events.csv --model own_prior:prior --value x", SOME).column("mean") == [
        "0.5"
    ]


@pytest.mark.slow
def test_keys_without_a_posterior_are_counted(command):
    done = command(
        "run events.csv --model gamma --value x --by k", "k,x\na,1\nb,1\nb,2\nb,4\nc,3\n"
    )
    assert [bool(mean) for mean in done.column("mean")] == [False] * 2 + [True] * 2 + [False] * 2
    assert done.err.startswith("2 keys have no estimate: ")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run events.csv --by k", "Say what to estimate with --value"),
        ("run events.csv --model bernouli --value x", "Did you mean 'bernoulli'"),
        ("run event.csv --model bernoulli --value x", "Did you mean events.csv"),
        (f"{BERNOULLI} --by kk", "no column 'kk'. Did you mean 'k'"),
        (f"{BERNOULLI} --prior 2,20", "name=number"),
        (f"{BERNOULLI} --prior a=two", "takes a number"),
        (f"{BERNOULLI} --prior a=-1", "a is -1"),
        (f"{BERNOULLI} --level 95", "such as 0.95"),
        (f"{BERNOULLI} --every soon", "such as 5s"),
        (f"{BERNOULLI} --sort man", "Did you mean 'mean'"),
        (f"{BERNOULLI} --top 0", "from 1 up"),
        (f"{BERNOULLI} --parameter q", "no parameter 'q'"),
        (f"{BERNOULLI} --out out.xlsx", "End it in .parquet"),
        (f"{BERNOULLI} --plot out.bmp", "Use .png"),
        (f"{BERNOULLI} --out ./events.csv", "it is also an input"),
        (f"{BERNOULLI} --out a.csv --rejects a.csv", "it is also another output"),
        (f"{BERNOULLI} --rejects -", "Only one result"),
        (f"{BERNOULLI} --bye k", "No such option"),
    ],
)
def test_bad_usage_exits_with_2_and_says_what_to_do(command, line, message):
    done = command(line, SOME)
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert Path("events.csv").read_text() == SOME


def test_models_explains_each_model(command):
    listing, one = command("models"), command("models Poisson")
    assert "shape=0.5,rate=0" in one.out
    assert one.out in listing.out
    assert listing.out.count("Use when") > 8
