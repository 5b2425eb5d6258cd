import re

import pytest

import streambayes as sb
from streambayes.models.catalogue import CATALOGUE
from streambayes.models.named_priors import build_prior
from streambayes.options import SETTINGS


def test_each_name_gives_the_model_of_that_name_in_any_letter_case():
    assert build_prior(" LogNormal").name == "lognormal"
    for name, entry in CATALOGUE.items():
        assert {model.name for model in entry.models} == {name}
        assert entry.example.startswith(f"--model {name} ")


def test_every_named_class_is_exported_so_that_a_checkpoint_can_name_it():
    for entry in CATALOGUE.values():
        assert all(getattr(sb, model.__name__) is model for model in entry.models)


def test_every_setting_reaches_a_model_and_none_hides_a_parameter_of_a_prior():
    for setting in SETTINGS.keys() - {"known"}:
        assert any(entry.takes(setting) for entry in CATALOGUE.values()), setting
    for entry in CATALOGUE.values():
        assert not SETTINGS.keys() & re.findall(r"\w+", entry.prior.partition(":")[0])


def test_options_and_prior_reach_the_model():
    prior = build_prior("normal", {"Mean": 3, "sd": 4}, noise_sd=2)
    assert (type(prior), prior.noise_sd, prior.mean, prior.sd) == (sb.NormalKnownVariance, 2, 3, 4)
    prior = build_prior("categorical", {"concentration": 0.5}, categories=["x", "y"])
    assert (prior.categories, prior.concentration) == (("x", "y"), 0.5)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("poison", {}, "Did you mean 'poisson'"),
        ("poisson", {"prior": {"shap": 1}}, "Did you mean 'shape'"),
        ("poisson", {"prior": {"summary": 1}}, "The choices: 'shape', 'rate'.$"),
        ("categorical", {"prior": {"listed": 1}}, "The choices: 'concentration'.$"),
        ("normal", {"prior": {"scale": 1}}, "The choices: 'mean', 'kappa', 'variance', 'df'.$"),
        ("normal", {"prior": {"df": 1}, "noise_sd": 1}, "normal `noise_sd` .* 'mean', 'sd'.$"),
        ("bernoulli", {"prior": {"a": 1, "A": 2}}, "gives a twice"),
        ("lognormal", {"noise_sd": 1}, "takes no `noise_sd`. It is for model=.*normal"),
        ("normal", {"categories": ["a", "b"]}, 'It is for model="categorical"'),
    ],
)
def test_a_wrong_request_says_what_would_be_right(name, arguments, message):
    with pytest.raises(sb.UsageError, match=message):
        build_prior(name, **arguments)
