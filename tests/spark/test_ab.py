"""The tasks of experiments, without Spark, against `Experiments`."""

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.spark import ab
from streambayes.spark.inputs import InputColumns
from streambayes.spark.job import RowFeeder
from streambayes.spark.results import ResultSchema
from tests.spark.by_hand import counts_of, gathered, partitions, sorted_by_key
from tests.spark.events import assert_same, visits

VISITS = visits()
BASE = {"variant": "arm", "control": "old", "metric": "spent,clicked", "unit": "user"}
CASES = {
    "segments": {"experiment": "test", "by": "country", "fdr": True, "weights": True},
    "ratio and covariate": {"metric": "spent/pages", "covariate": "before", "experiment": "test"},
    "mismatch": {"split": "old=1,new=1,newer=3", "where": "test = 0"},
    "a row a unit": {"unit": None, "row_per_unit": True, "missing": "skip", "guardrail": "pages"},
    "far from zero": {"metric": "1e9 + pages", "unit": None, "row_per_unit": True},
}


def reduced(table, options):
    parts = sorted_by_key(table, ["user"], ["group"]) if options["unit"] else partitions(table)
    feeder = RowFeeder(InputColumns(table.schema), skip_bad=False)
    keys = ab.result_keys(sb.Experiments(**options).design, feeder.inputs)
    result = ResultSchema.from_snapshot(sb.Experiments(**options).snapshot(), keys, is_counted=True)
    sent = [batch for part in parts for batch in ab.reduce_units(options, feeder, part, most=200)]
    return gathered(result, ab.merge_totals(options, result, sent))


@pytest.mark.parametrize("case", CASES)
def test_totals_over_units_apart_are_those_of_one_machine(case):
    expected = sb.Experiments(**BASE | CASES[case])
    expected.update(VISITS)
    actual, counts = reduced(VISITS, BASE | CASES[case])
    assert_same(actual, expected.snapshot())
    assert counts == counts_of(expected)


def test_text_that_is_words_for_some_units_and_numbers_for_others_is_refused():
    table = pa.table({"user": np.arange(3), "arm": ["old"] * 3, "bought": ["yes", "2", "no"]})
    with pytest.raises(sb.DataError, match="bought:any or bought:sum"):
        reduced(table, BASE | {"metric": "bought"})


def test_amounts_in_different_currencies_are_refused():
    table = pa.table({"user": np.arange(3), "arm": ["old"] * 3, "spent": ["$1", "€2", "£3"]})
    with pytest.raises(sb.DataError, match="one unit"):
        reduced(table, BASE | {"metric": "spent"})
