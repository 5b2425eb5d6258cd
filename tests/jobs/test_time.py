import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streambayes as sb
from streambayes.report.plots import engine as plots
from streambayes.report.plots import history

RUN = "run events.csv --value x --time t"
SHUFFLED = "t,x\n5,1\n31,0\n2,1\n12,1\n33,1\n14,0\n"


@pytest.fixture
def pipe(monkeypatch):
    return lambda text: monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode()))
    )


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_the_flights_fade_and_slide_as_pandas_recomputes(command, flights_file):
    flights = pd.read_csv(flights_file, usecols=["origin", "arr_delay", "time_hour"])
    times = pd.to_datetime(flights.time_hour)
    jfk = flights.assign(time=times).query("origin == 'JFK'").dropna()
    run = f"run {flights_file} --model normal --value arr_delay --by origin --time time_hour"

    faded = command(f"{run} --half-life 7d --parameter mean")
    weights = 0.5 ** ((times.max() - jfk.time) / pd.Timedelta(days=7))
    assert float(faded.column("n_effective")[1]) == pytest.approx(weights.sum(), rel=1e-10)
    mean = np.average(jfk.arr_delay, weights=weights)
    assert float(faded.column("mean")[1]) == pytest.approx(mean, rel=1e-10)
    assert (
        f"2014-01-01T04:00:00+00:00, set by {flights_file}, row {times.argmax() + 2}" in faded.err
    )

    command(f"{run} --window 28d --slide 7d --parameter mean --out windows.parquet")
    windows = pd.read_parquet("windows.parquet").query("origin == 'JFK'")
    assert windows.n.sum() == 4 * len(jfk)
    for window in windows.itertuples():
        inside = jfk.arr_delay[jfk.time.between(window.window_start, window.window_end, "left")]
        assert (window.n, window.mean) == (len(inside), pytest.approx(inside.mean(), rel=1e-10))


def test_a_file_gives_exact_windows_whatever_the_order_and_the_lateness(command):
    outcome = command(f"{RUN} --model bernoulli --window 10 --lateness 0", SHUFFLED)
    assert (outcome.column("window_start"), outcome.column("n")) == (["0", "10", "30"], ["2"] * 3)
    assert "--lateness was not needed" in outcome.err


def test_a_pipe_keeps_its_late_rows_as_rejects(command, pipe):
    pipe(SHUFFLED)
    outcome = command(
        "run - --value x --time t --model bernoulli --window 10 --lateness 15 --rejects r.csv"
    )
    assert outcome.column("n") == ["1", "2", "2"]
    assert "6 read = 5 used + 0 missing + 0 filtered + 0 rejected + 1 late" in outcome.err
    (late,) = rows_of("r.csv")
    assert (late["row"], "its window had closed" in late["reason"]) == ("4", True)


def test_a_model_that_depends_on_order_gets_files_in_time_order(command, pipe):
    level = "--model level --value x --time t --noise-sd 1 --drift-sd 0.3"
    header, *lines = SHUFFLED.splitlines(keepends=True)
    ordered = "".join([header, *sorted(lines, key=lambda line: int(line.split(",")[0]))])
    expected = command(f"run events.csv {level}", ordered).column("mean")
    Path("more.jsonl").write_text('{"t": 14, "x": 0}\n{"t": 2, "x": 1}\n')
    both = command(f"run events.csv more.jsonl {level}", "t,x\n5,1\n31,0\n33,1\n12,1\n")
    assert both.column("mean") == expected
    assert "The clock is 33, set by events.csv, row 4." in both.err
    pipe(SHUFFLED)
    assert command(f"run - {level}").column("mean") == expected
    pipe(SHUFFLED)
    assert "+ 3 late" in command(f"run - {level} --every 100").err


def test_a_bad_row_is_named_by_its_place_before_sorting(command):
    outcome = command(f"{RUN} --model bernoulli --expire 99", "t,x\n5,1\n1,2\n3,1\n")
    assert (outcome.status, "events.csv, row 3: x is 2" in outcome.err) == (1, True)


def test_expiry_does_not_depend_on_the_order_of_a_file(command):
    outcome = command(
        f"{RUN} --model bernoulli --by k --expire 10", "k,t,x\nb,20,1\na,0,1\nb,2,1\n"
    )
    assert (outcome.column("k"), outcome.column("n")) == (["b"], ["1"])
    assert "An idle key expired 2 times." in outcome.err


