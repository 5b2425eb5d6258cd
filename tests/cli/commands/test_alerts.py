"""`--alert` and `--incidents`, in `run`, `replay` and `serve`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import streambayes as sb
from tests.server.processes import Command, request

MODEL = "--model normal --value x --by k"
VALUES = [10.1, 9.8, 10.0, 10.2, 14.0, *[9.9, 10.1] * 15, 1000.0]
EVENTS = "k,x\n" + "".join(f"a,{value}\n" for value in VALUES)
ENDED = {"k": "a", "incident": "1", "start": "5", "end": "5", "alerts": "1"}
OPEN = {"k": "a", "incident": "2", "start": "36", "end": "", "alerts": "1"}


def read_rows(path):
    rows = csv.DictReader(Path(path).read_text().splitlines())
    return [{name: cell for name, cell in row.items() if name != "model"} for row in rows]


@pytest.mark.parametrize("name", ["run", "replay"])
def test_alerts_without_a_file_are_printed_in_place_of_the_result(command, name):
    outcome = command(f"{name} events.csv {MODEL} --alert 0.001", EVENTS)
    assert (outcome.column("row"), outcome.column("incident")) == (["6", "37"], ["1", "2"])
    assert command(f"{name} events.csv {MODEL} --alert 0.001 --out o.csv").out == outcome.out
    assert read_rows("o.csv")[0]["n"]


@pytest.mark.parametrize("name", ["run", "replay"])
def test_incidents_can_be_written_without_the_alerts(command, name):
    outcome = command(f"{name} events.csv {MODEL} --alert 0.001 --incidents i.csv", EVENTS)
    assert outcome.column("n")
    assert read_rows("i.csv") == [ENDED, OPEN]


@pytest.mark.parametrize("events", ["k,x\n", "k,x\na,1\n"])
def test_no_incidents_still_have_their_columns(command, events):
    assert command(f"run events.csv {MODEL} --alert 0.001 --incidents i.csv", events).status == 0
    assert Path("i.csv").read_text() == "k,incident,start,end,alerts\n"


def test_a_run_goes_on_with_the_open_incidents_of_its_state(command):
    line = f"run events.csv {MODEL} --alert 0.001 --incidents i.csv --state state"
    assert command(line, EVENTS).status == 0
    assert command(line, EVENTS + "a,10\n" * 20).status == 0
    assert read_rows("i.csv") == [OPEN | {"end": "36"}]


def test_a_server_that_crashes_gives_the_alerts_of_an_undisturbed_run(tmp_path):
    values = np.random.default_rng(0).standard_t(3, 1800).round(3)
    values[-1] = 1e3
    rows = [{"k": "ab"[place % 2], "x": value} for place, value in enumerate(values)]
    outputs = "--scores alerts.csv --incidents incidents.csv"
    for start in (0, 900):
        line = f"serve --value x --by k --http 0 --state state --alert 0.01 {outputs}"
        with Command(line, tmp_path) as server:
            for at in range(start, start + 900, 300):
                body = "\n".join(map(json.dumps, rows[at : at + 300]))
                request(f"{server.url()}/events", body.encode())
            assert not start or server.stop() == 0
    engine = sb.ScoringEngine("mean", value="x", by="k", alert=0.01)
    engine.update({"k": [row["k"] for row in rows], "x": values})
    expected = engine.incidents().to_pylist()
    assert len(expected) > 5
    assert expected[-1]["end"] is None
    alerts = [int(row["row"]) for row in read_rows(tmp_path / "alerts.csv")]
    assert alerts == engine.scores()["row"].to_pylist()
    written = read_rows(tmp_path / "incidents.csv")
    assert sorted(written, key=lambda row: (row["k"], int(row["incident"]))) == [
        {name: str(cell or "") for name, cell in row.items()} for row in expected
    ]
