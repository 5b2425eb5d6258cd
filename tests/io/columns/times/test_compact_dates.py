from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from streambayes.errors import UsageError
from streambayes.io.columns.column import Column
from streambayes.io.columns.times.parser import TimeOptions, TimeParser


def parse(cells, **options):
    return TimeParser(TimeOptions(**options)).parse(column := Column("t", cells)), column.invalid


@pytest.mark.parametrize("kind", [pa.string(), pa.int64(), pa.float64()])
@pytest.mark.parametrize(
    ("cells", "pattern"),
    [
        (["20241231", "20250101"], "%Y%m%d"),
        (["202412", "202501"], "%Y%m"),
        (["202412312359", "202501010000"], "%Y%m%d%H%M"),
        (["20241231235959", "20250101000000"], "%Y%m%d%H%M%S"),
    ],
)
def test_a_date_written_as_one_number_is_that_date(cells, pattern, kind):
    times, invalid = parse(pa.array(cells).cast(kind))
    expected = [datetime.strptime(cell, pattern).replace(tzinfo=UTC).timestamp() for cell in cells]
    assert (times.dated, list(times.values), invalid) == (True, expected, [])


def test_it_is_in_the_runs_zone_and_one_that_is_no_date_is_a_bad_row():
    cells = pa.array(["20240701", "20240702", "20240231", "2024-07-03"])
    times, (error,) = parse(cells, timezone="Europe/Paris")
    assert times.values[0] == datetime(2024, 6, 30, 22, tzinfo=UTC).timestamp()
    assert (list(error.rows), 'time_format="number"' in error.problem) == ([2], True)


@pytest.mark.parametrize(("first", "pattern"), [(201203, "%Y%m"), (2024123123, "%Y%m%d%H")])
def test_one_that_may_be_another_kind_of_date_asks_for_its_format(first, pattern):
    with pytest.raises(UsageError, match=f'give time_format="{pattern}"[.]'):
        parse(pa.array([first]))
    assert parse(pa.array([first]), format=pattern)[0].dated


@pytest.mark.parametrize("start", [1871, 202_401, 20_240_101, 1_735_603_200])
def test_a_counter_stays_a_plain_number(start):
    assert parse(pa.array(start + np.arange(100)))[0].dated is False


def test_a_stored_clock_of_plain_numbers_stays_one():
    reader = TimeParser()
    reader.restore(False, 0)
    assert list(reader.parse(Column("t", pa.array([20241231]))).values) == [20241231]
