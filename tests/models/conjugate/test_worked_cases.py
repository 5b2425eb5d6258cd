"""Answers that textbooks work by hand, and what each model says before it can know."""

import jax
import numpy as np
import pytest
from scipy import stats

import streambayes as sb
from streambayes.testing.laws import snapshot_values
from tests.reference.examples import EXAMPLES, every_example

WINGS = [1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08]


def known(state):
    """Which of a snapshot's numbers exist, besides the count."""
    report = snapshot_values(state)
    return {what for what, value in report.items() if not np.isnan(value).any()} - {"the count"}


def test_118_of_129():
    state = sb.update(sb.BetaBernoulli(), [1] * 118 + [0] * 11)
    assert (state.posterior().a, state.posterior().b) == (119, 12)
    assert (state.alpha, state.nu) == (119, 131)
    assert np.exp(snapshot_values(state)["the log evidence"]) == pytest.approx(
        2.891533e-18, abs=5e-25
    )


def test_2_of_10():
    posterior = sb.update(sb.BetaBinomial(), 2, trials=10).posterior()
    assert posterior.hpd(0.95) == pytest.approx((0.0405552, 0.4837237), abs=5e-8)
    assert posterior.interval(0.95) == pytest.approx((0.0602177, 0.5177559), abs=5e-8)


@pytest.mark.parametrize(("n", "total", "after"), [(111, 217, (219, 112)), (44, 66, (68, 45))])
def test_counts_add_to_the_shape_and_rows_to_the_rate(n, total, after):
    counts = np.bincount(np.arange(total) % n)
    posterior = sb.update(sb.GammaPoisson(shape=2, rate=1), counts).posterior()
    assert (posterior.shape, posterior.rate) == after


def test_wing_lengths():
    prior = sb.NormalInverseGamma(mean=1.9, kappa=1, variance=0.01, df=1)
    posterior = sb.update(prior, WINGS).posterior()
    assert posterior.loc == pytest.approx(1.814, rel=1e-14)
    assert (posterior.kappa, posterior.df) == (10, 10)


def test_the_count_rises_past_the_end_of_float32():
    assert sb.update(sb.BetaBernoulli(), np.ones(2**24 + 1, np.float32)).summary.count == 16777217


def test_the_default_normal_interval_is_students():
    interval = sb.update(sb.NormalInverseGamma(), WINGS).marginals()["mean"].interval()
    assert interval == pytest.approx(stats.ttest_1samp(WINGS, 0).confidence_interval(), rel=1e-13)


@pytest.mark.parametrize(
    "prior",
    [
        sb.BetaBernoulli(0, 0),
        sb.GammaPoisson(),
        sb.GammaExponential(),
        sb.DirichletCategorical(["a", "b", "c"], 0),
        sb.NormalKnownVariance(noise_sd=1),
        sb.NormalInverseGamma(),
        sb.NormalInverseGamma(mean=3),
        sb.NormalInverseGamma(variance=3, df=9),
        sb.LogNormal(),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_an_improper_prior_says_nothing(prior):
    assert known(prior) == set()


def test_each_normal_answer_appears_when_it_first_exists():
    first = {
        "the mean of 'mean'": 1,
        "the sd of 'mean'": 4,
        "the mean of 'variance'": 4,
        "the sd of 'variance'": 6,
    }
    first |= {f"the {e} end of '{p}'": 2 for e in ("lower", "upper") for p in ("mean", "variance")}
    for n in range(1, 8):
        state = sb.update(sb.NormalInverseGamma(), WINGS[:n])
        assert known(state) == {what for what, least in first.items() if n >= least}


def test_equal_values_give_a_mean_and_no_interval():
    state = sb.update(sb.NormalInverseGamma(), [0.1] * 9)
    assert known(state) == {"the mean of 'mean'"}
    assert snapshot_values(state)["the mean of 'mean'"] == 0.1


def test_waits_of_zero_give_no_rate():
    assert known(sb.update(sb.GammaExponential(), [0, 0])) == set()


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_no_default_depends_on_the_unit(factor):
    x = np.array(WINGS)

    def same(state, scaled, powers, shift=0):
        before, after = snapshot_values(state), snapshot_values(scaled)
        for name, power in powers.items():
            for part in ("mean", "sd", "lower end", "upper end"):
                what = f"the {part} of {name!r}"
                moved = shift if name == "mean" and part != "sd" else 0
                expected = before[what] * factor**power + moved
                assert after[what] == pytest.approx(expected, rel=1e-11, abs=0)

    def both(prior):
        return sb.update(prior, x), sb.update(prior, x * factor)

    same(*both(sb.NormalInverseGamma()), {"mean": 1, "variance": 2})
    same(*both(sb.LogNormal()), {"mean": 0, "variance": 0}, shift=np.log(factor))
    same(*both(sb.GammaExponential()), {"rate": -1})
    same(*(sb.update(sb.GammaPoisson(), 3, exposure=t) for t in (x, x * factor)), {"rate": -1})
    same(*(sb.update(sb.NormalKnownVariance(s), x * s) for s in (1, factor)), {"mean": 1})


def test_a_shift_moves_the_mean_and_leaves_the_variance():
    x = np.array([3, 1, 4, 1, 5, 9, 2, 6])
    near, far = (
        snapshot_values(sb.update(sb.NormalInverseGamma(), x + shift)) for shift in (0, 1e12)
    )
    assert far["the mean of 'mean'"] == near["the mean of 'mean'"] + 1e12
    for what in ("the sd of 'mean'", "the mean of 'variance'"):
        assert far[what] == pytest.approx(near[what], rel=1e-14)


@every_example
def test_alpha_and_nu_gain_each_events_statistic_and_weight(example):
    x = np.array(example.events["value"])
    statistic = {
        sb.DirichletCategorical: lambda: [(x == label).sum() for label in "abc"],
        sb.NormalInverseGamma: lambda: [x.sum(), (x**2).sum()],
        sb.LogNormal: lambda: [np.log(x).sum(), (np.log(x) ** 2).sum()],
    }.get(example.model, x.sum)()
    weight = sum(example.events.get("trials", example.events.get("exposure", [1] * len(x))))
    natural = jax.jit(lambda state: (state.alpha, state.nu))
    prior = example.proper_prior()
    (alpha, nu), (new_alpha, new_nu) = natural(prior), natural(sb.update(prior, example.events))
    np.testing.assert_allclose(np.subtract(new_alpha, alpha), statistic, rtol=1e-13)
    assert float(new_nu) - float(nu) == pytest.approx(weight, rel=1e-13)


def test_the_normal_prior_has_the_natural_form_where_df_is_kappa_plus_three():
    prior = sb.NormalInverseGamma(mean=1.5, kappa=2, variance=0.3, df=5)
    mean, variance = np.array([0.3, 1.1, 2.0]), np.array([0.2, 1.4, 0.7])
    w = np.stack([mean / variance, -0.5 / variance], axis=1)
    log_z = (mean**2 / variance + np.log(variance)) / 2
    log_jacobian = 3 * np.log(variance)
    density = jax.jit(lambda x: prior.posterior().log_prob(x))(np.stack([mean, variance], axis=1))
    form = w @ np.asarray(prior.alpha) - float(prior.nu) * log_z
    assert np.ptp(np.asarray(density) + log_jacobian - form) < 1e-13


def test_the_parameters_have_the_names_in_the_manual():
    names = [list(example.default_prior().marginals()) for example in EXAMPLES]
    both = ["mean", "variance"]
    assert names == [["p"], ["p"], ["rate"], ["rate"], [("a", "b", "c")], ["mean"], both, both]
