import numpy as np
import pytest

from streambayes.engine.state.undo import UndoArray


@pytest.mark.parametrize("size", [1000, 5000], ids=["in place", "grown"])
@pytest.mark.parametrize(("writes", "width"), [(1, 3), (40, 3), (3, 500)])
def test_writes_are_undone_whether_they_were_logged_or_went_to_a_copy(size, writes, width):
    random, array = np.random.default_rng(0), UndoArray(-1.0)
    array.read(1000)[:1000] = before = random.random(1000)
    undo = array.savepoint()
    for count in [1000] * writes + [size]:
        ids = random.integers(count, size=width).astype(np.int32)
        array.open(ids, count)[ids] = 7
    undo()
    np.testing.assert_array_equal(array.read(5000)[:5000], [*before, *[-1] * 4000])
