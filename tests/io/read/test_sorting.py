import json
import os
import resource
import tempfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from streambayes.errors import StreambayesError
from streambayes.io.columns.key_text import unify_key_types
from streambayes.io.columns.mixed_schemas import split_by_schema
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.read import sorting
from streambayes.io.read.chunks import Chunk, slice_chunk
from streambayes.io.read.sorting import sort_by_time
from streambayes.io.sources import read
from streambayes.io.write.rejects import open_rejects


@pytest.fixture(params=["in memory", "on disk"])
def anywhere(request, monkeypatch):
    if request.param == "on disk":
        shrink(monkeypatch)


def shrink(monkeypatch, run_bytes=2000):
    monkeypatch.setattr(sorting, "RUN_BYTES", run_bytes)
    monkeypatch.setattr(sorting, "MAX_MERGED_RUNS", 3)
    monkeypatch.setattr(sorting, "PAGE_BYTES", run_bytes // 2)


def times_of(batch):
    return batch["t"].to_numpy()


def chunks_of(times, size, name="x{}"):
    """A source for each chunk, in three schemas unless `name` is fixed."""
    for n, start in enumerate(range(0, len(times), size)):
        t = times[start : start + size]
        columns = {"t": t, "id": np.arange(start, start + len(t)), name.format(n % 3): t}
        yield Chunk(f"file {n}", pa.record_batch(columns))


RANDOM = np.random.default_rng(0)
TIMES = {
    "distinct": RANDOM.normal(size=1000),
    "tied": RANDOM.choice([np.nan, -1, -0.0, 0, 5], 1000),
    "equal": np.zeros(1000),
    "rising": np.arange(1000.0) // 7,
    "falling": -(np.arange(1000.0) // 70),
}


@pytest.mark.parametrize("name", ["x", "x{}"])
@pytest.mark.parametrize("shape", TIMES)
def test_rows_come_by_time_and_ties_as_they_came(shape, name, anywhere):
    times = TIMES[shape]
    (chunk,) = sort_by_time(chunks_of(times, 37, name), times_of)
    expected = np.array(sorted(range(1000), key=lambda i: -9e9 if np.isnan(times[i]) else times[i]))
    assert_array_equal(
        ColumnSelector(keys=[], numbers=["id"]).apply(chunk.batch).numbers[0], expected
    )
    assert_array_equal(chunk.row_numbers(np.arange(1000)), expected % 37 + 1)
    assert [chunk.source_of(i) for i in range(1000)] == [f"file {i // 37}" for i in expected]
    assert (chunk.source, chunk.progress) == ("file 0 and 27 more", 1)


def test_files_of_different_kinds_keep_their_meanings_and_their_origins(tmp_path, anywhere):
    names = [str(tmp_path / name) for name in ("a.csv", "b.parquet", "c.jsonl")]
    Path(names[0]).write_text("T;K;X\n6;007;1,5\n0;7;2,5;9\n3;7;oops\n8;7;3,5\n")
    pq.write_table(pa.table({"x": [0.25, 4], "k": [7, 8], "t": [4, 1], "z": ["a", "b"]}), names[1])
    Path(names[2]).write_text('{"t": 5, "k": "8", "x": 2}\n{"t": 2, "k": 9,  "x": "1,5"}\n')
    selector = ColumnSelector(keys=["k"], numbers=["x"], labels=["k"], time="t", where="t < 7")
    given = read(names, selector.columns, whole_rows=True, dictionary=["k"])
    clock = ColumnSelector(keys=[], numbers=[], time="t")
    broken, chunk = sort_by_time(given, lambda batch: clock.apply(batch).times.values)
    assert (broken.source, len(broken.batch), broken.broken[0].row) == (names[0], 0, 3)

    selected = selector.apply(chunk.batch)
    assert selected.keys[0].to_pylist() == ["8", "9", "7", "7", "8", "007", "7"]
    assert selected.labels == selected.keys
    assert_array_equal(selected.times.values, [1, 2, 3, 4, 5, 6, np.nan])
    assert_array_equal(selected.numbers[0], [4, np.nan, np.nan, 0.25, 2, 1.5, 3.5])
    assert selected.kept.tolist() == [True] * 6 + [False]
    assert sorted(row for error in selected.invalid for row in error.rows) == [1, 2]

    middle = slice_chunk(chunk, 1, 5)
    assert_array_equal(selector.apply(middle.batch).times.values, [2, 3, 4, 5])
    assert len(selector.apply(chunk.batch[:0]).keys[0]) == 0
    with open_rejects(str(tmp_path / "bad.parquet")) as rejects:
        rejects.add(middle, np.array([2, 0, 1]), ["why"] * 3)
    sources, rows, _, records = pq.read_table(tmp_path / "bad.parquet").to_pydict().values()
    assert (sources, rows) == ([names[1], names[2], names[0]], [1, 2, 4])
    assert json.loads(records[0]) == {"x": 0.25, "k": 7, "t": 4, "z": "a"}
    assert records[1] == '{"t": 2, "k": 9,  "x": "1,5"}'
    assert json.loads(records[2]) == {"T": "3", "K": "7", "X": "oops"}


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        ([pa.array([7], pa.int8()), [7.0], [None]], [7, 7, None]),
        ([[1e16], [Decimal("7.50")], ["007"], [True]], ["10000000000000000", "7.5", "007", "true"]),
        ([pa.array([2**63], pa.uint64()), [-1], [0.5]], [str(2**63), "-1", "0.5"]),
        ([[b"\xff"], ["a"], [1]], [b"\xff", b"a", b"1"]),
    ],
)
def test_keys_of_different_types_meet_as_their_plain_text(columns, keys):
    assert pa.concat_arrays(unify_key_types(list(map(pa.array, columns)))).to_pylist() == keys


