"""A rate goes on from where it stood when its half-life changes."""

import numpy as np
import pytest

import streambayes as sb

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive, pytest.mark.usefixtures("quick_compiling")]
TIMES = np.sort(np.random.default_rng(0).uniform(0, 2000, 20_000))


def resumed(before, after):
    old, new = (sb.Engine("arrivals", time="t", half_life=each) for each in (before, after))
    old.update({"t": TIMES[:10_000]})
    with new.pipeline.transaction():
        new.pipeline.resume(old.freeze().stored())
    return old, new


@pytest.mark.parametrize(("before", "after"), [(20, 200), (200, 20), (None, 20)])
def test_the_estimate_does_not_jump(before, after):
    old, new = resumed(before, after)
    assert new.snapshot()["mean"][0].as_py() == pytest.approx(old.snapshot()["mean"][0].as_py())
    for part in np.split(TIMES[10_000:], [100, 1000]):
        new.update({"t": part})
        (row,) = new.snapshot().to_pylist()
        assert row["lower"] < 10 < row["upper"]
    assert row["upper"] - row["lower"] < 3


def test_faded_events_cannot_count_in_full_again():
    with pytest.raises(sb.UsageError, match="`half_life`"):
        resumed(20, None)
