"""The basic conjugate models, each with its priors, some events and its textbook formulas.

The other closed forms are in `closed_forms.py`, which is where a new one belongs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

import streambayes as sb
from tests.reference import conjugate


@dataclass
class Example:
    model: type
    textbook: Callable
    proper: dict
    events: dict
    default: dict = field(default_factory=dict)
    """The model's default prior, spelled out for the textbook."""
    options: dict = field(default_factory=dict)

    def proper_prior(self):
        return self.model(**self.options, **self.proper)

    def default_prior(self):
        return self.model(**self.options)


GUESSES = {"mean": 1.5, "kappa": 2.0, "variance": 0.3, "df": 5.0}

EXAMPLES = [
    Example(
        sb.BetaBernoulli,
        conjugate.bernoulli,
        {"a": 2.5, "b": 1.5},
        {"value": [1, 0, 0, 1, 0]},
        default={"a": 1, "b": 1},
    ),
    Example(
        sb.BetaBinomial,
        conjugate.binomial,
        {"a": 2.5, "b": 1.5},
        {"value": [3, 0, 17, 0, 40], "trials": [10, 4, 60, 0, 40]},
        default={"a": 1, "b": 1},
    ),
    Example(
        sb.GammaPoisson,
        conjugate.poisson,
        {"shape": 2.5, "rate": 0.5},
        {"value": [3, 0, 15, 16, 140], "exposure": [0.1, 2, 3.5, 1, 30]},
        default={"shape": 0.5, "rate": 0},
    ),
    Example(
        sb.GammaExponential,
        conjugate.exponential,
        {"shape": 2.5, "rate": 0.5},
        {"value": [0.1, 2.3, 0, 7.7, 1.2]},
        default={"shape": 0, "rate": 0},
    ),
    Example(
        sb.DirichletCategorical,
        conjugate.categorical,
        {"concentration": 1.5},
        {"value": ["b", "a", "b", "b", "a"]},
        default={"concentration": 1},
        options={"categories": ["a", "b", "c"]},
    ),
    Example(
        sb.NormalKnownVariance,
        conjugate.normal_known_variance,
        {"mean": 1.5, "sd": 3.0},
        {"value": [4.1, -2.3, 0, 7.7, 1.2]},
        options={"noise_sd": 2.5},
    ),
    Example(
        sb.NormalInverseGamma,
        conjugate.normal_inverse_gamma,
        GUESSES,
        {"value": [4.1, -2.3, 0, 7.7, 1.2]},
    ),
    Example(sb.LogNormal, conjugate.lognormal, GUESSES, {"value": [4.1, 2.3, 0.01, 77, 1.2]}),
]

every_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda e: e.model.__name__)
