import contextlib

import duckdb
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.sql.rewriter import PASS_OVER_NULL

BLANKS = [pa.array(["NA"]), pa.array([""]), pa.array([nan]), pa.nulls(1, pa.int8()), pa.nulls(1)]


def of_blank(expression):
    selector = ColumnSelector(keys=[], numbers=[expression])
    found = [selector.apply(pa.record_batch({"x": blank, "y": ["5"]})) for blank in BLANKS]
    assert not any(each.invalid for each in found)
    return [each.numbers[0][0] for each in found]


@pytest.mark.parametrize(
    "expression",
    [
        *("least(x, 100)", "greatest(y, x)", "least(nullif(y, 5), 100)", "hash(x) % 2"),
        *("if(x < 100, x, 100)", "CASE WHEN x < 0 THEN 0 WHEN x < 9 THEN x ELSE 9 END"),
        "CASE WHEN x > 1 THEN x WHEN y IS NULL THEN 2 ELSE 3 END",
        *("list_min([x, 100])", "list_sum([x, y])", "concat(x, '0')", "concat_ws('.', y, x)"),
        *("nullif(y, x)", "x < y", "y - x", "x LIKE 'a%'", "x > 1 AND y > 1", "NOT x"),
    ],
)
def test_a_missing_value_stays_missing(expression):
    assert_array_equal(of_blank(expression), [nan] * len(BLANKS))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("least(coalesce(x, 0), 100)", 0),
        ("ifnull(x, y)", 5),
        ("x IS NULL", 1),
        ("x IS DISTINCT FROM 1", 1),
        ("if((x > 1) IS TRUE, x, 2)", 2),
        ("CASE WHEN x > 1 THEN 1 ELSE 0 END", 0),
        ("CASE x WHEN 1 THEN 1 ELSE y END", 5),
        ("CASE WHEN x > 1 THEN x WHEN x IS NULL THEN -1 ELSE 0 END", -1),
        ("CASE WHEN y > 1 THEN 7 WHEN x > 1 THEN x END", 7),
        ("x > 1 OR y > 1", 1),
        ("x > 1 AND y > 9", 0),
    ],
)
def test_an_expression_can_ask_about_one_or_not_depend_on_it(expression, expected):
    assert of_blank(expression) == [expected] * len(BLANKS)


def test_every_function_of_duckdb_that_passes_over_a_null_is_known():
    # These are about types, files or aggregates, or are handled apart, or take only lists so.
    others = "type|alias|cast|^parse_|hive|json_(copy|group|merge)|variant|^if$|^IS |^[+]$|^add$"
    connection = duckdb.connect()
    functions = connection.execute(
        "SELECT DISTINCT function_name, parameter_types || [varargs, varargs][:2 * (varargs IS NOT "
        "NULL)::INT] FROM duckdb_functions() WHERE function_type IN ('scalar', 'macro') AND "
        "stability IS DISTINCT FROM 'VOLATILE' AND NOT regexp_matches(function_name, $1)",
        [f"{others}|collate|^(pg|has|icu)?_"],
    ).fetchall()
    samples = {"VARCHAR": "'a'", "VARCHAR[]": "['a']", "ANY[]": "[1]", "T[]": "[1]", "JSON": "'{}'"}
    samples |= dict.fromkeys(("DATE", "TIMESTAMP"), "DATE '2024-01-01'")
    found = set()
    for name, types in functions:
        for blank in range(len(types)):
            arguments = [samples.get(each, "1") for each in types]
            arguments[blank] = f"if(i = 0, NULL, {arguments[blank]})"
            sql = f'SELECT "{name}"({", ".join(arguments)}) IS NOT NULL FROM range(1) AS t(i)'
            with contextlib.suppress(duckdb.Error):
                found |= {name} if connection.execute(sql).fetchone()[0] else set()
    assert {"least", "hash"} < found <= PASS_OVER_NULL
