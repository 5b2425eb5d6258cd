from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambayes.errors import DataError
from streambayes.io.read.chunks import TARGET_CHUNK_BYTES
from streambayes.io.sources import read


@pytest.fixture
def save(tmp_path):
    def save(columns, **options):
        pq.write_table(pa.table(columns), tmp_path / "events.parquet", **options)
        return tmp_path / "events.parquet"

    return save


def test_every_reference_file_is_read_in_full(reference_data):
    paths = sorted((reference_data / "formats" / "parquet").iterdir())
    assert paths
    for path in paths:
        table = pa.Table.from_batches(chunk.batch for chunk in read([str(path)], list))
        expected = pq.read_table(path)
        assert str(table.cast(expected.schema).to_pylist()) == str(expected.to_pylist())


def test_sparks_timestamps_keep_their_dates_in_any_year(load, save):
    times = [datetime(9999, 12, 31), datetime(2024, 1, 1, 1, 2, 3, 123456), datetime(1600, 1, 1)]
    path = save({"k": times, "x": [1, 2, 3]}, use_deprecated_int96_timestamps=True)
    assert pq.read_metadata(path).schema.column(0).physical_type == "INT96"
    assert load(path).keys == times


def test_only_the_columns_needed_are_read(load, save):
    path = save({"a": [{"b": 5, "c": [1]}], "a.b": [2.0], "k": ["x"], "z": [0]})
    loaded = load(path, "a.b")
    assert loaded.chunks[0].batch.schema.names == ["a.b", "k"]
    assert loaded.pairs == [("x", 2)]


def test_only_a_key_that_repeats_stays_a_dictionary(load, save):
    repeating, distinct = ["a", "b"] * 5000, [f"key {i}" for i in range(10_000)]
    for keys, encoded in ((repeating, True), (distinct, False)):
        loaded = load(save({"k": keys, "x": np.ones(10_000)}))
        assert pa.types.is_dictionary(loaded.chunks[0].batch.column("k").type) == encoded
        assert loaded.keys == keys


def test_small_row_groups_are_joined(load, save):
    keys = [str(i // 150) for i in range(1000)]
    loaded = load(save({"k": keys, "x": range(1000)}, row_group_size=100))
    assert len(loaded.chunks) == 1
    assert (loaded.keys, loaded.rows) == (keys, list(range(1, 1001)))


def test_a_huge_row_group_is_never_in_memory_at_once(save):
    values = np.random.default_rng(0).random(4_000_000)
    path = save({"x": values}, row_group_size=len(values), compression=None, use_dictionary=False)
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() for _ in read([str(path)], list))
    assert peak - before < values.nbytes / 3


def test_a_long_text_in_every_row_comes_in_small_batches(save):
    column = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["a" * 1_000_000])
    chunks = read([str(save({"k": column}, store_schema=False))], list)
    assert next(chunks).batch.nbytes < 2 * TARGET_CHUNK_BYTES
    chunks.close()


def test_a_file_without_rows_gives_its_columns(load, save):
    (chunk,) = load(save({"k": pa.array([], pa.int8()), "x": pa.array([], pa.float64())})).chunks
    assert chunk.batch.schema.types == [pa.int8(), pa.float64()]


def test_damage_is_an_error_that_names_the_file(load, save):
    data = save({"k": range(999), "x": range(999)}, write_page_checksum=True).read_bytes()
    for damaged in (data[:-20], data[:500] + b"\xaa" * 9 + data[509:], b"k,x\n1,2\n", b""):
        with pytest.raises(DataError, match=r"bad\.parquet: it is"):
            load(damaged, name="bad.parquet")


def test_a_footer_that_contradicts_itself_is_an_error_and_does_not_abort(load, save):
    data = save({"k": ["a", None], "x": [1, 2]}).read_bytes()
    optional, required = b"\x25\x02\x18\x01k", b"\x25\x00\x18\x01k"
    assert data.count(optional) == 1
    with pytest.raises(DataError, match=r"bad\.parquet: it is"):
        load(data.replace(optional, required), name="bad.parquet")


def test_an_index_past_a_dictionary_is_an_error(load, save):
    data = save({"k": ["a", "b", "c"] * 8, "x": [1] * 24}, compression="none").read_bytes()
    # Eight indices of two bits each: 0, 1, 2, 0 and 1, 2, 0, 1.
    with pytest.raises(DataError, match=r"bad\.parquet: it is"):
        load(data.replace(b"\x24\x49", b"\x24\xff", 1), name="bad.parquet")
