"""Expands models and lists of settings into named candidates, and checks that they compare."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

import jax
import numpy as np

from streambayes.engine.engine import Engine
from streambayes.engine.kernels.in_place import BufferedLayout
from streambayes.engine.results.scores import densities, require_scorable
from streambayes.engine.spec import ModelSpec, build_spec
from streambayes.engine.state.layout import Layout
from streambayes.errors import UsageError
from streambayes.io.columns.names import find_column, split_list
from streambayes.keywords import check_types
from streambayes.models.catalogue import CATALOGUE
from streambayes.models.core.model import Model
from streambayes.options import ENGINE_OPTIONS, SETTINGS
from streambayes.spelling import for_caller, opt

EngineArguments = dict[str, Any]
ModelChoice = str | Model | Callable[..., Any] | Mapping[str, Any]
"""A model's name, a prior state, a NumPyro model, or the arguments of an engine."""

MOST_CANDIDATES = 256
_OF_SOME_MODELS = ("prior", "half_life", *SETTINGS, "features", "trials", "exposure")
"""Shared by several models, these go only to the models that take them."""
_COMMON = (
    *("value", "censored", "where", "id"),
    *("time", "timezone", "time_format", "as_of", "max_ahead"),
)
"""These decide what is predicted, so candidates must agree on them."""
_IN_THE_PRIOR = (
    *("model", "prior", "known", "half_life", "seed"),
    *(name for name, option in SETTINGS.items() if option.is_continuous),
)
"""These change nothing but the prior."""
_UNSUPPORTED = {"lateness", "keep_windows", "live"}


@dataclass(frozen=True)
class Candidate:
    """One model with one choice of its settings."""

    name: str
    arguments: EngineArguments
    """Those of its `Engine`."""
    spec: ModelSpec

    @property
    def kind(self) -> Hashable:
        """What candidates share if they take the same events, and differ only in their priors.

        A costly one, or one with a buffer, stands alone: under `vmap` it would refit at each event.
        """
        prior, arguments = self.spec.prior, self.spec.arguments
        if BufferedLayout.of(layout := Layout.of(prior.summary)) or prior.is_costly:
            return id(self)
        others = sorted(pair for pair in arguments.items() if pair[0] not in _IN_THE_PRIOR)
        leaves, structure = jax.tree.flatten(prior)
        rules = repr(arguments.get("known")) if prior.rules else None
        return structure, tuple(map(np.shape, leaves)), layout, prior.inputs, repr(others), rules

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the arguments, since a spec's limits and device belong to one machine."""
        return _rebuild_candidate, (self.name, self.arguments)


def _rebuild_candidate(name: str, arguments: EngineArguments) -> Candidate:
    return Candidate(name, arguments, build_spec(arguments))


def expand_candidates(
    models: Sequence[ModelChoice], shared: EngineArguments, alert: float | None
) -> list[Candidate]:
    """Make a candidate of every combination. A shared setting must suit at least one model."""
    owns = [dict(each) if isinstance(each, Mapping) else {"model": each} for each in models]
    if not owns or not all(all(list_choices("model", own.get("model"))) for own in owns):
        raise UsageError(
            for_caller(
                python=f"Name a model, or a list of them. The choices: {', '.join(CATALOGUE)}.",
                command=f"Name a model with {opt.model}. `streambayes models` explains each.",
            )
        )
    for option in sorted(_UNSUPPORTED & set(shared).union(*owns)):
        raise UsageError(f"A replay takes no {option}: it scores the next event of a whole log.")
    if any("forecast" in own for own in owns):
        raise UsageError("Candidates can be ranked only at one horizon. Give `forecast` for all.")
    grids = [{n: list_choices(n, value) for n, value in (shared | own).items()} for own in owns]
    if (count := sum(math.prod(map(len, grid.values())) for grid in grids)) > MOST_CANDIDATES:
        raise UsageError(f"That makes {count:,} candidates, and the limit is {MOST_CANDIDATES}.")
    distinct: dict[str, Candidate] = {}
    unsuited: dict[str, EngineArguments] = {}
    for own, grid in zip(owns, grids, strict=True):
        optional = [n for n in _OF_SOME_MODELS if n in shared and n not in own and len(owns) > 1]
        for values in product(*grid.values()):
            asked = {n: v for n, v in zip(grid, values, strict=True) if _is_given(v)}
            name, asked = asked.pop("name", ""), check_types(Engine.__init__, asked)
            arguments, spec = _drop_unsuited(asked, [n for n in optional if n in asked])
            for option in asked.keys() - arguments.keys() - {"levels"}:
                setting = option, asked[option]
                unsuited.setdefault(repr(setting), arguments | dict([setting]))
            require_scorable(spec, alert)
            identity = repr(sorted(spec.arguments.items()))
            distinct.setdefault(identity, Candidate(name, arguments, spec))
    used = {repr(setting) for each in distinct.values() for setting in each.arguments.items()}
    for unused in sorted(unsuited.keys() - used):
        build_spec(unsuited[unused])  # It says what is wrong with the setting.
    candidates = _name_candidates(list(distinct.values()))
    _require_comparable(candidates)
    return candidates


