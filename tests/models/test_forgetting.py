import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb
from streambayes.distributions.vectorised import exp2_negative
from streambayes.testing import check_model

pytestmark = pytest.mark.usefixtures("quick_compiling")

NORMAL = sb.NormalInverseGamma(mean=1.5, kappa=2, variance=0.3, df=5)
EVENTS = st.lists(st.tuples(st.floats(-100, 100), st.integers(0, 400)), min_size=1, max_size=16)


@jax.jit
def means(state, time=-1e9):
    return jnp.hstack([marginal.mean() for marginal in state.at(time).marginals().values()])


@jax.jit
def normal_at(state, time):
    posterior = state.at(time).posterior()
    return jnp.stack([posterior.loc, posterior.kappa, posterior.variance, posterior.df])


def recomputed(values, weights):
    kappa, df = 2 + weights.sum(), 5 + weights.sum()
    loc = (2 * 1.5 + weights @ values) / kappa
    squares = 5 * 0.3 + 2 * (1.5 - loc) ** 2 + weights @ (values - loc) ** 2
    return [loc, kappa, squares / df, df]


@given(EVENTS, st.sampled_from([0.1, 3.0, 40.0, 1e4]), st.lists(st.integers(0, 16), max_size=3))
def test_any_order_batching_or_merge_equals_a_recomputation(events, half_life, cuts):
    values, times = np.array(events, float).T
    prior, clock = sb.Forgetting(NORMAL, half_life), times.max() + half_life / 3
    batches = [
        (values[rows], times[rows]) for rows in np.split(np.arange(len(times)), sorted(cuts))
    ]
    fed = functools.reduce(sb.update, batches, prior)
    merged = functools.reduce(sb.merge, [sb.update(prior, batch) for batch in batches[::-1]])
    expected = recomputed(values, 2 ** ((times - clock) / half_life))
    for state in (fed, merged):
        np.testing.assert_allclose(normal_at(state, clock), expected, rtol=1e-11, atol=1e-12)
        assert state.summary.count == len(values)


@pytest.mark.parametrize("how", [{"factor": 0.5**0.25}, {"half_life": 4}], ids=str)
def test_events_without_times_fade_by_their_number(how):
    values, prior = np.random.default_rng(0).normal(size=12), sb.Forgetting(NORMAL, **how)
    states = [sb.update(prior, values)]
    if "half_life" in how:
        states.append(sb.merge(sb.update(prior, values[:5]), sb.update(prior, values[5:])))
    assert prior.can("combine") == ("half_life" in how)
    expected = recomputed(values, 0.5 ** (np.arange(12)[::-1] / 4))
    for state in states:
        np.testing.assert_allclose(normal_at(state, -1e140), expected, rtol=1e-13)


def test_an_unseen_direction_keeps_its_prior():
    prior = sb.RegressionKnownNoise(["a", "b"], intercept=False, noise_sd=1, mean=0, sd=1)
    state = sb.update(sb.Forgetting(prior, factor=0.9), np.ones(1000), features=[1, 0])
    cov = jax.jit(lambda state: state.posterior().cov())(state)
    np.testing.assert_allclose(np.linalg.inv(cov), np.diag([11, 1]), atol=1e-12)


def test_regression_out_of_order_is_weighted_least_squares():
    random = np.random.default_rng(1)
    x, y, times = random.normal(size=(200, 2)), random.normal(size=200), random.uniform(0, 99, 200)
    state = sb.update(sb.Forgetting(sb.Regression(["a", "b"]), 1.5), (y, x, times))
    root = 2 ** ((times - times.max()) / 3)
    expected = np.linalg.lstsq(root[:, None] * np.c_[np.ones(200), x], root * y)[0]
    np.testing.assert_allclose(means(state)[:3], expected, rtol=1e-10)


def test_a_half_life_halves_the_data_and_not_the_prior():
    prior = sb.Forgetting(sb.BetaBernoulli(a=1, b=1), half_life=60)
    seen, idle = (state.at(60).posterior() for state in (sb.update(prior, 1, time=0), prior))
    assert (seen.a, seen.b, idle.a, idle.b) == (1.5, 1, 1, 1)


def test_a_snapshot_says_that_a_key_has_faded():
    engine = sb.Engine("mean", value="x", by="k", time="t", half_life=10)
    engine.update({"k": [*"aaabbbccc"], "x": [1, 2, 4, 1, 2, 4, 5, 5, 5], "t": [0] * 3 + [99] * 6})
    faded, fine, constant = engine.snapshot()["reason"].to_pylist()
    assert (faded, fine) == ("their events have faded under the half-life", None)
    assert "do not vary" in constant
    engine.update({"k": ["c"], "x": [5], "t": [7000]})  # The squares of the weights underflow.
    assert engine.snapshot()["reason"].to_pylist()[:2] == [faded, faded]


