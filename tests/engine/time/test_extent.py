"""When a stream began and how its times are rounded, whatever the batches."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streambayes.engine.time.extent import Extent


def extent_of(*batches, is_live=False):
    extent = Extent()
    for batch in batches:
        extent = extent.after(np.array(batch, float), is_live=is_live)
    return extent


@given(st.lists(st.integers(-30, 30), min_size=1, max_size=60), st.integers(1, 7), st.data())
def test_neither_batches_nor_merging_change_it(numbers, unit, data):
    times = [3 + unit * each for each in numbers]
    cut = data.draw(st.integers(0, len(times)))
    spacing = math.gcd(*(time - times[0] for time in times))
    for is_live in (False, True):
        kept = list(dict.fromkeys(times))[:16] if is_live else sorted(set(times))[:16]
        expected = Extent(tuple(sorted(kept)), len(times), spacing)
        assert extent_of(times[:cut], times[cut:], is_live=is_live) == expected
    merged = extent_of(times[:cut]).merge(extent_of(times[cut:]))
    assert merged == extent_of(times) == Extent.decode(merged.encode())


def test_a_few_strays_do_not_start_a_stream_but_a_quiet_beginning_does():
    day = 1.7e9 + np.arange(100) * 864
    assert extent_of([0, 0, 5, 1e9], day).start(day[-1]) == day[0]
    assert extent_of([day[0] - 40_000], day).start(day[-1]) == day[0] - 40_000
    assert extent_of([0, 100, 101]).start(101) == 0


def test_times_are_rounded_only_if_they_are_whole_and_shared():
    hours = np.arange(5) * 3600
    assert extent_of(hours.repeat(3)).tick(hours[-1]) == 3600
    assert extent_of(hours).tick(hours[-1]) == 0
    assert extent_of(hours.repeat(3), [0.5]).tick(hours[-1]) == 0
    assert extent_of(hours.repeat(3)).merge(extent_of([0.5])).tick(hours[-1]) == 0
