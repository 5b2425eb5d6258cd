"""The levels of features whose type says that they are categories, though they may be numbers."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from streambayes.engine.labels import Labels
from streambayes.io.batches import batches_of, is_pandas_frame
from streambayes.io.names import find, split_list


def declared_levels(data: Any, arguments: Mapping[str, Any]) -> dict[str, list[str]]:
    """The categories of each feature that is a pandas categorical, and has no `levels` yet.

    `arguments` are an engine's. The first category is the baseline, as in statsmodels and R.
    """
    given = arguments.get("features") or ()
    features = split_list(given) if isinstance(given, str) else list(given)
    stated = list(arguments.get("levels") or ())
    columns = _categoricals(data) if features else {}
    levels = {}
    for feature in features:
        if not find(feature, stated) and (name := find(feature, list(columns))) is not None:
            levels[feature] = Labels((), feature).spell(columns[name]).drop_null().to_pylist()
    return levels


def categorical_names(schema: pa.Schema) -> list[str]:
    """The columns that were categoricals in the pandas frame that a table was made from."""
    try:
        described = (schema.pandas_metadata or {}).get("columns", ())
        return [str(c["field_name"]) for c in described if c["pandas_type"] == "categorical"]
    except (ValueError, LookupError, TypeError, AttributeError):
        # The metadata come from a file, and damaged ones say nothing.
        return []


def _categoricals(data: Any) -> dict[str, pa.Array]:
    """The categories of each such column. A dictionary in Arrow alone is only an encoding."""
    if isinstance(data, Mapping) or is_pandas_frame(data):
        kinds: dict[str, Any] = {str(n): getattr(each, "dtype", None) for n, each in data.items()}
        return {
            name: next(batches_of({name: kind.categories})).column(0)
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