def test_a_faded_key_has_no_estimate_under_an_improper_prior():
    state = sb.update(sb.Forgetting(sb.GammaPoisson(), half_life=1), 0, time=0)
    assert means(state, 1.0) == 1
    assert np.isnan(means(state, 10.0))
    assert np.isnan(jax.jit(lambda state: state.predictive(time=10).mean())(state))
    proper = sb.update(sb.Forgetting(sb.GammaPoisson(shape=2, rate=1), half_life=1), 0, time=0)
    assert means(proper, 10.0) == pytest.approx(2 / (1 + 2**-10))
    assert means(proper, np.inf) == 2
    assert np.isnan(proper.log_evidence())


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
@pytest.mark.parametrize(
    "inner", [NORMAL, sb.WeibullKnownShape(known_shape=9)], ids=lambda m: m.name
)
def test_a_huge_gap_leaves_nothing_of_huge_values(inner, order):
    values, times = np.array([1e140, 1e139, 2, 3]), np.array([-1e139, -1e139, 1e139, 1e139])
    prior = sb.Forgetting(inner, half_life=1e-140)
    state = sb.update(prior, values[order], time=times[order])
    np.testing.assert_allclose(means(state), means(sb.update(prior, [2, 3], time=0)), rtol=1e-14)
    assert state.measures() == {"n_effective": 2}


@pytest.mark.parametrize(
    ("start", "half_life"), [(1.7e9, 0.013), (-40.0, 0.7), (1.7e18, 3000.0), (2.0**60, 9.0)]
)
def test_weights_keep_their_digits_across_many_landmarks(start, half_life):
    """In the last case the floats are further apart than the grid's points."""
    random = np.random.default_rng(2)
    times = start + half_life * (np.arange(250) * 0.4 - random.exponential(3, 250))
    values, prior = random.normal(size=250), sb.Forgetting(NORMAL, half_life)
    expected = recomputed(values, 2 ** ((times - times.max()) / half_life))
    state = sb.update(prior, values, time=times)
    np.testing.assert_allclose(normal_at(state, -1e140), expected, rtol=1e-13)
    assert state.n_effective == pytest.approx(expected[1] - 2, rel=1e-14)


def test_an_event_leaves_the_earlier_weights_alone_until_the_landmark_moves():
    def stored(*times):
        summary = sb.update(sb.Forgetting(NORMAL, 10), np.ones(len(times)), time=times).summary
        return summary.time, summary.weighted.count, summary.now

    assert stored(170, 180) == (160, 2 + 4, 180)
    assert stored(170, 180, 200, 150) == (160, 2 + 4 + 16 + 0.5, 200)
    assert stored(170, 180, 330, 340) == (320, (2 + 4) / 2**16 + 2 + 4, 340)


def test_events_that_share_the_latest_time_count_exactly():
    prior = sb.Forgetting(NORMAL, half_life=7.0)
    for time in np.random.default_rng(0).uniform(0, 1e6, 20).round():
        state = sb.update(prior, [5, 1, 2], time=[time - 1000, time, time])
        assert state.n_effective == 2


def test_events_without_times_follow_those_with_them_one_apart():
    state = sb.update(sb.Forgetting(NORMAL, half_life=2.0), [1, 2], time=[3, 8])
    state = sb.update(state, [3, 4])
    expected = recomputed(np.arange(1, 5), 2 ** (np.array([-7, -2, -1, 0]) / 2))
    np.testing.assert_allclose(normal_at(state, 10.0), expected, rtol=1e-14)


def test_the_default_model_weighs_all_four_moments():
    random = np.random.default_rng(3)
    values, times = 1e9 + random.lognormal(size=250), random.uniform(0, 200, 250)
    order = np.argsort(times + random.normal(0, 20, 250))
    state = sb.update(sb.Forgetting(sb.Mean(), 3.0), values[order], time=times[order])
    weights, moments = 2 ** ((times - times.max()) / 3), state.weighted.summary.moments
    gaps = values - 1e9 - np.average(values - 1e9, weights=weights)
    found = moments.count, moments.squares, moments.cubes, moments.fourths
    np.testing.assert_allclose(found, [weights @ gaps**k for k in (0, 2, 3, 4)], rtol=1e-12)


