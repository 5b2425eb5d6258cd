from datetime import UTC, datetime

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

import streambayes as sb
from streambayes.errors import UsageError
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.times.parser import TimeOptions

BATCH = pa.record_batch(
    {
        "x": ["20", "NaN", "NA", "3"],
        "y": ["100", "1", "1", "3.0"],
        "real": [20.0, nan, None, 3.0],
        "small": pa.array([100, 100, 1, 0], pa.int8()),
        "zip": ["007", "7", "07", ""],
        "country": ["NA", "NO", "US", "US"],
        "home": ["US", "NO", "SE", "US"],
        "id": ["18446744073709551616", "18446744073709551617", "1", "NA"],
        "flag": ["true", "No", "1", ""],
        "day": ["2024-01-31", "2024-02-01", "2024-2-3", "NA"],
        "ts": ["2024-01-31T10:00:00Z", "2024-02-01 01:30:00+02:00", "2024-02-03 00:00:09", ""],
        "stamp": [datetime(2024, 1, 1, hour) for hour in range(4)],
        "user": [{"age": age} for age in (1, 2, 3, None)],
        "a.b": ["1", "2", "3", "4"],
        "it's ü": ["1", "2", "3", "4"],
    }
)


def compute(expression, batch=BATCH, keys=()):
    return ColumnSelector(keys=keys, numbers=[expression]).apply(batch)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x > 15", [1, nan, nan, 0]),
        ("x > '15'", [1, nan, nan, 0]),
        ("real > 15", [1, nan, nan, 0]),
        ("x IS NULL", [0, 1, 1, 0]),
        ("coalesce(x, 0) + y", [120, 1, 1, 6]),
        ("greatest(x, y)", [100, nan, nan, 3]),
        ("x < y", [1, nan, nan, 0]),
        ("x = y", [0, nan, nan, 1]),
        ("x = real", [1, nan, nan, 1]),
        ("x BETWEEN 4 AND y", [1, nan, nan, 0]),
        ("y IN (1, 3)", [0, 1, 1, 1]),
        ("round(sqrt(y))", [10, 1, 1, 2]),
        ("-x::INT -- a remark", [-20, nan, nan, -3]),
        ("TRY_CAST(home AS DOUBLE)", [nan] * 4),
        ("small * small", [10_000, 10_000, 1, 0]),
        ("zip = '007'", [1, 0, 0, nan]),
        ("zip = 7", [1, 1, 1, nan]),
        ("zip = ''", [0, 0, 0, 1]),
        ("zip LIKE '0%' AND zip > 1", [1, 0, 1, nan]),
        ("length(zip || 'x')", [4, 2, 3, nan]),
        ("country = 'NA'", [1, 0, 0, 0]),
        ("country = 'NO'", [nan, 1, 0, 0]),
        ("lower(country) IN ('na', 'no')", [1, 1, 0, 0]),
        ("country = home", [nan, 1, 0, 1]),
        ("CASE home WHEN 'US' THEN x ELSE y END", [20, 1, 1, 3]),
        ("if(flag, y, 0)", [100, 0, 1, 0]),
        ("NOT flag", [0, 1, 0, nan]),
        ("flag = true", [1, 0, 1, nan]),
        ("id = 18446744073709551617", [0, 1, 0, nan]),
        ("day >= '2024-02-01'", [0, 1, 1, nan]),
        ("day < DATE '2024-02-02'", [1, 1, 0, nan]),
        ("day < current_date", [1, 1, 1, nan]),
        ("ts BETWEEN '2024-01-31' AND '2024-02-01'", [1, 1, 0, nan]),
        ("ts + INTERVAL 1 DAY > '2024-02-02'", [0, 0, 1, nan]),
        ("hour(ts)", [10, 23, 0, nan]),
        ("extract(month FROM day)", [1, 2, 2, nan]),
        ("strftime(day, '%d')", [31, 1, 3, nan]),
        ("epoch(ts - day)", [36_000, -1800, 9, nan]),
        ("date_diff('day', stamp::DATE, day::DATE)", [30, 31, 33, nan]),
        ("stamp - TIMESTAMP '2024-01-01'", [0, 3600, 7200, 10_800]),
        ("user.age + a.b", [2, 4, 6, nan]),
        ('"it\'s ü" * 2', [2, 4, 6, 8]),
        ("list_transform([small], lambda v: v + 1)[1]", [101, 101, 2, 1]),
        ("x // 7 + y % 7", [4, nan, nan, 3]),
        ("real // 7", [2, nan, nan, 0]),
        ("id - 18446744073709551615", [1, 2, -(2.0**64), nan]),
        ("id % 10", [6, 7, 1, nan]),
        ("id * id * id > 1e50", [1, 1, 0, nan]),
        ("(x > 15) * y", [100, nan, nan, 0]),
        ("small LIKE '1%'", [1, 1, 1, 0]),
        ("day - DATE '2024-01-01'", [30, 31, 33, nan]),
        ("ts - day", [36_000, -1800, 9, nan]),
        ("day < ts", [1, 0, 1, nan]),
        ("day = 'Feb 3, 2024'", [0, 0, 1, nan]),
        ("stamp < ago(INTERVAL 1 DAY)", [1] * 4),
        ("format('{:.1f}', y) = '3.0'", [0, 0, 0, 1]),
        ("1", [1] * 4),
        ("null", [nan] * 4),
    ],
)
def test_an_expression_gives_the_same_whole_and_row_by_row(expression, expected):
    whole = compute(expression)
    assert not whole.invalid
    assert_array_equal(whole.numbers[0], expected)
    selector = ColumnSelector(keys=[], numbers=[expression])
    parts = [BATCH.slice(0, 0), *(BATCH.slice(row, 1) for row in range(4))]
    assert_array_equal(np.concatenate([selector.apply(p).numbers[0] for p in parts]), expected)