def test_one_clear_date_settles_the_order_of_day_and_month(command):
    run = f"{RUN} --model bernoulli --window 1d"
    settled = command(run, "t,x\n1/2/2013,1\n13/2/2013,1\n")
    assert [start[:10] for start in settled.column("window_start")] == ["2013-02-01", "2013-02-13"]
    unclear = command(run, "t,x\n1/2/2013,1\n3/2/2013,1\n")
    assert (unclear.status, "--time-format" in unclear.err) == (1, True)
    assert (
        command(f"{run} --time-format month-first").column("window_start")[0][:10] == "2013-01-02"
    )


def test_toml_takes_times_and_durations_in_its_own_types(command):
    Path("run.toml").write_text('as-of = 2020-01-02T00:00:00Z\nhalf-life = "0.5d"\n')
    outcome = command(
        f"{RUN} --model bernoulli --config run.toml", "t,x\n2020-01-01,1\n2021-01-01,1"
    )
    assert outcome.column("n_effective") == ["0.25"]
    assert "set by `as-of`" in outcome.err


def test_models_that_need_different_orders_cannot_share_a_pass(command):
    models = '[[models]]\ntime = "t"\nout = "a.csv"\n[[models]]\ntime = "-t"\nout = "b.csv"\n'
    Path("run.toml").write_text(models)
    outcome = command("run events.csv --value x --model level --config run.toml", SHUFFLED)
    assert (outcome.status, "need the same `time`" in outcome.err) == (2, True)


@pytest.fixture
def drawn(monkeypatch):
    """The histories that plots were drawn from."""
    histories, draw = [], plots.draw_history

    def watched(moved, *rest, **named):
        histories.append(moved)
        return draw(moved, *rest, **named)

    monkeypatch.setattr(plots, "draw_history", watched)
    return histories


def test_the_plot_shows_the_posterior_as_it_stood_at_each_time(command, drawn):
    command(f"{RUN} --model bernoulli --where 't > 2' --as-of 32 --plot p.png", SHUFFLED)
    times, means = drawn[0].lines[(), "p"][:, :2].T
    assert list(times) == [5, 12, 14, 32]
    assert means == pytest.approx([2 / 3, 3 / 4, 3 / 5, 3 / 6])
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_of_windows_has_a_gap_where_there_is_none(command, drawn):
    command(f"{RUN} --model bernoulli --window 10 --plot p.svg", SHUFFLED)
    expected = [[0, 0.75], [10, 0.5], [20, np.nan], [30, 0.5], [40, np.nan]]
    np.testing.assert_allclose(drawn[0].lines[(), "p"][:, :2], expected)


def test_the_plot_is_of_the_busiest_keys(command, drawn, monkeypatch):
    monkeypatch.setattr(history, "MOST_KEYS", 2)
    events = "n,t,x\n" + "".join(f"{key},{t},1\n" for t, key in enumerate("$bbccc"))
    command(f"{RUN} --model bernoulli --by n --plot p.png", events)
    assert list(drawn[0].lines) == [(("b",), "p"), (("c",), "p")]


@pytest.mark.parametrize("options", ["", "--window 1", "--by k", "--by k --window 2 --slide 1"])
def test_a_file_without_rows_gives_an_empty_plot(command, options):
    outcome = command(f"{RUN} --model bernoulli {options} --plot p.png", "k,t,x\n")
    assert (outcome.status, Path("p.png").exists()) == (0, True)


def test_a_change_is_written_once_and_marked(command, drawn, reference_data):
    coal = f"run {reference_data}/series/coal_yearly.csv --value disasters --time year"
    command(f"{coal} --model changepoint --segment poisson --changes found.csv --plot p.png")
    first = rows_of("found.csv")[0]
    assert list(first) == ["at", "detected_at", "probability"]
    assert 1885 <= float(first["at"]) <= 1895 < float(first["detected_at"])
    assert drawn[0].changes[()][0] == float(first["at"])


def test_only_a_model_that_finds_changes_writes_them(command):
    outcome = command(f"{RUN} --model bernoulli --changes found.csv", SHUFFLED)
    assert (outcome.status, "Use --model changepoint" in outcome.err) == (2, True)


@pytest.mark.parametrize("options", ["--expire 9d", "--half-life 1d --plot p.png"])
@pytest.mark.parametrize(
    "events",
    ["t,x\n2013-01-02,1\n0,0\n2013-01-01,0\n", "t,x\n0,-1\n2013-01-02,1\n2013-01-01,0\n"],
    ids=["rejected", "filtered"],
)
def test_a_stray_number_does_not_make_the_dates_bad(command, drawn, options, events):
    outcome = command(f"{RUN} --model bernoulli --where 'x >= 0' {options} --rejects r.csv", events)
    assert outcome.column("n") == ["2"]
    assert all(len(moved.lines[(), "p"]) == 2 for moved in drawn)


