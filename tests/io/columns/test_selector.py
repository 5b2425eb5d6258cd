import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

from streambayes.errors import LimitError, UsageError
from streambayes.io.columns.notation import NumberNotation
from streambayes.io.columns.selector import ColumnSelector


def select(column, notation=None):
    field = pa.field("x", column.type)
    schema = pa.schema([notation.attach(field) if notation else field])
    return ColumnSelector(keys=[], numbers=["x"]).apply(pa.record_batch([column], schema=schema))


def test_a_float_column_is_not_copied():
    values = np.arange(10.0)
    (numbers,) = select(pa.array(values).slice(3)).numbers
    assert np.shares_memory(numbers, values)
    assert_array_equal(numbers, values[3:])


@pytest.mark.parametrize(
    "column",
    [
        *(pa.array([9, 1, None, 0], kind) for kind in ("int8", "uint16", "int64", "uint64")),
        *(pa.array([9, 1, None, 0]).cast(kind) for kind in ("float16", "float32", "float64")),
        pa.array([True, True, None, False]),
        pa.array([9000, 1000, None, 0], pa.duration("ms")),
        pa.array([9, 1, None, 0], pa.decimal128(9, 3)),
        pa.array([9, 1, None, 0]).dictionary_encode(),
        pc.run_end_encode(pa.array([1, 1, None, 0])),
        pa.DictionaryArray.from_arrays([0, 2, 1, 0], ["0", None, "1"]),
        *(
            pa.array(["9", "1", None, "0"], kind)
            for kind in (pa.string_view(), pa.large_string(), pa.binary(), pa.binary_view())
        ),
    ],
    ids=lambda column: str(column.type),
)
def test_every_encoding_gives_the_same_numbers(column):
    assert_array_equal(select(column.slice(1)).numbers[0], [1, nan, 0])
    assert select(column.slice(0, 0)).numbers[0].shape == (0,)
    doubled = ColumnSelector(keys=[], numbers=["x IS NULL"]).apply(
        pa.record_batch({"x": column[1:]})
    )
    assert_array_equal(doubled.numbers[0], [0, 1, 0])


def test_a_column_of_nulls_is_missing():
    assert_array_equal(select(pa.nulls(2)).numbers[0], [nan, nan])


def test_decimals_round_to_the_nearest_float():
    assert select(pa.array([Decimal("0.3")])).numbers[0][0] == 0.3


SPELLINGS = {
    " 1.5 ": 1.5,
    "+2": 2,
    "−3": -3,
    "1e3": 1000,
    ".5": 0.5,
    "5.": 5,
    "1.234": 1.234,
    "TRUE": 1,
    "no": 0,
    "inf": inf,
    "-Infinity": -inf,
    "1,234.5": 1234.5,
    "1 234": 1234,
    "": nan,
    "NA": nan,
    "n/a": nan,
    "NULL": nan,
    "NaN": nan,
    " None": nan,
    "---": nan,
    "12,34,567": 1234567,
}


def test_text_means_the_same_alone_and_among_other_spellings():
    together = select(pa.array(list(SPELLINGS)))
    assert not together.invalid
    assert_array_equal(together.numbers[0], list(SPELLINGS.values()))
    alone = [select(pa.array([text])).numbers[0][0] for text in SPELLINGS]
    assert_array_equal(alone, list(SPELLINGS.values()))


@pytest.mark.parametrize("text", ["abc", "0x10", "1_0", "1 2", "nan(1)", "1.2.3", "5%", "1e"])
def test_other_text_is_invalid(text):
    selected = select(pa.array(["1", text]))
    (error,) = selected.invalid
    assert (error.column, list(error.rows), error.values.to_pylist()) == ("x", [1], [text])
    assert error.problem == "is not a number"
    assert_array_equal(selected.numbers[0], [1, nan])


