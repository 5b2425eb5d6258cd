"""Reads the one key that a caller names in Python, and explains one that is not found."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from streambayes.argument_types import describe_value
from streambayes.errors import ArgumentError, UsageError
from streambayes.io.columns.names import require_column


def read_key(given: tuple[Any, ...], by: Sequence[str]) -> tuple[Any, ...]:
    """Return a value for each key column, given those values, or one tuple or dict of them.

    >>> read_key(({"Dest": "LAX", "origin": "JFK"},), ["origin", "dest"])
    ('JFK', 'LAX')
    """
    if len(given) == 1 and isinstance(given[0], Mapping):
        named = {require_column(str(name), by): value for name, value in given[0].items()}
        given = tuple(named[column] for column in by if column in named)
    elif len(given) == 1 and isinstance(given[0], list | tuple):
        given = tuple(given[0])
    if len(given) != len(by):
        wanted = f"one value for each column of `by` ({', '.join(by)})"
        wanted = wanted if by else "no key, since the engine has no `by`"
        raise ArgumentError(f"The key is {describe_value(given)}. Give {wanted}.")
    for column, value in zip(by, given, strict=True):
        if not _is_scalar(value):
            raise ArgumentError(
                f"The key's {column} is {describe_value(value)}, but it takes a single value. For "
                "several keys, give a table of them as `keys` of `snapshot`."
            )
    return given


def unknown_key(
    key: Sequence[Any], examples: Mapping[str, pa.Array], *, can_expire: bool
) -> UsageError:
    """Build the error for a key that has no state. `examples` are columns of keys that have one."""
    columns = [column.to_pylist() for column in list(examples.values())[: len(key)]]
    known = "; ".join(map(_format_key, zip(*columns, strict=True)))
    advice = f"Some keys that the engine has: {known}." if known else "The engine has no keys yet."
    return UsageError(
        f"No row has had the key {_format_key(key)}{', or it has expired' * can_expire}. {advice}"
    )


def _format_key(key: Sequence[Any]) -> str:
    return ", ".join(map(repr, key))


def _is_scalar(value: Any) -> bool:
    try:
        return not pa.types.is_nested(pa.array([value]).type)
    except (pa.ArrowException, OverflowError):
        return False
