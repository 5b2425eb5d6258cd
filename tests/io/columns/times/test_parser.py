import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from streambayes.errors import UsageError
from streambayes.io.columns.column import Column
from streambayes.io.columns.notation import NumberNotation
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.times.parser import (
    TimeOptions,
    TimeParser,
    detect_date_order,
    parse_time_option,
)

MIDNIGHT = datetime(2013, 1, 31, tzinfo=UTC).timestamp()
EVENING = MIDNIGHT + 17 * 3600
NEW_YEAR = datetime(2013, 1, 1, tzinfo=UTC).timestamp()


def parse(parser, cells):
    return parser.parse(column := Column("t", cells)), column.invalid


def read(cells, **options):
    column = cells if isinstance(cells, pa.Array) else pa.array(cells)
    times, invalid = parse(TimeParser(TimeOptions(**options)), column)
    return times, {int(row): error.problem for error in invalid for row in error.rows}


@pytest.mark.parametrize(
    "column",
    [
        *(
            pa.array([0, int(MIDNIGHT), None], pa.timestamp("s")).cast(pa.timestamp(unit, zone))
            for unit in ("s", "ms", "us", "ns")
            for zone in (None, "Asia/Tokyo")
        ),
        *(pa.array([date.min, date(2013, 1, 31), None], kind) for kind in ("date32", "date64")),
        pa.array(["x", "2013-01-31", None]).dictionary_encode(),
        *(pa.array(["x", "31 Jan 2013", ""], kind) for kind in ("large_string", "string_view")),
    ],
    ids=lambda column: str(column.type),
)
def test_every_type_gives_the_same_times(column):
    times, invalid = read(column.slice(1))
    assert_array_equal(times.values, [MIDNIGHT, nan])
    assert (times.dated, invalid) == (True, {})
    assert read(column.slice(2))[0].dated is read(column.slice(0, 0))[0].dated is None


SPELLINGS = {
    EVENING: [
        *("2013-01-31T17:00:00", "2013-01-31 17:00", "2013-01-31T17", " 2013-01-31t17:00:00z "),
        *("2013-01-31T18:00:00+01:00", "2013-01-31 11:30:00-0530", "2013-01-31 18:00:00+01"),
        *("2013-01-31 17:00:00 UTC", "2013-01-31 18:00:00 +0100 CET", "20130131T170000Z"),
        *("2013/01/31 17:00", "31.01.2013 17:00", "1/31/2013 5:00 PM", "1/31/13 5:00\u202fpm"),
        *("[31/Jan/2013:10:00:00 -0700]", "Thu, 31 Jan 2013 17:00:00 GMT", "31JAN2013:17:00:00"),
        *("Thu, 31 Jan 2013 12:00:00 EST", "Thu Jan 31 17:00:00 2013", "Jan 31, 2013 at 5 p.m."),
        *("Thu Jan 31 2013 18:00:00 GMT+0100 (CET)", "2013-01-31T18:00+01:00[Europe/Paris]"),
    ],
    EVENING + 0.123456: ["2013-01-31T17:00:00.123456999Z", "2013-01-31 17:00:00,123456"],
    EVENING + 0.5: ["2013-01-31T17:00:00.5"],
    MIDNIGHT: [
        *("2013-01-31", "2013-1-31", "31.01.2013", "31-01-2013", "31 Jan 2013", "Jan 31, 2013"),
        *("31-Jan-13", "Thursday, January 31st, 2013", "1/31/2013 12:00 AM", "2013-01-30 24:00"),
        *("2013-Jan-31", "2013.01.31", "31. 1. 2013", "2013-01-30T23:59:60Z"),
    ],
    NEW_YEAR: ["2013-01", "Jan 2013", "01/2013", "2013M01", "2013-Q1", "1/1/2013"],
}


@pytest.mark.parametrize(("text", "seconds"), [(t, s) for s in SPELLINGS for t in SPELLINGS[s]])
def test_a_spelling_is_read_alike_alone_and_among_others(text, seconds):
    assert read([text])[0].values[0] == seconds
    times, invalid = read([text, "N/A", "2 Jan 1970"])
    assert_array_equal(times.values, [seconds, nan, 86400])
    assert (times.dated, invalid) == (True, {})


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M:%S.%f", "%d %B %Y %I:%M:%S.%f %p"])
def test_the_calendar_agrees_with_pythons(form):
    counts = np.random.default_rng(0).integers(-(2**52), 2**52, 2000).tolist()
    cells = [(datetime(1970, 1, 1) + timedelta(microseconds=n)).strftime(form) for n in counts]
    for options in ({}, {"format": form}):
        assert_array_equal(read(cells, **options)[0].values, np.array(counts) / 1e6)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        *((t, "not in the calendar") for t in ("2013-02-29", "2013-13", "31/31/2013")),
        *((t, "not in the calendar") for t in ("2013-01-31 25:00", "1 Jan 2013 13:00 PM")),
        *((t, "usual spellings") for t in ("soon", "17:00", "2013-01-31 17:00 IST", "inf")),
        *((t, "day from month.*time_format=") for t in ("1/2/2013", "01.02.2013", "13/01/31")),
        ("0000-01-01", "outside the years"),
        ("12", "plain number among dates"),
    ],
)
def test_a_bad_time_is_invalid_that_says_why(text, problem):
    times, invalid = read(["2013-01-31", text])
    assert_array_equal(times.values, [MIDNIGHT, nan])
    assert list(invalid) == [1]
    assert pa.compute.match_substring_regex(invalid[1], problem).as_py()


