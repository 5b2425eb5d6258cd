"""Quantiles, against NumPy's of the whole sample and the true ones of known distributions."""

import numpy as np
import pytest
from scipy import stats

import streambayes as sb
from streambayes.testing import check_model

LEVELS = [0.5, 0.9, 0.99]


def estimate(x, **options):
    """The mean and the two ends, each as keys × quantiles, with a key for each row of `x`."""
    x = np.atleast_2d(x)
    engine, keys = sb.Engine("quantiles", value="x", by="k", **options), np.indices(x.shape)
    engine.update({"k": keys[0].ravel(), "x": x.ravel(), "t": keys[1].ravel()})
    snapshot = engine.snapshot()
    return [snapshot[name].to_numpy().reshape(len(x), -1) for name in ("mean", "lower", "upper")]


@pytest.mark.slow
def test_it_keeps_the_laws():
    values = np.random.default_rng(0).lognormal(size=200)
    assert "merge" in check_model(sb.Quantiles([0.25, 0.5], bins=32), values)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.standard_cauchy((20, 240)),
        lambda rng: rng.poisson(7, (20, 5000)) - 9.99,
        lambda rng: rng.choice([0.0, -0.0, 1e-100, -1e100, 0.1], (20, 777)),
    ],
)
def test_few_distinct_values_give_numpys_quantiles_exactly(draw):
    x = draw(np.random.default_rng(1))
    np.testing.assert_allclose(estimate(x)[0], np.quantile(x, LEVELS, axis=1).T, rtol=1e-9)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.lognormal(0, 1.5, n),
        lambda rng, n: -1e-30 * rng.exponential(size=n),
        lambda rng, n: (rng.random(n) < 0.3) * rng.gamma(2, 50, n),
        lambda rng, n: np.append(rng.gamma(3, 20, n - 3), [1e30, -1e30, 1e-300]),
        lambda rng, n: np.round(rng.lognormal(4, 1, n)),
        lambda rng, n: np.sort(rng.uniform(5, 7, n)),
    ],
)
def test_many_values_give_quantiles_within_a_percent(draw):
    x = draw(np.random.default_rng(2), 100_000)
    np.testing.assert_allclose(estimate(x)[0][0], np.quantile(x, LEVELS), rtol=0.01)


def test_a_narrow_spread_far_from_zero_keeps_its_detail():
    x = np.random.default_rng(3).normal(size=50_000)
    np.testing.assert_allclose(estimate(1e9 + x)[0][0] - 1e9, np.quantile(x, LEVELS), atol=0.01)


@pytest.mark.parametrize("size", [30, 1000])
def test_intervals_cover_the_true_quantiles(size):
    law = stats.lognorm(1.5)
    _, lower, upper = estimate(law.rvs((2000, size), random_state=4))
    covered = (~(lower > law.ppf(LEVELS)) & ~(upper < law.ppf(LEVELS))).mean(0)
    is_bounded = ~np.isnan(upper).any(0)
    assert (covered >= 0.93).all()
    assert (covered[is_bounded] <= 0.98).all()


@pytest.mark.parametrize("scale", [1, 100])
def test_intervals_of_many_rounded_values_hold_the_true_quantile(scale):
    rng = np.random.default_rng(5)
    law = stats.nbinom(4, 4 / (4 + rng.uniform(150, 900, (40, 1))))
    _, lower, upper = estimate(law.rvs((40, 100_000), random_state=rng) / scale)
    truth = law.ppf(LEVELS) / scale
    assert ((lower <= truth) & (truth <= upper)).mean() >= 0.93


@pytest.mark.parametrize("timeout", [3000, 5000, 7777.7])
def test_a_quantile_at_a_timeout_is_the_timeout(timeout):
    x = np.minimum(np.random.default_rng(6).lognormal(6, 1.5, 100_000), timeout)
    mean, lower, upper = (each[0, 2] for each in estimate(x))
    assert mean == pytest.approx(timeout, rel=0.01)
    assert lower <= mean <= upper == timeout


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, n: rng.beta(0.02, 1, n),
        lambda rng, n: np.where(rng.random(n) < 0.2, 9.99, rng.lognormal(2.3, 2, n)),
    ],
)
def test_an_interval_takes_in_the_whole_of_an_uneven_bin(draw):
    x = draw(np.random.default_rng(7), 100_000)
    (_, lower, upper), exact = estimate(x), np.quantile(x, LEVELS)
    assert ((lower <= exact) & (exact <= upper)).all()


def test_an_end_that_the_sample_cannot_bound_is_null():
    # All of n values fall below p99 with the chance 0.99ⁿ, which is 2.5% at n = 367.
    for size, is_null in ((350, True), (385, False)):
        mean, lower, upper = estimate(np.arange(size), quantiles=[0.01, 0.99])
        assert np.isnan([lower[0, 0], upper[0, 1]]).tolist() == [is_null, is_null]
        assert lower[0, 1] < mean[0, 1]


def test_it_forgets_and_has_windows():
    x = np.append(np.linspace(0, 1, 5000), 100 + np.arange(5000) % 11)
    assert estimate(x, time="t", half_life=200, quantiles=[0.5])[0] == pytest.approx(105, rel=0.01)
    medians = estimate(x, time="t", window=5000, slide=2500, quantiles=[0.5])[0][0]
    expected = [np.median(x[max(start, 0) : start + 5000]) for start in range(-2500, 10000, 2500)]
    np.testing.assert_allclose(medians, expected, rtol=0.01)


def test_parameters_are_named_by_their_percent_and_a_percent_is_refused():
    assert sb.Quantiles([0.07, 0.999]).parameters == ("p7", "p99.9")
    with pytest.raises(sb.UsageError, match="above 0 and below 1"):
        sb.Quantiles([50, 99])
    with pytest.raises(sb.UsageError, match="each once"):
        sb.Quantiles([0.5, 0.5])