@pytest.mark.parametrize(
    ("mark", "expected"),
    [
        (".", [1.234, 1234, 1.5, nan]),
        (",", [1234, 1.234, nan, 1.5]),
        ("unstated", [1.234, nan, 1.5, nan]),
        ("either", [nan, nan, 1.5, 1.5]),
    ],
)
def test_a_doubtful_decimal_mark_is_never_guessed(mark, expected):
    selected = select(pa.array(["1.234", "1,234", "1.5", "1,5"]), NumberNotation(mark))
    assert_array_equal(selected.numbers[0], expected)
    assert sum(len(error.rows) for error in selected.invalid) == np.isnan(expected).sum()
    assert all("decimal" in error.problem for error in selected.invalid)


@pytest.mark.parametrize("values", [["1", "-999.0"], ["1", "ND"], [1, -999]])
def test_the_user_can_add_words_for_missing(values):
    selected = select(pa.array(values), NumberNotation(missing=("-999", "nd")))
    assert_array_equal(selected.numbers[0], [1, nan])
    assert not selected.invalid


def test_a_date_is_not_a_number():
    with pytest.raises(UsageError, match=r"epoch\(x\)"):
        select(pa.array([1], pa.date32()))


def test_a_dictionary_that_unpacks_past_the_limit_is_refused():
    column = pa.DictionaryArray.from_arrays(np.zeros(10_000, np.int8), ["1" * 1_000_000])
    with pytest.raises(LimitError, match="512 MiB"):
        select(column)


def test_case_and_spaces_are_forgiven_where_unambiguous():
    selector = ColumnSelector(keys=["carrier"], numbers=["delay + 1"], where="OK")
    names = ["id", "id", " Carrier ", "DELAY", "ok", "OK"]
    assert selector.columns(names) == [" Carrier ", "DELAY", "OK"]
    assert selector.key_names(names) == [" Carrier "]


@pytest.mark.parametrize("names", [["x", "x"], ["X", " X"]])
def test_a_name_that_fits_two_columns_is_refused(names):
    with pytest.raises(UsageError, match="ambiguous"):
        ColumnSelector(keys=[], numbers=["x"]).columns(names)


@pytest.mark.parametrize("entry", ["arr_dely", "arr delay", "arr_dely > 15", "arr_delay ("])
def test_an_unknown_column_lists_the_near_names(entry):
    with pytest.raises(UsageError, match="Did you mean 'arr_delay'"):
        ColumnSelector(keys=[], numbers=[entry]).columns(["carrier", "arr_delay"])


def test_a_column_wins_over_an_expression_of_the_same_spelling():
    batch = pa.record_batch({"a-b": [7], "a": [1], "b": [1]})
    assert ColumnSelector(keys=[], numbers=["a-b"]).apply(batch).numbers[0][0] == 7


def test_rows_that_the_filter_drops_have_no_invalid_cells():
    batch = pa.record_batch({"kind": ["n", "s", "n", None], "x": ["1", "abc", "def", "ghi"]})
    for where in ("kind = 'n'", "kind = 'n' AND x > 0"):
        selected = ColumnSelector(keys=[], numbers=["x"], where=where).apply(batch)
        assert list(selected.kept) == [True, False, True, False]
        assert {tuple(error.values.to_pylist()) for error in selected.invalid} == {("def",)}


def test_labels_and_keys_are_left_as_they_are():
    batch = pa.record_batch({"k": ["007", "NA"], "c": ["a", "NA"]})
    selected = ColumnSelector(keys=["k"], numbers=[], labels=["c", "k || '!'"]).apply(batch)
    assert selected.keys[0].to_pylist() == ["007", "NA"]
    assert [label.to_pylist() for label in selected.labels] == [["a", "NA"], ["007!", "NA!"]]


def test_typed_columns_import_nothing_heavy():
    script = """
import sys, numpy, pyarrow
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.selector import ColumnSelector
batch = pyarrow.RecordBatch.from_arrays([from_numpy(numpy.arange(3))], ["x"])
ColumnSelector(keys=["x"], numbers=["x"]).apply(batch)
print({"duckdb", "pandas"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