def test_a_source_without_rows_still_shows_its_columns():
    empty = Chunk("a", pa.record_batch({"t": pa.array([], pa.float64())}))
    assert [chunk.batch.schema.names for chunk in sort_by_time([empty], times_of)] == [["t"]]
    assert list(sort_by_time([], times_of)) == []


def test_columns_of_every_type_can_be_sorted(reference_data, monkeypatch):
    shrink(monkeypatch, run_bytes=2**20)
    folders = [str(reference_data / "formats" / name) for name in ("arrow", "parquet")]
    given = [slice_chunk(chunk, 0, 20) for chunk in read(folders, list, whole_rows=True)]
    found = list(sort_by_time(given * 2, lambda batch: -np.arange(len(batch), dtype=float)))
    assert sum(len(chunk.batch) for chunk in found) == 2 * sum(len(c.batch) for c in given)


def test_encoded_cells_inside_a_column_keep_their_values():
    words = pa.array(["b", "a"])
    inner = [words.cast(pa.string_view()), words.dictionary_encode()]
    nested = pa.StructArray.from_arrays(inner, ["view", "coded"])
    batch = pa.record_batch({"t": [1.0, 0], "s": pa.ListArray.from_arrays([0, 1, 2], nested)})
    (chunk,) = sort_by_time([Chunk("a", batch)], times_of)
    assert chunk.batch.to_pylist() == batch.to_pylist()[::-1]


def test_more_schemas_than_a_batch_can_hold_take_several():
    given = [Chunk("a", pa.record_batch({"t": [-1.0 * n], f"x{n}": [0]})) for n in range(300)]
    found = list(sort_by_time(given, times_of))
    assert [len(split_by_schema(chunk.batch)) for chunk in found] == [127, 127, 46]
    times = [
        ColumnSelector(keys=[], numbers=["t"]).apply(chunk.batch).numbers[0] for chunk in found
    ]
    assert_array_equal(np.concatenate(times), np.arange(-299, 1))


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    shrink(monkeypatch, run_bytes=2**18)
    monkeypatch.setattr(sorting, "MIN_CHUNK_ROWS", 2000)

    def peak(rows):
        before, sizes = pa.total_allocated_bytes(), []

        def times(batch):
            sizes.append(pa.total_allocated_bytes())
            return times_of(batch)

        for _ in sort_by_time(chunks_of(RANDOM.normal(size=rows), 2000), times):
            sizes.append(pa.total_allocated_bytes())
        return max(sizes) - before

    assert peak(200_000) < 2 * peak(20_000) < 2**22


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs a list of open files")
def test_the_files_have_no_names_and_are_closed_when_the_reader_stops(tmp_path, monkeypatch):
    def held():
        links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
        return [link for link in links if link.startswith(str(tmp_path))]

    shrink(monkeypatch)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    found = sort_by_time(chunks_of(TIMES["distinct"], 37), times_of)
    next(found)
    assert held()
    assert list(tmp_path.iterdir()) == []
    found.close()
    assert held() == []


def test_a_disk_without_room_is_named(monkeypatch):
    shrink(monkeypatch)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4000, limits[1]))
    try:
        with pytest.raises(StreambayesError, match=r"sort the rows .*too large. Set TMPDIR"):
            list(sort_by_time(chunks_of(TIMES["distinct"], 37), times_of))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