@pytest.mark.parametrize("cells", [[1e-9, -2.5, None], ["1e-9", "-2.5", "NA"]])
def test_plain_numbers_stay_as_they_are(cells):
    times, _ = read(cells)
    assert_array_equal(times.values, [1e-9, -2.5, nan])
    assert times.dated is False


def test_times_that_no_calendar_holds_are_invalid():
    assert read([1.0, np.inf])[1] == {1: "is not a finite time"}
    assert list(read(pa.array([0, 2**63 - 1], pa.timestamp("s")))[1]) == [1]
    assert "right unit" in read([1359651600000], format="s")[1][0]


@pytest.mark.parametrize(
    ("form", "cell"),
    [
        *[("s", 1359651600.123), ("ms", 1359651600123), ("us", "1359651600123000")],
        *[("ns", 1359651600123000999), ("ns", "1359651600123000999"), ("%s", "1359651600.123")],
        ("%FT%T.%f%z", "2013-01-31T17:00:00.123000999Z"),
        ("%d|%m|%y %H%M%S.%f", "31|01|13 180000.123"),
    ],
)
def test_a_format_makes_numbers_and_odd_text_dates(form, cell):
    times, _ = read([cell, None], format=form, timezone="Europe/Paris")
    assert_array_equal(times.values, [1359651600.123, nan])
    assert times.dated


def test_a_format_is_held_to():
    assert read([20130131], format="%Y%m%d")[0].values[0] == MIDNIGHT
    assert list(read(["31/1/2013", "31/1/13", "epoch", "NA"], format="%d/%m/%Y")[1]) == [1, 2]


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "America/Sao_Paulo"])
@pytest.mark.parametrize("year", [2013, 2050])
def test_wall_times_follow_the_zones_rules(zone, year):
    walls = [datetime(year, 1, 1, 0, 10) + timedelta(minutes=30 * n) for n in range(17520)]
    expected = np.array([wall.replace(tzinfo=ZoneInfo(zone)).timestamp() for wall in walls])
    shown = [datetime.fromtimestamp(t, ZoneInfo(zone)).replace(tzinfo=None) for t in expected]
    skipped = np.array(shown) != np.array(walls)
    times, invalid = read(walls, timezone=zone)
    assert_array_equal(times.values, np.where(skipped, nan, expected))
    assert list(invalid) == np.flatnonzero(skipped).tolist()


def test_a_zone_applies_only_to_times_without_one():
    cells = ["2013-01-31 22:30", "2013-01-31T17:00Z"]
    for zone in ("asia/kolkata", "+05:30", "UTC+5:30"):
        assert_array_equal(read(cells, timezone=zone)[0].values, [EVENING, EVENING])


def test_a_date_whose_midnight_was_skipped_is_the_start_of_its_day():
    times, _ = read(["2013-10-20"], timezone="America/Sao_Paulo")
    assert times.values[0] == datetime(2013, 10, 20, 3, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "cells",
    [
        ["1/2/2013", "31/1/2013", "1/31/2013", "2/1/2013", "7"],
        ["NA", "7", "2013-01-31", "1,5", "8"],
    ],
)
def test_no_time_or_error_depends_on_where_batches_are_cut(cells):
    whole, invalid = read(cells)
    assert np.isfinite(whole.values).sum() == (1 if "/" in cells[0] else 2)
    for cut in range(1, len(cells)):
        reader = TimeParser()
        parts = [parse(reader, pa.array(p)) for p in (cells[:cut], cells[cut:])]
        assert_array_equal(np.concatenate([times.values for times, _ in parts]), whole.values)
        assert sorted(f.problem for _, found in parts for f in found for _ in f.rows) == sorted(
            invalid.values()
        )