def explain_incomparable(with_density: Candidate, with_probability: Candidate) -> str:
    """Say why a density cannot be ranked against a probability."""
    return (
        f"{with_density.name} gives a density where {with_probability.name} gives a probability, "
        "and the two cannot be ranked: a density changes with the data's unit. Replay each kind on "
        "its own."
    )


def list_choices(name: str, value: Any) -> list[Any]:
    """List the alternatives that one argument stands for."""
    option = ENGINE_OPTIONS.get(name)
    if not (option and option.grid and isinstance(value, list | tuple) and value):
        return [value]
    # Where one value is a list itself, the alternatives are a list of lists.
    is_grid = not option.is_list or any(isinstance(each, list | tuple) for each in value)
    return list(value) if is_grid else [value]


def _is_given(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | dict) and not value)


def _drop_unsuited(
    asked: EngineArguments, optional: Sequence[str]
) -> tuple[EngineArguments, ModelSpec]:
    """Build a candidate without as few of the `optional` settings as will do."""
    errors = []
    for count in range(len(optional) + 1):
        for dropped in combinations(optional, count):
            arguments = _keep_own_levels({n: v for n, v in asked.items() if n not in dropped})
            try:
                return arguments, build_spec(arguments)
            except UsageError as error:
                errors.append(error)
    raise errors[0]


def _keep_own_levels(arguments: EngineArguments) -> EngineArguments:
    """Drop the levels of columns that are not among this candidate's features."""
    features = arguments.get("features", ())
    features = split_list(features) if isinstance(features, str) else list(features)
    levels = {c: v for c, v in arguments.pop("levels", {}).items() if find_column(c, features)}
    return arguments | ({"levels": levels} if levels else {})


def _name_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Name each by its model and the settings in which the candidates differ.

    One that was given a name keeps it, with the settings in which those of that name differ.
    """
    named: list[Candidate] = []
    for candidate in candidates:
        given = candidate.name
        words = [str(given or _format_setting(candidate.arguments["model"]))]
        peers = [other.arguments for other in candidates if not given or other.name == given]
        for option, value in candidate.arguments.items():
            differs = any(_format_setting(p.get(option)) != _format_setting(value) for p in peers)
            if differs and option != "levels" and (given or option != "model"):
                label = "" if option in ("model", "prior") else f"{option.replace('_', '-')}="
                words.append(label + _format_setting(value))
        if (name := " ".join(words)) in (other.name for other in named):
            name += f" #{len(named) + 1}"
        named.append(replace(candidate, name=name))
    return named


def _format_setting(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_format_setting(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_format_setting, value))
    return value.name if isinstance(value, Model) else str(value).removesuffix(".0")


def _require_comparable(candidates: Sequence[Candidate]) -> None:
    for name in _COMMON:
        if len({_format_setting(each.arguments.get(name)) for each in candidates}) > 1:
            raise UsageError(
                f"The candidates differ in {opt[name]}, but they can be ranked only on the same "
                "outcomes. Give it once, for all."
            )
    kinds = {densities(each.spec.prior): each for each in reversed(candidates)}
    if len(fixed := sorted(kind for kind in kinds if kind is not None)) > 1:
        raise UsageError(explain_incomparable(kinds[fixed[-1]], kinds[fixed[0]]))
