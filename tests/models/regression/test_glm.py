"""Logistic and Poisson regression, against a fit to all the rows at once."""

import jax
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import streambayes as sb
from streambayes.inference.compilation import partition_largest
from streambayes.testing import check_model
from tests.reference.generalised import dogs, laplace, weak_precision, with_ones
from tests.stored.cases import HERE

NAMES, MOST = ["a", "b"], 5000
LOGISTIC, POISSON = sb.LogisticRegression(NAMES), sb.PoissonRegression(NAMES)
pytestmark = pytest.mark.usefixtures("quick_compiling")
both = pytest.mark.parametrize("prior", [LOGISTIC, POISSON], ids=lambda prior: prior.name)


@jax.jit
def _observed(prior, count, columns):
    def step(i, summary):
        return prior.replace(summary=summary).observe(*(column[i] for column in columns))

    return prior.replace(summary=lax.fori_loop(0, count, step, prior.summary))


@jax.jit
def _reported(state):
    marginals, evidence, failure = state.report()
    (each,) = marginals.values()
    return each.mean(), each.sd(), evidence, failure


def after(prior, y, x, *exposure):
    """As `sb.update`, but with one compilation for each prior."""
    columns = [y, x, *(exposure or [np.ones(len(y))] * (len(prior.inputs) - 2))]
    padded = [np.resize(np.asarray(c, float), (MOST, *np.shape(c)[1:])) for c in columns]
    return _observed(prior, len(y), padded)


def fitted(prior, *columns):
    """The means, the sds, the log evidence and the failure."""
    return list(map(np.asarray, _reported(after(prior, *columns))))


def sample(prior, count, level=0.0, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(count, 2))
    eta = level + x @ [0.8, -0.5]
    y = (
        random.logistic(size=count) < eta
        if prior.name == "logistic"
        else random.poisson(np.exp(eta))
    )
    return y.astype(float), x


def at_once(prior, y, x, **named):
    precision = weak_precision(x, named.get("weights"))
    mode, cov, _ = laplace(prior.name, with_ones(x), y, precision, **named)
    return mode, np.sqrt(cov.diagonal())


def test_one_count_of_a_thousand():
    # The prior holds the intercept at 0, so that this shares the other tests' compiled programs.
    means, sds, *_ = fitted(POISSON.replace(sd=np.array([1e-9, 1, 1])), [1000], np.eye(1, 2))
    assert_allclose(means[1], 6.900831, atol=5e-7)
    assert_allclose(sds[1] ** 2, 0.00100594, atol=5e-9)


@pytest.mark.parametrize("sd", [np.zeros(3), np.full(3, 100.0)], ids=["default", "published"])
def test_one_pass_over_the_dogs_in_any_order(sd, reference_data):
    (y, x), random = dogs(reference_data), np.random.default_rng(0)
    for order in [np.arange(len(y)), *(random.permutation(len(y)) for _ in range(20))]:
        means, sds, *_ = fitted(LOGISTIC.replace(sd=sd), y[order], x[order])
        published = np.array([0.2087, 0.0376, 0.0383])
        assert (abs(means - [1.5607, -0.3831, -0.1611]) < 0.25 * published).all()
        assert_allclose(sds, published, rtol=0.05)


@pytest.mark.parametrize("sd", [np.zeros(3), np.full(3, 10.0)], ids=["default", "published"])
def test_one_pass_over_the_sparrows_in_any_order(sd, reference_data):
    rows = np.loadtxt(reference_data / "classic" / "sparrows.csv", delimiter=",", skiprows=1)
    for table in (rows, np.random.default_rng(0).permutation(rows)):
        means, *_ = fitted(POISSON.replace(sd=sd), table[:, 0], table[:, 2:])
        misses = abs(means - [0.229, 0.715, -0.1405]) / [0.445, 0.340, 0.0581]
        assert (misses < 0.25).all()


