import jax
import numpy as np
import pyarrow as pa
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


def test_ten_million_updates_agree_with_one_qr_and_keep_the_rank():
    a, b, noise = np.random.default_rng(0).standard_normal((3, 10**7))
    columns = {"a": a + 1000, "b": b + 5 * a, "y": 2 * a - b + noise}
    expected = batch_factor(np.transpose(list(columns.values())))
    engine = sb.Engine("regression", value="y", features=["a", "b", "twin"])
    engine.update(pa.table({**columns, "twin": 0.3 * columns["a"]}))
    chol = np.asarray(jax.tree.map(lambda leaf: leaf[0], engine.states()[1]).summary.chol)
    assert_allclose(chol[[0, 1, 3], :2], expected[:, :2], rtol=1e-8)
    assert_allclose(np.hypot(*chol[3, 2:]), expected[2, 2], rtol=1e-8)
    means = engine.snapshot()["mean"].to_pylist()
    assert [mean is None for mean in means] == [False, True, False, True, False]
    assert means[2] == pytest.approx(expected[2, 1] / expected[1, 1], rel=1e-8)
