"""Turns an engine's arguments into a checked description of its job, before any row is read."""

import math
import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from streambayes.engine import limits
from streambayes.engine.arguments import describe_identity, encode_argument, is_upgrade
from streambayes.engine.context import engine_context
from streambayes.engine.kernels.gpu.device import Device, find_device, table_bytes_on
from streambayes.engine.limits import Capacity
from streambayes.engine.names import ModelTag
from streambayes.engine.state.layout import Layout
from streambayes.engine.time.spec import TimeSpec
from streambayes.engine.tracing import trace_once
from streambayes.engine.validate.terms import (
    ColumnList,
    Terms,
    find_terms,
    is_condition,
    list_entries,
    vector_terms,
)
from streambayes.errors import LimitError, UnknownArgumentError, UsageError
from streambayes.io.columns.names import find_column, require_column
from streambayes.models.catalogue import find_entry
from streambayes.models.core.inputs import CLUSTER
from streambayes.models.core.model import Model
from streambayes.models.named_priors import build_prior
from streambayes.options import DURATION_SETTINGS, ENGINE_OPTIONS, model_fields
from streambayes.spelling import opt

_TIME_SPANS = ("max_ahead", "half_life", "window", "slide", "lateness", "expire")
_NOT_STORED = ("device", "max_memory")
_INPUTS = {"value", "trials", "exposure", "censored", "features", "cluster"}
_NOT_INPUTS = {*ENGINE_OPTIONS, "live"} - _INPUTS
"""Any other argument names an input, since a user's model may declare its own."""


@dataclass(frozen=True)
class ModelSpec:
    """A model, the columns that feed it, and its options. Every stage of a pipeline reads it."""

    prior: Model
    terms: Terms
    by: list[str]
    """The key columns. Once data have come, they are spelled as the data spell them."""
    where: str | None
    id: str | None
    """The column of event ids, by which repeats are dropped."""
    time: TimeSpec
    keep_windows: int | None
    pool_columns: tuple[int, ...] | None
    """The places in `by` of the columns within which keys share a prior. None if they do not."""
    capacity: Capacity
    device: Device | None
    arguments: dict[str, Any]
    """The arguments as they were given, in JSON's terms."""
    identity: dict[str, Any]
    """All that the meaning of a stored summary depends on."""
    trusts_times: bool = False
    """Whether a live engine believes every time, as it must if it sees only some of the events."""
    tag: ModelTag | None = None
    """Its name and number among the models of a command."""

    @property
    def is_live(self) -> bool:
        return self.capacity.is_live

    @property
    def has_live_clock(self) -> bool:
        return self.capacity.is_live and not self.trusts_times

    @property
    def key_columns(self) -> list[str]:
        """The columns that are read as they are written: the keys, and any event id."""
        return self.by if self.id is None else [*self.by, self.id]

    @property
    def pools(self) -> bool:
        return self.pool_columns is not None

    @property
    def has_open_labels(self) -> bool:
        """Whether the model leaves its categories to the data."""
        return any(part.labels == () for part in self.prior.inputs)

    @cached_property
    def has_cheap_predictive(self) -> bool:
        """Whether thousands of events can be predicted at little cost."""
        prior = self.prior
        # A model that does not merge is fitted anew for each prediction.
        return prior.can("combine") and prior.can("predictive") and not prior.has_costly_predictive

    @cached_property
    def obstacle_to_checking(self) -> str | None:
        """Why no test of the model's fit can be made, or None if one can."""
        prior, (value, *given) = self.prior, self.prior.inputs
        if value.shape or value.labels is not None:
            return "the tests are for values that are single numbers"
        if prior.allows_dependence:
            return "the tests are for independent events, and this model allows for dependence"
        if self.has_cheap_predictive:
            return None
        if not all(part.is_time for part in given):
            return (
                "its other inputs may explain the values, and it has no quick way to predict them"
            )
        # Otherwise the summary may depend on the order because the model describes that order.
        is_unordered = prior.can("combine") or prior.is_costly
        return None if is_unordered else "it may depend on the order of the events"

    @property
    def depends_on_order(self) -> bool:
        by_count = self.prior.takes_time and not self.time.column
        return by_count or not self.prior.can("combine") or bool(self.time["expire"])

    @property
    def obstacle_to_merging(self) -> str | None:
        """Why two summaries of one key cannot be merged, if they cannot."""
        if self.depends_on_order:
            what = "expiry" if self.time["expire"] else self.prior.name
            return f"{what} depends on the order of events"
        return "the prior's own events would count twice" if self.prior.summary.count else None

    @property
    def awaits_timezone(self) -> bool:
        """Whether the prior takes a time zone, once the first event shows that times are dates.

        One with seasons has had it from the start, as a part of its identity.
        """
        is_named = _is_name(model := self.arguments["model"])
        return is_named and find_entry(model).takes("timezone") and not self.time.seasons

    def for_stored(self, identity: Mapping[str, Any]) -> "ModelSpec":
        """Return this spec with the former defaults that a stored state of this identity needs."""
        ours = self.identity["prior"]["fields"]
        if "summary" in ours and is_upgrade(identity["prior"], self.identity["prior"], self.prior):
            return replace(self, identity=self.identity | {"prior": identity["prior"]})
        settings = self.prior.stored_settings(identity["prior"]["fields"])
        if "summary" in ours or all(ours[name] == value for name, value in settings.items()):
            return self
        prior = replace(self.prior, summary=None, **settings)
        encoded = self.identity["prior"] | {"fields": ours | settings}
        capacity = replace(self.capacity, row_bytes=Layout.of(prior.summary).row_bytes)
        identity = self.identity | {"prior": encoded}
        return replace(self, prior=prior, identity=identity, capacity=capacity)

    def prior_for(self, dated: bool | None) -> Model:
        """Return the prior for a kind of clock, on which a named model's step and zone depend."""
        if dated is None:
            return self.prior
        self.time.require_fit(dated)
        if not _is_name(self.arguments["model"]):
            return self.prior
        prior = self.prior.with_step(self.time.step(dated))
        return prior.with_timezone(self.time.zone_name(dated)) if self.awaits_timezone else prior


