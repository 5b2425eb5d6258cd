"""Local time and months, against the standard library and NumPy."""

from datetime import UTC, datetime, timedelta

import jax
import numpy as np
import pytest

from streambayes.dates import parse_zone
from streambayes.errors import UsageError
from streambayes.models.core import calendar
from streambayes.models.core.calendar import DAY, MONTH, YEAR

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia", "+05:30"])
def test_local_time_is_that_of_zoneinfo(zone):
    anywhere = np.random.default_rng(0).integers(-69 * YEAR, 229 * YEAR, 2000)
    each_half_hour = np.arange(seconds("2011-03-01T00Z"), seconds("2012-01-05T00Z"), 1800)
    times, rules = np.r_[anywhere, each_half_hour, each_half_hour - 1], parse_zone(zone)
    moments = [EPOCH + timedelta(seconds=time) for time in times]
    shown = [each.astimezone(rules).replace(tzinfo=UTC).timestamp() for each in moments]
    meant = [each.replace(tzinfo=rules).timestamp() for each in moments]
    both = jax.jit(lambda time: (calendar.to_local(time, zone), calendar.from_local(time, zone)))
    np.testing.assert_array_equal(both(times), (shown, meant))


def test_months_are_those_of_numpy_from_the_year_1_to_9999():
    months = np.arange(-1969 * 12, 8030 * 12)
    starts = months.astype("M8[M]").astype("M8[s]").astype(float)
    to_months, from_months = jax.jit(calendar.to_months), jax.jit(calendar.from_months)
    for share in (0, 0.5, 0.9999):
        times = starts[:-1] + share * np.diff(starts)
        np.testing.assert_allclose(to_months(times), months[:-1] + share, 0, 1e-10 * share)
        np.testing.assert_allclose(from_months(months[:-1] + share), times, 0, 1e-3 * share)


def test_months_and_days_keep_the_local_time_of_day():
    cases = [
        ("2024-01-15T09:30+01", 3 * MONTH, 1, "2024-04-15T09:30+02"),
        ("2024-01-30T00:00+01", MONTH, 1, "2024-02-29T00:00+01"),
        ("2024-01-30T00:00+01", MONTH, 2, "2024-03-30T00:00+01"),
        ("2023-02-28T00:00+01", MONTH, 1, "2023-03-31T00:00+02"),
        ("2024-02-29T00:00+01", YEAR, -1, "2023-02-28T00:00+01"),
        ("2024-03-30T12:00+01", DAY, 2, "2024-04-01T12:00+02"),
        ("2024-03-30T12:00+01", 3600, 48, "2024-04-01T13:00+02"),
        ("2024-10-27T02:30+01", DAY, 0, "2024-10-27T02:30+01"),
    ]
    columns = np.array([(seconds(a), each, times, seconds(b)) for a, each, times, b in cases]).T
    add = jax.jit(calendar.add_duration, static_argnums=2)
    np.testing.assert_array_equal(add(*columns[:2], "Europe/Berlin", columns[2]), columns[3])
    assert add(1.0, MONTH, None) == 1 + MONTH


@pytest.mark.parametrize("season", [0, [24, -1], [[24]], "1d", np.nan])
def test_a_bad_season_is_refused(season):
    with pytest.raises(UsageError, match="season "):
        calendar.check_seasons(season)
