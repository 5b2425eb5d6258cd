"""The steps that schedules of timestamps are given."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest

from streambayes.models.autoregression.steps import Grid, Steps
from streambayes.models.core.calendar import DAY, MONTH

pytestmark = pytest.mark.usefixtures("quick_compiling")


def steps_of(times, seasons):
    """The steps after some timestamps, and how many steps each came after the one before."""
    grid, seconds = Grid(None, seasons, True, 374), pd.to_datetime(times).as_unit("s").asi8
    padded = np.append(seconds, np.full(70 - len(seconds), seconds[-1])).astype(float)
    steps, ahead = _observe_times(grid, padded)
    return grid, steps, ahead[: len(seconds)]


@partial(jax.jit, static_argnums=0)
def _observe_times(grid, times):
    return jax.lax.scan(lambda steps, time: steps.observe(time, grid), Steps.empty(None), times)


DAYS = pd.date_range("2023-01-02", periods=140)
HOURS_LATE = pd.to_timedelta(np.random.default_rng(0).integers(8 * 60, 16 * 60, 70), unit="min")


@pytest.mark.parametrize(
    ("times", "length"),
    [
        (DAYS[:70] + HOURS_LATE, DAY),
        (DAYS[np.isin(DAYS.day_of_week, [0, 2, 4])], DAY),
        (DAYS[np.isin(DAYS.day_of_week, [0, 2, 4])][2:], DAY),
        (DAYS[np.isin(DAYS.day_of_week, [1, 3])], DAY),
        (DAYS[::2], DAY),
        (DAYS[::7], 7 * DAY),
        (pd.date_range("2020", periods=40, freq="WOM-1FRI"), MONTH),
        (pd.date_range("2020", periods=40, freq="QE"), 3 * MONTH),
    ],
)
def test_a_schedule_gets_the_step_that_a_reader_would_give_it(times, length):
    assert steps_of(times, (7 * DAY,))[1].length == length


def test_a_day_of_the_month_is_kept_through_february():
    grid, steps, _ = steps_of([f"2023-{month:02}-28" for month in range(1, 7)], (7 * DAY,))
    assert float(steps.time_after(1, grid)) == pd.Timestamp("2023-07-28").timestamp()


def test_under_a_monthly_season_each_day_of_the_month_keeps_its_phase():
    _, _, ahead = steps_of(DAYS[:70], (MONTH,))
    np.testing.assert_array_equal(np.cumsum(ahead) % 31, (DAYS[:70].day - 2) % 31)
