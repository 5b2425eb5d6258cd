"""The closed-form catalogue: its laws, its textbook answers, and its defaults."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import streambayes as sb
from streambayes.models.named_priors import build_prior
from streambayes.testing import check_model
from streambayes.testing.laws import snapshot_values
from tests.reference import closed_forms
from tests.reference.closed_forms import CASES, SIZES, every_case

pytestmark = pytest.mark.usefixtures("quick_compiling")


def headline(state):
    """The log evidence, and the first parameter's mean and sd."""
    found = snapshot_values(state)
    name = repr(next(iter(state.marginals())))
    parts = "the log evidence", f"the mean of {name}", f"the sd of {name}"
    return [np.ravel(found[part])[0] for part in parts]


@pytest.mark.slow
@every_case
def test_every_model_keeps_every_law(case):
    assert {"merge", "evidence", "bayes", "coverage"} <= set(check_model(case.proper_prior()))


@every_case
def test_the_textbook_holds_from_five_events_to_ten_billion(case):
    state = sb.update(case.proper_prior(), case.events)
    for doublings in range(33):
        if doublings % 8 == 0:
            assert_allclose(headline(state), case.exact(2**doublings), rtol=1e-11)
        state = sb.merge(state, state)


@every_case
def test_the_name_and_settings_find_the_class(case):
    assert type(build_prior(case.model.name, case.prior, **case.settings)) is case.model


@pytest.mark.parametrize(
    ("prior", "powers"),
    [
        (lambda unit: sb.NormalKnownMean(7 * unit), {"variance": 2}),
        (lambda unit: sb.GammaKnownShape(known_shape=2.3), {"rate": -1}),
        (lambda unit: sb.WeibullKnownShape(known_shape=40), {"scale": 1}),
        (lambda unit: sb.Rayleigh(), {"scale": 1}),
        (lambda unit: sb.ParetoUniform(), {"bound": 1}),
        (lambda unit: sb.GammaPareto(known_minimum=2 * unit), {"index": 0}),
        (lambda unit: sb.HurdleLogNormal(), {"p": 0, "variance": 0, "median": 1}),
    ],
)
def test_a_default_prior_moves_with_the_unit_and_has_no_evidence(prior, powers):
    plain, scaled = (snapshot_values(sb.update(prior(u), u * np.array(SIZES))) for u in (1, 1e100))
    assert np.isnan([plain["the log evidence"], scaled["the log evidence"]]).all()
    for name, power in powers.items():
        for end in (f"the lower end of {name!r}", f"the upper end of {name!r}"):
            assert scaled[end] == pytest.approx(plain[end] * 1e100**power, rel=1e-11)
        assert np.isnan(snapshot_values(prior(1))[f"the upper end of {name!r}"]) == (name != "p")


@pytest.mark.parametrize("unit", [1e-130, 1e130])
def test_a_weibull_holds_where_the_powers_of_its_values_overflow(unit):
    events = {"value": [unit * x for x in SIZES], "censored": [0, 1, 0, 0, 0]}
    prior = {"known_shape": 50, "scale": 60 * unit, "weight": 2}
    expected = np.array(closed_forms.weibull(1, **events, **prior), dtype=float)
    assert_allclose(headline(sb.update(sb.WeibullKnownShape(**prior), events)), expected, 1e-11)


def test_the_evidence_of_a_huge_gamma_shape_keeps_its_digits():
    prior = {"known_shape": 1e10, "shape": 2, "rate": 2e-10}
    x = np.random.default_rng(0).gamma(1e10, 1e-10, 12)
    expected = np.array(closed_forms.gamma(1, x, **prior), dtype=float)
    assert_allclose(headline(sb.update(sb.GammaKnownShape(**prior), x)), expected, rtol=1e-10)


def test_the_likelihoods_are_scipys():
    expected = {
        sb.BetaGeometric: (0.3, 4, stats.geom(0.3, loc=-1).logpmf(4)),
        sb.BetaNegativeBinomial: (0.3, 4, stats.nbinom(2.3, 0.3).logpmf(4)),
        sb.WeibullKnownShape: (3.0, 4, stats.weibull_min(1.7, scale=3).logpdf(4)),
        sb.Rayleigh: (3.0, 4, stats.rayleigh(scale=3).logpdf(4)),
        sb.GammaPareto: (3.0, 4, stats.pareto(3, scale=2).logpdf(4)),
    }
    priors = {case.model: case.proper_prior() for case in CASES}
    for model, (point, x, value) in expected.items():
        found = jax.jit(model.log_likelihood)(priors[model], point, x)
        assert float(found) == pytest.approx(value, rel=1e-13)


