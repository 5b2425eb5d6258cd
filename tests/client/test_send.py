import json
import os
import subprocess
import sys
import threading
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambayes.cli.app import run_command
from streambayes.client import files
from streambayes.client.resume import RowDigest
from streambayes.io.read.chunks import Chunk
from tests.server.contexts import context_of
from tests.server.listeners import by_key, eventually, listening, used

PROGRAM = "from streambayes.cli import main; main()"


@pytest.fixture
def served(request, tmp_path, monkeypatch, capsys):
    """A context, and a function that sends to it and gives the status and the messages."""
    monkeypatch.chdir(tmp_path)
    url = f"{getattr(request, 'param', 'tcp')}://:0"
    with context_of() as context, listening(context, url) as listener:

        def send(*arguments):
            return run_command(["send", *arguments, listener.url]), capsys.readouterr().err

        send.url = listener.url
        yield context, send


def write(path, *rows, mode="w"):
    with open(path, mode) as file:  # noqa: PTH123
        file.write("k,x\n" * (mode == "w") + "".join(f"{row}\n" for row in rows))


@pytest.mark.parametrize("served", ["tcp", "grpc", "http"], indirect=True)
def test_only_what_is_new_is_sent(served):
    context, send = served
    write("é 1.csv", "a,1", "a,2", "b,3")
    assert send("*.csv")[1].endswith("3 read = 3 used + 0 missing + 0 filtered + 0 rejected\n")
    assert send("*.csv")[1].endswith("0 used + 0 missing + 0 filtered + 0 rejected + 3 duplicate\n")
    write("é 1.csv", "c,4", mode="a")
    write("2.csv", "a,1", "a,2", "b,3")
    write("empty.csv", mode="a")
    write("header.csv")
    status, said = send("*.csv", "--rate", "1000")
    assert (status, by_key(context)) == (0, {"a": 4, "b": 2, "c": 1})
    assert "7 read = 4 used" in said


def test_a_line_that_was_sent_half_written_does_not_block_the_file(served, tmp_path):
    context, send = served
    (tmp_path / "log.csv").write_text("k,x\na,1\na,2\nb,12")
    send("log.csv")
    write("log.csv", "3", "c,4", mode="a")
    assert "had no end, and has grown" in send("log.csv")[1]
    assert (send("log.csv")[0], by_key(context)) == (0, {"a": 2, "b": 1, "c": 1})


def test_other_content_at_the_same_path_is_new_data(served):
    context, send = served
    versions = [["a,1", "b,1", "b,1"], ["c,1"], ["a,1", "d,1", "d,1", "d,1"]]
    for rows in versions * 2:
        write("e.csv", *rows)
        assert send("e.csv")[0] == 0
    assert by_key(context) == {"a": 2, "b": 2, "c": 1, "d": 3}


@pytest.mark.parametrize("served", ["tcp", "grpc", "http"], indirect=True)
def test_a_rotated_file_goes_on_where_it_was(served, tmp_path):
    context, send = served
    write("log.csv", "a,1", "a,2")
    send("*.csv")
    write("log.csv", "b,3", mode="a")
    (tmp_path / "log.csv").rename("log.1.csv")
    write("log.csv", "a,1", "c,1")
    for _ in range(2):
        assert (send("*.csv")[0], by_key(context)) == (0, {"a": 3, "b": 1, "c": 1})


@pytest.mark.parametrize("rows", [["a,1", "a,2"], ["a,1", "a,3", "a,4"]])
def test_a_new_file_with_an_old_inode_is_new(served, tmp_path, rows):
    context, send = served
    write("1.csv", "a,1", "a,2")
    os.utime("1.csv", (0, 0))
    send("1.csv")
    write((tmp_path / "1.csv").rename("2.csv"), *rows)
    for _ in range(2):
        assert (send("2.csv")[0], used(context)) == (0, 2 + len(rows))


@pytest.mark.parametrize("rows", [["a,1", "a,2", "a,3", "a,45"], ["a,1", "a,2", "a,3"]])
def test_a_file_whose_end_has_changed_is_neither_doubled_nor_dropped(served, rows):
    context, send = served
    write("e.csv", "a,1", "a,2", "a,3", "a,4")
    send("e.csv")
    write("e.csv", *rows)
    status, said = send("e.csv")
    assert (status, used(context)) == (1, 4)
    assert "--name" in said
    assert (send("e.csv", "--name", "again")[0], used(context)) == (0, 4 + len(rows))


def test_a_broken_row_stops_it_until_mended_or_set_aside(served):
    context, send = served
    write("e.csv", "a,1", "a,2", "a,3,3", "a,4")
    status, said = send("e.csv")
    assert (status, used(context)) == (1, 2)
    assert "e.csv, row 4: the row has" in said
    assert "add --rejects FILE" in said
    write("e.csv", "a,1", "a,2", "a,3", "a,4", "a,5,5", "a,6")
    for _ in range(2):
        status, said = send("e.csv", "--rejects", "bad.jsonl")
        assert (status, used(context)) == (0, 5)
        assert "6 read" in said
        with open("bad.jsonl") as file:  # noqa: PTH123
            assert json.load(file)["record"] == "a,5,5"
    assert send("e.csv", "--rejects", "e.csv")[0] == 2


def test_totals_are_not_sent_and_units_are_read(served):
    context, send = served
    write("e.csv", "a,$1", "b,$5", "Total,$6")
    status, said = send("e.csv")
    assert (status, by_key(context, "mean")) == (0, {"a": 1, "b": 5})
    assert "row 4 is left out, as it is a total" in said


def test_rejects_are_not_suggested_where_every_row_is_broken(served):
    write("e.csv", "a,1,1", "a,2,2")
    status, said = served[1]("e.csv")
    assert (status, "--rejects" in said) == (1, False)