def test_looking_ahead_settles_the_order_for_the_whole_column():
    batches = iter(map(pa.array, (["NA"], ["1/2/2013"], ["1/31/2013"], ["31/1/2013"])))
    form = detect_date_order(batches)
    assert len(list(batches)) == 1
    times, invalid = read(["1/2/2013", "31/1/2013"], format=form)
    assert_array_equal(times.values, [NEW_YEAR + 86400, nan])
    assert invalid == {1: "has the day first, among dates with the month first"}


@pytest.mark.parametrize("first", [["2013-01-31"], [5], ["5"]])
def test_looking_ahead_stops_at_a_column_that_has_no_order_to_settle(first):
    assert detect_date_order(map(pa.array, (first, ["31/1/2013"]))) is None


def test_a_moment_may_be_iso_whatever_the_columns_format():
    options = TimeOptions("Europe/Paris", "%d/%m/%Y %H")
    for text in ("31/01/2013 18", "2013-01-31 18:00"):
        assert parse_time_option("`as_of`", text, options).values[0] == EVENING
    assert parse_time_option("`as_of`", "12").dated is False
    with pytest.raises(UsageError, match="`as_of` is '1/2/2013', which does not tell day"):
        parse_time_option("`as_of`", "1/2/2013")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timezone": "New York"}, "such as America/New_York"),
        ({"timezone": ""}, "`timezone` takes"),
        ({"format": "dd/mm/yyyy"}, "takes a strptime format"),
        ({"format": "%Q"}, "`time_format` '%Q' cannot be used"),
    ],
)
def test_bad_options_are_refused_when_made(options, message):
    with pytest.raises(UsageError, match=message):
        TimeOptions(**options)


@pytest.mark.parametrize("zone", ["Europe/Paris", "+01:00"])
@pytest.mark.parametrize(
    "time",
    [
        *("day || ' ' || hour || ':00'", "make_timestamp(2013, 1, 31, hour, 0, 0)"),
        *("day + INTERVAL 18 HOUR", "coalesce(NULL, day || 'T18')", "to_timestamp(1359651600)"),
    ],
)
def test_the_time_may_be_an_expression(time, zone):
    batch = pa.record_batch({"day": ["2013-01-31"], "hour": ["18"]})
    selector = ColumnSelector(keys=[], numbers=[], time=time, time_options=TimeOptions(zone))
    assert selector.apply(batch).times.values[0] == EVENING


@pytest.mark.parametrize(("undone", "kept"), [("31/1/2013", "1/31/2013"), (7, "1/31/2013")])
def test_what_an_undone_batch_showed_is_forgotten(undone, kept):
    selector = ColumnSelector(keys=[], numbers=[], time="t")
    undo = selector.savepoint()
    selector.apply(pa.record_batch({"t": [undone]}))
    assert selector.apply(pa.record_batch({"t": [kept]})).invalid
    undo()
    assert selector.apply(pa.record_batch({"t": [kept]})).times.values[0] == MIDNIGHT
    selector.savepoint()()
    assert selector.apply(pa.record_batch({"t": [undone]})).invalid


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "+01:00"])
def test_a_null_beside_them_changes_no_timestamp(unit, zone):
    per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[unit]
    counts = np.random.default_rng(1).integers(-(2**32), 2**32, 200) * per_second
    counts = (counts + np.random.default_rng(2).integers(per_second, size=200)).tolist()
    expected = [(n * 10**6 // per_second - (3600 * 10**6 if zone else 0)) / 10**6 for n in counts]
    for nulls in ([], [None]):
        times, _ = read(pa.array(counts + nulls, pa.timestamp(unit)), timezone=zone)
        assert_array_equal(times.values[:200], expected)


def test_typed_dates_and_typed_numbers_do_not_mix():
    columns = pa.array([5]), pa.array([5], pa.timestamp("s"))
    for first, second in (columns, columns[::-1]):
        reader = TimeParser()
        assert parse(reader, first)[0].values[0] == 5
        times, (error,) = parse(reader, second)
        assert times.dated is None
        assert "among" in error.problem


def test_a_users_word_for_missing_applies_to_typed_numbers():
    times = TimeParser().parse(Column("t", pa.array([-999]), NumberNotation(missing=("-999",))))
    assert times.dated is None


def test_a_filtered_row_has_no_invalid_time():
    batch = pa.record_batch({"t": ["soon", "never"], "x": [0, 1]})
    (error,) = ColumnSelector(keys=[], numbers=[], time="T", where="x > 0").apply(batch).invalid
    assert (error.column, error.values.to_pylist()) == ("t", ["never"])


def test_reading_times_imports_neither_pandas_nor_jax():
    script = """
import sys
from streambayes.io.columns.times.parser import *
for text, form in [("2013-01-31", None), ("1 Jan 2013", None), ("1", "ns"), ("2013", "%Y")]:
    parse_time_option("t", text, TimeOptions("Europe/Paris", form))
assert not {"pandas", "jax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