@both
@pytest.mark.parametrize(("count", "room"), [(0, 1e-12), (3, 1e-8), (639, 1e-8), (MOST, 0.1)])
def test_a_given_prior_gives_laplaces_answer(prior, count, room):
    (y, x), mean, sd = sample(prior, count), np.array([0.5, 0, -1]), np.array([2, 0.5, 3])
    means, sds, evidence, _ = fitted(type(prior)(NAMES, mean=mean, sd=sd), y, x + 3)
    mode, cov, expected = laplace(prior.name, with_ones(x + 3), y, np.diag(sd**-2), mean)
    assert_allclose((means - mode) / sds, 0, atol=room)
    assert_allclose(sds, np.sqrt(cov.diagonal()), rtol=room / 5)
    assert_allclose(evidence, expected, atol=2 * room)


@both
@pytest.mark.parametrize(("count", "room"), [(30, 1e-8), (MOST, 0.1)])
def test_the_default_prior_is_the_stated_one_and_has_no_evidence(prior, count, room):
    y, x = sample(prior, count)
    (means, sds, evidence, _), (mode, spread) = fitted(prior, y, x), at_once(prior, y, x)
    assert_allclose((means - mode) / sds, 0, atol=room)
    assert_allclose(sds, spread, rtol=room / 5)
    assert np.isnan(evidence)


@both
@pytest.mark.parametrize("units", [(1e-9, 1e9), (1e100, 1e-100)])
def test_the_answer_moves_with_the_features_units(prior, units):
    y, x = sample(prior, 2000)
    plain, scaled = fitted(prior, y, x), fitted(prior, y, x * np.array(units))
    assert_allclose(np.array(scaled[:2]) * [1, *units], plain[:2], rtol=1e-7)


@both
def test_a_timestamp_as_a_feature_loses_no_digits(prior):
    y, x = sample(prior, 2000)
    x = (x * 1024).round() / 1024
    plain, shifted = fitted(prior, y, x), fitted(prior, y, x + np.array([1.7e12, 0]))
    assert_allclose(np.array(shifted[:2])[:, 1:], np.array(plain[:2])[:, 1:], rtol=1e-9)


def test_exposure_is_an_offset_in_any_unit():
    (y, x), hours = sample(POISSON, 1000), np.random.default_rng(1).lognormal(size=1000)
    means, sds, *_ = fitted(POISSON, y, x, hours)
    centre = np.array([-np.log(hours).mean(), 0, 0])
    mode, _ = at_once(POISSON, y, x, offset=np.log(hours), mean=centre)
    assert_allclose((means - mode) / sds, 0, atol=0.1)
    assert_allclose(fitted(POISSON, y, x, hours * 1e30)[0], means - [np.log(1e30), 0, 0], atol=1e-9)


@pytest.mark.parametrize("count", [20, MOST])
@pytest.mark.parametrize("sd", [np.zeros(3), np.full(3, 1e6)], ids=["default", "vague"])
def test_separable_data_give_a_finite_fit_that_separates_them(count, sd):
    _, x = sample(LOGISTIC, count)
    y = x @ [1, 2] > 0.5
    means, sds, _, failure = fitted(LOGISTIC.replace(sd=sd), y, x)
    assert failure == -1
    assert np.isfinite(sds).all()
    assert np.mean((with_ones(x) @ means > 0) == y) >= 0.95


@pytest.mark.parametrize("place", [0, 1000, 1999])
@pytest.mark.parametrize("huge", [1e6, 2**53])
def test_one_huge_count_gives_the_fit_to_all_rows(place, huge):
    y, x = sample(POISSON, 2000)
    y[place] = huge
    assert_allclose(fitted(POISSON, y, x)[0], at_once(POISSON, y, x)[0], atol=0.05)


@both
@pytest.mark.parametrize("place", [0, 1, 639, 640, 700, 999])
@pytest.mark.parametrize("sd", [np.zeros(3), np.full(3, 100.0)], ids=["default", "vague"])
def test_one_wild_feature_that_agrees_with_the_fit_leaves_it(prior, place, sd):
    y, x = sample(prior, 1000)
    others = np.arange(1000) != place
    mode, spread = at_once(prior, y[others], x[others])
    y[place], x[place, 1] = 0, 1e15
    assert_allclose((fitted(prior.replace(sd=sd), y, x)[0] - mode) / spread, 0, atol=0.2)