@pytest.mark.parametrize("inner", [sb.Mean(), sb.Regression(["a"])], ids=lambda m: m.name)
@pytest.mark.parametrize("weight", [0.0, 1e-30, 0.3, 1e15])
def test_a_weighted_event_is_as_if_it_were_merged_in(inner, weight):
    """The values are far apart, so that a step from the lighter side would lose the mean."""
    given = [np.array([2.0])] * (len(inner.inputs) - 1)
    state = inner.replace(summary=inner.observe(1e12, *given))
    found = state.observe_weighted(weight, 1.0, *given)
    expected = sb.Model.observe_weighted(state, weight, 1.0, *given)
    for summary in (found, expected):
        mean = np.ravel(getattr(summary, "moments", summary).mean)[-1]
        assert mean == pytest.approx((1e12 + weight) / (1 + weight), rel=1e-15)
    squares = (s.moments.squares if given == [] else s.chol[-1, -1] for s in (found, expected))
    np.testing.assert_allclose(*squares, rtol=1e-14)


def test_a_subclass_forgets_what_its_own_observe_makes_of_an_event():
    class Doubled(sb.Mean):
        def observe(self, value):
            return super().observe(2 * value)

    state = sb.update(sb.Forgetting(Doubled(), half_life=1), [3, 6], time=[0, 1])
    assert state.weighted.summary.moments.mean == 10


def test_each_of_a_batch_of_states_has_its_own_present():
    prior = sb.Forgetting(sb.DirichletCategorical(("a", "b")), half_life=1)
    states = [sb.update(prior, ["a", "b"], time=times) for times in ([1, 2], [5, 3])]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *states)
    assert batch.weighted.summary.counts.tolist() == [[0.5, 1], [1, 0.25]]


def test_a_model_that_only_decays_forgets_in_order():
    class InOrder(sb.BetaBernoulli):
        def can(self, method):
            return method != "combine" and super().can(method)

    prior = sb.Forgetting(InOrder(), half_life=2)
    assert not prior.can("combine")
    assert sb.update(prior, [1, 1, 0], time=[0, 2, 4]).alpha == 1.75


def test_the_inner_rules_hold():
    prior = sb.Forgetting(sb.BetaBinomial(), half_life=2)
    with pytest.raises(sb.DataError, match="binomial takes no more successes than trials"):
        sb.update(prior, 3, trials=2, time=0)


def test_labels_left_to_the_data_fade_to_their_proper_prior():
    prior = sb.Forgetting(sb.DirichletCategorical(), half_life=1)
    state = sb.update(prior.with_labels(("b", "a"), np.array([-1, -1])), ["b", "a"], time=[0, 1])
    state = state.with_labels(("a", "b", "c"), np.array([1, 0, -1]))
    np.testing.assert_allclose(means(state, 3.0), np.array([1.25, 1.125, 1]) / 3.375)


def test_forgetting_keeps_the_laws():
    laws = check_model(sb.Forgetting(NORMAL, half_life=2))
    assert laws == ("count", "empty", "split", "order", "merge")


def test_the_half_life_has_a_gradient():
    def size(half_life):
        return sb.update(sb.Forgetting(NORMAL, half_life), [1, 2, 3], time=[0, 5, 2]).n_effective

    ages = np.array([5, 3])
    assert jax.jit(jax.grad(size))(2.0) == pytest.approx(np.log(2) / 4 * ages @ 0.5 ** (ages / 2))


def test_powers_of_a_half_keep_every_digit():
    times = np.random.default_rng(0).uniform(0, 1000, 1000)
    np.testing.assert_allclose(jax.jit(exp2_negative)(times), np.exp2(-times), rtol=5e-16)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sb.Forgetting(sb.ParetoUniform(), 1), "uniform cannot forget"),
        (lambda: sb.Forgetting(NORMAL), "either half_life or factor"),
        (lambda: sb.Forgetting(NORMAL, 1, 0.5), "either half_life or factor"),
        (lambda: sb.Forgetting(NORMAL, half_life=0), "half_life is 0"),
        (lambda: sb.Forgetting(NORMAL, factor=2), "factor is 2"),
        (lambda: sb.Forgetting("normal", 1), "must be a prior such as"),
        (lambda: sb.Forgetting(sb.update(NORMAL, [1]), 1), "prior has seen events"),
    ],
)
def test_misuse_is_explained(make, message):
    with pytest.raises(sb.UsageError, match=message):
        make()
