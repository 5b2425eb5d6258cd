import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

from streambayes.distributions.mixtures.student import MultivariateStudentMixture, StudentMixture

pytestmark = pytest.mark.usefixtures("quick_compiling")

WEIGHTS, DF = np.array([0.7, 0.3]), 6
LOC = np.array([[0.0, 1], [1.5, 0]])
CHOL = np.array([[[1, 0], [0.5, 1]], [[2, 0], [-1, 0.8]]])


def test_a_mixture_has_the_tails_and_intervals_of_its_parts():
    mixture, parts = StudentMixture(WEIGHTS, [0, 1.5], [1, 2], DF), stats.t(DF, [0, 1.5], [1, 2])
    for p in (1e-12, 0.3, 0.975):
        assert WEIGHTS @ parts.cdf(mixture.quantile(p)) == pytest.approx(p, rel=1e-9)
    lower, upper = mixture.hpd(0.9)
    assert WEIGHTS @ (parts.cdf(upper) - parts.cdf(lower)) == pytest.approx(0.9)
    assert WEIGHTS @ parts.pdf(lower) == pytest.approx(WEIGHTS @ parts.pdf(upper))
    density, mode = jax.jit(lambda m: (m.log_prob(0.4), m.mode()))(mixture)
    assert np.exp(density) == pytest.approx(WEIGHTS @ parts.pdf(0.4))
    peak = optimize.minimize_scalar(lambda x: -WEIGHTS @ parts.pdf(x)).x
    assert mode == pytest.approx(peak, abs=1e-6)


@pytest.mark.slow
def test_a_joint_mixture_has_the_density_peak_and_draws_of_its_parts():
    def density(x):
        parts = (stats.multivariate_t(m, c @ c.T, DF) for m, c in zip(LOC, CHOL, strict=True))
        return WEIGHTS @ [part.pdf(x) for part in parts]

    @jax.jit
    def answers(joint):
        return (
            joint.log_prob(LOC),
            joint.mode(),
            joint.sd(),
            joint.sample(jax.random.key(0), (9999,)),
        )

    log_prob, mode, sd, draws = answers(MultivariateStudentMixture(WEIGHTS, LOC, CHOL, DF))
    assert_allclose(np.exp(log_prob), density(LOC))
    assert_allclose(
        mode, optimize.fmin(lambda x: -density(x), LOC[0], xtol=1e-8, disp=0), atol=1e-6
    )
    assert_allclose(np.mean(np.array(draws), 0), WEIGHTS @ LOC, atol=0.06)
    assert_allclose(np.std(np.array(draws), 0), sd, rtol=0.04)
