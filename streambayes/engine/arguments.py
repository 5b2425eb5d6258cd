"""Encodes an engine's arguments as JSON, to make it again and to tell if another is the same.

A checkpoint is data. It can name a public model of this package, but never code to import.
"""

import dataclasses
import json
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

import jax
import numpy as np

import streambayes
from streambayes.distributions.univariate import Univariate
from streambayes.engine.context import engine_context
from streambayes.engine.time.spec import TimeSpec
from streambayes.engine.validate.terms import Terms
from streambayes.errors import UsageError
from streambayes.models.core.model import Model
from streambayes.spelling import for_caller, opt

_SPANS = ("half_life", "window", "slide", "expire", "step", "season", "forecast")
_SHOWN_CHARACTERS = 200
_MIGRATED_SDS = 0.1
"""The most that migration moves an estimate."""
_NOT_SQL = {"model", "levels", "prior", "control", "missing", "cumulative", "lift_prior"}
"""The parts of an identity whose text is no column or expression."""
_NOT_IN_SUMMARY = {"features", "names", "longest_block", "fades", "half_life", "quantiles"}
"""Static fields that repeat other parts of an identity, or only choose what is reported."""


class Change(NamedTuple):
    """An option in which a stored state differs from what is given now."""

    option: str
    old: Any
    new: Any
    carries_over: bool = False
    """Whether the state can go on under the new value."""

    def __str__(self) -> str:
        is_named = self.option.isidentifier() and self.option != "prior"
        what = opt[self.option] if is_named else f"the {self.option.removeprefix('the ')}"
        return f"{_abbreviate(self.old)} for {what}, not {_abbreviate(self.new)}"


def encode_argument(value: Any) -> Any:
    """Return an argument in JSON's terms.

    >>> encode_argument(streambayes.BetaBernoulli(a=2)), encode_argument(timedelta(hours=1))
    ({'type': 'BetaBernoulli', 'fields': {'a': 2.0, 'b': 1.0}}, '3600.0s')
    """
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return encode_argument(np.asarray(value).tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, timedelta | date):
        return str(value) if isinstance(value, date) else f"{value.total_seconds()}s"
    if isinstance(value, Mapping):
        return {"fields": {str(name): encode_argument(each) for name, each in value.items()}}
    if isinstance(value, Sequence):
        return list(map(encode_argument, value))
    if not dataclasses.is_dataclass(value) or isinstance(value, type):
        return {"own": getattr(value, "__qualname__", type(value).__qualname__)}
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Model) and (summary := fields.pop("summary")).count:
        fields["summary"] = jax.tree.leaves(summary)
    name = type(value).__qualname__
    return {
        "type" if _find_public_model(name) is type(value) else "own": name,
        **encode_argument(fields),
    }


def needs_user_code(model: Any) -> bool:
    """Return whether a stored model needs the user's code."""
    if isinstance(model, dict):
        return "own" in model or any(
            isinstance(v, dict) and needs_user_code(v) for v in model.values()
        )
    return isinstance(model, str) and ":" in model


