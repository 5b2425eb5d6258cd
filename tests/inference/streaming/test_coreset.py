import jax
import numpy as np
import pytest

from streambayes.inference.streaming.coreset import coreset_size, recombine

RANDOM = np.random.default_rng(0)
X, WEIGHTS = RANDOM.normal(size=100), RANDOM.exponential(size=100)
POWERS = np.arange(12)[:, None]
VALUES = {
    "independent": RANDOM.normal(size=(12, 100)),
    "nearly dependent": np.exp(POWERS * X / 100),
    "two kinds of row": (1.0 + (X > 0)) ** POWERS,
    "one kind of row": np.ones((12, 100)),
    "zeros": X**POWERS * (POWERS % 3 == 0),
    "wild": np.exp(POWERS * X * 5),
}
_recombine = jax.jit(recombine)


@pytest.mark.usefixtures("quick_compiling")
@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS**40, WEIGHTS * (X > 1.5), 0 * WEIGHTS])
@pytest.mark.parametrize("kind", VALUES)
def test_a_few_positive_weights_keep_every_sum(kind, weights):
    values = VALUES[kind]
    found = np.asarray(_recombine(values, weights))
    assert (found >= 0).all()
    assert (found > 0).sum() <= len(values)
    assert (abs(values @ (found - weights)) <= 1e-11 * abs(values) @ weights).all()


@pytest.mark.parametrize(
    ("parameters", "keep", "size"),
    [(11, 256, 256), (12, 256, 0), (1, 63, 0), (1, 65, 64), (24, 10_000, 1024), (25, 10_000, 0)],
)
def test_the_limits_are_those_of_the_manual(parameters, keep, size):
    assert coreset_size(parameters, keep) == size
