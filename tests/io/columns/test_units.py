import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import streambayes as sb
from streambayes.io.columns.selector import ColumnSelector


def column(cells, delimiter=","):
    return f"k{delimiter}x\n" + "".join(f'a{delimiter}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["4.5%", "1.1 %", "-3%", "0", "NA"], [0.045, 0.011, -0.03, 0, None]),
        (["$1,200.00", "-$5", "$-6", "($7.50)", " $ 8 "], [1200, -5, -6, -7.5, 8]),
        (["", "0", "12.5 °C", "−3°C"], [None, 0, 12.5, -3]),
        (["12 ms", "1.1s", "850µs", "2 min"], [12, 1100, 0.85, 120_000]),
        ([" $-   ", " $(7.50)", "--", " $1,200.00 "], [0, -7.5, None, 1200]),
        (["USD 5", "6 USD"], [5, 6]),
    ],
)
def test_a_column_in_one_unit_is_numbers(load, cells, values):
    assert [value for _, value in load(column(cells)).pairs] == values


def test_a_stray_unit_in_the_first_row_is_the_bad_one():
    engine = sb.Engine("normal", value="x")
    bad = engine.update({"x": ["5%", "1", "2", "3"]}, skip_bad=True)
    assert ([row.value for row in bad], engine.snapshot()["mean"][0].as_py()) == (["5%"], 2)


def test_numbers_with_a_unit_show_the_decimal_mark(load):
    assert load(column(["1.200 €", "0,5\u00a0€"], ";")).values == [1200, 0.5]


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        (["$5", "€5"], "is not in $"),
        (["5%", "5"], "is not in %"),
        (["5 kB", "5 MB"], "is not in kB"),
        (["5 kg", "true"], "is not in kg"),
        (["5", "5 ms"], "is not a number"),
        (["5", "12A"], "is not a number"),
        (["$5", "($5"], "is not a number"),
        (["$5", "$1,200"], "decimal"),
    ],
)
def test_a_cell_that_does_not_fit_the_unit_is_named(load, cells, problem):
    loaded = load(column(cells))
    ((row, cell, found),) = loaded.invalid
    assert (row, cell, loaded.values[1]) == (3, cells[1], None)
    assert problem in found


@pytest.mark.parametrize(
    ("cell", "advice"), [("5 ms", "has a unit"), ("(5)", "leading minus"), ("5 apples", "rtrim")]
)
def test_a_cell_that_is_almost_a_number_gets_advice(cell, advice):
    (error,) = (
        ColumnSelector(keys=[], numbers=["x"]).apply(pa.record_batch({"x": ["5", cell]})).invalid
    )
    assert advice in error.advice


@pytest.mark.parametrize("size", [1, 2, 70, 200])
def test_the_first_unit_holds_wherever_batches_are_cut(size):
    batch = pa.record_batch({"x": ["0", "oops"] * 40 + ["2 s", "500 ms", "7"]})
    selector = ColumnSelector(keys=[], numbers=["x"])
    parts = [selector.apply(batch.slice(i, size)).numbers[0] for i in range(0, 83, size)]
    assert_array_equal(np.concatenate(parts), [0, np.nan] * 40 + [2, 0.5, np.nan])


def test_a_filtered_row_does_not_decide_the_unit():
    batch = pa.record_batch({"x": ["€1", "$2"]})
    selected = ColumnSelector(keys=[], numbers=["x"], where="x LIKE '$%'").apply(batch)
    assert (selected.numbers[0][1], selected.invalid) == (2, [])


@pytest.mark.parametrize(
    ("expression", "values"),
    [
        ("x > 10", [0, 1]),
        ("x > y", [0, 1]),
        ("trim(x)", [9, 12]),
        ("replace(x, 'ms', '')", [9, 12]),
    ],
)
def test_an_expression_reads_units_too(load, expression, values):
    assert load("k,x,y\na,9 ms,10 ms\na,12 ms,10 ms\n", expression).values == values


@pytest.mark.parametrize(("stray", "value"), [("12 ms", 12), ("5%", 0.05)])
def test_in_a_live_engine_one_unit_keeps_no_plain_number_out(stray, value, tmp_path):
    engine = sb.Engine("normal", value="x", live=True)
    engine.update({"x": [stray, "1"]})
    engine.save(tmp_path)
    engine = sb.Engine.load(tmp_path)
    engine.update({"x": ["2", "3"]})
    assert engine.snapshot()["mean"][0].as_py() == pytest.approx((value + 6) / 4)


def test_a_state_from_before_units_goes_on_in_plain_numbers():
    engine, old = (sb.Engine("normal", value="x") for _ in range(2))
    old.update({"x": [4.5]})
    stored = old.freeze().stored()
    del stored.manifest["units"]
    engine.restore(stored)
    assert [row.value for row in engine.update({"x": ["5%", "6"]}, skip_bad=True)] == ["5%"]
    percent = sb.Engine("normal", value="x")
    percent.update({"x": ["5%"]})
    with pytest.raises(sb.DataError, match="x in %, and another in plain numbers"):
        engine.merge(percent)


def test_in_live_experiments_one_unit_keeps_no_plain_number_out():
    experiments = sb.Experiments(variant="v", control="a", metric="x", row_per_unit=True, live=True)
    experiments.update({"v": ["a", "a", "b"], "x": ["$5", "1", "2"]})
    assert experiments.counts.used == 3
