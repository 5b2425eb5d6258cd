"""Forecasts on the command line: their table, their chart, and their replay."""

import csv
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from streambayes.report.plots import engine as plots

pytestmark = pytest.mark.usefixtures("quick_compiling")

WALK = "--model tests.reference.forecasters:WALK"
RUN = f"run events.csv {WALK} --value x --by k --time t"
LEVEL = "events.csv --model level --noise-sd 1 --drift-sd 1 --value x --by k --time t --forecast 2"
EVENTS = "k,t,x\na,8,1\nb,8,7\nb,9,9\na,10,3\nb,10,5\nlone,10,1\n"


@pytest.fixture
def drawn(monkeypatch):
    """The fans of the last plot, by key."""
    fans, draw = {}, plots.draw_fans
    monkeypatch.setattr(plots, "draw_fans", lambda *given: fans.update(given[0]) or draw(*given))
    return fans


def test_run_writes_the_table_and_show_prints_it_for_another_horizon(command):
    outcome = command(f"{RUN} --forecasts f.csv --ahead 2 --state kept", EVENTS)
    assert outcome.column("parameter") == ["level"] * 3
    assert "1 key has steps with no forecast: their events are too few" in outcome.err
    with Path("f.csv").open() as file:
        rows = [f"{row['k']} {row['time']} {row['mean']}" for row in csv.DictReader(file)]
    assert rows == ["a 12.0 3.0", "b 11.0 5.0", "b 12.0 5.0", "lone  "]
    shown = command(f"show kept {WALK} --forecasts - --ahead 3 --top 1 --above 5")
    assert (shown.column("step"), shown.column("p_above")) == (["1", "2", "3"], ["0.5"] * 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{RUN} --forecasts f.csv", "Say how far ahead"),
        (f"{RUN} --ahead 3", "--ahead is for --forecasts"),
        (f"{RUN} --forecasts f.csv --ahead 3h", "plain numbers"),
        (f"{RUN} --forecasts - --ahead 3 --out -", "Only one result"),
        ("run events.csv --value x --forecasts f.csv", "mean does not forecast"),
        ("serve --http 127.0.0.1:0 --value x --forecasts f.csv", "/forecast"),
    ],
)
def test_forecasts_that_cannot_be_given_are_refused(command, line, message):
    outcome = command(line, EVENTS)
    assert (outcome.status, message in outcome.err, Path("f.csv").exists()) == (2, True, False)


def test_the_plot_has_the_recent_values_and_nested_bands(command, drawn):
    assert command(f"{RUN} --ahead 4 --plot p.png --sort mean --level 0.9", EVENTS).status == 0
    assert list(drawn) == [("b",), ("a",), ("lone",)]
    fan = drawn["b",]
    assert (list(fan.past_times), list(fan.past_values)) == ([8, 9, 10], [7, 9, 5])
    assert (list(fan.times), list(fan.median)) == ([11, 12, 13, 14], [5] * 4)
    assert list(fan.bands) == [0.9, 0.8, 0.5]
    for level, ends in fan.bands.items():
        np.testing.assert_allclose(ends, stats.norm(5, np.sqrt([1, 2, 3, 4])).interval(level))
    assert "too few" in drawn["lone",].reason
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_a_long_horizon_is_drawn_from_a_sample_of_its_steps(command, drawn):
    command(f"{RUN} --ahead 50000 --where \"k = 'b'\" --plot p.svg", EVENTS)
    times = drawn["b",].times
    assert (times[-1], set(np.diff(times)), len(times)) == (50_010, {49}, 1021)


def test_a_model_that_holds_no_values_is_drawn_with_those_of_the_files(command, drawn):
    command(f"run {LEVEL} --parameter level --plot p.png", EVENTS)
    assert not drawn
    command(f"run {LEVEL} --where 'x < 9' --plot p.png", EVENTS + "a,-900,4\nb,10,6\n")
    assert (list(drawn["b",].past_times), list(drawn["b",].past_values)) == ([8, 10], [7, 5.5])


@pytest.mark.parametrize("keys", ["", "--by k"])
def test_a_file_without_rows_has_no_forecasts_to_write_or_draw(command, keys):
    line = f"run events.csv {WALK} --value x --time t {keys} --ahead 2 --forecasts f.csv"
    assert command(f"{line} --plot p.svg", "k,t,x\n").status == 0
    assert "step,mean" in Path("f.csv").read_text()


def test_one_series_needs_no_key_and_no_time(command, drawn):
    line = f"run events.csv {WALK} --value x --ahead 2 --forecasts - --plot p.svg"
    assert command(line, EVENTS).column("step") == ["1", "2"]
    assert list(drawn[()].past_values) == [9, 3, 5, 1]


def test_a_replay_at_a_horizon_has_a_baseline_and_its_winner_keeps_the_horizon(command):
    outcome = command(f"replay {LEVEL} --winner best.toml", EVENTS)
    assert outcome.column("model") == ["level", "baseline: last value"]
    # Only the events at 10 of a and b had one before them by 2, and each is 2 away from it.
    assert list(map(float, outcome.column("median_error"))) == pytest.approx([2, 2])
    assert "the same as that of the best baseline (last value)" in outcome.err
    assert "forecast" in command("run events.csv --config best.toml").column("parameter")
