import jax
import numpy as np
import pytest

import streambayes as sb
from streambayes.models.core.priors import NonNegative, Positive


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (sb.BetaBernoulli, {"a": -1}, "a is -1, but must be a number from 0"),
        (sb.BetaBinomial, {"b": np.nan}, "b is nan"),
        (sb.BetaBernoulli, {"a": "many"}, "a is 'many'"),
        (sb.BetaBernoulli, {"a": [1, 2]}, r"a has shape \(2,\)"),
        (sb.GammaPoisson, {"rate": np.inf}, "rate is inf"),
        (sb.GammaExponential, {"shape": -2}, "shape is -2"),
        (sb.NormalKnownVariance, {"noise_sd": 0}, "noise_sd is 0"),
        (sb.NormalKnownVariance, {"noise_sd": 1, "mean": 0}, "has mean but no sd"),
        (sb.NormalKnownVariance, {"noise_sd": 1, "sd": 1}, "has sd but no mean"),
        (sb.NormalKnownVariance, {"noise_sd": 1, "mean": 0, "sd": 0}, "sd is 0"),
        (sb.NormalInverseGamma, {"kappa": 2}, "Give mean too"),
        (sb.LogNormal, {"df": 2}, "Give variance too"),
        (sb.NormalInverseGamma, {"variance": -1}, "variance is -1"),
        (sb.DirichletCategorical, {"categories": "ab"}, "two or more strings"),
        (sb.DirichletCategorical, {"categories": ["a"]}, "two or more strings"),
        (sb.DirichletCategorical, {"categories": [1, 2]}, "two or more strings"),
        (sb.DirichletCategorical, {"categories": ["a", "b", "a"]}, "'a' 2 times"),
        (sb.DirichletCategorical, {"categories": ["a", "b"], "concentration": [1] * 3}, "or 2"),
    ],
)
def test_an_invalid_prior_names_its_argument(model, arguments, message):
    with pytest.raises(sb.UsageError, match=message):
        model(**arguments)


def test_a_guess_without_a_weight_is_worth_one_event():
    prior = sb.NormalInverseGamma(mean=3, variance=2)
    assert (prior.kappa, prior.df) == (1, 1)


def test_a_guess_at_the_mean_alone_leaves_the_variance_to_the_data():
    posterior = sb.update(sb.NormalInverseGamma(mean=0), [3, 5]).posterior()
    spread = 2 + 4**2 * 2 / 3
    np.testing.assert_allclose(jax.tree.leaves(posterior), [8 / 3, 3, spread / 2, 2], rtol=1e-15)


def test_a_guess_at_the_variance_alone_spends_an_event_on_the_mean():
    posterior = sb.update(sb.NormalInverseGamma(variance=5, df=4), [3, 5]).posterior()
    np.testing.assert_allclose(jax.tree.leaves(posterior), [4, 2, (20 + 2) / 5, 5], rtol=1e-15)


def test_a_prior_does_not_change_with_the_array_it_was_made_from():
    concentration = np.ones(2)
    prior = sb.DirichletCategorical(["a", "b"], concentration)
    concentration[0] = 9
    assert prior.concentration.tolist() == [1, 1]


def test_a_prediction_checks_what_it_is_given():
    with pytest.raises(sb.UsageError, match=r"trials is 2\.5"):
        sb.BetaBinomial().predictive(trials=2.5)
    with pytest.raises(sb.UsageError, match="exposure is -1"):
        sb.GammaPoisson(1, 1).predictive(exposure=[1, -1])


def test_a_field_is_checked_against_the_support_in_its_annotation():
    class Slipping(sb.BetaBernoulli):
        slip: NonNegative = 0.0
        limit: Positive = None

    assert Slipping(slip=1).slip.dtype == np.float64
    assert Slipping().limit is None
    for wrong in ({"slip": -1}, {"slip": None}, {"slip": [1, 2]}, {"limit": 0}):
        with pytest.raises(sb.UsageError, match=next(iter(wrong))):
            Slipping(**wrong)
