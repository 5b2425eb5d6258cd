"""The distribution of a counted rate, against SciPy's gamma."""

import jax
import numpy as np
import pytest
from scipy import stats

from streambayes.distributions.continuous.counted_rate import CountedRate


def test_from_one_event_on_it_is_the_posterior_under_jeffreys_prior():
    counts = np.array([1, 2.5, 400])
    rate, gamma = CountedRate.of(counts, 8.0), stats.gamma(counts + 0.5, scale=1 / 8)
    np.testing.assert_allclose(rate.interval(0.9), gamma.interval(0.9))
    np.testing.assert_allclose(rate.cdf(counts / 7), gamma.cdf(counts / 7))
    np.testing.assert_allclose(rate.log_prob(counts / 7), gamma.logpdf(counts / 7))
    np.testing.assert_allclose(rate.mean(), counts / 8)


def test_the_interval_holds_the_estimate_and_narrows_as_the_events_fade():
    rate = CountedRate.of(np.append(0, np.geomspace(1e-9, 5, 60)), 2.0)
    for lower, upper in (rate.interval(0.95), rate.hpd(0.95)):
        assert np.all((lower <= rate.mean()) & (rate.mean() < upper))
        assert np.all(np.diff(upper) > 0)
    assert rate.interval(0.95)[1][0] == pytest.approx(3 / 2, rel=0.01)
    np.testing.assert_allclose(rate.cdf(upper) - rate.cdf(lower - 1e-12), 0.95, atol=1e-6)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_draws_follow_the_cdf_even_at_zero():
    rate = CountedRate.of(0.25, 2.0)
    draws = np.asarray(rate.sample(jax.random.key(0), (20_000,)))
    for x in (-0.1, 0, 0.3, 1.5):
        assert np.mean(draws <= x) == pytest.approx(rate.cdf(x), abs=0.01)
