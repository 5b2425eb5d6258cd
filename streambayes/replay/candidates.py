"""From models and lists of settings to candidates that can be compared."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

from streambayes.engine.scores import densities, require_scorable
from streambayes.errors import UsageError
from streambayes.io.names import find, split_list
from streambayes.models.model import Model
from streambayes.replay.gate import Gate

Arguments = dict[str, Any]
Given = str | Model | Mapping[str, Any]

MOST_CANDIDATES = 256
LISTED = ("half_life", "window", "expire", "step", "season", "noise_sd", "drift_sd", "segment")
"""A list of these is of alternatives, as is one of priors."""
_LISTS_THEMSELVES = ("by", "features")
_OF_SOME_MODELS = (
    *("prior", "known", "half_life", "step", "season", "noise_sd", "noise_cov", "drift_sd"),
    *("segment", "categories", "features", "intercept", "trials", "exposure", "components"),
)
_COMMON = ("value", "censored", "where", "time", "timezone", "time_format", "as_of", "max_ahead")


@dataclass(frozen=True)
class Candidate:
    name: str
    arguments: Arguments
    """Those of its `Engine`."""
    gate: Gate


def candidates(models: Sequence[Given], shared: Arguments, alert: float | None) -> list[Candidate]:
    """Every combination. A shared setting goes to those that take it, and must suit one."""
    owns = [dict(each) if isinstance(each, Mapping) else {"model": each} for each in models]
    if not owns or not all(
        m for own in owns for m in _choices({"model": own.get("model")})["model"]
    ):
        raise UsageError("Name a model with --model. `streambayes models` explains each.")
    for option in sorted(
        {"lateness", "keep_windows", "live", "forecast"} & set(shared).union(*owns)
    ):
        raise UsageError(f"A replay takes no {option}: it scores the next event of a whole log.")
    if (count := sum(math.prod(map(len, _choices(shared | o).values())) for o in owns)) > (
        MOST_CANDIDATES
    ):
        raise UsageError(f"That makes {count:,} candidates, and the limit is {MOST_CANDIDATES}.")
    found: dict[str, tuple[str | None, Arguments, Gate]] = {}
    unsuited: dict[str, Arguments] = {}
    for own in owns:
        optional = [n for n in _OF_SOME_MODELS if n in shared and n not in own and len(owns) > 1]
        for asked in _combinations(shared | own):
            name = asked.pop("name", None)
            arguments, gate = _fitted(asked, [n for n in optional if n in asked])
            for dropped in asked.keys() - arguments.keys() - {"levels"}:
                unsuited.setdefault(
                    repr((dropped, asked[dropped])), arguments | {dropped: asked[dropped]}
                )
            require_scorable(gate, alert)
            found.setdefault(repr(sorted(gate.arguments.items())), (name, arguments, gate))
    used = {repr(pair) for _, arguments, _ in found.values() for pair in arguments.items()}
    for setting in sorted(unsuited.keys() - used):
        Gate(**unsuited[setting])  # It says what is wrong with the setting.
    result = _named(list(found.values()))
    _require_comparable(result)
    return result


def unlike(first: Candidate, second: Candidate) -> str:
    return (
        f"{first.name} gives a density where {second.name} gives a probability, and the two cannot "
        "be ranked: a density changes with the data's unit. Replay each kind on its own."
    )


def _choices(arguments: Arguments) -> dict[str, list[Any]]:
    def is_choice(name: str, value: Any) -> bool:
        if not isinstance(value, list | tuple) or not value:
            return False
        if name in _LISTS_THEMSELVES:
            return any(isinstance(each, list | tuple) for each in value)
        return name in (*LISTED, "components", "model", "prior", "known")

    return {n: list(v) if is_choice(n, v) else [v] for n, v in arguments.items()}


def _combinations(arguments: Arguments) -> Iterator[Arguments]:
    choices = _choices(arguments)
    for values in product(*choices.values()):
        pairs = zip(choices, values, strict=True)
        yield {
            n: v for n, v in pairs if v is not None and not (isinstance(v, list | dict) and not v)
        }


def _fitted(asked: Arguments, optional: Sequence[str]) -> tuple[Arguments, Gate]:
    """Without the fewest of the `optional` settings."""
    first = None
    for count in range(len(optional) + 1):
        for dropped in combinations(optional, count):
            arguments = _with_own_levels({n: v for n, v in asked.items() if n not in dropped})
            try:
                return arguments, Gate(**arguments)
            except UsageError as error:
                first = first or error
    assert first
    raise first


def _with_own_levels(arguments: Arguments) -> Arguments:
    features = arguments.get("features", ())
    features = split_list(features) if isinstance(features, str) else list(features)
    levels = {c: v for c, v in arguments.pop("levels", {}).items() if find(c, features)}
    return arguments | ({"levels": levels} if levels else {})


def _named(found: Sequence[tuple[str | None, Arguments, Gate]]) -> list[Candidate]:
    """By the model and the settings in which they differ, or those that share a given name do."""
    result: list[Candidate] = []
    for name, arguments, gate in found:
        model = arguments["model"]
        words = [str(name or (model if isinstance(model, str) else model.name))]
        peers = [other for theirs, other, _ in found if not name or theirs == name]
        for option, value in arguments.items():
            is_shared = all(_spelled(other.get(option)) == _spelled(value) for other in peers)
            if not is_shared and option != "levels" and (name or option != "model"):
                label = "" if option in ("model", "prior") else f"{option.replace('_', '-')}="
                words.append(label + _spelled(value))
        name = " ".join(words)
        is_taken = any(name == other.name for other in result)
        result.append(
            Candidate(f"{name} #{len(result) + 1}" if is_taken else name, arguments, gate)
        )
    return result


def _spelled(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{name}={_spelled(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_spelled, value))
    return value.name if isinstance(value, Model) else str(value).removesuffix(".0")


def _require_comparable(found: Sequence[Candidate]) -> None:
    for name in _COMMON:
        if len({_spelled(each.arguments.get(name)) for each in found}) > 1:
            raise UsageError(
                f"The candidates differ in --{name.replace('_', '-')}, but they can be ranked only "
                "on the same outcomes. Give it once, for all."
            )
    kinds = {densities(each.gate.prior): each for each in reversed(found)}
    if len(fixed := sorted(kind for kind in kinds if kind is not None)) > 1:
        raise UsageError(unlike(kinds[fixed[-1]], kinds[fixed[0]]))
