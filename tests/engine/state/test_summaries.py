import numpy as np
import pytest

import streambayes as sb
from streambayes.engine.context import engine_context
from streambayes.engine.keys.hashing import NO_SLOT
from streambayes.engine.state.layout import Layout
from streambayes.engine.state.summaries import Summaries
from tests.engine.kernels.gpu.digests import Digest

pytestmark = [
    pytest.mark.parametrize("shards", [1, 2, 4, 8]),
    pytest.mark.parametrize("size", [0, 1, 8, 21]),
]


def dealt(prior, size, shards):
    """Random rows, and summaries that hold them in shards with two rows of rubbish to spare."""
    layout = Layout.of(prior.summary)
    rows = np.random.default_rng(0).random((size, layout.row_bytes // 8))
    rubbish = np.full((2, rows.shape[1]), 99.0)
    parts = tuple(np.concatenate([rows[number::shards], rubbish]) for number in range(shards))
    return rows, Summaries(prior, layout, parts, size)


def test_shards_read_as_one_array(size, shards):
    rows, summaries = dealt(Digest(), size, shards)
    slots = np.random.default_rng(1).permutation(2 * size).astype(np.int32) // 2
    for each in (summaries, summaries.copy()):
        np.testing.assert_array_equal(each.take(slots), rows[slots])
        np.testing.assert_array_equal(each.gather(slots).count, rows[slots, 0])
        np.testing.assert_array_equal(each.counts(), rows[:, 0])
        np.testing.assert_array_equal(each.to_rows(size // 2), rows[: size // 2])
        np.testing.assert_array_equal(each.to_rows(size + 3), [*rows, *[each.blank] * 3])


def test_a_copy_shares_no_memory(size, shards):
    rows, summaries = dealt(Digest(), size, shards)
    copied = summaries.copy()
    for shard in summaries.shards:
        shard[:] = -1
    np.testing.assert_array_equal(copied.to_rows(size), rows)


def test_a_key_without_a_slot_has_the_priors_summary(size, shards):
    summary = dealt(Digest(), size, shards)[1].unpack(np.array([NO_SLOT], np.int32))
    assert [leaf.tolist() for leaf in summary] == [[0], [0], [1]]


def test_labels_move_to_their_places(size, shards):
    with engine_context():
        blank = Summaries.of(sb.Engine("categorical", value="x").prior)
        _, narrow = dealt(blank.relabel(2, np.zeros(0, int)).prior, size, shards)
        wide = narrow.relabel(4, np.array([3, 0]))
    before, after = (each.unpack(np.arange(size, dtype=np.int32)) for each in (narrow, wide))
    np.testing.assert_array_equal(after.counts[:, [3, 0]], before.counts)
    assert not after.counts[:, 1:3].any()
