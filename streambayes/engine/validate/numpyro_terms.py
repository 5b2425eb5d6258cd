"""Feeds a NumPyro model's arguments from columns, as a streaming model's value and features."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from streambayes.engine.validate.terms import ColumnList, list_entries, vector_terms
from streambayes.errors import UsageError, unknown_name
from streambayes.io.columns.names import split_list
from streambayes.models.core.model import Model
from streambayes.models.streaming.from_numpyro import build_state, list_arguments, split_by_rows
from streambayes.models.streaming.methods import StreamingSMC, StreamingVI


def bind_columns(
    model: Callable[..., Any], inputs: Mapping[str, ColumnList], levels: Mapping[str, Sequence[str]]
) -> tuple[Model, dict[str, ColumnList]]:
    """Return the prior state for a NumPyro model, and the columns of that state's inputs.

    An argument reads the columns that are given under its name, or else as `value` and `features`,
    or else the column of its own name.
    """

    def count(columns: ColumnList) -> int:
        names = _as_list(columns)
        return len(list_entries(vector_terms(names, {n: levels[n] for n in names if n in levels})))

    arguments = list_arguments(model)
    named = {name: columns for name, columns in inputs.items() if name in arguments}
    rest = {name: columns for name, columns in inputs.items() if name not in arguments}
    for name in rest.keys() - {"value", "features", "cluster"}:
        raise unknown_name("option, or data argument of the model,", name, arguments)
    value, features = rest.get("value"), rest.get("features")
    rows = split_by_rows(
        model,
        {
            n: count(each)
            for n, each in named.items()
            if count(each) > 1 or not isinstance(each, str)
        },
        entries=count(value) if value and count(value) > 1 else None,
        features=count(features) if features else None,
    )
    for name in [rows.value] * bool(value) + rows.features * bool(features):
        if name in named:
            raise UsageError(f"{name} is given twice: by its name, and as the value or a feature.")
    own = {name: named.get(name, name) for name in arguments}
    columns: dict[str, ColumnList] = {"value": own[rows.value]}
    if rows.features:
        columns["features"] = [each for name in rows.features for each in _as_list(own[name])]
    # Particles follow a posterior of any shape, but are first drawn from the prior.
    method = StreamingSMC if rows.latents.is_proper else StreamingVI
    return build_state(method, rows), columns | rest


def _as_list(columns: ColumnList) -> list[str]:
    return split_list(columns) if isinstance(columns, str) else list(columns)
