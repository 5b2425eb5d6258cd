from datetime import timedelta

import numpy as np
import pytest

from streambayes.errors import UsageError
from streambayes.io.columns.times.durations import Duration, parse_duration, parse_durations


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        *{"90s": 90, "10m": 600, "7d": 604800, "7D": 604800, "1h30m": 5400}.items(),
        *{"2w": 1209600, "500ms": 0.5, "10 minutes": 600, "1.1h": 3960, "0s": 0}.items(),
        ("1 day 2 hours", 93600),
        (timedelta(minutes=1), 60),
    ],
)
def test_a_duration_with_a_unit_is_in_seconds(given, seconds):
    assert parse_duration("window", given) == Duration(seconds, has_unit=True)


@pytest.mark.parametrize("given", ["2.5", " 25e-1 ", 2.5, np.float32(2.5)])
def test_a_plain_number_has_no_unit(given):
    assert parse_duration("window", given) == Duration(2.5, has_unit=False)


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        *((given, "no fixed length") for given in ("1M", "3 months", "1y")),
        *((given, "not negative") for given in ("-1h", -2, timedelta(-1), np.nan, "1e999d")),
        *((given, "written as 90s") for given in ("", "h", "1h30", "1,5h", True, None)),
        *((given, "not a list") for given in ("1h,1d,7d", "7d, 1d", "1h 1d", "1d1d")),
        ("2 fortnights", "not one of the units"),
    ],
)
def test_a_bad_duration_names_its_option_and_the_reason(given, reason):
    with pytest.raises(UsageError, match=f"window is .*{reason}"):
        parse_duration("window", given)


@pytest.mark.parametrize(("given", "months"), {"1mo": 1, "1q": 3, "1y6mo": 18, ".5y": 6}.items())
@pytest.mark.parametrize("option", ["season", "forecast", "step"])
def test_months_and_years_are_multiples_of_the_mean_month(option, given, months):
    assert parse_duration(option, given) == Duration(months * 146097 * 86400 / 4800, has_unit=True)


@pytest.mark.parametrize(
    "given", ["24,168", "168+24", "+24, 1.68e+2", [168, "24"], (24, 168, 24), np.array([24, 168])]
)
def test_several_durations_come_shortest_first(given):
    assert parse_durations("season", given) == [Duration(24, False), Duration(168, False)]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        *(("1.5mo", "whole"), ("1mo3d", "whole"), ("1M", "months are mo"), ("1d,7", "or none")),
        *((given, "written as") for given in ("1d,", "1d++7d", [[1, 2], 3])),
    ],
)
def test_a_bad_season_is_refused(given, reason):
    with pytest.raises(UsageError, match=f"season is .*{reason}"):
        parse_durations("season", given)
