"""Checks an argument against its annotation, so that a wrong type gets a plain error at once."""

import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, Sized
from contextlib import suppress
from datetime import tzinfo
from numbers import Integral, Number
from os import PathLike
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_WORDS: dict[Any, str] = {str: "text", bool: "True or False", int: "a whole number"}
_WORDS |= {float: "a number", Sequence: "a list", Mapping: "a dict"}
_WORDS |= {PathLike: "a path", Callable: "a function"}


class WrongTypeError(Exception):
    """A value does not suit its annotation. The message follows the argument's name."""


def list_alternatives(annotation: Any) -> tuple[Any, ...]:
    """Return the types that an annotation allows, or nothing if it does not restrict them.

    >>> list_alternatives(Literal["a", "b"] | float | None), list_alternatives(str | Any)
    ((<class 'str'>, <class 'float'>), ())
    """
    parts = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    kinds = [str if get_origin(each) is Literal else each for each in parts if each is not NoneType]
    is_known = all(each is not Any and isinstance(get_origin(each) or each, type) for each in kinds)
    return tuple(kinds) if is_known else ()


def conform(value: Any, alternatives: Sequence[Any]) -> Any:
    """Return a value as one of some types has it, or raise `WrongTypeError`.

    Whatever acts as such a type passes, as a NumPy number does for a number. Any collection of
    names becomes a list, a number's text becomes that number, and a time zone or a NumPy time
    becomes its text.

    >>> conform({"b", "a"}, [str, Sequence[str]])
    ['a', 'b']
    """
    if value is None or any(_suits(value, each) for each in alternatives):
        return value
    if str in alternatives and (_scalar_kind(value) in ("m", "M") or isinstance(value, tzinfo)):
        return str(value)
    for kind in (int, float):
        with suppress(ValueError):
            if isinstance(value, str) and kind in alternatives:
                return kind(value)
    # Where one name would do, a Series is a column's values in place of its name.
    is_values = str in alternatives and is_data(value)
    if _is_collection(value) and not (is_values and len(value.shape) == 1):
        if Sequence[str] in alternatives:
            names = list(value)
            if all(isinstance(each, str) for each in names):
                return list(map(str, sorted(names) if isinstance(value, Set) else names))
        elif not is_values and any(get_origin(each) is Sequence for each in alternatives):
            return value
    raise WrongTypeError(_explain(value, alternatives))


def _suits(value: Any, kind: Any) -> bool:
    if isinstance(value, type):  # A class can be called, but is no function.
        return False
    if kind == Sequence[str]:
        return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    if kind in (int, float, Sequence[float]):
        is_plain = isinstance(value, Number) and not hasattr(value, "dtype")
        is_number = is_plain or _scalar_kind(value) in ("b", "i", "u", "f")
        return is_number or (kind == Sequence[float] and isinstance(value, list | tuple))
    if kind is bool:
        return isinstance(value, Integral) or _scalar_kind(value) == "b"
    is_list = get_origin(kind) is Sequence
    return isinstance(value, list | tuple if is_list else get_origin(kind) or kind)


def _is_collection(value: Any) -> bool:
    is_iterable = isinstance(value, Iterator) or (
        isinstance(value, Sized) and isinstance(value, Iterable)
    )
    return is_iterable and not isinstance(value, str | bytes | Mapping)


def _scalar_kind(value: Any) -> str:
    """Return NumPy's letter for the type of a single value of NumPy or JAX, or else nothing."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return kind if isinstance(kind, str) and not value.ndim else ""


def is_data(value: Any) -> bool:
    """Whether this is a table or a column of pandas, Polars or Arrow."""
    return type(value).__name__ in ("DataFrame", "Series", "Table", "RecordBatch")


def _explain(value: Any, alternatives: Sequence[Any]) -> str:
    kinds = [get_origin(each) or each for each in alternatives]
    words = [_WORDS.get(kind, f"a {kind.__name__}") for kind in kinds]
    *others, last = dict.fromkeys(
        "a list of text" if each == Sequence[str] else word
        for each, word in zip(alternatives, words, strict=True)
    )
    wanted = f"{', '.join(others)} or {last}" if others else last
    if isinstance(value, type):
        name = value.__name__
        return f"is the class {name}, but it takes {wanted}. For an instance, write {name}()."
    shown = describe_value(value)
    is_column = str in kinds and shown.endswith(("Series", "array"))
    return f"is {shown}, but it takes {wanted}." + " Give a name, not the values." * is_column


def describe_value(value: Any) -> str:
    """Name a value in a few words: a plain one as it is written, and any other by its type.

    >>> describe_value([1, "a"]), describe_value([range(3)]), describe_value(len)
    ("[1, 'a']", 'a list of range', 'a function')
    """
    plain = (str, int, float, NoneType)
    if isinstance(value, list | tuple) and (odd := [v for v in value if not isinstance(v, plain)]):
        return f"a {type(value).__name__} of {type(odd[0]).__name__}"
    if isinstance(value, (*plain, list, tuple)):
        return reprlib.repr(value)
    name = "function" if hasattr(value, "__qualname__") else type(value).__name__
    name = {"ndarray": "array", "Expr": "expression of Polars"}.get(name, name)
    return f"{'an' if name[0] in 'AEIOaeio' else 'a'} {name}"
