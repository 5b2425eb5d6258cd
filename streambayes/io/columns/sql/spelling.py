"""Tells whether two columns or expressions differ only in how they are spelled."""

from typing import Any

from streambayes.errors import UsageError
from streambayes.io.columns.names import fold_name
from streambayes.io.columns.sql import syntax

_NAMES = ("function_name", "type_name", "alias", "collation")


def is_respelling(first: str, second: str) -> bool:
    """Return whether two texts parse alike. Spaces, brackets, quotes and names' case do not count.

    >>> is_respelling("status>=500 and LN(ms) > 1", '("Status" >= 500) AND ln(ms)>1')
    True
    >>> is_respelling("path = 'a'", "path = 'A'"), is_respelling("a - (b - c)", "a - b - c")
    (False, False)
    """
    return first == second or _describe(first) == _describe(second)


def _describe(text: str) -> Any:
    try:
        return _normalize(syntax.parse(text))
    except UsageError:
        return {"column": fold_name(text)}


def _normalize(part: Any) -> Any:
    """Return a part of a syntax tree without its places in the text, and with names folded."""
    if isinstance(part, list):
        return list(map(_normalize, part))
    if not isinstance(part, dict):
        return part
    if part.get("class") == "COLUMN_REF":
        return {"column": fold_name(".".join(part["column_names"]))}
    return {
        key: value.casefold() if key in _NAMES and isinstance(value, str) else _normalize(value)
        for key, value in part.items()
        if not key.startswith("query_location")
    }
