"""A call on a frame gives, to the last bit, what its command gives on a file of the same rows."""

import shlex
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streambayes as sb
from streambayes.calls.arguments import BACKTEST_OPTIONS, read_call
from streambayes.cli import app, jax_settings
from streambayes.io.read.frames import list_inputs
from streambayes.io.sources import ReadOptions
from streambayes.jobs.options.replay import parse_candidate_options
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.prescan import find_levels

pytestmark = pytest.mark.usefixtures("quick_compiling")

_ROWS = 240
_random = np.random.default_rng(1)
_hours = _random.permutation(_ROWS)
# Simulated, and out of order in time. Only a scan of the rows shows that the day comes first.
EVENTS = pd.DataFrame(
    {
        "k": np.array(["a", "b", "c"])[_hours % 3],
        "t": pd.Timestamp("2024-01-05", tz="UTC") + pd.to_timedelta(_hours, "h"),
        "x": _random.normal(size=_ROWS),
        "hit": _random.integers(0, 2, _ROWS),
        "colour": _random.choice(["red", "green"], _ROWS),
        "user": np.arange(_ROWS) % 60,
        "arm": np.array(["old", "new"])[np.arange(_ROWS) % 2],
    }
).assign(day=lambda frame: frame["t"].dt.strftime("%d/%m/%Y"))
HITS = "--model bernoulli --value hit --by k", {"model": "bernoulli", "value": "hit", "by": "k"}


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Run a command on the events, and return the table in OUT with the lines beside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jax_settings, "configure_jax", lambda *_: None)
    EVENTS.to_parquet("events.parquet")

    def command(line):
        status = app.run_command(shlex.split(line.replace("OUT", "out.arrow")))
        lines = capfd.readouterr().err.replace("events.parquet", "the data").splitlines()
        assert status == 0, lines
        return pa.ipc.open_file("out.arrow").read_all(), lines

    return command


def assert_same(table, expected):
    varying = {"source", "events_per_second"} & set(expected.column_names)
    tables = (each.drop_columns(list(varying)) for each in (table, expected))
    assert len(expected)
    pd.testing.assert_frame_equal(*(each.to_pandas() for each in tables), check_exact=True)


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("--sort sd:asc --top 2 --level 0.5", {"sort": "sd:asc", "top": np.int8(2), "level": 0.5}),
        ("--prior a=2,b=3 --above 0.5", {"prior": {"a": 2, "b": 3}, "above": 0.5}),
        ("--time day --window 2d", {"time": "day", "window": timedelta(days=2)}),
        ("--every 100", {"every": 100}),
        ("--model categorical --value colour", {"model": "categorical", "value": "colour"}),
        (
            "--model regression --value x --features colour,hit --parameter hit",
            {
                "model": "regression",
                "value": "x",
                "features": ("colour", "hit"),
                "parameter": "hit",
            },
        ),
    ],
)
def test_estimate_gives_the_snapshot_and_the_notes_of_run(command, capfd, line, options):
    model = "--by k" if "model" in options else HITS[0]
    expected, lines = command(f"run events.parquet {model} {line} --out OUT")
    result = sb.estimate(EVENTS, **HITS[1] | options, frame="arrow", full_output=True)
    assert_same(result.table, expected)
    assert (result.notes, capfd.readouterr()) == (lines, ("", ""))


@pytest.mark.parametrize(
    ("line", "options"),
    [
        ("--scores OUT", {"scores": True}),
        ("--alert 0.1 --scores OUT", {"alert": 0.1}),
        ("--alert 0.1 --incidents OUT", {"alert": 0.1, "incidents": True}),
        (
            "--forecasts OUT --ahead 6h --noise-sd 1 --drift-sd 1",
            {"forecasts": True, "ahead": "6h", "model": "level", "noise_sd": 1, "drift_sd": 1},
        ),
    ],
)
def test_estimate_gives_the_other_tables_of_run(command, line, options):
    options = {"model": "normal", "value": "x", "by": "k", "time": "t"} | options
    model = f"--model {options['model']} --value x --by k --time t"
    expected, _ = command(f"run events.parquet {model} {line}")
    assert_same(sb.estimate(EVENTS, **options, frame="arrow"), expected)