@pytest.mark.parametrize(
    "expression",
    ["hash(n) % 1000", "epoch(epoch_ms(n // 10000))", "n % 1000", "(n * 2654435761) % 97", "n & 5"],
)
def test_whole_numbers_are_integers_even_beside_fractions(expression):
    whole = [34, -37, 1_700_000_000_123, 2**53 + 1]
    sql = expression.replace("n * 2654435761", "n::HUGEINT * 2654435761")
    rows = duckdb.sql(f"SELECT {sql} FROM unnest({whole}::BIGINT[]) AS t(n)").fetchall()
    batch = pa.record_batch({"n": [*map(str, whole), "2.5"]})
    assert_array_equal(compute(expression, batch).numbers[0][:4], np.array(rows, float)[:, 0])


@pytest.mark.parametrize("cells", [["2024-10-27 02:30"], [datetime(2024, 10, 27, 2, 30)]])
@pytest.mark.parametrize(
    "time",
    ["t", "t + INTERVAL 0 SECOND", "t::TIMESTAMP", "coalesce(t, now())", "epoch_ms(epoch_ms(t))"],
)
def test_a_time_that_the_clocks_showed_twice_is_the_first_in_an_expression_too(cells, time):
    selector = ColumnSelector(
        keys=[], numbers=[], time=time, time_options=TimeOptions("Europe/Paris")
    )
    (seconds,) = selector.apply(pa.record_batch({"t": cells})).times.values
    assert seconds == datetime(2024, 10, 27, 0, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("options", "cell", "hour"),
    [
        (TimeOptions("America/New_York"), "2024-07-01T12:00Z", 8),
        (TimeOptions("+05:30"), "2024-07-01T12:30Z", 18),
        (TimeOptions("Asia/Tokyo", "ms"), "0", 9),
        (TimeOptions(None, "ms"), "2024-07-01 12:00", 12),
        (TimeOptions(None, "%H.%M %d/%m/%Y"), "13.15 01/07/2024", 13),
    ],
)
def test_every_expression_has_the_runs_zone_and_format(options, cell, hour):
    selector = ColumnSelector(keys=["hour(t)"], numbers=["hour(t)"], time_options=options)
    selected = selector.apply(pa.record_batch({"t": [cell]}))
    assert (selected.keys[0].to_pylist(), list(selected.numbers[0])) == ([str(hour)], [hour])


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_nanosecond_timestamps_are_compared_with_the_wall_clock(zone):
    batch = pa.record_batch({"t": pa.array([0, 2**62, None], pa.timestamp("ns", zone))})
    assert_array_equal(compute("t > now()", batch).numbers[0], [0, 1, nan])


