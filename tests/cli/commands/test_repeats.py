"""`--id`, in each command that takes it."""

import json
import signal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambayes.engine import limits
from tests.server.processes import Command, request

MODEL = "--model normal --value x --parameter mean"


@pytest.fixture
def exports(command):
    """Three files of three formats that overlap, and their union."""
    rows = [{"id": 2**64 - 99 + n, "t": n, "k": "ab"[n % 2], "x": n * n % 7} for n in range(60)]
    for name, some in {"union.csv": rows, "1.csv": rows[:30]}.items():
        lines = [",".join(map(str, row.values())) for row in some]
        Path(name).write_text("\n".join(["id,t,k,x", *lines, ""]))
    schema = pa.schema({"id": pa.uint64(), "t": pa.int64(), "k": pa.string(), "x": pa.int64()})
    pq.write_table(pa.Table.from_pylist(rows[20:45], schema), "2.parquet")
    Path("3.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[40:]))
    return "1.csv 2.parquet 3.jsonl"


@pytest.mark.parametrize(
    ("line", "column"),
    [
        (f"run {MODEL} --by k", "mean"),
        (f"run {MODEL} --time t --expire 5", "mean"),
        ("replay --model normal --value x --time t --by k --by none --log-score-only", "log_score"),
        ("replay --thompson --variant k --metric x", "mean"),
    ],
)
def test_files_that_overlap_equal_their_union(command, exports, line, column):
    done = command(f"{line} {exports} --id id")
    assert done.column(column) == command(f"{line} union.csv").column(column)
    assert "75 read = 60 used + 0 missing + 0 filtered + 0 rejected + 15 duplicate" in done.err


def test_a_state_remembers_ids_from_run_to_run(command, exports):
    Path("job.toml").write_text('id = "id"\nstate = "state"')
    for name in exports.split():
        done = command(f"run {name} {MODEL} --config job.toml")
    assert done.column("n") == ["60"]
    assert "for --id, not nothing" in command(f"run union.csv {MODEL} --state state").err


def test_a_state_without_ids_says_that_they_count_from_now(command, exports):
    command(f"run 1.csv {MODEL} --state state")
    assert "made without --id" in command(f"run 3.jsonl {MODEL} --state state --id id").err


def test_an_id_may_be_an_expression_but_not_a_constant(command):
    events = "a,b,x\n1,1,1\n1,2,2\n1,1,3\n"
    assert command(f"run events.csv {MODEL} --id \"a || '/' || b\"", events).column("n") == ["2"]
    assert command(f"run events.csv {MODEL} --id 1").status == 2


def small_generations():
    limits.LIVE_IDS = 4


def test_a_server_remembers_the_latest_ids_through_a_crash_and_a_stop(tmp_path):
    line = f"serve {MODEL} --id id --http 0 --state state"
    rounds = [("abcab", 2, signal.SIGKILL), ("cdefa", 2, signal.SIGTERM)]
    # With h the second generation is full, so the first is forgotten.
    rounds += [("bfgh", 2, signal.SIGKILL), ("ea", 1, signal.SIGKILL)]
    for ids, repeats, ending in rounds:
        with Command(line, tmp_path, prepare=small_generations) as server:
            body = "\n".join(json.dumps({"id": each, "x": 1}) for each in ids).encode()
            reply = request(f"{server.url()}/events", body)
            assert (reply["used"], reply["duplicate"]) == (len(ids) - repeats, repeats)
            server.stop(ending)
