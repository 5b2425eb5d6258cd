import functools
import struct

import numpy as np
import pyarrow as pa
import pytest

from streambayes.errors import DataError, LimitError
from streambayes.io import limits
from streambayes.io.read.chunks import MAX_CHUNK_ROWS
from streambayes.io.sources import read

BATCH = pa.record_batch({"k": ["a", "bc"], "x": [1.0, 2.0]})
both_formats = pytest.mark.parametrize("start", [pa.ipc.new_stream, pa.ipc.new_file])


@pytest.fixture
def load(load):
    return functools.partial(load, name="events.arrow")


def encode(*batches, start=pa.ipc.new_stream, schema=None, **options):
    sink = pa.BufferOutputStream()
    with start(sink, schema or batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as out:
        for batch in batches:
            out.write(batch)
    return sink.getvalue().to_pybytes()


def test_every_reference_file_is_read_in_full(reference_data):
    paths = sorted((reference_data / "formats" / "arrow").iterdir())
    assert paths
    for path in paths:
        table = pa.Table.from_batches(chunk.batch for chunk in read([str(path)], list))
        assert table.equals(pa.ipc.open_stream(path.with_suffix(".stream")).read_all())


@pytest.mark.parametrize("extra", [[], [None]])
def test_events_go_to_the_keys_they_name_when_a_dictionary_is_replaced(load, extra):
    batches = (
        pa.record_batch({"k": pa.DictionaryArray.from_arrays([0, 1], names + extra), "x": [1, 2]})
        for names in (["a", "b"], ["b", "a"])
    )
    assert load(encode(*batches)).pairs == [("a", 1), ("b", 2), ("b", 1), ("a", 2)]


def test_streams_end_to_end_are_all_read(load):
    other = pa.record_batch({"X": [3], "other": [0], "k": [7]})
    loaded = load(encode(BATCH) + encode(other, use_legacy_format=True))
    assert (loaded.pairs, loaded.rows) == ([("a", 1), ("bc", 2), (7, 3)], [1, 2, 3])


@both_formats
def test_input_cut_anywhere_is_an_error(load, start):
    data = encode(BATCH, BATCH, start=start)
    for size in range(4, len(data), 4):
        with pytest.raises(DataError, match=r"events\.arrow: it is"):
            load(data[:size])


def test_bytes_after_the_end_are_an_error(load):
    with pytest.raises(DataError, match="not Arrow IPC"):
        load(encode(BATCH) + b"GET / HTTP/1.1")


@both_formats
def test_bad_offsets_and_dictionary_indices_are_errors(load, start):
    offsets = encode(BATCH, start=start).replace(
        struct.pack("3i", 0, 1, 3), struct.pack("3i", 0, 9, 3)
    )
    keys = pa.DictionaryArray.from_arrays([0, 5], ["a"], safe=False)
    for data in (offsets, encode(pa.record_batch({"k": keys, "x": [1, 2]}), start=start)):
        with pytest.raises(DataError, match="damaged"):
            load(data)


@both_formats
def test_a_batch_that_unpacks_past_the_limit_is_refused_unopened(load, start):
    data = encode(pa.record_batch({"x": np.zeros(12_345)}), start=start, compression="zstd")
    bomb = data.replace(struct.pack("q", 8 * 12_345), struct.pack("q", limits.BATCH_BYTES + 1))
    with pytest.raises(LimitError, match=r"events\.arrow.*512 MiB"):
        load(bomb, by=None)


def test_endless_rows_that_take_no_bytes_are_refused(load):
    endless = pa.Array.from_buffers(pa.null(), 1 << 30, [None])
    with pytest.raises(LimitError):
        load(encode(pa.record_batch({"x": endless})), by=None)


@both_formats
def test_input_without_batches_gives_its_columns(load, start):
    (chunk,) = load(encode(start=start, schema=BATCH.schema)).chunks
    assert (chunk.batch.num_rows, chunk.batch.schema) == (0, BATCH.schema)


@both_formats
def test_a_large_batch_is_split(load, start):
    count = MAX_CHUNK_ROWS + 1
    loaded = load(encode(pa.record_batch({"x": np.arange(1, count + 1)}), start=start), by=None)
    assert len(loaded.chunks) == 2
    assert loaded.values == loaded.rows == list(range(1, count + 1))
