"""The models that have names, and what a user needs to know to choose one."""

import dataclasses
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from streambayes.errors import UsageError, unknown_name
from streambayes.models.bernoulli import BetaBernoulli
from streambayes.models.binomial import BetaBinomial
from streambayes.models.categorical import DirichletCategorical
from streambayes.models.exponential import GammaExponential
from streambayes.models.lognormal import LogNormal
from streambayes.models.model import Model
from streambayes.models.normal import NormalInverseGamma
from streambayes.models.normal_known_variance import NormalKnownVariance
from streambayes.models.poisson import GammaPoisson


@dataclasses.dataclass(frozen=True)
class Entry:
    """A model, and the text that `streambayes models` shows for it."""

    model: type[Model]
    about: str
    use_when: str
    parameters: str
    prior: str
    example: str
    """Options for `streambayes run`."""
    options: Mapping[str, type[Model]] = dataclasses.field(default_factory=dict)
    """The options that it takes beside the prior, each with the class that takes it."""


_BETA = (
    "a=1,b=1: Beta(a, b), as if a successes and b failures had been seen. The default is uniform."
)

_ENTRIES = (
    Entry(
        BetaBernoulli,
        about="The chance that an event succeeds.",
        use_when="Each row is a yes or a no: a click, a conversion, a late flight.",
        parameters="p, the chance of a 1.",
        prior=_BETA,
        example='--model bernoulli --value "arr_delay > 15" --by origin',
    ),
    Entry(
        BetaBinomial,
        about="The chance that a trial succeeds, from rows that count many trials.",
        use_when="Each row has a number of successes and, in --trials, a number of tries.",
        parameters="p, the chance of success in one trial.",
        prior=_BETA,
        example="--model binomial --value clicks --trials impressions --by headline",
    ),
    Entry(
        GammaPoisson,
        about="The rate at which things happen, from counts.",
        use_when="Each row counts independent things, such as errors or orders. If rows cover "
        "unequal spans, give those in --exposure. For counts that come in bursts the intervals "
        "are too narrow: use normal.",
        parameters="rate, the expected count per row, or per unit of exposure.",
        prior="shape=0.5,rate=0: Gamma(shape, rate), as if shape things had been counted over an "
        "exposure of rate. The default is Jeffreys's, which suits any unit and has no evidence.",
        example="--model poisson --value errors --exposure hours --by service",
    ),
    Entry(
        GammaExponential,
        about="The rate at which things happen, from the waits between them.",
        use_when="Each row is the time until something that is as likely at any moment.",
        parameters="rate, which is 1 over the mean wait.",
        prior="shape=0,rate=0: Gamma(shape, rate), as if shape waits had summed to rate. The "
        "default is ∝ 1/rate, which suits any unit and has no evidence.",
        example="--model exponential --value seconds_between --by queue",
    ),
    Entry(
        DirichletCategorical,
        about="The share of each category.",
        use_when="Each row is one label of several: a status, a country, a destination.",
        parameters="Each category's share, under the category's name.",
        prior="concentration=1: Dirichlet, as if each category had been seen so many times. The "
        "default is uniform. The categories are those of --categories, or else those seen on any "
        "key; the evidence needs the list.",
        example="--model categorical --value origin --categories EWR,JFK,LGA --by carrier",
        options={"categories": DirichletCategorical},
    ),
    Entry(
        NormalInverseGamma,
        about="The mean and variance of a measurement.",
        use_when="Each row is a number and you want its average. With many rows the mean's "
        "interval holds for data that are not normal; the variance's does not.",
        parameters="mean and variance. With --noise-sd, the known sd of a value, only mean.",
        prior="mean,kappa,variance,df: a guess at the mean worth kappa events, and one at the "
        "variance worth df events; each weight is 1 unless given. The default is ∝ 1/variance, "
        "which gives Student's interval and no evidence. With --noise-sd it is mean,sd: a normal "
        "prior, flat by default.",
        example="--model normal --value arr_delay --by carrier",
        options={"noise_sd": NormalKnownVariance},
    ),
    Entry(
        LogNormal,
        about="The mean and variance of a measurement's logarithm.",
        use_when="Each row is positive, with a long right tail: a latency, a price, a size.",
        parameters="mean and variance, of the natural logarithm. exp(mean) is the median.",
        prior="mean,kappa,variance,df: as for normal, but of the logarithm. The default is "
        "∝ 1/variance, which suits any unit and has no evidence.",
        example="--model lognormal --value latency --by route",
    ),
)

MODELS: Mapping[str, Entry] = MappingProxyType({entry.model.name: entry for entry in _ENTRIES})


def prior_named(
    name: str,
    prior: Mapping[str, float] | None = None,
    *,
    noise_sd: float | None = None,
    categories: Sequence[str] | None = None,
) -> Model:
    """The state of the model called `name` before any event.

    >>> print(prior_named("Bernoulli", {"a": 2, "b": 6}).posterior().mean())
    0.25
    """
    entry = MODELS.get(name.strip().casefold())
    if entry is None:
        raise unknown_name("model", name, MODELS)
    model, title = entry.model, entry.model.name
    arguments: dict[str, Any] = {}
    for option, value in {"noise_sd": noise_sd, "categories": categories}.items():
        if value is None:
            continue
        flag = "--" + option.replace("_", "-")
        if option not in entry.options:
            takers = " or ".join(name for name, other in MODELS.items() if option in other.options)
            raise UsageError(f"{entry.model.name} takes no {flag}. It is for --model {takers}.")
        model, title, arguments[option] = entry.options[option], f"{title} {flag}", value

    fields = (field.name for field in dataclasses.fields(model) if field.init)
    known = [field for field in fields if field != "summary" and field not in entry.options]
    for given, number in (prior or {}).items():
        key = given.strip().casefold()
        if key not in known:
            raise unknown_name(f"{title} prior parameter", given, known)
        if key in arguments:
            raise UsageError(f"The prior gives {key} twice.")
        arguments[key] = number
    return model(**arguments)
