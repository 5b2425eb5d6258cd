"""The errors that a user can mend. Each message says what is wrong, where, and what to do."""

import difflib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self


class StreambayesError(Exception):
    """The base of the package's errors, whose messages are all that a user needs.

    The command line shows them without a traceback.

    Example:
        >>> issubclass(DataError, StreambayesError)
        True
    """

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickle without `__init__`, whose arguments in a subclass need not be the `args`."""
        return _rebuild_error, (type(self), self.args), vars(self)


def _rebuild_error(kind: type[StreambayesError], args: tuple[Any, ...]) -> StreambayesError:
    return kind.__new__(kind, *args)


class UsageError(StreambayesError, ValueError):
    """The request is wrong whatever the data hold, as with an unknown column, model or option.

    Example:
        >>> import streambayes as sb
        >>> sb.beta_prior(interval=(0.5, 2))
        Traceback (most recent call last):
        streambayes.errors.UsageError: interval must lie within 0 and 1.
    """


class UnknownColumnError(UsageError):
    """The input has no column of the name `column`, which the request reads."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column
        self.is_optional = False
        """Whether a table may lack it, as a table of exposures lacks the columns of events."""


class ArgumentError(UsageError, TypeError):
    """A call in Python has an argument of the wrong type, or in the wrong place."""


class UnknownArgumentError(ArgumentError):
    """A function has no argument `name`. It has those that are `known`."""

    def __init__(self, message: str, name: str = "", known: Collection[str] = ()) -> None:
        super().__init__(message)
        self.name, self.known = name, known

    @classmethod
    def among(cls, name: str, known: Collection[str]) -> Self:
        """Build the error, which suggests the nearest names, or else lists them all."""
        names = sorted(known)
        advice = _suggest(name, names) or f" The arguments: {', '.join(names)}."
        return cls(f"There is no argument {name!r}.{advice}", name, names)


class DataError(StreambayesError, ValueError):
    """The input cannot be used as it stands, as when a value is outside the model's support.

    Example:
        >>> import streambayes as sb
        >>> try:
        ...     sb.update(sb.BetaBernoulli(), [1, 2])
        ... except DataError:
        ...     print("2 is not an outcome")
        2 is not an outcome
    """


class TruncatedError(DataError):
    """A file ends too soon, or is damaged in a way that looks the same. It may yet be completed."""


class LimitError(DataError):
    """The input is past one of the limits that the manual states.

    Example:
        >>> import streambayes as sb
        >>> try:
        ...     sb.sample(lambda x: -x * x, 0.0, draws=10**9)
        ... except LimitError as error:
        ...     print(str(error).partition(". ")[2])
        Ask for fewer draws, and raise thin instead.
    """


class UnavailableError(StreambayesError):
    """A server cannot take the batch at present. The batch is sound, and may be sent again.

    Example:
        >>> issubclass(UnavailableError, DataError)
        False
    """


class StreambayesWarning(UserWarning):
    """A result may mislead, as when the data contradict the model or some rows were rejected.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", StreambayesWarning)  # Raise them as errors.
    """


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Build the error for a name that is not among `known`, which suggests the nearest ones.

    >>> unknown_name("model", "poison", ["normal", "poisson"])
    UsageError("There is no model 'poison'. Did you mean 'poisson'? The choices: 'normal', 'poisson'.")
    """  # noqa: E501
    shown = 30
    names = list(known)
    message = f"There is no {kind} {name!r}.{_suggest(name, names)}"
    if names:
        more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
        message += f" The choices: {', '.join(map(repr, names[:shown]))}{more}."
    return UnknownColumnError(message, name) if kind == "column" else UsageError(message)


def _suggest(name: str, known: Iterable[str]) -> str:
    by_folded = {candidate.strip().casefold(): candidate for candidate in known}
    near = difflib.get_close_matches(name.strip().casefold(), by_folded)
    return f" Did you mean {' or '.join(repr(by_folded[match]) for match in near)}?" if near else ""


@contextmanager
def needs_extra(extra: str, task: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that says which extra to install.

    >>> with needs_extra("excel", "Reading a workbook"):
    ...     import not_there
    Traceback (most recent call last):
    streambayes.errors.UsageError: Reading a workbook needs not_there: pip install 'streambayes[excel]'.
    """  # noqa: E501
    try:
        yield
    except ImportError as error:
        package = (error.name or "another package").partition(".")[0]
        raise UsageError(f"{task} needs {package}: pip install 'streambayes[{extra}]'.") from None


def flag(argument: str) -> str:
    """An argument as the command line spells it, which is how errors name it.

    >>> flag("half_life")
    '--half-life'
    """
    return f"--{argument.replace('_', '-')}"
