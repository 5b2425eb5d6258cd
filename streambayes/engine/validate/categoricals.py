"""Finds the features whose type says that they are categories, though they may be numbers."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from streambayes.engine.validate.labels import Labels
from streambayes.io.batches import is_pandas_frame, iter_batches
from streambayes.io.columns.names import find_column, split_list


def declared_levels(data: Any, arguments: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the categories of each feature that is a pandas categorical without `levels`.

    `arguments` are an engine's. The first category is the baseline, as in statsmodels and R.
    """
    given = arguments.get("features") or ()
    features = split_list(given) if isinstance(given, str) else list(given)
    stated = list(arguments.get("levels") or ())
    columns = _categoricals(data) if features else {}
    levels = {}
    for feature in features:
        name = find_column(feature, list(columns))
        if name is not None and not find_column(feature, stated):
            levels[feature] = Labels((), feature).to_text(columns[name]).drop_null().to_pylist()
    return levels


def categorical_names(schema: pa.Schema) -> list[str]:
    """Return the columns that were categoricals in the pandas frame that a table was made of."""
    try:
        described = (schema.pandas_metadata or {}).get("columns", ())
        return [str(c["field_name"]) for c in described if c["pandas_type"] == "categorical"]
    except (ValueError, LookupError, TypeError, AttributeError):
        # The metadata come from a file, and damaged ones say nothing.
        return []


def _categoricals(data: Any) -> dict[str, pa.Array]:
    """Return the categories of each such column. An Arrow dictionary alone is only an encoding."""
    if isinstance(data, Mapping) or is_pandas_frame(data):
        kinds: dict[str, Any] = {str(n): getattr(each, "dtype", None) for n, each in data.items()}
        return {
            name: next(iter_batches({name: kind.categories})).column(0)
            for name, kind in kinds.items()
            if getattr(kind, "name", None) == "category"
        }
    if not isinstance(data, pa.Table) or not len(data):
        return {}
    names = categorical_names(data.schema)
    return {
        field.name: column.combine_chunks().dictionary
        for field, column in zip(data.schema, data.columns, strict=True)
        if field.name in names and pa.types.is_dictionary(field.type)
    }
