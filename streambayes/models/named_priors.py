"""The prior state of a named model, built from the user's options."""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from streambayes.errors import UsageError, unknown_name
from streambayes.models.catalogue import CATALOGUE, Entry, constructor_fields, find_entry
from streambayes.options import SETTINGS
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.models.core.model import Model

_SET_BY = {name: name for name in (*SETTINGS, "features", "seed", "half_life", "timezone")}
_SET_BY |= {"names": "value", "binary": "value", "timed": "time", "exposure": "time"}
_SET_BY |= {"clustered": "cluster", "longest_block": "half_life", "fades": "half_life"}
"""The option that sets each field which is no part of the prior. Nor is any field `known_…`."""


def build_prior(name: str, prior: Mapping[str, Any] | None = None, **settings: Any) -> "Model":
    """Return the state of a named model before any event.

    `prior` holds the prior's parameters, and `settings` the model's other fields, where None means
    not given. A model with a `segment` passes on to it whichever of these are not its own.

    >>> print(build_prior("Bernoulli", {"a": 2, "b": 6}).posterior().mean())
    0.25
    """
    settings = {setting: value for setting, value in settings.items() if value is not None}
    entry, prior = find_entry(name), prior or {}
    outer = entry.models[0]
    segment = settings.get("segment", getattr(outer, "segment", None))
    if not (entry.takes("segment") and isinstance(segment, str)):
        model = _choose_class(entry, settings, prior)
        return model(**settings, **_check_prior(prior, settings, model))
    settings.pop("segment", None)
    own = {
        setting: settings.pop(setting)
        for setting in settings.keys() & constructor_fields(outer).keys()
    }
    inner = _choose_class(find_entry(segment), settings)
    parameters = _check_prior(prior, settings, outer, inner)
    own["segment"] = inner(**settings, **_select_fields(inner, parameters))
    return outer(**own, **_select_fields(outer, parameters))


def _choose_class(
    entry: Entry, settings: Collection[str], prior: Iterable[str] = ()
) -> type["Model"]:
    """Return the first class that the settings complete and that has most of the prior's names."""
    name = entry.models[0].name
    for setting in settings:
        if not entry.takes(setting):
            takers = [n for n, other in CATALOGUE.items() if other.takes(setting)]
            hint = (
                f" It is for {' or '.join([opt.model(takers[0]), *takers[1:]])}." if takers else ""
            )
            raise UsageError(f"{name} takes no {_spell(setting)}.{hint}")
    able = [model for model in entry.models if set(settings) <= constructor_fields(model).keys()]
    if not able:
        raise UsageError(f"{name} cannot take {' and '.join(map(_spell, settings))} together.")
    lacking = {
        model: [
            field
            for field, needed in constructor_fields(model).items()
            if needed and field not in settings
        ]
        for model in able
    }
    names = {name.strip().casefold() for name in prior}
    nearest = min(able, key=lambda m: (len(lacking[m]), len(names - constructor_fields(m).keys())))
    if lacking[nearest]:
        raise UsageError(f"{name} needs {' and '.join(map(_spell, lacking[nearest]))}.")
    return nearest


def _check_prior(
    prior: Mapping[str, Any], settings: Iterable[str], *models: type["Model"]
) -> dict[str, Any]:
    """Return the prior's parameters by field name. Each must be a field of one of the models."""
    fields = (field for model in models for field in constructor_fields(model))
    known = [field for field in fields if field not in _SET_BY and not field.startswith("known_")]
    parameters: dict[str, Any] = {}
    for given, number in prior.items():
        if (field := given.strip().casefold()) not in known:
            title = " ".join([models[0].name, *map(_spell, settings)])
            raise unknown_name(f"{title} prior parameter", given, known)
        if field in parameters:
            raise UsageError(f"The prior gives {field} twice.")
        parameters[field] = number
    return parameters


def _select_fields(model: type["Model"], values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in constructor_fields(model)}


def _spell(setting: str) -> str:
    """Name the option that sets a field."""
    if setting not in _SET_BY:
        return opt.known({setting.removeprefix("known_"): ...})
    return opt.value(["a", "b", "c"]) if setting == "names" else opt[_SET_BY[setting]]
