import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

import streambayes as sb
from streambayes.distributions.discrete.bounded import SparseCategorical
from streambayes.distributions.vectorised import argmin, log2_1p
from streambayes.models.changepoint.normal_scorer import NormalRunScorer
from streambayes.models.changepoint.runs import Runs
from streambayes.models.changepoint.student_fit import StudentFit
from streambayes.models.core.summary import Moments
from streambayes.models.named_priors import build_prior
from streambayes.testing import check_model
from tests.reference import changepoints as reference

pytestmark = pytest.mark.usefixtures("quick_compiling")

LENGTH = 1000
NOISE = np.random.default_rng(0).normal(size=(40, LENGTH))
LATER = np.arange(LENGTH) >= 500
NORMAL = sb.ChangePoint()


@jax.jit
def _path(prior, values):
    def step(state, value):
        after = state.replace(summary=state.observe(value))
        return after, jnp.stack([*after.change(), after.run_length().mean()])

    return jax.lax.scan(step, prior, values)


def follow(values, prior=NORMAL):
    """The last state, and the places from 0 at which reported segments began."""
    state, path = _path(prior, np.asarray(values, float))
    at = np.asarray(path)[:, 0]
    return state, (at[~np.isnan(at)] - 1).astype(int).tolist()


def changes(values, prior=NORMAL):
    """Shorter series are padded, since each length compiles."""
    path = np.asarray(_path(prior, np.resize(values, LENGTH).astype(float))[1])[: len(values), 0]
    return (path[~np.isnan(path)] - 1).astype(int).tolist()


@jax.jit
def length_chances(state):
    return jnp.exp(state.run_length().log_prob(jnp.arange(1, 26)))


def test_the_likeliest_run_is_the_last_five_and_the_hazard_is_no_alarm():
    prior = sb.ChangePoint(sb.BetaBernoulli(a=1, b=1), hazard=0.01)
    state, found = follow([0] * 20 + [1] * 5, prior)
    assert np.argmax(length_chances(state)) + 1 == 5
    assert (state.current.summary.count, state.current.summary.successes, found) == (5, 5, [])


def test_with_every_run_kept_and_no_outliers_it_is_the_textbook_recursion():
    def predictive(run, value):
        return stats.nbinom.pmf(value, 2 + run.sum(), (0.5 + len(run)) / (1.5 + len(run)))

    values = np.random.default_rng(1).poisson(np.repeat([2, 9], [15, 10]))
    prior = sb.ChangePoint(sb.GammaPoisson(shape=2, rate=0.5), hazard=0.05, outliers=0, runs=25)
    expected = reference.run_lengths(values, predictive, 0.05)
    np.testing.assert_allclose(length_chances(follow(values, prior)[0]), expected, rtol=1e-10)


def test_normal_runs_are_scored_by_student_and_a_new_one_by_cauchy():
    count, mean, squares = np.array([[0, 1, 4, 300.0], [0, 9, 2, 3], [0, 0, 7, 1204]])
    summaries, firsts = Moments(count, mean, np.zeros(4), squares), 301 - count
    runs = Runs(np.ones(4) / 4, firsts, firsts, summaries, np.array(3.0))
    scorer = NormalRunScorer.empty(logarithmic=False).replace(variance=4 / 3, last=5.9, step=0.01)
    calibration = scorer.empty_calibration(None, 4).replace(fit_squares=squares)
    bits = jax.jit(NormalRunScorer.score)(scorer, None, runs, [6.0], calibration, 7.0).bits
    n, variance = count[1:], 4
    scale = np.sqrt((squares[1:] + 3 * variance) * (n + 5) / (n + 1) ** 2)
    expected = np.r_[stats.cauchy.pdf(6, 3, 6), stats.t.pdf(6, 7, mean[1:], scale)]
    np.testing.assert_allclose(2 ** (bits[0] - bits), expected / expected[0], rtol=1e-10)


@pytest.mark.parametrize("shape", [stats.norm(), stats.lognorm(1)], ids=["normal", "log-normal"])
def test_a_run_finds_the_student_of_greatest_likelihood(shape):
    values = shape.rvs(LENGTH, random_state=0)
    summary = follow(values)[0].summary
    fits = StudentFit.of(
        summary.runs.summaries, summary.calibration.offsets, summary.calibration.fit_squares
    )
    fit, (_, centre, scale) = summary.runs.take_leader(fits), stats.t.fit(values, fdf=7)
    assert abs(fit.deviation(centre)) < 0.03 * scale
    assert np.sqrt(fit.squares / fit.count) == pytest.approx(scale, rel=0.04)


@pytest.mark.parametrize("size", [1, 20, 47, 336])
def test_the_quick_argmin_takes_any_sign_and_size(size):
    values = NOISE[:, :size] * 10 ** (50 * NOISE[::-1, :size])
    np.testing.assert_array_equal(jax.jit(jax.vmap(argmin))(values), values.argmin(1))


def test_the_quick_logarithm_keeps_every_digit():
    x = np.r_[0, 10 ** np.random.default_rng(0).uniform(-20, 20, 999), 1e300]
    np.testing.assert_allclose(jax.jit(log2_1p)(x), np.log1p(x) / np.log(2), rtol=1e-15)


