from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from streambayes.engine import pipeline
from tests.server.alerts.receivers import Receiver

START = 1_700_000_040
CHANCES = 'model = "bernoulli"\nvalue = "x"\nby = ["k"]\ntime = "t"\n'
RULE = '[[alerts]]\nname = "a"\n'


@pytest.fixture
def spells(command):
    """Replay rows of seconds, key and value, and give each spell's key, start and end."""

    def spells(config, rows, options="--every 1s"):
        seconds, keys, values = zip(*rows, strict=True)
        times = pa.array([round((START + s) * 1000) for s in seconds], pa.timestamp("ms", "UTC"))
        pq.write_table(pa.table({"t": times, "k": keys, "x": values}), "log.parquet")
        Path("rules.toml").write_text(config)
        spells.outcome = outcome = command(f"replay log.parquet --config rules.toml {options}")
        fired, resolved = (
            [
                datetime.fromisoformat(t).timestamp() - START if t else None
                for t in outcome.column(n)
            ]
            for n in ("fired", "resolved")
        )
        return list(zip(outcome.column("k"), fired, resolved, strict=True))

    return spells


def steady(key, start, stop, value, each=1):
    return [(second, key, value) for second in range(start, stop)] * each


@pytest.mark.parametrize("side", ["above", "below"])
def test_rules_agree_with_a_plain_loop(spells, side):
    chance, expected, rows = np.random.default_rng(0), [], []
    for key in "abc":
        successes = failures = 0.0
        began = fired = None
        for second in range(160):
            values = (chance.random(3) < [0.15, 0.6][second // 40 % 2]).astype(int).tolist()
            rows += [(second, key, value) for value in values]
            successes = successes * 0.5**0.2 + sum(values)
            failures = failures * 0.5**0.2 + 3 - sum(values)
            posterior = stats.beta(1 + successes, 1 + failures)
            p = posterior.sf(0.4) if side == "above" else posterior.cdf(0.4)
            began = (second if began is None else began) if p >= 0.9 else None
            if fired is None and began is not None and second - began >= 3:
                fired = second
            elif fired is not None and p < 0.45:
                expected.append((key, fired, second))
                fired = None
        expected += [(key, fired, None)] * (fired is not None)
    rule = f'{side} = 0.4\nprobability = 0.9\nfor = "3s"'
    found = spells(f'{CHANCES}half-life = "5s"\n{RULE}{rule}', rows)
    assert len(expected) >= 6
    assert found == sorted(expected, key=lambda spell: (spell[1], spell[0]))


def test_a_rule_that_never_fires_says_how_near_it_came(spells):
    rows = [*steady("a", 0, 6, 1), *steady("a", 6, 30, 0)]
    reached = f"would not have fired. A key reached the probability {stats.beta(7, 1).sf(0.6):.1%}"
    for rule, expected in [
        ("above = 0.6", f"{reached}, and the rule needs 99.0%."),
        ('above = 0.6\nprobability = 0.9\nfor = "1m"', f"{reached}, but too briefly"),
        ("above = 0.99", "would not have fired.\n"),
    ]:
        assert spells(f"{CHANCES}{RULE}{rule}", rows) == []
        assert expected in spells.outcome.err


def test_a_prior_alone_neither_fires_nor_keeps_firing(spells):
    rows = [(0, "good", 0), *steady("bad", 0, 3, 1), (200, "good", 0)]
    ((key, fired, resolved),) = spells(f'{CHANCES}half-life = "5s"\n{RULE}above = 0.001', rows)
    assert (key, fired) == ("bad", 0)
    # The three events weigh 2.6 at second 2, and less than half an event from second 14.01.
    assert resolved == 15


def test_one_error_in_a_few_requests_pages_no_one_under_the_defaults(spells):
    outcomes = {
        "1": [1],
        "1/2": [1, 0],
        "1/3": [0, 1, 0],
        "3/3": [1, 1, 1],
        "3/12": [0, 0, 0, 1] * 3,
    }
    rows = [(0, key, x) for key, values in outcomes.items() for x in values]
    assert stats.beta(2, 1).sf(0.05) > 0.99
    found = spells(f"{CHANCES}{RULE}above = 0.05", rows)
    assert sorted(key for key, _, _ in found) == ["3/12", "3/3"]


@pytest.mark.parametrize(("half_life", "step"), [("1m", "15s"), ("10m", "1m"), ("6h", "15m")])
def test_a_long_log_is_looked_at_as_often_as_its_half_life_needs(spells, half_life, step):
    rows = [(0, "a", 0), (10**7, "a", 0)]
    spells(f'{CHANCES}half-life = "{half_life}"\n{RULE}above = 0.5', rows, "")
    assert f"at most {step}." in spells.outcome.err


def test_a_category_may_come_after_its_rule(spells):
    rows = steady("a", 0, 3, "fine") + steady("a", 3, 30, "error") + steady("b", 0, 30, "fine")
    config = f'{CHANCES.replace("bernoulli", "categorical")}{RULE}above = 0.5\nparameter = "error"'
    needed = next(n for n in range(30) if stats.beta(1 + n, 4).sf(0.5) >= 0.99)
    assert spells(config, rows) == [("a", 2 + needed, None)]


def test_filters_and_min_events(spells):
    rows = [row for key in ("/api/a", "/api/b_", "/api/bc", "/x") for row in steady(key, 0, 30, 1)]
    rule = 'above = 0.5\nmin-events = 20\nkeys.k = "/api/*"\nexcept.k = ["/api/b_*"]'
    assert spells(CHANCES + RULE + rule, rows) == [("/api/a", 19, None), ("/api/bc", 19, None)]


@pytest.mark.parametrize(
    ("windows", "end"),
    [
        ('window = "10s"', 50),
        ('window = "10s"\nlateness = "0s"', 51),
        ('window = "10s"\nslide = "5s"', 45),
    ],
)
def test_a_new_window_does_not_end_an_alert(spells, windows, end):
    rows = steady("a", 0, 40, 1) + steady("a", 40, 70, 0, each=3)
    config = f"{CHANCES}prior = {{ a = 1, b = 5 }}\n{windows}\n{RULE}above = 0.3\nprobability = 0.9"
    ((_, fired, resolved),) = spells(config, rows)
    assert (fired, resolved) == (3, end)


def test_silence_and_expiry_outlast_the_renumbering_of_keys(spells, monkeypatch):
    monkeypatch.setattr(pipeline, "_FEWEST_BYTES_TO_FREE", 0)
    passing = [(second, f"once {second}", 0) for second in range(90)]
    rows = passing + steady("z", 30, 50, 1) + steady("y", 30, 45, 0) + steady("y", 60, 90, 0)
    silence = '[[alerts]]\nname = "b"\nsilent = "12s"\nexcept.k = "once*"'
    found = spells(f'{CHANCES}expire = "20s"\n{RULE}above = 0.5\n{silence}', rows)
    assert found == [("z", 35, 70), ("y", 56, 60), ("z", 61, 70)]


def test_timers_run_through_a_pause_in_the_log(spells):
    rows = [*steady("a", 0, 10, 1), (10**6, "a", 1)]
    rules = f'{RULE}above = 0.5\nfor = "1h"\n[[alerts]]\nname = "b"\nsilent = "1d"'
    assert spells(CHANCES + rules, rows) == [("a", 3605, None), ("a", 86409, 10**6)]


def test_a_storm_is_cut(spells):
    rows = [row for key in "abcde" for row in steady(key, 0, 8, 1)]
    assert len(spells(f"{CHANCES}{RULE}above = 0.5\nlimit = 2", rows)) == 3
    assert "More keys met it, past its limit of 2." in spells.outcome.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rule"),
    [
        ('model = "changepoint"', "changepoint = true"),
        ('model = "normal"\nalert = 0.0001', "incident = true"),
    ],
)
def test_a_brief_finding_fires_for_a_while(spells, model, rule):
    values = np.random.default_rng(1).normal(size=700) + 50 * (np.arange(700) == 405)
    values += 50 * (np.arange(700) > 405) * ("changepoint" in rule)
    rows = [(n / 5, "a", value) for n, value in enumerate(values)]
    top = CHANCES.replace('model = "bernoulli"', model)
    found = spells(f'{top}{RULE}{rule}\nkeep-firing-for = "20s"', rows, "--every 10s")
    assert found == [("a", 90, 120)]


@pytest.mark.slow
def test_a_pooled_prior_spares_a_key_with_few_events(spells):
    rows = [(1, key, int(n < 2)) for key in "abcdefghijkl" for n in range(200)]
    rows += [(1, "few", 1), *[(1, "many", int(n < 40)) for n in range(200)]]
    assert spells(f"{CHANCES}pool = true\n{RULE}above = 0.05", rows) == [("many", 1, None)]


def test_a_replay_touches_nothing_of_the_server(spells, command):
    with Receiver() as receiver:
        own = 'state = "s"\nout = "o.csv"\nrejects = "r.jsonl"\nevery = "5s"\nfollow = true\n'
        config = f'{CHANCES}{own}{RULE}above = 0.5\nwebhook = "{receiver.url}"'
        assert spells(config, steady("a", 0, 9, 1), "") == [("a", 5, None)]
        assert not receiver.requests
    assert {path.name for path in Path().iterdir()} == {"log.parquet", "rules.toml"}
    assert command("replay log.parquet --config rules.toml --out fired.parquet").status == 0
    assert pq.read_table("fired.parquet")["summary"][0].as_py().startswith("k=a: p is above 0.5")


def test_other_commands_pass_over_the_rules(spells, command):
    spells(f"{CHANCES}{RULE}above = 0.5", steady("a", 0, 9, 1))
    outcome = command("run log.parquet --config rules.toml")
    assert outcome.column("n") == ["9"]
    assert "[[alerts]] are passed over" in outcome.err


@pytest.mark.parametrize(
    ("top", "options", "reason"),
    [
        ("", "", "Name its column of times with `time`"),
        ('time = "now()"', "", "Name its column of times with `time`"),
        ("", "--time t", "for has a unit, but the times are plain numbers"),
        ("", "--time t --half-life 1,2", "a replay of rules takes one"),
        ("", "--time t --level 0.9", "--level does not apply to a replay of rules"),
    ],
)
def test_what_cannot_be_replayed_is_refused(command, top, options, reason):
    Path("r.toml").write_text(
        f'model = "bernoulli"\nvalue = "x"\n{top}\n{RULE}above = 0.5\nfor = "1m"'
    )
    outcome = command(f"replay events.csv --config r.toml {options}", "t,x\n1,1\n2,1\n3,1\n")
    assert outcome.status == 2
    assert reason in outcome.err


def test_a_rate_that_falls_silent_fires_without_an_event(spells):
    rows = steady("a", 0, 60, 0, 5) + steady("a", 200, 260, 0, 5) + steady("b", 0, 260, 0, 5)
    config = 'model = "arrivals"\nby = ["k"]\ntime = "t"\nhalf-life = "10s"\nstep = "1s"\n'
    ((key, fired, resolved),) = spells(f"{config}{RULE}below = 1\nprobability = 0.9", rows)
    # The estimate falls from 5 to 1 in 23 s.
    assert key == "a"
    assert 83 < fired < 140
    assert 200 <= resolved < 210
