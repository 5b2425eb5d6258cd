import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from streambayes.distributions.continuous.correlation import Correlation

pytestmark = pytest.mark.usefixtures("quick_compiling")

R = np.array([0.3, -0.6, 0.9, -0.999, 0.5, 0.05])
DF = np.array([1, 2, 2.5, 9, 100, 1e4])
OURS = Correlation(np.arctanh(R), DF)


def density(rho, r, df):
    """Hotelling's form, with a hypergeometric function where ours has an integral."""
    nu = df + 1
    constant = np.log(df / np.sqrt(2 * np.pi) / special.poch(nu, 0.5))
    powers = nu / 2 * np.log1p(-r * r) + (nu - 3) / 2 * np.log1p(-rho * rho)
    x, k = (1 + r * rho) / 2, np.arange(30)
    # SciPy's function overflows for a large third argument, where its series is quick.
    terms = np.cumprod((k + 0.5) ** 2 * x / (k + nu + 0.5) / (k + 1))
    series = special.hyp2f1(0.5, 0.5, nu + 0.5, x) if df < 50 else 1 + terms.sum()
    return np.exp(constant + powers + (0.5 - nu) * np.log1p(-r * rho)) * series


def integral(r, df, low=-1, high=1, of=lambda rho: 1):
    def in_angle(t):
        return of(np.sin(t)) * density(np.sin(t), r, df) * np.cos(t)

    ends = np.arcsin([low, high])
    return integrate.quad(in_angle, *ends, points=[np.clip(np.arcsin(r), *ends)], epsabs=0)[0]


@pytest.fixture(scope="module")
def answers():
    def ask(d):
        return d.mean(), d.sd(), d.mode(), d.log_prob(R * 0.99), d.sample(jax.random.key(0), (500,))

    found = *jax.jit(ask)(OURS), OURS.quantile(1e-3), *OURS.interval(0.9), *OURS.hpd(0.9)
    return [np.asarray(part).T for part in found]


@pytest.mark.parametrize("row", range(len(R)))
def test_every_answer_agrees_with_hotellings_density(answers, row):
    mean, sd, mode, log_prob, draws, low, lower, upper, start, stop = (a[row] for a in answers)
    r, df = R[row], DF[row]
    assert_allclose(log_prob, np.log(density(r * 0.99, r, df)), atol=1e-8)
    assert_allclose(mean, integral(r, df, of=lambda rho: rho), rtol=1e-7)
    assert_allclose(sd**2, integral(r, df, of=lambda rho: (rho - mean) ** 2), rtol=1e-6)
    masses = [
        integral(r, df, *ends) for ends in [(-1, low), (-1, lower), (upper, 1), (start, stop)]
    ]
    assert_allclose(masses, [1e-3, 0.05, 0.05, 0.9], rtol=1e-7)
    assert stats.kstest(draws, Correlation(np.arctanh(r), df).cdf).pvalue > 1e-3
    assert stop - start < upper - lower
    if df > 2:
        assert_allclose(density(start, r, df), density(stop, r, df), rtol=1e-7)
        near = [density(mode + step * sd, r, df) for step in (-1e-3, 0, 1e-3)]
        assert np.argmax(near) == 1
    else:
        assert np.sign(r) in (start, stop)


def test_a_billion_events_give_fishers_normal_approximation():
    expected = np.tanh(stats.norm(1, 1e9**-0.5).interval(0.95))
    assert_allclose(Correlation(1, 1e9).interval(), expected, atol=1e-9, rtol=0)


def test_the_ends_of_the_range():
    ours = Correlation(0.5, 4)
    assert ours.cdf([-2, -1, 1, 2]).tolist() == [0, 0, 1, 1]
    assert ours.quantile([0, 1]).tolist() == [-1, 1]
    assert np.isnan(Correlation([np.inf, 0], [3, 0]).hpd()).all()