def test_censoring_recovers_the_truth_that_ignoring_it_misses():
    lives = 50 * np.random.default_rng(0).weibull(1.7, 4000)
    prior, seen = sb.WeibullKnownShape(known_shape=1.7), np.minimum(lives, 40)
    marked = snapshot_values(sb.update(prior, seen, censored=lives > 40))
    assert marked["the lower end of 'scale'"] < 50 < marked["the upper end of 'scale'"]
    assert snapshot_values(sb.update(prior, seen))["the upper end of 'scale'"] < 40


@pytest.mark.parametrize(
    ("prior", "events"),
    [
        (sb.GammaExponential(), {"value": [3, 4], "censored": 1}),
        (sb.WeibullKnownShape(known_shape=2), {"value": [3, 4], "censored": 1}),
        (sb.GammaPareto(known_minimum=2), [2, 2]),
        (sb.ParetoUniform(), [0, 0]),
        (sb.NormalKnownMean(3), [3, 3]),
    ],
)
def test_events_that_leave_the_posterior_improper_give_nothing(prior, events):
    found = snapshot_values(sb.update(prior, events))
    assert {what for what, value in found.items() if not np.isnan(value)} == {"the count"}


def test_a_hurdle_reports_its_chance_before_any_amount_and_never_a_mean_of_its_median():
    zeros = snapshot_values(sb.update(sb.HurdleLogNormal(), [0, 0, 0]))
    assert zeros["the mean of 'p'"] == pytest.approx(0.2)
    assert np.isnan(zeros["the upper end of 'median'"])

    found, logs = snapshot_values(sb.update(sb.HurdleLogNormal(), [0, *SIZES, 0])), np.log(SIZES)
    ends = found["the lower end of 'median'"], found["the upper end of 'median'"]
    assert_allclose(np.log(ends), stats.t(4, logs.mean(), stats.sem(logs)).interval(0.95))
    assert np.isnan([found["the mean of 'median'"], found["the sd of 'median'"]]).all()


def test_natural_parameters_add_the_statistics_and_the_count():
    x = np.array(SIZES)
    for prior, statistic in [
        (sb.NormalKnownMean(7.5, variance=2, df=3), (x - 7.5) ** 2),
        (sb.GammaKnownShape(2, 3, known_shape=2.3), x),
        (sb.WeibullKnownShape(2, 3, known_shape=1.7), x**1.7),
        (sb.Rayleigh(2, 3), x**2 / 2),
        (sb.GammaPareto(2, 3, known_minimum=2), np.log(x / 2)),
    ]:
        gain = jax.jit(lambda new, old: (new.alpha - old.alpha, new.nu - old.nu))
        assert_allclose(gain(sb.update(prior, x), prior), [statistic.sum(), 5], rtol=1e-13)


def test_the_gradient_of_a_weibull_evidence_passes_over_missing_values():
    def evidence(k):
        return sb.update(
            sb.WeibullKnownShape(3, 2, known_shape=k), [np.nan, 4, 4, 9]
        ).log_evidence()

    def exact(k):
        return closed_forms.weibull(1, [4, 4, 9], [0, 0, 0], k, 3, 2)[0]

    slope = float(closed_forms.mp.diff(exact, 1.7))
    assert float(jax.jit(jax.grad(evidence))(1.7)) == pytest.approx(slope, rel=1e-10)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: sb.update(sb.GammaPareto(known_minimum=2), [3, 1.5]), "1.5, .* from 2 to"),
        (lambda: sb.update(sb.GammaExponential(), [3], censored=2), "censored is 2"),
        (lambda: sb.update(sb.HurdleLogNormal(), [-3]), "refunds"),
        (lambda: sb.update(sb.DirichletMultinomial(["a", "b"]), [[1, 0.5]]), r"\[1, 0.5\]"),
        (lambda: sb.DirichletMultinomial(["a"]), "two or more"),
        (lambda: sb.DirichletMultinomial(["a", "b"], [1, 2, 3]), "concentration has shape"),
        (lambda: sb.WeibullKnownShape(known_shape=0), "known_shape is 0"),
        (lambda: sb.Rayleigh(weight=3), "Give scale too"),
        (lambda: sb.HurdleLogNormal(kappa=3), "Give mean too"),
        (lambda: build_prior("weibull"), 'needs known={"shape": …}'),
    ],
)
def test_a_wrong_event_or_prior_is_named(attempt, message):
    with pytest.raises(sb.StreambayesError, match=message):
        attempt()