def build_spec(arguments: Mapping[str, Any]) -> ModelSpec:
    """Check the arguments of `Engine`, and find a faulty model before any kernel runs it."""
    given = {name: value for name, value in arguments.items() if value is not None}
    by, pool_by = _as_list(given.get("by")), _as_list(given.get("pool_by"))
    if (whole := add_group_columns(by, pool_by)) != by:
        given["by"] = by = whole
    if len(set(by)) < len(by):
        raise UsageError(f"by names a column twice: {', '.join(by)}.")
    _check_limits(given)
    clock = map(given.get, ("time", "timezone", "time_format", "as_of"))
    time = TimeSpec.parse(*clock, **{n: given.get(n) for n in (*_TIME_SPANS, *DURATION_SETTINGS)})
    inputs = {name: value for name, value in given.items() if name not in _NOT_INPUTS}
    is_builtin = all(_is_name(given.get(name, "")) for name in ("model", "segment"))
    if is_builtin and (unknown := inputs.keys() - _INPUTS):
        raise UnknownArgumentError.among(min(unknown), ENGINE_OPTIONS)
    with engine_context():
        model = _import_model(arguments.get("model"))
        if callable(model) and not isinstance(model, type | Model):
            from streambayes.engine.validate.numpyro_terms import bind_columns

            model, inputs = bind_columns(model, inputs, given.get("levels", {}))
        prior, vectors = _resolve_prior(model, given, inputs, time)
        _check_model(prior, time)
    terms, device = find_terms(prior, inputs, vectors), find_device(given.get("device", "cpu"))
    pools = given.get("pool", bool(pool_by))
    capacity = Capacity(
        given.get("max_keys", limits.KEYS),
        given.get("max_memory") or limits.default_memory(),
        Layout.of(prior.summary).row_bytes,
        table_bytes_on(device, prior) if device else math.inf,
        is_live=given.get("live", False) or "lateness" in given or "keep_windows" in given,
    )
    spec = ModelSpec(
        prior,
        terms,
        by,
        given.get("where"),
        given.get("id"),
        time,
        given.get("keep_windows"),
        _find_pool_columns(prior, by, pool_by) if pools else None,
        capacity,
        device,
        {name: encode_argument(value) for name, value in given.items() if name not in _NOT_STORED},
        describe_identity(prior, by, given.get("where"), given.get("id"), terms, time),
    )
    if "lateness" in given and spec.has_open_labels:
        raise UsageError(f"A window that has closed can gain no category. Give {opt.categories}.")
    return spec


