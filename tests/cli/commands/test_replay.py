"""`replay`, and `--scores` in `run` and `serve`."""

import csv
import json
import signal
import urllib.error
from pathlib import Path

import numpy as np
import pytest

from streambayes.server.ingest import batches
from tests.reference.prequential import log_of, log_scores
from tests.server.contexts import context_of
from tests.server.listeners import listening, used
from tests.server.processes import Command, request

PRIOR = "--prior mean=0.5,kappa=2,variance=1.5,df=3"
NORMAL = f"--model normal --value x --by k {PRIOR}"
LOG = log_of(80)
EVENTS = "k,t,x\n" + "".join(f"{k},{t},{x}\n" for k, t, x in zip(*LOG.values(), strict=True))


def column(path, name):
    return [row[name] for row in csv.DictReader(Path(path).read_text().splitlines())]


def test_the_winner_is_a_config_whose_evidence_is_its_log_score(command):
    line = f"replay events.csv {NORMAL} --prior mean=9,variance=1 --winner w.toml --by-key k.csv"
    board = command(f"{line} --model lognormal --report r.html", EVENTS)
    assert board.column("model")[0] == "normal mean=0.5,kappa=2,variance=1.5,df=3"
    assert "lognormal mean=9,variance=1 failed at events.csv, row" in board.err
    evidence = np.array(command("run events.csv --config w.toml").column("log_evidence"), float)
    assert float(board.column("log_score")[0]) == pytest.approx(evidence[::2].sum(), rel=1e-9)
    np.testing.assert_allclose(np.array(column("k.csv", "log_score")[::2], float), evidence[::2])
    assert "The leaderboard" in Path("r.html").read_text()
    assert command("replay events.csv --config w.toml").column("n") == ["80"]


def test_candidates_come_from_toml_too(command):
    Path("c.toml").write_text(
        'files = ["events.csv"]\nvalue = "x"\nby = ["k"]\ntime = "t"\ndelay = 2\n'
        '[[models]]\nmodel = "normal"\nhalf-life = [3, "10", 100]\n'
        '[[models]]\nname = "plain"\nmodel = "normal"\n'
    )
    from_file = command("replay --config c.toml", EVENTS)
    flags = "--model normal --value x --by k --time t --delay 2 --half-life 3,10,100,none"
    assert from_file.column("log_score") == command(f"replay events.csv {flags}").column(
        "log_score"
    )
    assert {"plain", "normal half-life=10"} < set(from_file.column("model"))


@pytest.mark.parametrize("name", ["run", "replay"])
def test_scores_name_their_rows_and_alerts_are_the_surprising_ones(command, name):
    events = EVENTS + "0,-1,NA\n1,999,oops\n2,999,50\n"
    line = f"{name} events.csv {NORMAL} --time t --rejects bad.csv"
    assert command(f"{line} --scores all.csv", events).status == 0
    assert column("all.csv", "row") == [*map(str, range(2, 82)), "84"]
    np.testing.assert_allclose(
        np.array(column("all.csv", "log_score")[:80], float), log_scores(LOG)
    )
    command(f"{line} --scores odd.csv --alert 1e-6")
    last = Path("all.csv").read_text().splitlines()[-1]
    assert Path("odd.csv").read_text().splitlines()[1:] == [f"{last},1"]
    assert column("bad.csv", "row") == ["83"]


@pytest.mark.parametrize("name", ["run", "replay"])
def test_a_broken_row_does_not_settle_the_types_of_the_scores(command, name):
    events = "k,t,x\na,2020-01-02,1\na,2020-01-03,2,oops\na,2020-01-01,3\n"
    line = f"{name} events.csv {NORMAL} --time t --rejects bad.csv --scores s.csv"
    assert command(line, events).status == 0
    assert [time[:10] for time in column("s.csv", "time")] == ["2020-01-01", "2020-01-02"]


@pytest.mark.parametrize("events", ["k,t,x\n", "k,t,x\na,1,NA\n"])
def test_scores_without_events_have_their_columns(command, events):
    assert command(f"run events.csv {NORMAL} --scores s.csv", events).status == 0
    assert Path("s.csv").read_text().startswith("source,row,k,value,mean,")


