from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from streambayes.errors import UsageError
from streambayes.io.notation import Notation
from streambayes.io.times import TimeOptions, TimeReader, to_times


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
    times, faults = to_times("t", pa.array(cells).cast(kind), Notation())
    expected = [datetime.strptime(cell, pattern).replace(tzinfo=UTC).timestamp() for cell in cells]
    assert (times.dated, list(times.values), faults) == (True, expected, [])


def test_it_is_in_the_runs_zone_and_one_that_is_no_date_is_a_bad_row():
    cells = pa.array(["20240701", "20240702", "20240231", "2024-07-03"])
    times, (fault,) = to_times("t", cells, Notation(), TimeOptions("Europe/Paris"))
    assert times.values[0] == datetime(2024, 6, 30, 22, tzinfo=UTC).timestamp()
    assert (list(fault.rows), "--time-format number" in fault.problem) == ([2], True)


@pytest.mark.parametrize(("first", "pattern"), [(201203, "%Y%m"), (2024123123, "%Y%m%d%H")])
def test_one_that_may_be_another_kind_of_date_asks_for_its_format(first, pattern):
    with pytest.raises(UsageError, match=f"give --time-format {pattern}[.]"):
        to_times("t", pa.array([first]), Notation())
    assert to_times("t", pa.array([first]), Notation(), TimeOptions(format=pattern))[0].dated


@pytest.mark.parametrize("start", [1871, 202_401, 20_240_101, 1_735_603_200])
def test_a_counter_stays_a_plain_number(start):
    assert to_times("t", pa.array(start + np.arange(100)), Notation())[0].dated is False


def test_a_stored_clock_of_plain_numbers_stays_one():
    reader = TimeReader()
    reader.assume(False, 0)
    assert list(reader.read("t", pa.array([20241231]), Notation())[0].values) == [20241231]