def decode_arguments(stored: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `stored` arguments, but for those that are `given`."""
    arguments = dict(given)
    for name, value in stored.items():
        if name not in given:
            if name in ("model", "segment") and isinstance(value, str) and ":" in value:
                value = {"own": value}
            arguments[name] = _decode(value, name)
    return arguments


def describe_identity(
    prior: Model, by: Sequence[str], where: str | None, id: str | None, terms: Terms, time: TimeSpec
) -> dict[str, Any]:
    """Return all that the meaning of a stored summary depends on, by the name of its option."""
    inputs = {
        name: [_normalize_column(term.column) for term in each] for name, each in terms.items()
    }
    return {
        "model": prior.name,
        "by": list(map(_normalize_column, by)),
        **inputs,
        "levels": [list(term.levels) for each in terms.values() for term in each if term.levels],
        "where": where and _normalize_column(where),
        **({} if id is None else {"id": _normalize_column(id)}),
        "time": time.column and _normalize_column(time.column),
        **{name: time.setting(name) for name in _SPANS},
        "prior": encode_argument(_without_added_fields(prior)),
    }


def compare_identities(
    stored: Mapping[str, Any], given: Mapping[str, Any], literal: Collection[str] = ()
) -> list[Change]:
    """Return the options in which two identities differ. SQL may be respelled, unless `literal`."""
    changes = (Change(name, stored.get(name), given.get(name)) for name in {**stored, **given})
    return [
        each
        for each in changes
        if not _are_same(each.old, each.new)
        and (each.option in {*_NOT_SQL, *literal} or not is_same_sql(each.old, each.new))
    ]


def compare_models(
    stored: Mapping[str, Any], given: Mapping[str, Any], prior: Model
) -> list[Change]:
    """Return how two engines' identities differ, and which changes a state can outlast.

    `prior` is that of the `given` one.
    """
    old, new = (each | {"prior": _describe_own_prior(each)} for each in (dict(stored), dict(given)))
    if given["half_life"]:
        prior = prior.inner  # type: ignore[attr-defined]
    carries_over = {
        "prior": _are_same(*(_describe_summary(each["prior"], prior) for each in (old, new))),
        # Without a half-life the events of a rate would count in full, and they have faded.
        "half_life": bool(given["half_life"]) or not prior.can("with_exposure"),
        "expire": True,
    }
    return [
        each._replace(carries_over=carries_over.get(each.option, False))
        for each in compare_identities(old, new)
    ]


def require_same(stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Raise unless two identities agree, and name the first option in which they differ."""
    refuse_changes(compare_identities(stored, given))


def refuse_changes(changes: Iterable[Change], *, all_of_them: bool = False) -> None:
    """Raise for the first change that a state cannot outlast or, with `all_of_them`, for any."""
    for change in changes:
        if all_of_them or not change.carries_over:
            raise UsageError(
                f"The stored state has {change}. Give the options that it was made with, or use "
                "another folder."
            )


def is_same_sql(first: Any, second: Any) -> bool:
    """Return whether two columns or expressions, or lists of them, differ only in spelling."""
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_same_sql, first, second))
    if first == second or not (isinstance(first, str) and isinstance(second, str)):
        return bool(first == second)
    from streambayes.io.columns.sql.spelling import is_respelling

    return is_respelling(first, second)


def _describe_own_prior(identity: Mapping[str, Any]) -> Any:
    """Return an identity's prior without what its half-life and its columns' spelling put there."""

    def strip(encoded: Any) -> Any:
        if not (isinstance(encoded, dict) and "fields" in encoded):
            return encoded
        derived = _NOT_IN_SUMMARY - {"quantiles"} if "type" in encoded else set()
        fields = _with_default_fields(encoded)["fields"].items()
        return encoded | {"fields": {n: None if n in derived else strip(v) for n, v in fields}}

    prior = identity["prior"]
    return strip(prior["fields"]["prior"] if identity.get("half_life") else prior)


def _describe_summary(encoded: Any, like: Model) -> Any:
    """Return the part of an encoded prior on which its summary depends.

    `like` is a prior that stands in for the package's private classes. A user's class is compared
    whole, since any of its fields may be used by its `observe`.
    """
    model, own = _find_public_model(encoded.get("type", "")), type(like)
    if encoded.get("own") == own.__qualname__ and own.__module__.startswith("streambayes."):
        model = own
    if model is None or model.summary_depends_on_prior:
        return encoded
    values, kept = _with_default_fields(encoded)["fields"], {}
    for field in dataclasses.fields(model):
        name, value = field.name, values.get(field.name)
        if isinstance(inner := getattr(like, name, None), Model) and isinstance(value, dict):
            kept[name] = _describe_summary(value, inner)
        elif name == "summary" or name.startswith("known_") or field.metadata.get("static"):
            kept[name] = None if name in _NOT_IN_SUMMARY else value
    return kept


def _find_public_model(name: str) -> type[Model] | None:
    found = getattr(streambayes, name) if name in dir(streambayes) else None
    return found if isinstance(found, type) and issubclass(found, Model) else None


def _decode(value: Any, argument: str) -> Any:
    if isinstance(value, list):
        return [_decode(each, argument) for each in value]
    if not isinstance(value, dict):
        return value
    if "float" in value:
        return float(value["float"])
    model = _find_public_model(value.get("type", ""))
    if model is None and (name := value.get("own") or value.get("type")):
        again = for_caller(python=opt[argument](...), command=opt[argument]("module:attribute"))
        raise UsageError(
            f"The state was made with {name}, which is your own code, and a checkpoint never "
            f"imports any. Give it again: {again}."
        )
    fields = {name: _decode(each, argument) for name, each in value["fields"].items()}
    if model is None:
        return fields
    leaves = fields.pop("summary", None)
    derived = {f.name: fields.pop(f.name) for f in dataclasses.fields(model) if not f.init}
    # An empty list was not given, as the categories that are left to the data are not.
    state = model(**{name: each for name, each in fields.items() if each != []}).replace(**derived)
    return state if leaves is None else _with_stored_leaves(state, leaves)