@pytest.mark.parametrize("count", [12, 2000])
def test_a_code_for_unknown_that_recurs_does_not_strengthen_the_default_prior(count):
    y, x = sample(LOGISTIC, count)
    coded = np.arange(count) % 20 == 3
    mode, spread = at_once(LOGISTIC, y[~coded], x[~coded])
    y[coded], x[coded, 0] = 1, 9999
    assert_allclose((fitted(LOGISTIC, y, x)[0] - mode) / spread, 0, atol=0.5)


@both
def test_collinear_features_share_their_slope(prior):
    y, x = sample(prior, 2000)
    means, sds, *_ = fitted(prior.replace(sd=np.full(3, 10.0)), y, 1e9 * x[:, [0, 0]])
    mode, _, _ = laplace(prior.name, with_ones(x[:, 0]), y, np.diag([0.01, 0]))
    assert_allclose([means[0], 1e9 * means[1:].sum()], mode, atol=0.01)
    assert_allclose(sds[1:], 10 / np.sqrt(2), rtol=1e-3)


def test_a_feature_that_is_seldom_set_is_fitted_from_its_whole_rows():
    y, x = sample(LOGISTIC, MOST)
    x[:, 1] = np.arange(MOST) % 448 == 400
    (means, sds, *_), (mode, spread) = fitted(LOGISTIC, y, x), at_once(LOGISTIC, y, x)
    assert_allclose((means - mode) / spread, 0, atol=0.1)
    assert_allclose(sds, spread, rtol=0.02)


@pytest.mark.parametrize(("constant", "known"), [(0, [1, 1, 0]), (7, [0, 1, 0])])
def test_the_default_prior_says_nothing_of_a_constant_feature(constant, known):
    y, x = sample(LOGISTIC, 1000)
    x[:, 1] = constant
    assert np.isfinite(fitted(LOGISTIC, y, x)[0]).tolist() == known
    assert np.isnan(fitted(LOGISTIC, y[:0], x[:0])[0]).all()
    predicted = _predicted(after(LOGISTIC, y, x), np.array([[0, constant], [0, 1.0]]))
    assert np.isfinite(predicted.mean()).tolist() == [True, False]


def disordered(prior, kind):
    """One feature is skewed, and the level or the slopes may change."""
    random, share = np.random.default_rng(0), np.arange(MOST) / MOST
    x = np.column_stack([random.normal(size=MOST), random.exponential(size=MOST) - 1])
    effect = x @ [0.8, -0.5]
    eta = {
        "leap": effect - 4.6 * (share < 0.5),
        "fall": effect - 4.6 * (share > 0.5),
        "late leap": effect - 7 * (share < 0.9),
        "drift": effect + 4 * share - 3,
        "reversal": effect * np.sign(share - 0.5) - 1,
        "rare": effect - 6,
    }.get(kind, effect - 1)
    y = random.logistic(size=MOST) < eta if prior is LOGISTIC else random.poisson(np.exp(eta))
    keys = {"by value": y, "by falling value": -1.0 * y, "by feature": x[:, 1]}
    order = np.argsort(keys.get(kind, share), kind="stable")
    return 1.0 * y[order], x[order]


CHANGES = ["leap", "fall", "late leap", "drift", "reversal", "rare"]


@both
@pytest.mark.parametrize("kind", [*CHANGES, "by value", "by falling value", "by feature"])
def test_rows_in_any_order_give_the_fit_to_all_of_them(prior, kind):
    y, x = disordered(prior, kind)
    (means, sds, *_), (mode, spread) = fitted(prior, y, x), at_once(prior, y, x)
    assert_allclose((means - mode) / spread, 0, atol=0.5 if prior is LOGISTIC else 1.5)
    assert_allclose(sds, spread, rtol=0.25)


@both
@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_is_followed_under_a_half_life(prior, kind):
    (y, x), time = disordered(prior, kind), np.arange(MOST, dtype=float)
    exposure = [np.ones(MOST)] * (prior is POISSON)
    means, sds, *_ = _reported(after(sb.Forgetting(prior, 500), y, x, *exposure, time).weighted)
    mode, spread = at_once(prior, y, x, weights=2 ** (-time[::-1] / 500))
    assert_allclose((means - mode) / spread, 0, atol=0.5 if prior is LOGISTIC else 1.5)
    assert_allclose(sds, spread, rtol=0.25)


