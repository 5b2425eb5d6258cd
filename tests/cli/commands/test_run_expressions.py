import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb

CITIES = "city,age,x\nParis,34,1\nparis ,37,1\nRome,41,0\nROME,41,1\n"
RUN = "run events.csv --model bernoulli --value x"


@pytest.fixture
def exports(command):
    shutil.copytree(Path(__file__).parent / "exports", ".", dirs_exist_ok=True)


def test_a_cap_leaves_a_blank_blank(command, exports):
    design = "ab blank_revenue.csv --unit user --variant variant --control old"
    capped = command(f"{design} --metric 'least(revenue,100)'")
    assert np.round(np.array(capped.column("mean"), float), 2).tolist() == [3.48, 7.03]
    assert capped.column("verdict")[1] == "better"


def test_whole_numbers_in_text_divide_as_integers(command):
    assert command(f"{RUN} --where 'age // 10 = 3'", CITIES).column("n") == ["2"]


@pytest.mark.parametrize("date", ["1/15/2025", "2025-01-15"])
@pytest.mark.parametrize(
    "times", ["--time date --time-format month-first", "--time date", "--time-format %m/%d/%Y"]
)
def test_a_filter_compares_dates_in_the_runs_format(command, exports, date, times):
    line = f"run month_first.csv --model poisson --value y {times} --where \"date >= '{date}'\""
    assert command(line).column("n") == ["45"]


def test_compact_dates_are_dates_or_are_named(command, exports):
    line = "run compact_dates.csv --model poisson --value y --time date"
    refused = command(f"{line} --half-life 7")
    assert (refused.status, "look like dates" in refused.err) == (2, True)
    dates, counts = np.loadtxt("compact_dates.csv", int, delimiter=",", skiprows=1).T
    days = np.array([f"{d // 10000}-{d // 100 % 100:02}-{d % 100:02}" for d in dates], "M8[D]")
    weights = 0.5 ** ((days.max() - days).astype(int) / 7)
    (rate,) = map(float, command(f"{line} --half-life 7d").column("mean"))
    assert rate == pytest.approx((weights @ counts + 0.5) / weights.sum())
    assert round(rate, 1) == 14.4
    (rate,) = map(float, command(f"{line} --half-life 7 --time-format number").column("mean"))
    assert round(rate, 1) == 50.5


def test_similar_keys_stay_apart_and_the_advice_joins_them(command):
    apart = command(f"{RUN} --by city --state kept", CITIES)
    assert len(apart.column("city")) == 4
    for outcome in (apart, command("show kept")):
        assert "'Paris' and 'paris '; 'ROME' and 'Rome'" in outcome.err
        assert '--by "lower(trim(city))"' in outcome.err
    joined = command(f'{RUN} --by "lower(trim(city))"')
    assert (joined.column("lower(trim(city))"), joined.column("n")) == (
        ["paris", "rome"],
        ["2", "2"],
    )
    assert "differ only" not in joined.err


def test_keys_that_are_expressions_may_hold_commas_and_be_stored_sorted_and_pooled(command):
    by = '--by "upper(substr(city, 1, 1)),age // 10"'
    assert command(f"{RUN} {by} --state kept", CITIES).column("age // 10") == ["3", "4"]
    Path("more.csv").write_text("city,age,x\nprague,30,0\n")
    more = command(f"{RUN.replace('events', 'more')} {by} --state kept")
    assert (more.column("upper(substr(city, 1, 1))"), more.column("n")) == (["P", "R"], ["3", "2"])
    shown = command('show kept --sort "age // 10:desc" --pool-by "upper(substr(city, 1, 1))"')
    assert shown.column("age // 10") == ["4", "3"]


def test_a_replay_and_an_experiment_take_such_keys(command):
    line = 'replay events.csv --model bernoulli --value x --by "substr(lower(city), 1, 4)"'
    assert command(f"{line} --by-key keys.csv --winner w.toml", CITIES).status == 0
    assert len(Path("keys.csv").read_text().splitlines()) == 3
    assert command("run events.csv --config w.toml").column("n") == ["2", "2"]
    design = "ab events.csv --row-per-unit --variant 'age > 35' --control false --metric x"
    assert set(command(f"{design} --by 'substr(lower(city), 1, 1)'").column("variant")) == {
        "false",
        "true",
    }
    assert "differ only in" in command(f"{design} --by city").err


def test_python_predicts_and_finds_states_by_such_keys():
    engine = sb.Engine("bernoulli", value="x", by="hour(t)", timezone="Asia/Tokyo")
    engine.update(pa.table({"t": ["2024-01-01T00:00Z", "2024-01-02T00:30Z"], "x": [1, 1]}))
    assert engine.snapshot()["hour(t)"].to_pylist() == ["9"]
    asked = pa.table({"t": ["2024-06-01T00:10Z", "2024-06-01T01:00Z"]})
    assert engine.predict(asked)["mean"].to_pylist() == pytest.approx([3 / 4, 1 / 2])
    assert engine.snapshot(keys=asked)["n"].to_pylist() == [2]
    assert engine.state(9).summary.count == 2


@pytest.mark.parametrize("cells", [[True, False, True], ["true", "false", "true"]])
def test_a_truth_value_may_be_quoted(cells):
    engine = sb.Engine("bernoulli", value="paid = 'true'")
    engine.update({"paid": cells})
    assert engine.snapshot()["mean"].to_pylist() == pytest.approx([3 / 5])


def test_the_advice_on_excels_dates_works(command):
    run = "run events.csv --model bernoulli --value y --half-life 7d --timezone Europe/Paris"
    refusal = command(f"{run} --time day", "day,y\n45839.5,1\n").err
    advice = refusal.split("Excel's dates, give ")[1].rsplit(".", 1)[0]
    assert "The clock is 2025-07-01T12:00:00+02:00" in command(f"{run} {advice}").err


def test_an_experiments_days_are_those_of_its_zone(command):
    # The clocks of New York went forward on the 9th, so that day has 23 hours.
    hours = np.arange("2025-03-08T05", "2025-03-11T04", dtype="M8[h]")
    rows = "".join(f"{t}:00Z,{arm},{i % 2}\n" for i, t in enumerate(hours) for arm in "ab")
    outcome = command(
        "ab events.csv --variant arm --control a --metric y --row-per-unit --time t --every 1d "
        "--timezone America/New_York",
        "t,arm,y\n" + rows,
    )
    assert outcome.column("n")[::2] == ["24", "47", "71"]
