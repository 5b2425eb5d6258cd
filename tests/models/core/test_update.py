import jax
import numpy as np
import pytest
from jax import lax

import streambayes as sb
from streambayes.models.core.batches import to_columns
from tests.reference.examples import every_example


def leaves(state):
    return np.hstack(jax.tree.leaves(state.summary))


@every_example
def test_update_agrees_under_jit_vmap_and_scan(example):
    prior = example.proper_prior()
    columns = tuple(to_columns(prior, example.events, {}))
    # Two rows of events: the example's, and the same with the last two missing.
    stacked = tuple(np.stack([c, np.r_[c[:3], np.nan, np.nan]]) for c in columns)

    @jax.jit
    def transformed(stacked):
        apart = jax.vmap(sb.update, (None, 0))(prior, stacked)
        in_turn, _ = lax.scan(lambda state, row: (sb.update(state, row), None), prior, stacked)
        first, second = (jax.tree.map(lambda leaf, i=i: leaf[i], apart) for i in range(2))
        return first, second, in_turn, sb.merge(first, second)

    whole, few = sb.update(prior, columns), sb.update(prior, tuple(c[:3] for c in columns))
    both = sb.merge(whole, few)
    for found, expected in zip(transformed(stacked), (whole, few, both, both), strict=True):
        np.testing.assert_allclose(leaves(found), leaves(expected), rtol=1e-13, atol=1e-14)


@every_example
def test_the_evidence_has_the_right_gradient_in_the_prior(example):
    events = {name: [*column, None] for name, column in example.events.items()}

    @jax.jit
    @jax.value_and_grad
    def evidence(parameters):
        return sb.update(example.model(**example.options, **parameters), events).log_evidence()

    for name, slope in evidence(example.proper)[1].items():
        at = example.proper[name]
        low, high = (
            example.textbook(**example.options, **example.events, **moved, times=1)[1]
            for moved in ({**example.proper, name: at + step} for step in (-(2**-20), 2**-20))
        )
        assert float(slope) == pytest.approx(float((high - low) * 2**19), rel=1e-9)


@pytest.mark.parametrize(
    ("prior", "name", "slopes"),
    [
        (sb.NormalInverseGamma(), "mean", [1 / 2, 0, 1 / 2]),
        (sb.LogNormal(), "mean", [1 / 2, 0, 1 / 2]),
        (sb.NormalKnownVariance(1), "mean", [1 / 2, 0, 1 / 2]),
        (sb.GammaExponential(), "rate", [-1 / 2, 0, -1 / 2]),
        (sb.GammaPoisson(), "rate", [1 / 2, 0, 1 / 2]),
        (sb.BetaBernoulli(), "p", [1 / 4, 0, 1 / 4]),
    ],
)
def test_gradients_in_the_data_pass_over_missing_values_and_null_spreads(prior, name, slopes):
    slope = jax.jit(jax.grad(lambda x: sb.update(prior, x).marginals()[name].mean()))
    np.testing.assert_allclose(slope(np.array([1, np.nan, 1])), slopes, rtol=1e-14)


@pytest.mark.parametrize(
    "batch",
    [
        ([3, 4], [10, 10]),
        {"trials": 10, "value": np.array([3, 4], np.int8)},
        (range(3, 5), 10.0),
        ([3, None, 4, 5], [10, 10, 10, np.nan]),
        (np.ma.masked_array([3, 99, 4], [False, True, False]), 10),
    ],
)
def test_every_spelling_of_a_batch_is_the_same_batch(batch):
    expected = sb.update(sb.BetaBinomial(), [3, 4], trials=[10, 10])
    assert leaves(sb.update(sb.BetaBinomial(), batch)).tolist() == leaves(expected).tolist()


@pytest.mark.parametrize(
    ("batch", "count"), [(True, 1), ([], 0), ((), 0), (None, 0), ((1, 0, 1), 3), (([1, 0],), 2)]
)
def test_scalars_tuples_and_empty_batches(batch, count):
    assert sb.update(sb.BetaBernoulli(), batch).summary.count == count


