"""The square-root regressions, against the textbook posterior of a linear model."""

import jax
import numpy as np
import pytest

from streambayes.models.autoregression.bank import Bank, Row

pytestmark = pytest.mark.usefixtures("quick_compiling")


@jax.numpy_rank_promotion("allow")
def test_the_posterior_is_that_of_weighted_least_squares_with_the_prior():
    random = np.random.default_rng(0)
    designs = random.normal(size=(60, 4)) * [1, 10, 1e3, 1e-3]
    designs[:, 1] += 1e4 * designs[:, 0]
    values = designs @ [0.3, -0.2, 0.1, 5] + random.normal(size=60)
    means, variances = np.array([0.1, 0, 0, 0]), np.array([1, 2, 3, 1e4])

    def learn(bank, event):
        design, value = event
        error = value - design @ bank.coefficients
        row = Row(bank.project(design[:, None]), error, 1.0, 0.0, error, 0.0)
        # The noise is held at 1, as the textbook's is.
        held = bank.replace(fit=bank.fit._replace(noise=np.ones(1), rows=np.full(1, 1e15)))
        return held.learn(row, np.inf, np.False_), None

    bank, _ = jax.lax.scan(learn, Bank.start(means, variances, 1), (designs, values))
    stacked = np.vstack([designs, np.diag(variances**-0.5)])
    inverse = np.linalg.pinv(stacked)
    expected = inverse @ np.append(values, means * variances**-0.5)
    np.testing.assert_allclose(bank.coefficients[:, 0], expected, rtol=1e-7)
    found = jax.jit(lambda bank, x: bank.variance(bank.project(x)))(bank, designs[:1].T)
    np.testing.assert_allclose(found, ((designs[0] @ inverse) ** 2).sum(), rtol=1e-7)
