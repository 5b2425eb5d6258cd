import gzip
import os
import threading

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambayes.errors import DataError, UsageError
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.read import pipes
from streambayes.io.read.formats.lines import TextParser
from streambayes.io.read.options import ReadOptions, ReadRequest
from streambayes.io.sources import read

SELECTION = ColumnSelector(keys=["k"], numbers=["x"])


@pytest.fixture
def pipe(monkeypatch):
    """The writing end of standard input."""
    monkeypatch.setattr(pipes, "_POLL_SECONDS", 0.02)
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", buffering=0) as writer:
        monkeypatch.setattr("sys.stdin", stdin)
        yield writer


def next_values(chunks):
    return next(SELECTION.apply(c.batch).numbers[0].tolist() for c in chunks if len(c.batch))


@pytest.mark.parametrize(
    "pieces",
    [
        ["k,x\na,1\na,2", "3\n"],
        ['k,x\r\na,1\r\n"a\r\n', 'b",23\r\n'],
        ['{"k":1,"x":1}\n{"k":1,', '"x":23}\n'],
    ],
)
def test_each_line_is_delivered_while_the_pipe_stays_open(pipe, pieces):
    chunks = read(["-"], SELECTION.columns)
    for piece, value in zip(pieces, [1, 23], strict=True):
        pipe.write(piece.encode())
        assert next_values(chunks) == [value]


def test_an_arrow_batch_is_delivered_though_the_next_is_half_written(pipe):
    first, second = (pa.record_batch({"k": ["a"], "x": [x]}) for x in (1, 2))
    others = set(threading.enumerate())
    chunks, message = read(["-"], SELECTION.columns), second.serialize().to_pybytes()
    pipe.write(
        first.schema.serialize().to_pybytes() + first.serialize().to_pybytes() + message[:30]
    )
    assert next_values(chunks) == [1]
    pipe.write(message[30:])
    assert next_values(chunks) == [2]
    (reader,) = (t for t in set(threading.enumerate()) - others if t.name == "streambayes-read")
    chunks.close()
    reader.join(60)
    assert not reader.is_alive()


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)])
def test_a_fast_pipe_is_read_in_big_blocks(pipe, monkeypatch, pack):
    # A busy machine must not look like a slow writer.
    monkeypatch.setattr(pipes, "_IDLE_SECONDS", 60)
    monkeypatch.setattr(pipes, "_MAX_DELAY_SECONDS", 60)
    data = pack(b"k;x\na;1.234\n" + b"a;1,5\n" * 200_000 + b"a;7")
    threading.Thread(target=_write_all, args=(pipe, data)).start()
    chunks = list(read(["-"], SELECTION.columns))
    assert len(chunks) == 1
    assert SELECTION.apply(chunks[0].batch).numbers[0].sum() == 1234 + 300_000 + 7


def _write_all(pipe, data):
    with pipe:
        while data:
            data = data[pipe.write(data) :]


@pytest.mark.parametrize(
    "written", [b"", b"k,x\na,1\na,2", b"\xff\xff\xff\xff\x70\0", b"\x1f\x8b\n"]
)
def test_a_silent_pipe_stops_and_its_half_line_is_no_row(store, background, pipe, written):
    pipe.write(written)
    reading = background("-", endless=True)
    reading.until(lambda: store.values or not written.startswith(b"k"))
    reading.close()
    assert (reading.failure, store.broken) == (None, [])
    assert store.values == [1] * written.startswith(b"k")


def test_a_named_pipe_is_waited_for_and_can_be_stopped(store, background, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    background(tmp_path / "fifo").close()
    reading = background(tmp_path / "fifo")
    (tmp_path / "fifo").write_text("k,x\na,1\n")
    reading.thread.join(30)
    assert (store.values, store.cursors, reading.failure) == ([1], {}, None)


def test_an_endless_pipe_goes_on_past_garbage(store, background, pipe, later):
    later()
    reading = background("-", endless=True)
    pipe.write(b"Starting\n")
    reading.until(lambda: store.broken)
    for count, line in enumerate([b'{"y": 1}\n', b'{"k": "a", "x": 1}\n'], 1):
        pipe.write(line)
        reading.until(lambda count=count: len(store.values) == count)
    assert (store.values, store.rows) == ([None, 1], [2, 3])


def outcome(blocks, lenient=False):
    """Each row's value, or None where it is refused."""
    lines = TextParser(
        "", "", "csv", ReadRequest(SELECTION.columns, ReadOptions(), False, ["k"], (), lenient), {}
    )
    found = {}
    for place, block in enumerate(blocks, 1):
        for chunk in lines.feed(block, final=place == len(blocks)):
            found |= {row.row: None if row.text else row.problem for row in chunk.broken}
            if len(chunk.batch):
                numbers = chunk.row_numbers(range(len(chunk.batch))).tolist()
                values = SELECTION.apply(chunk.batch).numbers[0].tolist()
                found |= {n: x if x == x else None for n, x in zip(numbers, values, strict=True)}
    return found


NUMBERS = st.sampled_from(["1.234", "1,234", "2,5", "2.5", "7"])


@settings(max_examples=100)
@given(
    st.sampled_from(["", "Report, final\n\n"]),
    st.sampled_from(";\t,"),
    st.lists(st.tuples(NUMBERS, NUMBERS), min_size=1, max_size=4),
)
def test_a_slow_pipe_never_gives_another_number_than_a_file(title, delimiter, cells):
    rows = [("k", "x", "y"), *(("a", *pair) for pair in cells)]
    lines = title.splitlines(True) + [delimiter.join(f'"{c}"' for c in row) + "\n" for row in rows]
    whole = outcome(["".join(lines)])
    try:
        slow = outcome(lines)
    except DataError as error:
        refusal = str(error)
    else:
        assert slow.keys() == whole.keys()
        assert all(value in (None, whole[row]) or whole[row] is None for row, value in slow.items())
        return
    assert "decimal" in refusal


def test_a_late_sign_of_another_decimal_mark_is_reported():
    lines = ["k\tx\n", "a\t1.234\n", "a\t2,5\n"]
    with pytest.raises(DataError, match="rows from 3 on suggest another decimal mark in 'x'"):
        outcome(lines)
    assert outcome(lines, lenient=True) == {2: 1.234, 3: 2.5}
    assert outcome(["k;x\n", "a;2,5\n", "a;1.234\n"]) == {2: 2.5, 3: 1234}


def test_a_wrong_column_is_reported_once_the_header_cannot_be_still_to_come(pipe):
    pipe.write(b"k,y\n" + b"a,1\n" * 60)
    with pytest.raises(UsageError, match="standard input: There is no column 'x'"):
        next(read(["-"], SELECTION.columns))