def test_an_empty_traced_batch_changes_nothing():
    state = sb.update(sb.NormalInverseGamma(), [1, 2])
    assert leaves(jax.jit(sb.update)(state, np.zeros(0))).tolist() == leaves(state).tolist()


@pytest.mark.parametrize(
    ("prior", "batch", "message"),
    [
        (sb.BetaBernoulli(), [1, 2], "index 1: value is 2, but bernoulli takes 0 or 1. For counts"),
        (sb.BetaBinomial(), (5, 4), "value is 5 and trials is 4, but binomial takes no more"),
        (sb.GammaPoisson(), [1.5], "value is 1.5, but poisson takes a whole number"),
        (sb.GammaPoisson(), (1, 0), "exposure is 0"),
        (sb.GammaExponential(), [-1], "value is -1"),
        (sb.NormalInverseGamma(), [0, np.inf], "value is inf"),
        (sb.NormalInverseGamma(), ["one"], "value must hold numbers"),
        (sb.NormalInverseGamma(), [1 + 2j], "value must hold numbers"),
        (sb.NormalInverseGamma(), np.array([1 + 2j]), "value must hold numbers"),
        (sb.LogNormal(), [0], "use sb.NormalInverseGamma"),
    ],
)
def test_a_value_outside_the_support_is_named(prior, batch, message):
    with pytest.raises(sb.DataError, match=message):
        sb.update(prior, batch)


def test_a_traced_value_outside_the_support_poisons_only_its_own_state():
    states = jax.vmap(sb.update, (None, 0))(sb.BetaBernoulli(), np.array([[1.0, 2], [1, 1]]))
    np.testing.assert_equal(np.asarray(states.summary.successes), [np.nan, 2])
    np.testing.assert_equal(np.isnan(states.posterior().interval()[0]), [True, False])


@pytest.mark.parametrize(
    ("batch", "named", "message"),
    [
        ([1], {}, "binomial needs trials"),
        ([1], {"trails": 2}, "Did you mean 'trials'"),
        (([1], [2]), {"trials": 2}, "trials is given twice"),
        ([1, 2], {"trials": [3, 4, 5]}, "value has 2, trials has 3"),
        ((1, 2, 3), {}, "this one has 3 entries"),
        ([[1], [2]], {"trials": 3}, "jax.vmap"),
    ],
)
def test_a_malformed_batch_is_explained(batch, named, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.update(sb.BetaBinomial(), batch, **named)


def test_a_state_must_be_one_instance():
    with pytest.raises(sb.UsageError, match="A state is a model"):
        sb.update(sb.BetaBernoulli, [1])
    many = jax.tree.map(lambda leaf: np.stack([leaf, leaf]), sb.BetaBernoulli())
    with pytest.raises(sb.UsageError, match="batch of states"):
        sb.update(many, [1])


def test_batches_of_every_length_compile_a_handful_of_times():
    traces = []

    class Watched(sb.BetaBernoulli):
        def observe(self, value):
            traces.append(value)
            return super().observe(value)

    state = Watched()
    for length in range(1, 1001):
        state = sb.update(state, np.ones(length))
    assert state.summary.count == 500500
    assert len(traces) <= 4


def test_merge_counts_the_prior_once():
    prior = sb.BetaBernoulli(a=10, b=20)
    posterior = sb.merge(sb.update(prior, [1, 1]), sb.update(prior, [0])).posterior()
    assert (posterior.a, posterior.b) == (12, 21)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (sb.NormalInverseGamma(), sb.LogNormal(), "NormalInverseGamma is not LogNormal"),
        (sb.BetaBernoulli(b=1), sb.BetaBernoulli(b=2), "has b 1.0 in one and 2.0 in the other"),
        (sb.DirichletCategorical(["a", "b"]), sb.DirichletCategorical(["b", "a"]), "categories"),
    ],
)
def test_merge_refuses_different_models_and_priors(first, second, message):
    with pytest.raises(sb.UsageError, match=message):
        sb.merge(first, second)


def test_merging_different_traced_priors_poisons_the_state():
    assert np.isnan(jax.jit(sb.merge)(sb.BetaBernoulli(b=1), sb.BetaBernoulli(b=2)).summary.count)
