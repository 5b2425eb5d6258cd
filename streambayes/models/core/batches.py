"""Turns a caller's batch into one checked float64 column for each of a model's inputs."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from streambayes.distributions.arrays import Numbers, as_numbers, is_traced
from streambayes.errors import DataError, UsageError, unknown_name
from streambayes.models.core.inputs import Input
from streambayes.models.core.model import Model
from streambayes.spelling import LazyText, opt


def to_columns(model: Model, batch: Any, named: Mapping[str, Any]) -> list[Numbers]:
    """Convert a batch to a column for each input, all of one length.

    The columns are NumPy arrays unless any is traced. An input that is given for a single event
    serves every row.
    """
    given = name_inputs(model, batch, named)
    columns = []
    for spec in model.inputs:
        if spec.name not in given and spec.default is None:
            raise UsageError(f"{model.name} needs {spec.name}: pass {spec.name}=... to update.")
        column = to_column(model, spec, given.get(spec.name, spec.default))
        if spec.shape not in (column.shape, column.shape[1:]):
            raise _shape_error(spec, column.shape)
        columns.append(column)
    pairs = list(zip(model.inputs, columns, strict=True))
    lengths = {spec.name: len(column) for spec, column in pairs if column.shape != spec.shape}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise UsageError(f"The inputs must have one length, but {listed}.")
    xp = jnp if is_traced(columns) else np
    length = max(lengths.values(), default=1)
    return [xp.broadcast_to(column, (length, *spec.shape)) for spec, column in pairs]


def name_inputs(model: Model, batch: Any, named: Mapping[str, Any]) -> dict[str, Any]:
    """Map each input's name to its values, from a batch in any form and from keywords."""
    names = [spec.name for spec in model.inputs]
    if isinstance(batch, Mapping):
        given = dict(batch)
    elif isinstance(batch, tuple) and (len(names) > 1 or any(map(np.ndim, batch))):
        if len(batch) > len(names):
            raise UsageError(
                f"A tuple holds the inputs of {model.name} ({', '.join(names)}), but this one has "
                f"{len(batch)} entries. Pass values as a list or an array."
            )
        given = dict(zip(names, batch, strict=False))
    else:
        given = {names[0]: batch}
    for name in (*given, *named):
        if name not in names:
            raise unknown_name(f"{model.name} input", str(name), names)
        if name in given and name in named:
            raise UsageError(f"{name} is given twice: in the batch, and by name.")
    return {**given, **named}


def to_column(model: Model, spec: Input, values: Any) -> Numbers:
    """Convert one input's values to float64, and any labels to their positions."""
    if spec.labels == ():
        raise UsageError(f"{model.name} needs its categories outside an Engine. List them.")
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if spec.labels and not is_traced(values) and np.asarray(values).dtype.kind in "OUT":
        values = _encode_labels(model, spec, np.asarray(values, dtype=object))
    # NumPy would cast these without complaint, dropping an imaginary part or a unit of time.
    if getattr(getattr(values, "dtype", None), "kind", "f") in "cmM":
        raise DataError(f"{spec.name} must hold numbers, but has the type {values.dtype}.")
    try:
        return as_numbers(values)
    except (TypeError, ValueError, OverflowError) as error:
        raise DataError(f"{spec.name} must hold numbers, but does not: {error}.") from None


def present_rows(columns: Sequence[Numbers]) -> Numbers:
    """Flag the rows in which no input is NaN."""
    return functools.reduce(operator.and_, (_all_in_row(column == column) for column in columns))


def valid_rows(model: Model, columns: Sequence[Numbers]) -> Numbers:
    """Flag the rows that are within the model's supports and keep its rules."""
    pairs = zip(model.inputs, columns, strict=True)
    checks = [_all_in_row(spec.support.holds(column)) for spec, column in pairs]
    return functools.reduce(operator.and_, checks + [rule.holds(*columns) for rule in model.rules])


def require_valid(model: Model, columns: Sequence[Numbers]) -> None:
    """Raise `DataError` for the first row that is present but not valid. Not for traced columns."""
    with np.errstate(invalid="ignore"):
        bad = present_rows(columns) & ~valid_rows(model, columns)
    if not bad.any():
        return
    row = int(bad.argmax())
    event = [column[row] for column in columns]
    descriptions = [
        f"{spec.name} is {_format_value(x)}" for spec, x in zip(model.inputs, event, strict=True)
    ]
    for spec, x, what in zip(model.inputs, event, descriptions, strict=True):
        if not np.all(spec.support.holds(x)):
            raise _support_error(model, row, what, spec.support.description, spec.advice)
    broken = next(rule for rule in model.rules if not rule.holds(*event))
    raise _support_error(model, row, " and ".join(descriptions), broken.description)


def _all_in_row(flags: Numbers) -> Numbers:
    return flags.all(axis=1) if flags.ndim > 1 else flags


def _format_value(x: Numbers) -> str:
    return f"[{', '.join(map(_format_value, x))}]" if np.ndim(x) else f"{x:.16g}"


def _shape_error(spec: Input, shape: tuple[int, ...]) -> UsageError:
    if spec.entries is None:
        wanted = "a batch has one axis. For a state per row, use jax.vmap"
    else:
        wanted = f"must be (events, {len(spec.entries)}), for {', '.join(spec.entries)}"
    return UsageError(f"{spec.name} has shape {shape}, but {wanted}.")


def _support_error(
    model: Model, row: int, what: str, wanted: str, advice: str | LazyText = ""
) -> DataError:
    advice = advice.render(_spell_for_states) if isinstance(advice, LazyText) else advice
    return DataError(f"At index {row}: {what}, but {model.name} takes {wanted}. {advice}".strip())


def _spell_for_states(option: str, value: Any) -> str:
    """Name what stands for an engine's option where a state is given arrays."""
    from streambayes.models.catalogue import find_entry

    if option == "model":
        return f"sb.{find_entry(value).models[0].__name__}"
    return "a filter" if option == "where" else value or opt[option]


def _encode_labels(model: Model, spec: Input, cells: Numbers) -> Numbers:
    """Replace each label by its position, and refuse one that is not listed."""
    known = {label: place for place, label in enumerate(spec.labels or ())}
    for row, cell in enumerate(cells.flat):
        if isinstance(cell, str) and cell not in known:
            what = f"{spec.name} is {str(cell)!r}"
            raise _support_error(model, row, what, spec.support.description, spec.advice)
    return np.reshape([known.get(cell, cell) for cell in cells.flat], cells.shape)