@pytest.mark.parametrize(
    "expression", ["day > '1/2/2024'", "day > '2024-02-30'", "trim(day) > '1/15/2024'"]
)
def test_a_date_is_never_compared_as_text_unasked(expression):
    with pytest.raises(UsageError, match="2024"):
        compute(expression)


@pytest.mark.parametrize("expression", ["len(v)", "list_sum(v)", "v[2] > 2", "list_contains(v, 1)"])
def test_a_list_in_json_is_a_list(expression):
    written, typed = ["[1,2.5]", "[]", None], [[1, 2.5], [], None]
    found, expected = (compute(expression, pa.record_batch({"v": v})) for v in (written, typed))
    assert_array_equal(found.numbers[0], expected.numbers[0])
    assert not np.isnan(found.numbers[0][0])


@pytest.mark.parametrize(
    "expression",
    [
        "v = '1.14.10'",
        "v IN ('1.14.10', '1.3.10', 'dev')",
        "v = w",
        "v = '1.14.10' OR v = '2024.1.5'",
    ],
)
def test_a_version_that_looks_like_a_date_is_matched_as_text(expression):
    batch = pa.record_batch({"v": ["1.14.10", "1.2.10", "2024.1.50"], "w": ["1.14.10"] * 3})
    assert_array_equal(compute(expression, batch).numbers[0], [1, 0, 0])


def test_a_key_is_compared_as_written():
    assert_array_equal(compute("country <> 'US'", keys=["country"]).numbers[0], [1, 1, 0, 0])


@pytest.mark.parametrize(
    ("expression", "cells", "problem"),
    [
        ("x > 1", ["2", "abc"], "is not a number"),
        ("coalesce(x, 0)", ["2", "abc"], "is not a number"),
        ("x > '2024-01-01'", ["2024-01-02", "01/02/03"], "does not tell day from month"),
        ("x > '2024-01-01'", ["2024-01-02", "2024-02-31"], "is not in the calendar"),
        ("x::DATE IS NULL", ["2024-01-02", "soon"], "is not a time"),
        ("x / x > 0.5", ["2", "0"], "fail"),
        ("ln(x) > 0", ["2", "-1"], "fail"),
        ("x < x", ["a", None], None),
    ],
)
def test_a_row_that_cannot_be_computed_is_invalid(expression, cells, problem):
    selected = compute(expression, pa.record_batch({"x": [*cells, "NA"]}))
    assert not np.isnan(selected.numbers[0][0])
    assert np.isnan(selected.numbers[0][1])
    found = [(f.column, list(f.rows), f.values.to_pylist()) for f in selected.invalid]
    assert found == ([("x", [1], cells[1:])] if problem else [])
    assert all(problem in error.problem for error in selected.invalid)


def test_rows_keep_their_order_in_a_large_batch():
    values = np.arange(300_000)
    assert_array_equal(compute("x + 1", pa.record_batch({"x": values})).numbers[0], values + 1)


@pytest.mark.parametrize(
    "expression",
    [
        *("sum(real)", "real - avg(real) OVER ()", "(SELECT 1)", "random()", "unnest([1, 2])"),
        *("1; SELECT 2", "1, 2", "1 FROM batch", "1 UNION SELECT 2", "1 LIMIT 0", "*", "$1", ""),
        *("no_such_function(x)", "sqrt(stamp, 1)", "real" + " + 1" * 200, "1 GROUP BY ALL"),
    ],
)
def test_only_one_row_wise_expression_is_allowed(expression):
    with pytest.raises(UsageError):
        compute(expression)


def test_an_expression_cannot_read_a_file(tmp_path):
    (tmp_path / "other.csv").write_text("a\n1\n")
    for expression in ("(SELECT a FROM '{}')", "length(read_text('{}'))"):
        with pytest.raises(UsageError):
            compute(expression.format(tmp_path / "other.csv"))


def test_a_column_named_as_a_keyword_gets_advice_that_works():
    rows = {"group": ["a", "b"]}
    with pytest.raises(sb.UsageError, match='double quotes: "group"'):
        sb.Engine("bernoulli", value="group = 'a'").update(rows)
    assert sb.estimate(rows, "bernoulli", value="\"group\" = 'a'")["mean"].to_pylist() == [0.5]