def test_windows_of_timestamps_are_drawn_at_their_dates(command, drawn):
    events = "t,x\n0001-01-01,1\n1970-01-03,1\n"
    assert command(f"{RUN} --model bernoulli --window 1d --plot p.png", events).status == 0
    assert list(drawn[0].lines[(), "p"][-2:, 0]) == [2 * 86400, 3 * 86400]


def test_a_sort_for_one_model_cannot_reorder_another_that_forgets_by_count(command):
    models = '[[models]]\nhalf-life = 3\n[[models]]\ntime = "t"\nexpire = 9\nout = "b.csv"\n'
    Path("run.toml").write_text(models)
    outcome = command("run events.csv --value x --model bernoulli --config run.toml", SHUFFLED)
    assert (outcome.status, "need the same `time`" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("options", "message"), [("bernoulli --top 1", "--top"), ("categorical", "--categories")]
)
def test_live_windows_refuse_what_would_depend_on_the_batches(command, pipe, options, message):
    pipe(SHUFFLED)
    outcome = command(f"run - --value x --time t --window 10 --lateness 0 --model {options}")
    assert (outcome.status, message in outcome.err) == (2, True)


def test_a_category_can_be_asked_for_before_it_has_come(command):
    run = "run events.csv --model categorical --value x --every 1 --parameter"
    assert command(f"{run} w", "x\nu\nw\n").column("parameter") == ["w"]
    assert command(f"{run} typo").status == 2


def test_a_level_that_is_first_seen_after_as_of_is_no_feature(command):
    events = "t,x,kind\n1,1,a\n2,2,b\n3,2,a\n4,5,b\n5,3,a\n9,7,c\n"
    ran = command(f"{RUN} --model regression --features kind --as-of 5", events)
    assert ran.column("parameter") == ["intercept", "kind[b]", "variance"]
    assert list(map(float, ran.column("mean")[:2])) == pytest.approx([2, 1.5])


NAMIBIA = "k,t,arm,x\n" + "".join(
    f"{k},{t},{arm},{t % 3 + 9 * (arm == 'b' and t < 30)}\n"
    for t in range(90, 0, -1)
    for k in ("NA", "NO")
    for arm in "ab"
)


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("run events.csv --model level --noise-sd 1 --drift-sd 1 --value x", "mean"),
        ("replay events.csv --model normal --value x", "n"),
        ("ab events.csv --variant arm --control a --metric x --row-per-unit", "reason"),
    ],
)
def test_a_filter_that_keeps_the_key_na_leaves_its_rows_sorted(command, line, column):
    line += " --time t --by k --format csv --where"
    named, implied = (command(f'{line} "{where}"', NAMIBIA) for where in ("k = 'NA'", "k <> 'NO'"))
    assert implied.column(column) == named.column(column)


def test_in_python_too_the_rows_of_the_key_na_are_sorted():
    rows = pd.read_csv(io.StringIO(NAMIBIA), keep_default_na=False)
    design = {"variant": "arm", "control": "a", "metric": "x", "row_per_unit": True}
    found = []
    for where in ("k = 'NA'", "k <> 'NO'"):
        shared = {"by": "k", "time": "t", "where": where}
        (tests := sb.Experiments(**design, **shared)).update(rows)
        scores = sb.Replay("normal", value="x", **shared).run(rows).by_key()
        found.append(str([tests.snapshot().to_pylist(), scores.to_pylist()]))
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("run events.csv --model categorical --value k --expire 5", "n"),
        (
            "replay events.csv --model categorical --value k --categories NA,SE --half-life 5",
            "log_score",
        ),
    ],
)
def test_a_filter_that_keeps_the_category_na_leaves_its_rows_sorted(command, line, column):
    line += " --time t --format csv --where"
    named, implied = (command(f'{line} "{where}"', NAMIBIA) for where in ("k = 'NA'", "k <> 'NO'"))
    assert implied.column(column) == named.column(column) != []


def test_the_levels_of_a_feature_are_those_of_the_key_na_too(command):
    line = "run events.csv --model regression --value x --features arm --by k --where"
    ran = command(f"{line} \"k <> 'NO'\"", NAMIBIA)
    assert ran.column("parameter") == ["intercept", "arm[b]", "variance"]