def test_the_sample_of_folded_rows_takes_exposures_and_features_in_any_unit():
    y, x = disordered(POISSON, "reversal")
    hours = np.random.default_rng(1).lognormal(0, 0.5, MOST)
    means, sds, *_ = fitted(POISSON, y, x * [1e9, 1e-9], hours * 1e30)
    centre = np.array([-np.log(hours).mean(), 0, 0])
    mode, spread = at_once(POISSON, y, x, offset=np.log(hours), mean=centre)
    assert_allclose((means * [1, 1e9, 1e-9] + [np.log(1e30), 0, 0] - mode) / spread, 0, atol=0.5)
    assert_allclose(sds * [1, 1e9, 1e-9], spread, rtol=0.25)


def test_the_sds_allow_for_the_noise_of_the_sample():
    y, x = disordered(LOGISTIC, "by value")
    mode, spread = at_once(LOGISTIC, np.tile(y, 40), np.tile(x, (40, 1)))
    state = LOGISTIC
    for part in np.split(np.arange(MOST).repeat(40), 40):
        state = after(state, y[part], x[part])
    means, sds, *_ = _reported(state)
    assert (sds > 1.2 * spread).all()
    assert_allclose((means - mode) / sds, 0, atol=2.5)


def test_a_state_that_was_stored_without_a_sample_goes_on():
    y, x = sample(LOGISTIC, 3000)
    time = np.arange(3000.0)
    state = sb.Engine.load(HERE / "expansions" / "logistic").state()
    for stop in (2000, 3000):
        weights = 2 ** (-time[:stop][::-1] / 1000)
        mode, spread = at_once(LOGISTIC, y[:stop], x[:stop], weights=weights)
        assert_allclose((_reported(state.weighted)[0] - mode) / spread, 0, atol=0.1)
        state = after(state, y[2000:], x[2000:], time[2000:])


@jax.jit
def _predicted(state, features):
    return state.predictive(features)


@pytest.mark.parametrize("count", [6, 300])
def test_a_chance_is_averaged_over_the_posterior(count):
    (y, x), new = sample(LOGISTIC, count), np.array([[0.5, 0], [9, -9]])
    predicted = _predicted(after(LOGISTIC, y, x), new)
    mode, cov, _ = laplace("logistic", with_ones(x), y, weak_precision(x))
    for row, chance in zip(with_ones(new), np.exp(predicted.log_prob(0)), strict=True):
        eta = stats.norm(row @ mode, np.sqrt(row @ cov @ row))
        grid = eta.mean() + eta.std() * np.linspace(-12, 12, 20001)
        assert_allclose(chance, integrate.trapezoid(eta.pdf(grid) * special.expit(-grid), grid))


def test_a_count_is_predicted_as_by_draws_from_the_posterior():
    (y, x), random = sample(POISSON, 20, level=2), np.random.default_rng(0)
    predict = jax.jit(lambda state: state.predictive(np.array([1.0, 1]), exposure=30))
    mode, cov, _ = laplace(POISSON.name, with_ones(x), y, weak_precision(x))
    draws = random.poisson(30 * np.exp(random.multivariate_normal(mode, cov, 100_000).sum(1)))
    expected = np.quantile(draws, [0.025, 0.975])
    assert_allclose(predict(after(POISSON, y, x)).interval(), expected, rtol=0.03)


@both
@pytest.mark.parametrize("half_life", [20, 400])
def test_forgetting_weighs_each_row_by_its_age(prior, half_life):
    y, x = sample(prior, 2000)
    time = np.arange(2000.0)
    exposure = [np.ones(2000)] * (prior is POISSON)
    state = after(sb.Forgetting(prior, half_life), y, x, *exposure, time)
    means, sds, *_ = _reported(state.weighted)
    mode, spread = at_once(prior, y, x, weights=2 ** (-time[::-1] / half_life))
    assert_allclose((means - mode) / spread, 0, atol=0.1)
    assert_allclose(sds, spread, rtol=0.03)


