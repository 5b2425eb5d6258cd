import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import streambayes as sb
from streambayes.distributions.multivariate.dirichlet import Dirichlet
from streambayes.distributions.multivariate.normal_inverse_gamma import NormalInverseChiSquared

pytestmark = pytest.mark.usefixtures("quick_compiling")

SHARES = np.array([2, 3.5, 9])


@pytest.mark.parametrize(
    ("ours", "logpdf", "marginals", "mode"),
    [
        (
            Dirichlet([SHARES, [0, 1, 1]]),
            stats.dirichlet(SHARES).logpdf,
            [stats.beta(share, SHARES.sum() - share) for share in SHARES],
            (SHARES - 1) / (SHARES.sum() - 3),
        ),
        (
            NormalInverseChiSquared(loc=[1, np.nan], kappa=[4, 0], variance=2, df=7),
            lambda x: stats.normal_inverse_gamma(1, 4, 3.5, 7).logpdf(*x),
            [stats.t(7, 1, np.sqrt(2 / 4)), stats.invgamma(3.5, scale=7)],
            [1, 7 / (3.5 + 1.5)],
        ),
    ],
    ids=["dirichlet", "normal"],
)
def test_a_proper_and_an_improper_joint_side_by_side(ours, logpdf, marginals, mode):
    @jax.jit
    def ask(d):
        draws = d.sample(jax.random.key(0), (2000,))
        return draws, d.log_prob(draws[:5, :1]), d.mean(), d.sd(), d.mode()

    draws, density, *moments = map(np.asarray, ask(ours))
    found = np.array([*moments, ours.quantile(0.3), *ours.interval(0.9), *ours.hpd(0.9)])
    expected = [[m.mean(), m.std(), 0, m.ppf(0.3), *m.interval(0.9)] for m in marginals]
    expected = np.transpose(expected)
    expected[2] = mode
    assert_allclose(found[:6, 0], expected, rtol=1e-12)
    assert_allclose(density[:, 0], logpdf(draws[:5, 0].T), rtol=1e-12)
    for marginal, column, lower, upper in zip(marginals, draws[:, 0].T, *found[6:, 0], strict=True):
        assert stats.kstest(column, marginal.cdf).pvalue > 1e-3
        assert marginal.pdf(lower) == pytest.approx(marginal.pdf(upper), rel=1e-10)
    assert all(np.isnan(answer[:, 1]).all() for answer in (found, draws, density))


def test_a_dirichlet_on_the_edge_of_the_simplex_and_off_it():
    points = np.array([[0, 0.25, 0.75], [0.5, 0, 0.5], [0.5, 0.5, 0.5], [-0.5, 0.5, 1]])
    density = jax.jit(Dirichlet.log_prob)(Dirichlet([1, 2, 3]), points)
    assert_allclose(np.exp(density), [60 * 0.25 * 0.75**2, 0, 0, 0], rtol=1e-13)


@pytest.mark.parametrize("ours", [Dirichlet([1, 2]), NormalInverseChiSquared(0, 1, 1, 1)])
def test_a_point_of_the_wrong_length_is_refused(ours):
    with pytest.raises(sb.UsageError, match="last axis"):
        ours.log_prob([0.2, 0.3, 0.5])