def test_annotated_series_score_above_the_published_default(reference_data):
    ours, theirs = [], []
    for values, marks, known in reference.annotated_series(reference_data / "series/tcpd").values():
        silent = reference.f1(marks, []), reference.cover(marks, [], len(values))
        assert silent == pytest.approx((known["zero_f1"], known["zero_cover"]), abs=1e-3)
        found = changes(values)
        ours.append([reference.f1(marks, found), reference.cover(marks, found, len(values))])
        theirs.append([known["bocpd_f1"], known["bocpd_cover"]])
    assert np.all(np.mean(ours, 0) > np.mean(theirs, 0) + 0.1)


@pytest.mark.parametrize(("shift", "factor", "margin"), [(2, 1, 8), (1e12, 1, 0), (0, 5, 8)])
def test_a_change_is_reported_once_and_near_its_place(shift, factor, margin):
    for noise in NOISE[:12]:
        found = changes(np.where(LATER, shift + factor * noise, noise))
        assert found == [pytest.approx(500, abs=margin)]


@pytest.mark.parametrize("size", [6, 10, 1e3, 1e100])
def test_a_lone_outlier_is_no_change_wherever_it_falls(size):
    for place, noise in zip([*range(30), *range(90, LENGTH, 100)], NOISE, strict=True):
        assert changes(noise + size * (np.arange(LENGTH) == place)) == []


def test_the_estimate_is_of_the_current_segment_without_its_outlier():
    values = NOISE[0] + 50 * LATER
    state, _ = follow(np.where(np.arange(LENGTH) == 700, 1e6, values))
    summary, kept = state.current.summary, np.delete(values, 700)[500:]
    expected = [499, kept.mean(), kept.var()]
    np.testing.assert_allclose(
        [summary.count, summary.mean, summary.squares / 499], expected, rtol=1e-12
    )
    assert state.summary.runs.firsts[int(state.summary.runs.leader)] == 501


@pytest.mark.parametrize(("factor", "shift"), [(1e-9, 0), (1e9, 0), (-1e120, 0), (1, 1e6)])
def test_the_unit_and_the_origin_do_not_matter(factor, shift):
    values = NOISE[0] + np.repeat([0, 1, 4, 3, -20], 200)
    moved, plain = (np.asarray(_path(NORMAL, x)[1]) for x in (factor * values + shift, values))
    np.testing.assert_allclose(moved, plain, rtol=1e-6)
    assert len(changes(values)) == 4


@pytest.mark.parametrize("value", [0, 0.1, -1e140])
def test_a_constant_changes_only_when_it_stays_changed(value):
    constant, other = np.full(LENGTH, float(value)), value / 2 + 1
    assert follow(constant)[0].current.summary.mean == value
    assert changes(constant) == changes(np.where(np.arange(LENGTH) == 500, other, value)) == []
    assert changes(np.where(LATER, np.nextafter(value, 0), value)) == []
    assert changes(np.where(LATER, other, value)) == [500]


@pytest.mark.parametrize("length", [10, 15, 100])
def test_each_step_of_a_piecewise_constant_series_is_a_change(length):
    prices = np.repeat([9.99, 12.99, 9.99, 10.99, 14.99, 14.98], length)
    assert changes(prices) == list(range(length, 6 * length, length))


@pytest.mark.parametrize("blip", [4294967295, 7.99, 12.99, 10])
def test_one_other_value_does_not_hide_the_steps_of_a_price(blip):
    for place in (0, 1, 2, 3, 50, 150):
        prices = np.repeat([9.99, 12.99, 9.99], 100)
        prices[place] = blip
        assert changes(prices) == [100, 200]


@pytest.mark.parametrize("blip", [4294967295, 7.99, 10])
@pytest.mark.parametrize(
    "places", [[30, 60], [30, 31], [0, 1], [2, 5], [50, 150], [20, 40, 60, 80]]
)
def test_several_other_values_do_not_hide_the_steps_of_a_price(blip, places):
    prices = np.repeat([9.99, 12.99, 9.99, 10.49], 100)
    prices[places] = blip
    assert changes(prices) == [100, 200, 300]


@pytest.mark.parametrize("size", [100, 1e6, 1e100])
def test_a_wild_first_value_does_not_hide_an_early_change(size):
    for place in range(3):
        values = NOISE[place] + 5 * (np.arange(LENGTH) >= 60)
        values[place] = size
        assert changes(values) == [pytest.approx(60, abs=1)]


@pytest.mark.parametrize("rate", [0.02, 0.1])
def test_one_fraction_among_counts_does_not_make_segments_of_their_ties(rate):
    counts = np.random.default_rng(4).poisson(rate, (12, LENGTH))
    assert not any(map(changes, np.where(np.arange(LENGTH) == 200, 1e-4, counts)))


@pytest.mark.parametrize("rate", [0.02, 0.5, 2, 30])
def test_ties_among_whole_numbers_are_no_change(rate):
    counts = np.random.default_rng(4).poisson(rate, (12, LENGTH))
    assert not any(map(changes, counts))
    assert changes(counts[0] + (5 + 2 * rate) * LATER) == [500]