@pytest.mark.parametrize("outcome", [False, True])
def test_a_wild_feature_is_forgotten_with_its_row(outcome):
    random = np.random.default_rng(0)
    x = random.normal(size=50_000)
    y = random.logistic(size=50_000) < 2 * x
    x[200], y[200] = 9999, outcome
    engine = sb.Engine("logistic", value="y", features="x", half_life=500)
    engine.update({"x": x, "y": y})
    weights = 2 ** (-np.arange(49_000)[::-1] / 500)
    mode, spread = at_once(LOGISTIC, y[1000:], x[1000:, None], weights=weights)
    assert abs(mode[1] - 2) < 2 * spread[1]
    assert_allclose((engine.snapshot()["mean"].to_numpy() - mode) / spread, 0, atol=0.1)


@pytest.mark.parametrize("count", [600, 2000])
def test_the_default_prior_forgets_an_earlier_unit(count):
    y, x = sample(LOGISTIC, count)
    time = np.where(np.arange(count) < count // 2, 0, 100.0)
    mode, spread = at_once(LOGISTIC, y[time > 0], x[time > 0])
    x[time == 0] *= 1e6
    means, *_ = _reported(after(sb.Forgetting(LOGISTIC, 1), y, x, time).weighted)
    assert_allclose((means - mode) / spread, 0, atol=0.1)


@pytest.mark.parametrize("constant", [0, 7])
def test_a_feature_that_is_constant_for_a_thousand_half_lives_is_fitted_again(constant):
    y, x = sample(LOGISTIC, MOST)
    x[700:4500, 1], time = constant, np.arange(MOST, dtype=float)
    time[4500:] = 4500
    means, *_ = _reported(after(sb.Forgetting(LOGISTIC, 2), y, x, time).weighted)
    mode, spread = at_once(LOGISTIC, y, x, weights=2 ** ((time - 4500) / 2))
    assert_allclose((means - mode) / spread, 0, atol=0.2)


def test_a_history_that_has_faded_away_leaves_the_later_rows():
    y, x = sample(LOGISTIC, 1200)
    time = np.where(np.arange(1200) < 1100, 0, 1e9)
    means, *_ = _reported(after(sb.Forgetting(LOGISTIC, 1), y, x, time).weighted)
    assert_allclose(means, at_once(LOGISTIC, y, x, weights=time > 0)[0], atol=1e-8)


@pytest.mark.slow
def test_the_mode_has_a_gradient_in_the_prior():
    y, x = sample(POISSON, 10)
    state = after(POISSON.replace(sd=np.ones(3)), y, x)
    found = jax.jit(jax.grad(lambda mean: _reported(state.replace(mean=mean))[0][1]))(np.zeros(3))
    # The mode moves by the covariance times the prior's precision.
    assert_allclose(found, laplace(POISSON.name, with_ones(x), y, np.eye(3))[1][1], rtol=1e-8)


@pytest.mark.slow
@pytest.mark.exhaustive
@both
def test_the_laws_hold_to_the_stated_tolerance(prior):
    y, x = sample(prior, 700)
    laws = check_model(type(prior)(NAMES, sd=0.5), {"value": y, "features": x})
    assert laws == ("count", "empty", "split", "decay", "evidence", "bayes", "coverage")


def test_the_largest_scores_come_first():
    scores = np.random.default_rng(0).choice([0, 1e-20, 0.5, 3, np.inf], 100)
    order = np.asarray(jax.jit(partition_largest, static_argnums=1)(scores, 30))
    assert set(order[:30]) == set(scores.argsort(kind="stable")[-30:])
    assert sorted(order) == list(range(100))


@pytest.mark.parametrize(
    ("prior", "message"),
    [({"mean": 1}, "Give sd too"), ({"sd": 0}, "sd is 0"), ({"sd": [1, 2]}, "one number or 3")],
)
def test_a_bad_prior_is_refused(prior, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.LogisticRegression(NAMES, **prior)