def add_group_columns(by: Sequence[str], pool_by: Sequence[str]) -> list[str]:
    """Return the key columns, after any columns of the pooled groups that they lack.

    >>> add_group_columns(["Origin", "dest"], ["carrier", "origin"])
    ['carrier', 'Origin', 'dest']
    """
    return [*(name for name in dict.fromkeys(pool_by) if find_column(name, by) is None), *by]


def _is_name(model: Any) -> bool:
    """Return whether a model is given by its name in the catalogue."""
    return isinstance(model, str) and ":" not in model


def _as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _check_limits(given: Mapping[str, Any]) -> None:
    if not 0 < (keys := given.get("max_keys", limits.KEYS)) <= limits.MOST_KEYS:
        raise UsageError(f"max_keys is {keys:,}, but must be 1 to {limits.MOST_KEYS:,}.")
    if (memory := given.get("max_memory", 1)) <= 0:
        raise UsageError(f"max_memory is {memory}, but it is a number of bytes above 0.")
    can_keep = "window" in given and "lateness" not in given
    if "keep_windows" in given and (given["keep_windows"] < 1 or not can_keep):
        raise UsageError(
            f"{opt.keep_windows} is a number from 1 up, for {opt.window} without {opt.lateness}."
        )


def _resolve_prior(
    model: Any, given: Mapping[str, Any], inputs: Mapping[str, ColumnList], time: TimeSpec
) -> tuple[Model, Terms]:
    """Return the state that every key starts from, and the terms of its features."""
    settings = model_fields({**given, **{name: time.setting(name) for name in DURATION_SETTINGS}})
    prior, levels = given.get("prior"), given.get("levels", {})
    if "segment" in settings:
        settings["segment"] = _import_model(settings["segment"])
    vectors = {}
    if "features" in inputs or levels:
        intercept = settings.get("intercept", getattr(model, "intercept", True))
        vectors["features"] = vector_terms(inputs.get("features", ()), levels, intercept)
    if isinstance(model, str):
        if "features" in vectors:
            settings["features"] = list_entries(vectors["features"])
        segment = settings.get("segment")
        if find_entry(model).takes("timed"):
            settings |= {"timed": bool(time.column), "binary": is_condition(inputs.get("value"))}
        if find_entry(model).takes("timezone") and time.seasons:
            settings["timezone"] = time.zone_name(time.spans["season"].has_unit)
        if find_entry(segment if isinstance(segment, str) else model).takes("names"):
            if "value" not in inputs:
                raise UsageError(
                    f"{model} needs several columns, as in {opt.value(['a', 'b', 'c'])}."
                )
            settings["names"] = list_entries(vector_terms(inputs["value"], {}))
        model = build_prior(model, prior, **settings)
    elif not isinstance(model, Model):
        raise UsageError(
            f"The model is {model!r}, but must be a name, a state of sb.Model or a NumPyro model."
        )
    elif prior or settings:
        unwanted = ", ".join(["prior"] * bool(prior) + list(settings))
        raise UsageError(f"The model is a state already, so it takes no {unwanted}.")
    if "seed" in given:
        model = model.with_seed(given["seed"])
    if "cluster" in inputs and CLUSTER not in model.inputs:
        from streambayes.models.clustering import add_clusters

        model = add_clusters(model)
    if time["half_life"]:
        from streambayes.models.forgetting import Forgetting

        if not model.can("decay"):
            raise UsageError(
                f"{model.name} cannot forget by {opt.half_life}, since its summary gives events no "
                f"weights. Leave that out, or use {opt.window}."
            )
        model = Forgetting(model, half_life=time["half_life"])
    # A prior that was left on a GPU would draw the CPU's kernel, and its table, after it.
    return jax.device_get(model), vectors


