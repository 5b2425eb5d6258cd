"""A streaming Bayesian engine: events in, a posterior per key out.

Each name is imported when it is first used, so that the command line can answer `--help` without
waiting for JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streambayes.engine import Counts, Engine
    from streambayes.errors import DataError, LimitError, StreambayesError, UsageError
    from streambayes.models.bernoulli import BetaBernoulli
    from streambayes.models.binomial import BetaBinomial
    from streambayes.models.categorical import DirichletCategorical
    from streambayes.models.exponential import GammaExponential
    from streambayes.models.inputs import Input, Rule, Support
    from streambayes.models.lognormal import LogNormal
    from streambayes.models.model import Model
    from streambayes.models.normal import NormalInverseGamma
    from streambayes.models.normal_known_variance import NormalKnownVariance
    from streambayes.models.poisson import GammaPoisson
    from streambayes.models.steps import merge, update

__version__ = "0.1.0"

__all__ = [
    "BetaBernoulli",
    "BetaBinomial",
    "Counts",
    "DataError",
    "DirichletCategorical",
    "Engine",
    "GammaExponential",
    "GammaPoisson",
    "Input",
    "LimitError",
    "LogNormal",
    "Model",
    "NormalInverseGamma",
    "NormalKnownVariance",
    "Rule",
    "StreambayesError",
    "Support",
    "UsageError",
    "merge",
    "update",
]

_HOMES = {
    "engine": ("Counts", "Engine"),
    "errors": ("DataError", "LimitError", "StreambayesError", "UsageError"),
    "models.bernoulli": ("BetaBernoulli",),
    "models.binomial": ("BetaBinomial",),
    "models.categorical": ("DirichletCategorical",),
    "models.exponential": ("GammaExponential",),
    "models.inputs": ("Input", "Rule", "Support"),
    "models.lognormal": ("LogNormal",),
    "models.model": ("Model",),
    "models.normal": ("NormalInverseGamma",),
    "models.normal_known_variance": ("NormalKnownVariance",),
    "models.poisson": ("GammaPoisson",),
    "models.steps": ("merge", "update"),
}


def _load(name: str) -> Any:
    if name == "testing":
        return importlib.import_module(f"{__name__}.testing")
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted({*__all__, "__version__"})