def _with_stored_leaves(state: Model, leaves: list[Any]) -> Model:
    """Give a prior without events the summary that one with events had when it was stored."""
    blanks, structure = jax.tree.flatten(state.summary)
    leaves = _upgrade(state, leaves)
    leaves += blanks[len(leaves) :] if state.added_fields else []
    leaves = [np.asarray(leaf, np.result_type(b)) for leaf, b in zip(leaves, blanks, strict=True)]
    return state.replace(summary=jax.tree.unflatten(structure, leaves))


def _upgrade(state: Model, leaves: list[Any]) -> list[Any]:
    """Return the stored leaves of a prior that has seen events, as `upgrade_leaves` has them."""
    blanks = {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(state.summary)
    }
    stored = dict(zip(blanks, leaves, strict=False))
    new = state.upgrade_leaves({name: np.reshape(leaf, (1, -1)) for name, leaf in stored.items()})
    stored |= {name: leaf.reshape(np.shape(blanks[name])) for name, leaf in new.items()}
    return list((blanks | stored).values()) if new else leaves


def is_upgrade(stored: Any, given: Any, prior: Model) -> bool:
    """Return whether a stored prior with events is `prior`, as an earlier version summarised it.

    `stored` and `given` are the two encoded. Their summaries cannot be compared, so they must have
    the same settings and count of events, and nearly the same estimates.
    """
    leaves, settings = stored["fields"].get("summary"), {"summary": None}
    is_older = bool(leaves and prior.added_fields) and not _are_same(stored, given)
    old, new = (each | {"fields": each["fields"] | settings} for each in (stored, given))
    if not (is_older and _are_same(old, new)):
        return False
    with engine_context():
        earlier = _with_stored_leaves(
            prior.replace(summary=prior.empty()), _decode(leaves, "model")
        )
        pairs = zip(earlier.marginals().values(), prior.marginals().values(), strict=True)
        return bool(earlier.summary.count == prior.summary.count) and all(
            np.allclose(a.quantile(q), b.quantile(q), 0, _MIGRATED_SDS * _spread(b), equal_nan=True)
            for a, b in pairs
            for q in (0.16, 0.84)
        )


def _spread(marginal: Univariate) -> Any:
    """Return what would be the sd of a normal distribution. Heavy tails may leave no real one."""
    return np.nan_to_num(marginal.quantile(0.84) - marginal.quantile(0.16)) / 2


def _without_added_fields(prior: Model) -> Model:
    """Drop the newer fields, so that a prior with events is still the one in an old checkpoint."""

    def drop(tree: Any, path: str) -> Any:
        name, _, rest = path.partition(".")
        return tree.replace(**{name: drop(getattr(tree, name), rest) if rest else None})

    for path in prior.added_fields:
        prior = drop(prior, f"summary.{path}")
    return prior


def _normalize_column(column: str) -> str:
    """A column is found in any letter case, but in an expression case may matter."""
    return column.strip().casefold() if re.fullmatch(r"[\w .]*", column) else column.strip()


def _with_default_fields(encoded: dict[str, Any]) -> dict[str, Any]:
    """Complete a stored model with the defaults of the fields that its class has gained since."""
    name = encoded.get("type")
    if not isinstance(name, str) or (model := _find_public_model(name)) is None:
        return encoded
    defaults = {
        field.name: encode_argument(field.default)
        for field in dataclasses.fields(model)
        if field.default is not dataclasses.MISSING and field.name != "summary"
    }
    return encoded | {"fields": defaults | encoded["fields"]}


def _with_bare_name(encoded: dict[str, Any]) -> dict[str, Any]:
    """Drop the scope from the name of a user's class, as cloudpickle does when it sends one."""
    if not (isinstance(name := encoded.get("own"), str) and "fields" in encoded):
        return encoded
    return encoded | {"own": name.rpartition(".")[2]}


def _are_same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        first, second = (_with_default_fields(_with_bare_name(each)) for each in (first, second))
        return first.keys() == second.keys() and all(_are_same(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_are_same, first, second))
    if isinstance(first, float) and isinstance(second, float):
        # A default that is computed may differ in its last digit from one machine to the next.
        return math.isclose(first, second, rel_tol=1e-14)
    return bool(first == second)


def _abbreviate(value: Any) -> str:
    text = _format(value) if value not in (None, []) else "nothing"
    return text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)


def _format(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(f"[{_format(v)}]" if isinstance(v, list) else _format(v) for v in value)
    if isinstance(value, dict):
        fields = [f"{n}={_format(v)}" for n, v in value.get("fields", {}).items() if v is not None]
        return value.get("float") or f"{value.get('type') or value.get('own')}({', '.join(fields)})"
    return value if isinstance(value, str) else json.dumps(value)
