import numpy as np
import pytest
from numpy.testing import assert_allclose

import streambayes as sb


def batch_factor(rows):
    upper = np.linalg.qr(np.c_[np.ones(len(rows)), rows], mode="r")[1:, 1:]
    return upper.T * np.sign(np.diagonal(upper))


@pytest.mark.parametrize("size", [3, 17], ids=["unrolled", "looped"])
def test_the_factor_is_that_of_a_batch_qr_whole_or_merged(size):
    rows = np.random.default_rng(size).normal(size=(40, size)).cumsum(1)
    prior = sb.MultivariateNormal(list(map(str, range(size))))
    merged = sb.merge(sb.update(prior, rows[:2]), sb.update(prior, rows[2:]))
    for state in (sb.update(prior, rows), merged):
        assert_allclose(state.summary.chol, batch_factor(rows), atol=1e-13)
        assert_allclose(state.summary.mean, rows.mean(0), atol=1e-14)
