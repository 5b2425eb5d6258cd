"""Equal rows are read once, and still count as often as they came."""

from collections import Counter

import jax
import numpy as np
import pytest

from streambayes.inference.streaming.smc import _merge_equal_rows


@pytest.mark.parametrize("filled", [0, 1, 37, 64])
def test_merged_rows_keep_their_total_weights(filled):
    random = np.random.default_rng(0)
    rows, weights = random.integers(0, 3, (64, 2)).astype(float), random.normal(size=(2, 64))
    merged, summed, distinct = map(np.asarray, jax.jit(_merge_equal_rows)(rows, weights, filled))
    for before, after in zip(weights, summed, strict=True):
        expected = Counter()
        for row, weight in zip(rows[:filled], before, strict=False):
            expected[tuple(row)] += weight
        found = dict(zip(map(tuple, merged[:distinct]), after, strict=False))
        assert (distinct, found) == (len(expected), pytest.approx(expected))
        assert not after[distinct:].any()
