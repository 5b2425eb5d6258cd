"""Decorators that show a public function's keyword arguments to editors, and catch misspellings."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from streambayes.errors import UnknownArgumentError

_Function = TypeVar("_Function", bound=Callable[..., Any])


def check_keywords(function: _Function) -> _Function:
    """Make a function answer a misspelt keyword with the nearest of its own.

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


def _wrap(function: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    parameters = signature.parameters.values()
    is_open = any(each.kind is each.VAR_KEYWORD for each in parameters)
    by_keyword = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    names = {each.name for each in parameters if each.kind in by_keyword} - {"self"}

    @functools.wraps(function)
    def checked(*args: Any, **keywords: Any) -> Any:
        if not is_open and (unknown := keywords.keys() - names):
            raise UnknownArgumentError.among(min(unknown), names)
        try:
            return function(*args, **keywords)
        except UnknownArgumentError as error:
            if error.name not in keywords.keys() - names:
                raise
            raise UnknownArgumentError.among(error.name, {*names, *error.known}) from None

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked
