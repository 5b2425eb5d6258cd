"""Pooling on the host, where nothing is compiled."""

import numpy as np
import pytest
from scipy import special, stats

from streambayes.distributions.continuous.beta import Beta
from streambayes.distributions.continuous.gamma import Gamma, InverseGamma
from streambayes.distributions.continuous.student import Student
from streambayes.distributions.mixtures.mixture import Mixture
from streambayes.distributions.normal import Normal
from streambayes.models.pooling import learning
from streambayes.models.pooling.families import (
    BetaHierarchy,
    GammaHierarchy,
    NormalHierarchy,
    NormalInverseGammaHierarchy,
)
from streambayes.models.pooling.learning import Z_SCORES, learn_priors
from tests.reference.calibration import assert_uniform

MEDIAN = len(Z_SCORES) // 2
FULL = [pytest.mark.slow, pytest.mark.exhaustive]


def learned(kind, size, level, scatter=0.0):
    """Arrays are groups × keys."""
    parts = np.broadcast_arrays(1.0, size, level, scatter, 1.0)
    groups, keys = np.atleast_2d(parts[0]).shape
    hierarchy = kind(*(part.ravel().astype(float) for part in parts))
    return learn_priors(hierarchy, np.arange(groups).repeat(keys), groups)


def posteriors(found, family, step=1):
    weights, is_posterior, *prior = np.moveaxis(found.priors[found.prior_of_key[::step]], -1, 0)
    assert is_posterior.all()
    return Mixture(weights, family(*prior))


def beta_prior(mean, root):
    """From the two numbers that the hyperprior takes as uniform."""
    return (root**-2 - 1) / 4 / (1 - mean), (root**-2 - 1) / 4 / mean


def of_mean(mean, kappa, variance, df):
    return Student(mean, np.sqrt(variance / kappa), df)


def of_variance(mean, kappa, variance, df):
    return InverseGamma(df / 2, df * variance / 2)


def test_the_rat_tumours_agree_with_a_fine_grid(reference_data):
    y, n = np.loadtxt(reference_data / "classic/rat_tumours.csv", delimiter=",", skiprows=1).T
    found = learned(BetaHierarchy, n, y / n)
    mean, root = np.meshgrid(np.linspace(0.08, 0.24, 80), np.linspace(0.07, 0.65, 120))
    a, b = beta_prior(mean.ravel(), root.ravel())
    weights = special.softmax(stats.betabinom.logpmf(y[:, None], n[:, None], a, b).sum(0))
    medians = [np.quantile(x, 0.5, weights=weights, method="inverted_cdf") for x in (a, b)]
    np.testing.assert_allclose(found.quantiles[0, :, MEDIAN], medians, rtol=0.01)
    np.testing.assert_allclose(found.quantiles[0, :, MEDIAN], [2.342, 14.115], rtol=0.05)
    for ends, tail in zip(posteriors(found, Beta).interval(0.95), (0.025, 0.975), strict=True):
        reached = special.betainc(a + y[::10, None], b + (n - y)[::10, None], ends[::10, None])
        np.testing.assert_allclose(reached @ weights, tail, atol=0.001)


@pytest.mark.parametrize("worlds", [200, pytest.param(3000, marks=FULL)])
def test_eight_chances_are_calibrated(worlds):
    random = np.random.default_rng(0)
    mean, root = random.random((2, worlds, 1))
    p = random.beta(*beta_prior(mean, root), (worlds, 8))
    n = random.choice([3, 10, 100], p.shape)
    found = posteriors(learned(BetaHierarchy, n, random.binomial(n, p) / n), Beta, step=8)
    # A chance that rounds to 0 or 1 may be anywhere among those that do.
    low, high = np.clip(p[:, 0], 1e-200, 1 - 1e-12), p[:, 0]
    edge = found.cdf(low)
    luck = random.random(worlds)
    assert_uniform(np.select([high < low, high > low], [edge * luck, 1 - (1 - edge) * luck], edge))


@pytest.mark.parametrize("worlds", [150, pytest.param(2000, marks=FULL)])
def test_eight_rates_are_calibrated(worlds):
    random = np.random.default_rng(1)
    shape = random.uniform(0, 0.95, (worlds, 1)) ** -2 - 1
    rate, exposure = random.gamma(shape, 5 / shape, (worlds, 8)), random.gamma(2, size=(worlds, 8))
    found = learned(GammaHierarchy, exposure, random.poisson(rate * exposure) / exposure)
    assert_uniform(posteriors(found, Gamma, step=8).cdf(rate[:, 0]))


@pytest.mark.parametrize("worlds", [100, pytest.param(2000, marks=FULL)])
def test_eight_means_and_variances_are_calibrated(worlds):
    random = np.random.default_rng(2)
    df = random.uniform(0, 0.7, (worlds, 1)) ** -2 - 1
    spread = np.sinh(random.uniform(0, 4, (worlds, 1)))
    variance, n = df / random.chisquare(df, (worlds, 8)), random.choice([3, 10, 30], (worlds, 8))
    mean = random.normal(0, spread * np.sqrt(variance))
    seen = random.normal(mean, np.sqrt(variance / n)), variance * random.chisquare(n - 1) / n
    found = learned(NormalInverseGammaHierarchy, n, *seen)
    assert_uniform(posteriors(found, of_mean, step=8).cdf(mean[:, 0]))
    assert_uniform(posteriors(found, of_variance, step=8).cdf(variance[:, 0]))


@pytest.mark.parametrize("spread", [0, 0.5, 100])
def test_intervals_cover_with_eight_keys_whatever_their_spread(spread):
    random = np.random.default_rng(3)
    mean, size = random.normal(0, spread, (100, 8)), random.choice([1, 4, 20], (100, 8))
    found = learned(NormalHierarchy, size, random.normal(mean, size**-0.5))
    assert (abs(posteriors(found, Normal).cdf(mean.ravel()) - 0.5) < 0.475).mean() > 0.92


def test_the_stand_ins_of_a_large_group_give_the_same_prior(monkeypatch):
    random = np.random.default_rng(4)
    exposure = random.uniform(1, 3, 3000)
    level = random.poisson(exposure * random.gamma(4, 0.5, 3000)) / exposure
    thinned = learned(GammaHierarchy, exposure, level).quantiles[0]
    monkeypatch.setattr(learning, "compress_keys", lambda keys: (keys, np.ones_like(keys.size)))
    whole = learned(GammaHierarchy, exposure, level).quantiles[0]
    sds = whole[:, MEDIAN + 4] - whole[:, MEDIAN]
    assert (0.25 * sds > abs(thinned - whole)[:, 4:-4].T).all()


@pytest.mark.parametrize("keys", [2, 8, 1000])
@pytest.mark.parametrize("size", [3, 1e10])
def test_identical_keys_and_all_zeros_are_ordinary(keys, size):
    for kind, level in (
        (BetaHierarchy, 0),
        (BetaHierarchy, 1),
        (BetaHierarchy, 1 / 3),
        (GammaHierarchy, 0),
        (GammaHierarchy, 2),
    ):
        found = learned(kind, np.full(keys, size), level)
        assert (found.priors[found.prior_of_key][..., 2:] > 0).all()
        assert np.isfinite(found.quantiles).all()
    found = learned(NormalInverseGammaHierarchy, np.full(keys, size), 7, 2)
    np.testing.assert_allclose(found.priors[found.prior_of_key][..., 2], 7, atol=0.1)


@pytest.mark.parametrize("keys", [100, 257, 4000])
@pytest.mark.parametrize("events", [0, 2])
def test_a_rare_event_is_not_taken_for_impossible(keys, events):
    seen = (np.arange(keys) >= keys - events) * 1.0
    # The chance that all keys might share, past which so few events would be a surprise.
    most = stats.gamma(events + 1).ppf(0.95) / (50 * keys)
    for kind, family in ((BetaHierarchy, Beta), (GammaHierarchy, Gamma)):
        found = learned(kind, 50, seen / 50)
        weights, is_posterior, first, second = found.priors[found.prior_of_key[0]].T
        upper = Mixture(weights, family(first, second + 50 * (1 - is_posterior))).quantile(0.975)
        assert most / 2 < upper < 10 * most


def test_a_key_with_one_value_gets_an_interval_on_the_scale_of_the_data():
    found = learned(NormalInverseGammaHierarchy, [2, 1], [-1, 0.6], [0.02, 0])
    mean = posteriors(found, of_mean)
    assert (mean.quantile(0.975) - mean.quantile(0.025) < 20).all()


@pytest.mark.parametrize("keys", [30, 2000])
def test_keys_whose_values_tie_do_not_teach_a_variance_of_zero(keys):
    random = np.random.default_rng(6)
    values = (random.random((keys, 3)) < 0.2) * 1.0
    variance = learned(NormalInverseGammaHierarchy, 3, values.mean(1), values.var(1)).quantiles[
        0, 2, MEDIAN
    ]
    assert 0.01 < variance < 0.3


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_nothing_depends_on_the_unit(unit):
    size, level, scatter = np.random.default_rng(5).gamma(3, size=(3, 8))
    for family, plain, scaled in (
        (Gamma, (GammaHierarchy, size, level), (GammaHierarchy, size / unit, level * unit)),
        (Normal, (NormalHierarchy, size, level), (NormalHierarchy, size / unit**2, level * unit)),
        (
            of_mean,
            (NormalInverseGammaHierarchy, size, level, scatter),
            (NormalInverseGammaHierarchy, size, level * unit, scatter * unit**2),
        ),
    ):
        ends = [np.array(posteriors(learned(*each), family).interval()) for each in (plain, scaled)]
        np.testing.assert_allclose(ends[1] / unit, ends[0], rtol=1e-7)
