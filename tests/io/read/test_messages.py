import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.read.formats import jsonl
from streambayes.io.read.options import ReadOptions, ReadRequest
from streambayes.io.sources import read_message

COLUMNS = ColumnSelector(keys=["k"], numbers=["x"]).columns


def read_body(name, data, columns, options, dictionary=()):
    return list(read_message(name, data, ReadRequest(columns, options, True, dictionary)))


def test_a_message_is_read_as_a_file_is_with_whole_rows():
    (chunk,) = read_body("body", b"k;x;y\r\n007;1,5;z\r\nbad", COLUMNS, ReadOptions())
    assert chunk.batch.to_pylist() == [{"k": "007", "x": "1,5", "y": "z"}]
    assert [row.row for row in chunk.broken] == [3]
    line = '{"k": 1.10, "x": 2, "y": 3}'
    (chunk,) = read_body("body", line.encode(), COLUMNS, ReadOptions("json"), dictionary=["k"])
    assert (chunk.batch.to_pylist(), chunk.lines.to_pylist()) == ([{"k": "1.10", "x": "2"}], [line])
    assert read_body("body", b"", COLUMNS, ReadOptions()) == []


def test_a_missing_column_is_named():
    with pytest.raises(UsageError, match="body: There is no column 'x'"):
        read_body("body", b"k\n1\n", COLUMNS, ReadOptions())


VALUES = st.one_of(
    st.floats().map(repr),
    st.from_regex(r"-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,20})?([eE]-?[0-9]{1,2})?", fullmatch=True),
    st.sampled_from(["null", "true", "NaN", "[1]", '{"b": 1.50}', '{"0": 2}', "-0", "-0.0", "01"]),
    st.sampled_from(['"a"', '""', '"\\u0000"', '"\\ud800"', '"\\ud83d\\ude00"', '"é\\n"', '"\t"']),
)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.sampled_from(["a", "a.b", "c"]), VALUES), min_size=1, max_size=3))
def test_few_lines_of_json_give_the_same_text_as_many(pairs):
    lines = arrays.from_texts(["{" + ",".join(f'"{k}":{value}' for k, value in pairs) + "}"])
    for fields in ({"a": [("a",)]}, {"a.b": [("a", "b"), ("a.b",)], "a.0": [("a", "0")]}):
        few, many = jsonl.extract_fields(lines, fields), jsonl._extract_in_duckdb(lines, fields)
        assert (few[0], few[1].tolist()) == (many[0], many[1].tolist())


def test_an_arrow_message_needs_no_end_marker():
    batch = pa.record_batch({"k": ["a"], "x": [2.0]})
    data = batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes()
    (chunk,) = read_message("body", data, ReadRequest(COLUMNS, ReadOptions(), True, (), ()))
    assert chunk.batch == batch