def test_the_swells_of_a_correlated_series_are_seldom_changes():
    swells = signal.lfilter([1], [1, -0.6], NOISE)
    assert sum(map(bool, map(changes, swells))) <= 2
    assert changes(swells[0] + 8 * LATER) == [500]


@pytest.mark.parametrize("segment", ["bernoulli", "poisson"])
def test_rare_events_are_counted_and_not_taken_for_outliers(segment):
    values = np.isin(np.arange(LENGTH), [400, 990])
    state, found = follow(values, sb.ChangePoint(segment))
    assert (state.current.summary.count, found) == (LENGTH, [])


@pytest.mark.parametrize(
    ("segment", "before", "after"),
    [
        ("poisson", stats.poisson(100), stats.poisson(200)),
        ("exponential", stats.expon(0, 1e-9), stats.expon(0, 1e-6)),
        ("lognormal", stats.lognorm(2, 0, 1), stats.lognorm(2, 0, 1e5)),
    ],
    ids=["poisson", "exponential", "lognormal"],
)
def test_other_segments_tell_an_outlier_from_a_change(segment, before, after):
    values = np.r_[before.rvs(500, random_state=0), after.rvs(500, random_state=1)]
    values[200] = 1e15
    assert changes(values, sb.ChangePoint(segment)) == [pytest.approx(500, abs=1)]


def test_a_change_of_slope_is_found_at_its_time():
    x, noise, times = *NOISE[:2, :70], 1e9 + 60 * np.arange(70)
    y = np.where(np.arange(70) < 60, 20, -20) * (1 + abs(x)) + noise
    state = sb.update(sb.ChangePoint(sb.Regression(["x"])), (y, 1 + abs(x[:, None]), times))
    assert jax.jit(sb.ChangePoint.change)(state)[0] == times[60]


def test_it_keeps_the_laws_of_an_ordered_model():
    assert check_model(NORMAL) == ("count", "empty", "split")


def test_settings_and_parameters_reach_the_model_that_owns_them():
    prior = build_prior(
        "changepoint", {"Hazard": 0.01, "runs": 32.0, "sd": 3, "mean": 1}, noise_sd=2
    )
    assert (prior.hazard, prior.runs, prior.segment.sd, prior.segment.noise_sd) == (0.01, 32, 3, 2)
    segment = sb.BetaBernoulli(a=3)
    assert build_prior("changepoint", {"shortest": 5}, segment=segment).segment is segment


def test_atoms_answer_as_the_list_of_their_outcomes_does():
    atoms, exact = SparseCategorical([9, 2, 50, 4, 7], [1, 2, 0, 4, 1]), stats.rv_discrete
    exact = exact(values=([2, 4, 7, 9], np.array([2, 4, 1, 1]) / 8))
    chances, points = np.array([0.01, 0.25, 0.3, 0.75, 0.8, 1]), np.arange(11)
    np.testing.assert_array_equal(atoms.quantile(chances), exact.ppf(chances))
    np.testing.assert_allclose(atoms.cdf(points), exact.cdf(points))
    np.testing.assert_allclose(atoms.sf(points), exact.sf(points))
    assert [atoms.hpd(level) for level in (0.5, 0.7, 0.8, 0.9)] == [(4, 4), (2, 4), (2, 7), (2, 9)]

    @jax.jit
    def answers(atoms):
        return atoms.mean(), atoms.sd(), atoms.mode(), atoms.sample(jax.random.key(0), (4000,))

    *moments, draws = answers(atoms)
    np.testing.assert_allclose(moments, [exact.mean(), exact.std(), 4])
    shares = np.bincount(np.asarray(draws, int), minlength=11) / 4000
    np.testing.assert_allclose(shares, exact.pmf(points), atol=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sb.ChangePoint("poison"), "Did you mean 'poisson'"),
        (lambda: sb.ChangePoint("changepoint"), "segment is changepoint, but must"),
        (lambda: sb.ChangePoint(sb.Forgetting(sb.BetaBernoulli(), 1)), "takes no time"),
        (lambda: sb.ChangePoint("categorical"), "needs its list of categories"),
        (lambda: sb.ChangePoint("beta"), "whose predictive is integrated"),
        (lambda: sb.ChangePoint(3), "segment is 3, but must be a prior"),
        (lambda: sb.ChangePoint(hazard=100), "hazard is 100, but must be a chance"),
        (lambda: sb.ChangePoint(runs=2), "runs is 2, but must be a whole number from 8"),
        (lambda: sb.Forgetting(NORMAL, 1), "changepoint cannot forget"),
        (lambda: build_prior("changepoint", {"hazrd": 0.1}), "Did you mean 'hazard'"),
        (lambda: build_prior("changepoint", segment="poisson", noise_sd=1), "poisson takes no"),
        (lambda: build_prior("poisson", segment="normal"), 'It is for model="changepoint"'),
    ],
)
def test_misuse_is_explained(make, message):
    with pytest.raises(sb.UsageError, match=message):
        make()
