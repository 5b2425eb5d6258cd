"""Decorators that show a public function's arguments to editors, and check each call."""

import functools
import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping, Set
from typing import Any, TypeVar, cast

from streambayes import signatures
from streambayes.argument_types import WrongTypeError, conform, is_data, list_alternatives
from streambayes.errors import ArgumentError, UnknownArgumentError

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SIMILAR = 0.4
"""Two functions do a similar job if they share this much of all their arguments."""


def check_keywords(function: _Function) -> _Function:
    """Make a function answer a misspelt, misplaced or wrongly typed argument with what to do.

    If the function has `**inputs`, only the code that it calls can tell which names are unknown.
    That code raises `UnknownArgumentError`, and the suggestions are added here.

    >>> check_keywords(lambda half_life: None)(halflife=2)
    Traceback (most recent call last):
    streambayes.errors.UnknownArgumentError: There is no argument 'halflife'. Did you mean 'half_life'?
    """  # noqa: E501
    return cast(_Function, _wrap(function, inspect.signature(function)))


def typed_as(stub: _Function) -> Callable[[Callable[..., Any]], _Function]:
    """Give a function that passes on `**options` the signature and docstring that list them all.

    The stub is in `signatures.py`, which is generated. Editors and type checkers see it through
    this decorator's type, and `help` and IPython at run time. Keywords are checked as by
    `check_keywords`, and the function gets only those that the caller gave.
    """

    def decorate(function: Callable[..., Any]) -> _Function:
        checked = _wrap(function, inspect.signature(stub))
        _, heading, example = (inspect.getdoc(function) or "").partition("\n\nExample:")
        checked.__doc__ = f"{inspect.getdoc(stub)}{heading}{example}"
        return cast(_Function, checked)

    return decorate


def check_types(function: Callable[..., Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords as the function would take them, or raise for one of a wrong type."""
    return {name: _conform(inspect.unwrap(function), name, v) for name, v in keywords.items()}


def _wrap(function: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    parameters = signature.parameters.values()
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters)
    positional = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    by_name = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    names, is_constructor = {*positional, *by_name} - {"self"}, function.__name__ == "__init__"
    required = {name for name in names if signature.parameters[name].default is signature.empty}

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        owner = type(args[0]) if args and positional[:1] == ["self"] else None
        if not is_open and (unknown := keywords.keys() - names):
            raise _explain_unknown(min(unknown), names, owner)
        if len(args) > len(positional) or (is_constructor and any(map(is_data, args))):
            raise _explain_positional(function, positional, by_name, owner)
        for name in sorted(required - {*positional[: len(args)], *keywords}):
            raise ArgumentError(f"`{name}` is required. {_find_meaning(function, name)}".strip())
        args = tuple(map(functools.partial(_conform, function), positional, args))
        try:
            return function(*args, **{n: _conform(function, n, v) for n, v in keywords.items()})
        except UnknownArgumentError as error:
            if error.name not in keywords.keys() - names:
                raise
            raise _explain_unknown(error.name, {*names, *error.known}, owner) from None

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked


@functools.cache
def _list_types(function: Callable[..., Any]) -> dict[str, tuple[Any, ...]]:
    return {name: list_alternatives(each) for name, each in function.__annotations__.items()}


def _conform(function: Callable[..., Any], name: str, value: Any) -> Any:
    if not (alternatives := _list_types(function).get(name)):
        return value
    try:
        return conform(value, alternatives)
    except WrongTypeError as error:
        raise ArgumentError(f"`{name}` {error} {_find_meaning(function, name)}".strip()) from None


def _find_meaning(function: Callable[..., Any], name: str) -> str:
    """Quote an argument's line under `Args:`. A constructor's is in the docstring of its class."""
    path = f"{function.__module__}:{function.__qualname__.removesuffix('.__init__')}"
    text = inspect.getdoc(pkgutil.resolve_name(path)) if "<" not in path else None
    found = re.search(rf"^    {name}: (.*(?:\n     .*)*)", text or "", re.MULTILINE)
    return f"Its help says: {' '.join(found[1].split())}" if found else ""


def _explain_positional(
    function: Callable[..., Any], positional: list[str], by_name: list[str], owner: type | None
) -> ArgumentError:
    title = function.__qualname__.removesuffix(".__init__")
    taken = " and ".join(f"`{name}`" for name in positional if name != "self")
    message = f"{title} takes {f'only {taken}' if taken else 'no argument'} by position."
    if by_name:
        message += f" Give {'the others' if taken else 'each'} by name, as in {by_name[0]}=…."
    if function.__name__ == "__init__" and (method := _find_method(owner, "data")):
        message += f" Its data go to {method}."
    return ArgumentError(message)


def _explain_unknown(name: str, known: Set[str], owner: type | None) -> UnknownArgumentError:
    """Say where a misplaced argument belongs: with the same class, or with a similar function."""
    if place := _find_method(owner, name) or _find_similar_function(name, known):
        message = f"There is no argument {name!r} here. It is an argument of {place}."
        return UnknownArgumentError(message, name, known)
    return UnknownArgumentError.among(name, known)


def _find_similar_function(argument: str, known: Set[str]) -> str | None:
    """Name the function that takes an argument, and whose others are most like those `known`."""
    shares = {}
    for title, stub in inspect.getmembers(signatures, inspect.isfunction):
        taken = inspect.signature(stub).parameters.keys()
        if argument in taken and not title.startswith("spark"):
            shares[title] = len(taken & known) / len(taken | known)
    best = max(shares, key=shares.__getitem__, default=None)
    return f"`sb.{best}`" if best and shares[best] >= _SIMILAR else None


def _find_method(owner: type | None, argument: str) -> str | None:
    """Name the first public method of a class that takes an argument, or else its constructor."""
    for base in owner.__mro__ if owner else ():
        for name, method in vars(base).items():
            is_public = inspect.isfunction(method) and (name == "__init__" or name[0] != "_")
            if owner and is_public and argument in inspect.signature(method).parameters:
                return f"`{owner.__name__}.{name}`".replace(".__init__", "")
    return None