def _import_model(model: Any) -> Any:
    """Return the object that `module:attribute` names. Anything else is returned as it is."""
    if not (isinstance(model, str) and ":" in model):
        return model
    try:
        return pkgutil.resolve_name(model)
    except Exception as error:
        raise UsageError(f"Cannot load {model}: {type(error).__name__}: {error}") from error


def _check_model(model: Model, time: TimeSpec) -> None:
    model.verify()
    if not hasattr(model.summary, "count") or np.shape(model.summary.count):
        raise UsageError(f"The summary of {model.name} needs a `count` that is one number.")
    if any(len(part.labels or ()) > limits.CATEGORIES for part in model.inputs):
        raise LimitError(f"A model takes at most {limits.CATEGORIES:,} categories.")
    weak = tuple(jax.typeof(leaf).weak_type for leaf in jax.tree.leaves(model))
    shapes = tuple(part.shape for part in model.inputs)
    before, after = (
        Layout.of(model.summary),
        trace_once(_lay_out_step, Layout.of(model), weak, shapes),
    )
    if before != after:
        raise UsageError(
            f"{type(model).__name__}.observe must return a summary with the structure, shapes and "
            f"dtypes of the one it had. It turns {before} into {after}."
        )
    if not time.column and any(part.is_time and part.default is None for part in model.inputs):
        raise UsageError(f"{model.name} needs {opt.time}: a column or a SQL expression.")
    if time.slides and (not model.can("combine") or model.summary.count):
        why = "has seen events" if model.can("combine") else "depends on order"
        raise UsageError(
            f"{opt.slide} merges states, but {model.name} {why}. Use {opt.window} alone."
        )


def _lay_out_step(
    whole: Layout, weak: tuple[bool, ...], inputs: Sequence[tuple[int, ...]]
) -> Layout:
    """Return the layout of the summary that `observe` returns."""
    event = [jax.ShapeDtypeStruct(shape, np.float64) for shape in inputs]  # type: ignore[no-untyped-call,unused-ignore]
    return Layout.of(jax.eval_shape(_observe, whole.abstract(weak), *event))


@jax.jit
def _observe(model: Model, *event: jax.Array) -> Any:
    return model.observe(*event)


def _find_pool_columns(prior: Model, by: Sequence[str], pool_by: Sequence[str]) -> tuple[int, ...]:
    if not prior.can("hierarchy"):
        raise UsageError(
            f"{prior.name} cannot pool with these options. {opt.pool} is for mean and, without "
            f"{opt.cluster}, for bernoulli, binomial, geometric, negative-binomial, poisson, and "
            "the conjugate normal, lognormal and regression."
        )
    if prior.summary.count:
        raise UsageError("Pooling learns the prior, so give a state that has seen no events.")
    with engine_context():  # This raises for a model that is too large to pool.
        jax.eval_shape(type(prior).hierarchy, prior)
    places = dict.fromkeys(by.index(require_column(name, by)) for name in pool_by)
    if len(places) == len(by):
        raise UsageError(
            f"Pooling shares a prior among keys, so {opt.by} needs a column"
            + (f" that is not in {opt.pool_by}." if places else ".")
        )
    return tuple(places)