@pytest.mark.parametrize("served", ["tcp", "grpc", "http"], indirect=True)
def test_notation_survives_and_reasons_name_the_files_row(served, tmp_path):
    context, send = served
    (tmp_path / "e.csv").write_text("k;x\n007;1,5\n\n007;1.000,5\n7;-999\n7;many\n")
    status, said = send("e.csv", "--missing-words", "-999")
    assert (status, by_key(context, "mean")["007"]) == (0, 501)
    assert "e.csv, row 6: x is 'many'" in said
    assert "4 read = 2 used + 1 missing + 0 filtered + 1 rejected" in said


def test_json_keys_stay_as_written_when_a_file_gains_fields(served, tmp_path):
    context, send = served
    (tmp_path / "e.jsonl").write_text('{"k": 1.10, "x": 1}\n{"k": 1.1, "x": 2.5}\n')
    send("e.jsonl")
    write("e.jsonl", '{"new": true, "k": 1.10, "x": 3}', mode="a")
    assert send("e.jsonl")[0] == 0
    assert by_key(context, "mean") == {"1.10": 2, "1.1": 2.5}


def test_a_pipe_is_new_each_time_unless_it_is_named(served, monkeypatch):
    context, send = served
    for options, total in [([], 2), ([], 4), (["--name", "p"], 6), (["--name", "p"], 6)]:
        ours, theirs = os.pipe()
        os.write(theirs, b"k,x\na,1\nb,2\n")
        os.close(theirs)
        with os.fdopen(ours) as pipe:
            monkeypatch.setattr(sys, "stdin", pipe)
            assert (send("-", *options)[0], used(context)) == (0, total)


def test_a_killed_send_resumes_at_another_rate_and_never_imports_jax(served):
    context, send = served
    values = np.arange(50_000.0)
    pq.write_table(pa.table({"k": ["a"] * len(values), "x": values}), "e.parquet")
    program = "import sys; sys.modules['jax'] = None; " + PROGRAM
    command = [sys.executable, "-c", program, "send", "e.parquet", send.url, "--rate", "700"]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}) as p:
        eventually(lambda: used(context) > 20 or p.poll() is not None)
        p.kill()
    assert 20 < used(context) < len(values)
    assert send("e.parquet")[0] == 0
    assert by_key(context) == {"a": len(values)}
    assert by_key(context, "mean")["a"] == pytest.approx(values.mean())


def test_it_waits_for_a_server_and_starts_over_with_one_that_forgot(tmp_path, capsys):
    write(tmp_path / "1.csv", "a,1")
    write(tmp_path / "2.csv", *["b,1"] * 600)
    url, statuses = f"unix://{tmp_path}/s", []
    arguments = ["send", f"{tmp_path}/*.csv", url, "--rate", "1000"]
    assert run_command([*arguments, "--patience", "50ms"]) == 1
    assert "Gave up" in capsys.readouterr().err
    thread = threading.Thread(target=lambda: statuses.append(run_command(arguments)))
    with context_of() as context:
        push = context.coordinator.push

        def push_and_stop_in_the_second_file(*arguments):
            receipt = push(*arguments)
            if used(context) > 1:
                context.coordinator.close()
            return receipt

        context.coordinator.push = push_and_stop_in_the_second_file
        thread.start()
        with listening(context, url):
            eventually(lambda: context.trouble)
    with context_of() as context, listening(context, url):
        thread.join()
        assert (statuses, by_key(context)) == ([0], {"a": 1, "b": 600})
    assert "lost its state" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        ["e.csv"],
        ["e.csv", "ftp://:1"],
        ["e.csv", "tcp://:1", "--rate", "0"],
        ["no.csv", "tcp://:1"],
    ],
)
def test_bad_usage_is_refused_before_connecting(served, arguments):
    write("e.csv", "a,1")
    port = served[1].url.rpartition(":")[2]
    assert run_command(["send", *(word.replace(":1", f":{port}") for word in arguments)]) == 2
    assert used(served[0]) == 0


@pytest.mark.parametrize("rate", [0.5, 30, 50_000])
def test_the_rate_is_steady_and_no_burst_follows_a_pause(rate, monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(files, "time", clock := Clock())
    pacer, sent = files.RateLimiter(rate), []
    while clock.now < 20:
        sent.append(pacer.allow(10**6))
    assert sum(sent) == pytest.approx(20 * rate, abs=max(2, rate / 50))
    assert max(sent) <= max(rate / 100, 1)
    clock.sleep(100)
    assert pacer.allow(10**6) <= max(rate / 4, 1)


CELLS = st.tuples(
    st.none() | st.text(max_size=2),
    st.none() | st.integers(0, 3),
    st.none() | st.booleans(),
    st.none() | st.lists(st.integers(0, 1), max_size=2),
)
TYPES = [pa.dictionary("int8", "string"), pa.timestamp("s"), pa.bool_(), pa.list_(pa.int8())]


def note_of(rows, cuts):
    digest = RowDigest()
    for start, stop in pairwise([0, *sorted(cuts), len(rows)]):
        columns = [pa.array([row[i] for row in rows], kind) for i, kind in enumerate(TYPES)]
        digest.add(Chunk("", pa.record_batch(columns, list("abcd"))[start:stop]))
    return digest.note


@given(st.lists(CELLS, min_size=1, max_size=9), st.lists(st.integers(0, 9), max_size=3), CELLS)
def test_a_digest_depends_on_the_rows_and_not_on_the_cuts(rows, cuts, other):
    assert note_of(rows, [cut % len(rows) for cut in cuts]) == note_of(rows, [])
    assert (note_of([*rows[:-1], other], []) == note_of(rows, [])) == (other == rows[-1])
