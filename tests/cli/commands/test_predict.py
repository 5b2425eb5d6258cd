from pathlib import Path

import pyarrow.parquet as pq
import pytest

import streambayes as sb
from streambayes.cli.commands import predict
from streambayes.io.checkpoint.folder import lock_state_folder

EVENTS = "k,x,wait\na,3,1s\nb,0,2s\na,6,1s\n"
LEARN = "run events.csv --model poisson --value x --exposure wait --by k --state state"


def files_of(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_each_row_is_predicted_in_order_from_a_state_that_is_in_use(command, monkeypatch):
    command(LEARN, EVENTS)
    monkeypatch.setattr(predict, "_BLOCK_CELLS", 2)
    # The events gave their waits in seconds, and so these count in seconds too.
    Path("new.csv").write_text("wait,K\n500ms,b\n4s,a\n1s,new\n,a\n2s,a\n")
    with lock_state_folder(Path("state")):
        before = files_of("state")
        printed = command("predict state new.csv")
        assert command("predict state new.csv --level 0.5 --above 2 --out out.parquet").status == 0
        assert files_of("state") == before
    assert printed.column("mean") == ["0.125", "19.0", "", "", "9.5"]
    assert "Predicted 5 rows. The keys of 1 have no events" in printed.err
    rows = {"k": ["b", "a", "new", "a", "a"], "wait": [0.5, 4, 1, None, 2]}
    expected = sb.Engine.load("state").predict(
        {**rows, "wait": ["0.5s", "4s", "1s", None, "2s"]}, level=0.5, above=2
    )
    assert pq.read_table("out.parquet").to_pylist() == expected.to_pylist()


def test_a_model_is_chosen_and_needs_no_columns(command):
    Path("job.toml").write_text(
        '[[models]]\nmodel = "poisson"\nvalue = "x"\nby = "k"\nout = "a.csv"\n'
        '[[models]]\nname = "all"\nmodel = "poisson"\nvalue = "x"\nout = "b.csv"\n'
    )
    assert command("run events.csv --config job.toml --state state", EVENTS).status == 0
    assert command("predict state events.csv --number 0").column("n") == ["2", "1", "2"]
    assert command("predict state events.csv --number all").column("n") == ["3"] * 3
    assert "--number: 0 or all" in command("predict state events.csv").err


@pytest.mark.parametrize(
    ("text", "extra", "status", "reason"),
    [
        ("k,wait\na,1s\nb,-1s\n", "", 1, "new.csv, row 3: wait is -1"),
        ("k,wait\na,1s\nb,1s,2\n", "", 1, "new.csv, row 3: the row has 3 fields"),
        ("k,other\na,1\n", "", 2, "There is no column 'wait'"),
        ("k,wait\na,1s\n", "--out new.csv", 2, "it is also an input"),
    ],
)
def test_what_cannot_be_predicted_is_named_and_leaves_no_file(command, text, extra, status, reason):
    command(LEARN, EVENTS)
    Path("new.csv").write_text(text)
    outcome = command(f"predict state new.csv {extra or '--out out.csv'}")
    assert (outcome.status, reason in outcome.err) == (status, True), outcome.err
    assert not Path("out.csv").exists()