def test_a_categorical_feature_has_its_first_category_as_the_baseline():
    frames = EVENTS, EVENTS.astype({"colour": pd.CategoricalDtype(["red", "green"])})
    options = ModelOptions(features=["colour"])
    found = [find_levels(options, list_inputs(each), ReadOptions())["colour"] for each in frames]
    assert found == [["green", "red"], ["red", "green"]]


@pytest.mark.slow
def test_ab_joins_frames_as_the_command_joins_files(command):
    exposures = EVENTS.sort_values("t").drop_duplicates("user")[["user", "arm", "t"]]
    tables = {
        "who": exposures,
        "xs": EVENTS[["user", "t", "x"]],
        "hits": EVENTS[["user", "t", "hit"]],
    }
    for name, table in tables.items():
        table.to_parquet(f"{name}.parquet", index=False)
    expected, lines = command(
        "ab xs.parquet hits.parquet --exposures who.parquet --unit user --variant arm "
        "--control old --time t --within 3d --metric hit --secondary x --final --out OUT"
    )
    design = {"unit": "user", "variant": "arm", "control": "old", "time": "t", "within": "3d"}
    design |= {"metric": "hit", "secondary": ["x"], "final": True, "frame": "arrow"}
    result = sb.ab([tables["xs"], "hits.parquet"], exposures=exposures, **design, full_output=True)
    assert_same(result.table, expected)
    assert result.notes == lines


def test_backtest_makes_a_grid_of_lists_as_replay_does_of_commas(command):
    line = f"replay events.parquet {HITS[0]} --by none --time day --half-life 1d,none --delay 2h"
    expected, lines = command(f"{line} --log-score-only --by-key keys.parquet --out OUT")
    grid = {"by": [["k"], []], "time": "day", "half_life": ["1d", None], "log_score_only": True}
    grid["delay"] = timedelta(hours=2)
    result = sb.backtest(EVENTS, **HITS[1] | grid, by_key=True, frame="arrow", full_output=True)
    assert_same(result.table, expected)
    assert_same(result.tables["by_key"], pq.read_table("keys.parquet"))
    assert (len(expected), result.notes) == (4, lines)


def test_a_backtest_s_winner_is_the_config_of_an_estimate(command):
    models = ["bernoulli", {"name": "sure", "model": sb.BetaBernoulli(90, 1)}]
    board = sb.backtest(EVENTS, models, value="hit", log_score_only=True, winner=Path("best.toml"))
    assert board["model"].tolist() == ["bernoulli", "sure"]
    mean = sb.estimate(EVENTS, config="best.toml")["mean"]
    assert mean.tolist() == pytest.approx([(EVENTS["hit"].sum() + 1) / (_ROWS + 2)])


def test_the_replay_that_a_backtest_returns_has_run():
    replay = sb.backtest(
        EVENTS, "bernoulli", value="hit", log_score_only=True, full_output=True
    ).engine
    assert "not yet run" not in repr(replay)
    assert f"{replay.leaderboard()['n'][0].as_py():,} events" in replay.plot().get_suptitle()
    with pytest.raises(sb.UsageError, match="runs once"):
        replay.run(EVENTS)


def test_backtest_replays_an_experiment(command):
    line = "replay events.parquet --variant arm --control old --metric hit --row-per-unit"
    design = {"variant": "arm", "control": "old", "metric": "hit", "row_per_unit": True}
    assert_same(sb.backtest("events.parquet", **design), command(f"{line} --out OUT")[0])


def test_a_text_of_two_seasons_is_one_candidate_as_it_is_for_an_engine():
    def seasons(value):
        given = read_call({"x": [1]}, {"season": value}, BACKTEST_OPTIONS)
        return parse_candidate_options(given)["season"]

    assert seasons("1d,7d") == seasons("1d+7d")
    assert (len(seasons("1d,7d")), len(seasons(["1d", "7d"]))) == (1, 2)