def test_scores_go_on_from_a_state_and_a_failed_run_writes_none(command):
    line = f"run events.csv {NORMAL} --state state --scores s.csv"
    command(line, "".join(EVENTS.splitlines(True)[:41]))
    assert command(line, EVENTS + "0,0,oops\n").status == 1
    assert len(column("s.csv", "row")) == 40
    command(line, EVENTS)
    np.testing.assert_allclose(np.array(column("s.csv", "log_score"), float), log_scores(LOG)[40:])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"run events.csv {NORMAL} --incidents i.csv", "--alert 0.001"),
        (f"run events.csv {NORMAL} --alert 0.1 --out -", "Only one result"),
        (f"run events.csv {NORMAL} --scores -", "Only one result"),
        (f"replay events.csv {NORMAL} --incidents i.csv", "--alert 0.001"),
        (f"replay events.csv {NORMAL} --winner events.csv", "also an input"),
        (f"replay events.csv {NORMAL} --speed 2", "--speed does not apply"),
        (f"replay events.csv {NORMAL} --model poisson", "cannot be ranked"),
        ("replay events.csv", "mean needs --value"),
        ("replay events.csv --value x --model none", "Name a model"),
        ("replay events.csv --thompson --variant k --metric x --unit t", "--unit does not apply"),
        ("replay events.csv --to tcp://127.0.0.1:1 --speed 2", "--speed needs --time"),
    ],
)
def test_bad_usage_is_explained(command, line, message):
    outcome = command(line, EVENTS)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize(
    ("table", "message"),
    [('model = "none"', "Name a model"), ("delay = 3", "goes above the first [[models]]")],
)
def test_a_faulty_table_is_not_passed_over(command, table, message):
    Path("c.toml").write_text(f'value = "x"\n[[models]]\nmodel = "normal"\n[[models]]\n{table}\n')
    outcome = command("replay events.csv --config c.toml", EVENTS)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


def test_experiments_bandits_and_servers_take_a_replay(command):
    events = "arm,y,t\n" + "".join(
        f"{i % 2},{int(i % 10 > 1 + 4 * (i % 2))},{i}\n" for i in range(3000)
    )
    verdicts = command(
        "replay events.csv --variant arm --control 0 --metric y --row-per-unit", events
    )
    assert (verdicts.column("verdict"), verdicts.column("units")) == (["worse"], ["1000"])
    bandit = command("replay events.csv --thompson --variant arm --metric y")
    assert float(bandit.column("thompson_share")[2]) > 0.9
    with context_of() as context, listening(context, "tcp://:0") as listener:
        load = command(f"replay events.csv --to {listener.url} --time t --speed 1000x", EVENTS)
        assert (load.column("events"), used(context)) == (["80"], 80)


@pytest.mark.slow
def allow_two_bad_rows():
    batches.MAX_BAD_ROWS = 2


def test_a_server_scores_what_it_acknowledges_and_nothing_that_it_refuses(tmp_path):
    line = f"serve --http 127.0.0.1:0 --state state {NORMAL} --scores s.jsonl"
    rows = [{"k": int(k), "x": x} for k, x in zip(LOG["k"], LOG["x"], strict=True)]

    def post(server, events):
        body, kind = json.dumps(events).encode(), {"Content-Type": "application/json"}
        request(f"{server.url()}/events", body, **kind)

    def scores():
        lines = map(json.loads, (tmp_path / "s.jsonl").read_text().splitlines())
        return {line["row"]: line["log_score"] for line in lines}

    with Command(line, tmp_path, prepare=allow_two_bad_rows) as server:
        post(server, rows[:40])
        with pytest.raises(urllib.error.HTTPError) as refusal:
            post(server, [*rows[:5], *[{"k": 1, "x": "?!"}] * 3])
        refusal.value.close()
        server.stop(signal.SIGKILL)
    assert list(scores()) == list(range(1, 41))
    with Command(line, tmp_path) as server:
        post(server, rows[40:])
        assert server.stop() == 0
    np.testing.assert_allclose(list(scores().values()), log_scores(LOG))
