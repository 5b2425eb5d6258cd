import contextlib
import csv
import gzip
import io
import json
import os
import stat
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambayes.errors import DataError, StreambayesError, UsageError
from streambayes.io.sources import read
from streambayes.io.write.escaping import escape_controls
from streambayes.io.write.sinks import open_sink

TABLE = pa.table({"k": ["a"], "x": [1.0]})
NAMES = ["o.parquet", "o.arrow", "o.arrows", "o.csv", "o.tsv", "o.jsonl", "o.csv.gz", "o.jsonl.zst"]


def write(path, *tables):
    with open_sink(str(path)) as sink:
        for table in tables:
            sink.write(table)
    return path


@pytest.mark.parametrize("name", NAMES)
def test_keys_and_floats_come_back_exactly(load, tmp_path, name):
    keys = ["007", "-5", 'a,"b"\n\\\tc', " é ", "-1.5e3"] * 200
    values = np.random.default_rng(0).integers(0, 0x7FF << 52, len(keys)).view(np.float64)
    halves = (
        pa.table({"k": pa.array(keys[part], pa.string()).dictionary_encode(), "x": values[part]})
        for part in (slice(0), slice(3), slice(3, None))
    )
    assert load(write(tmp_path / name, *halves)).pairs == list(zip(keys, values, strict=True))


def test_null_and_empty_text_stay_apart(tmp_path):
    table = pa.table({"k": ["", None], "x": [None, -2.0], "day": [date(2024, 1, 31), None]})
    assert write(tmp_path / "o.csv", table).read_text() == 'k,x,day\n"",,2024-01-31\n,-2.0,\n'
    assert write(tmp_path / "o.jsonl", table).read_text().splitlines() == [
        '{"k":"","x":null,"day":"2024-01-31"}',
        '{"k":null,"x":-2.0,"day":null}',
    ]


HOSTILE = [
    "=1+1",
    "'=1+1",
    "+x",
    "@x",
    "-1+1",
    " =1",
    "\t1",
    "a;=1",
    "\x1b[2J",
    "\x9b2J",
    "\u202ea",
]


def test_csv_holds_no_formula_and_no_terminal_code(tmp_path):
    text = write(tmp_path / "o.csv", pa.table({"=k": HOSTILE})).read_text()
    assert [row[0] for row in csv.reader(io.StringIO(text))] == [
        *("'=k", "'=1+1", "''=1+1", "'+x", "'@x", "'-1+1", "' =1", "'\t1", "a;=1"),
        *(r"\x1b[2J", r"\x9b2J", "\u202ea"),
    ]
    assert '"a;=1"' in text


def test_json_keeps_hostile_keys_exactly_but_escaped(tmp_path):
    text = write(tmp_path / "o.jsonl", pa.table({'"\x1b': HOSTILE})).read_text()
    assert [json.loads(line)['"\x1b'] for line in text.splitlines()] == HOSTILE
    assert text.replace("\n", "").isprintable()


def test_json_writes_infinity_as_a_string(tmp_path):
    assert write(tmp_path / "o.json", pa.table({"x": [-np.inf]})).read_text() == '{"x":"-inf"}\n'


def test_printable_escapes_controls_and_leaves_letters():
    assert escape_controls("é\x1b\x9b\u202e\t日本") == r"é\x1b\x9b\u202e\t日本"


@pytest.mark.parametrize("name", NAMES)
def test_a_failure_leaves_the_earlier_file_and_nothing_else(tmp_path, name):
    def fail():
        with open_sink(str(tmp_path / name)) as sink:
            sink.write(TABLE)
            raise KeyboardInterrupt

    (tmp_path / name).write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        fail()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "earlier"}


def test_a_sink_given_nothing_is_still_a_valid_file(tmp_path):
    assert pq.read_table(write(tmp_path / "o.parquet")).num_rows == 0
    assert gzip.decompress(write(tmp_path / "o.csv.gz").read_bytes()) == b""


@pytest.mark.parametrize("name", ["o.xlsx", "o", "o.parquet.gz", "absent/o.csv", "folder.csv"])
def test_a_bad_name_is_refused_on_opening(tmp_path, name):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(UsageError, match=name):
        write(tmp_path / name)


def test_a_link_and_the_permissions_behind_it_are_kept(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    assert write(tmp_path / "link.csv", TABLE).is_symlink()
    assert (tmp_path / "real.csv").read_text() == "k,x\na,1.0\n"
    assert stat.S_IMODE((tmp_path / "real.csv").stat().st_mode) == 0o600


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    assert write(tmp_path / "o.csv", TABLE).stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize("name", ["pipe", "pipe.parquet", "pipe.arrow"])
def test_a_named_pipe_is_written_and_not_replaced(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with os.fdopen(os.open(tmp_path / name, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        assert write(tmp_path / name, TABLE).is_fifo()
        (tmp_path / "got").write_bytes(pipe.read())
    (chunk,) = read([str(tmp_path / "got")], list)
    assert chunk.batch.column("k").to_pylist() == ["a"]


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_output_that_failed_does_not_look_whole(load, capfdbinary, format):
    with contextlib.suppress(KeyboardInterrupt), open_sink(None, format=format) as sink:
        sink.write(TABLE)
        raise KeyboardInterrupt
    del sink
    with pytest.raises(DataError, match="cut short"):
        load(capfdbinary.readouterr().out)


@pytest.mark.parametrize("format", ["csv", "parquet", "arrow"])
def test_a_closed_pipe_is_left_to_the_caller(tmp_path, format):
    def write_to_closed_pipe():
        os.mkfifo(tmp_path / "pipe")
        reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
        with open_sink(str(tmp_path / "pipe"), format=format) as sink:
            os.close(reader)
            sink.write(pa.table({"x": np.arange(100_000)}))

    with pytest.raises(BrokenPipeError):
        write_to_closed_pipe()


def test_a_full_disk_is_an_error_that_names_the_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StreambayesError, match=r"o\.csv: No space left"):
        write(tmp_path / "o.csv", TABLE)
    assert not list(tmp_path.iterdir())


def test_standard_output_gets_each_table_at_once_under_one_header(capfd):
    with open_sink(None) as sink:
        sink.write(TABLE)
        assert capfd.readouterr().out == "k,x\na,1.0\n"
        sink.write(TABLE)
        assert capfd.readouterr().out == "a,1.0\n"
