"""Long calls show their progress in a terminal and in a notebook, and nowhere else."""

import sys

import nbclient
import nbformat
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes import progress

HALVES = pa.Table.from_batches([pa.record_batch({"x": [1, 0], "arm": ["a", "b"]})] * 2)
DESIGN = {"variant": "arm", "control": "a", "metric": "x", "row_per_unit": True}
CALLS = {
    "estimate": lambda files, **how: sb.estimate(files, "bernoulli", value="x", **how),
    "ab": lambda files, **how: sb.ab(files, **DESIGN, **how),
    "files": lambda files, **how: sb.Engine("bernoulli", value="x").update(files, **how),
    "stream": lambda _, **how: sb.Engine("bernoulli", value="x").update(HALVES.to_reader(), **how),
    "experiments": lambda _, **how: sb.Experiments(**DESIGN).update(HALVES, **how),
    "replay": lambda files, **how: sb.Replay("bernoulli", value="x").run(files, **how),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_terminal_gets_a_bar_unless_it_is_turned_off(name, tmp_path, monkeypatch, capsys):
    for file in (files := [tmp_path / "a.csv", tmp_path / "b.csv"]):
        file.write_text("x,arm\n1,a\n0,b\n")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    CALLS[name](files)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    CALLS[name](files, progress=False)
    assert capsys.readouterr() == ("", "")
    CALLS[name](files)
    printed, shown = capsys.readouterr()
    assert (printed, " rows, " in shown) == ("", True)


def test_a_snapshot_that_is_slow_to_fit_counts_its_keys(monkeypatch, capsys):
    engine = sb.Engine("bernoulli", value="x", by="k")
    engine.update({"k": range(40), "x": [1] * 40})
    monkeypatch.setattr(type(engine.prior), "is_costly", True)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    engine.snapshot(progress=False)
    assert capsys.readouterr() == ("", "")
    engine.snapshot()
    assert "40 keys, " in capsys.readouterr().err


@pytest.mark.slow
def test_a_notebook_gets_one_output_that_ticks_and_is_cleared():
    source = """
import sys, time
sys.modules["ipywidgets"] = None
from streambayes import progress
progress._QUIET_SECONDS = progress._TICK_SECONDS = progress._REDRAW_SECONDS = 0.01
with progress.ProgressBar(ticks=True) as bar:
    bar.advance(1234, 0.5)
    while not bar._display:
        time.sleep(0.01)
"""
    notebook, shown = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), []

    class Client(nbclient.NotebookClient):
        def process_message(self, msg, *rest):
            shown.extend(msg["content"].get("data", {}).values())
            return super().process_message(msg, *rest)

    Client(notebook).execute()
    assert shown[0].startswith("1,234 rows, ")
    assert shown[0].endswith(" 50%")
    assert [output["data"] for output in notebook.cells[0].outputs] == [{"text/plain": ""}]
