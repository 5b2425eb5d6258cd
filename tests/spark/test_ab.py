"""The tasks of experiments, without Spark, against `Experiments`."""

import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.spark import ab
from streambayes.spark.exposures import IS_EVENT, JoinFeeder
from streambayes.spark.inputs import InputColumns
from streambayes.spark.job import RowFeeder
from streambayes.spark.results import ResultSchema
from tests.spark.by_hand import counts_of, gathered, partitions, sorted_by_key
from tests.spark.events import assert_same, logs, visits

VISITS = visits()
BASE = {"variant": "arm", "control": "old", "metric": "spent,clicked", "unit": "user"}
CASES = {
    "segments": {"experiment": "test", "by": "country", "fdr": True, "weights": True},
    "ratio and covariate": {"metric": "spent/pages", "covariate": "before", "experiment": "test"},
    "mismatch": {"split": "old=1,new=1,newer=3", "where": "test = 0"},
    "a row a unit": {"unit": None, "row_per_unit": True, "missing": "skip", "guardrail": "pages"},
    "far from zero": {"metric": "1e9 + pages", "unit": None, "row_per_unit": True},
    "two columns of segments": {"by": ["country", "test"], "secondary": "pages:mean"},
    "capped and planned": {"cap": "spent=3", "max_units": 500},
    "final": {"final": True, "time": "day", "unit": None, "row_per_unit": True, "missing": "zero"},
}
EXPOSURES, EVENTS = logs()
STACKED = pa.concat_tables([EVENTS, EXPOSURES], promote_options="permissive")
JOINED = BASE | {"metric": "spent,pages:mean", "experiment": "test"}
FINAL = {"time": "day", "final": True}
WINDOWS = FINAL | {"within": 7, "before": 5}
SPREAD = {
    "no time": {"by": "country"},
    "after the exposure": FINAL | {"cap": "spent=40", "secondary": "spent/pages"},
    "windows": WINDOWS | {"by": "country"},
    "schedule": WINDOWS | {"split": "old,new; old=11,new=9 from 15"},
    "filter": FINAL | {"where": "coalesce(country, '') <> 'SE' and coalesce(pages, 2) > 1"},
}
IN_ONE_TASK = {
    "looks": {"time": "day", "within": 7, "max_units": 400},
    "quantile": FINAL | {"metric": "spent:p90"},
    "cap by percentile": {"cap": "spent=p95"},
    "ids": {"id": "order"},
    "free shares": WINDOWS | {"split": "any"},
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


def joined_on_one_machine(options, *, is_stacked):
    expected = sb.Experiments(**options, exposures=None if is_stacked else EXPOSURES)
    expected.update(STACKED if is_stacked else EVENTS)
    return expected


def side_by_side():
    """The rows as `JoinFeeder.stack` has them, with their unit once more at the end."""
    exposures = EXPOSURES.rename_columns([f"exposure_{name}" for name in EXPOSURES.column_names])
    both = pa.concat_tables([EVENTS[:0], exposures, EVENTS], promote_options="default")
    both = both.append_column(IS_EVENT, pa.array(np.arange(len(both)) >= len(exposures)))
    return both.append_column("unit", pa.array(np.append(EXPOSURES["user"], EVENTS["user"])))


@pytest.mark.parametrize("is_stacked", [False, True])
@pytest.mark.parametrize("case", SPREAD | IN_ONE_TASK)
def test_exposures_and_events_join_as_on_one_machine(case, is_stacked):
    options = JOINED | (SPREAD | IN_ONE_TASK)[case]
    expected = joined_on_one_machine(options, is_stacked=is_stacked)
    options, owner = expected.design.arguments(), InputColumns(EXPOSURES.schema)
    keys = ab.result_keys(expected.design, owner)
    result = ResultSchema.from_snapshot(expected.snapshot(), keys, is_counted=True)
    if is_stacked:
        table = STACKED.sort_by("day") if "time" in options else STACKED
        feeder, unit = RowFeeder(InputColumns(table.schema), False), "user"
    else:
        table = side_by_side()
        feeder, unit = JoinFeeder(InputColumns(EVENTS.schema), False, owner), "unit"
    assert ab.can_merge_totals(expected.design) == (case in SPREAD)
    if case in SPREAD:
        clocks = [b["clock"][0].as_py() for b in ab.find_clock(options, feeder, table.to_batches())]
        table = table.append_column("clock", pa.repeat(max(clocks, default=0.0), len(table)))
        parts = [[], *sorted_by_key(table, [unit], ["group"])]
        sent = [batch for part in parts for batch in ab.reduce_units(options, feeder, part, 700)]
        batches = ab.merge_totals(options, result, sent)
    else:
        batches = ab.run_in_order(options, feeder, result, table.to_batches())
    actual, counts = gathered(result, batches)
    assert_same(actual, expected.snapshot())
    assert counts == counts_of(expected)


def test_text_that_is_words_for_some_units_and_numbers_for_others_is_refused():
    table = pa.table({"user": np.arange(3), "arm": ["old"] * 3, "bought": ["yes", "2", "no"]})
    with pytest.raises(sb.DataError, match="bought:any or bought:sum"):
        reduced(table, BASE | {"metric": "bought"})


def test_times_that_are_day_first_for_some_units_and_month_first_for_others_are_refused():
    days = ["13/01/2024", "01/14/2024", "15/01/2024"]
    table = pa.table({"user": np.arange(3), "arm": ["old"] * 3, "x": [1] * 3, "day": days})
    with pytest.raises(sb.DataError, match="written in two ways"):
        reduced(table, BASE | FINAL | {"metric": "x"})


def test_amounts_in_different_currencies_are_refused():
    table = pa.table({"user": np.arange(3), "arm": ["old"] * 3, "spent": ["$1", "€2", "£3"]})
    with pytest.raises(sb.DataError, match="one unit"):
        reduced(table, BASE | {"metric": "spent"})
