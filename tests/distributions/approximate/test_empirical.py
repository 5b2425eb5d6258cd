import jax
import numpy as np

from streambayes.distributions.approximate.empirical import EmpiricalJoint

POINTS = np.random.default_rng(0).gamma(2, size=(101, 3))


def test_joint_draws_keep_their_vectors_whole():
    drawn = np.asarray(EmpiricalJoint(POINTS).sample(jax.random.key(0), (5,)))
    assert {*map(tuple, drawn)} <= {*map(tuple, POINTS)}
    np.testing.assert_allclose(EmpiricalJoint(POINTS).cov(), np.cov(POINTS.T))


def test_joint_draws_answer_for_each_entry():
    expected = np.quantile(POINTS, [0.05, 0.95], axis=0, method="inverted_cdf")
    np.testing.assert_array_equal(EmpiricalJoint(POINTS).interval(0.9), expected)
