"""The failures that a user can mend. Each message says what, where and what to do."""

import difflib
from collections.abc import Iterable


class StreambayesError(Exception):
    """A failure whose message is all that the user needs: shown without a traceback."""


class UsageError(StreambayesError, ValueError):
    """The request is wrong whatever the data hold: an unknown column, model or option."""


class UnknownColumnError(UsageError):
    """The input has no column of the name `column`, which the request reads."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class DataError(StreambayesError, ValueError):
    """The input cannot be used as it stands."""


class LimitError(DataError):
    """The input is past one of the stated limits."""


class UnavailableError(StreambayesError):
    """A server cannot take the batch at present. Nothing is wrong with the batch."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the nearest ones listed.

    >>> unknown_name("model", "poison", ["normal", "poisson"])
    UsageError("There is no model 'poison'. Did you mean 'poisson'? The choices: 'normal', 'poisson'.")
    """  # noqa: E501
    shown = 30
    names = list(known)
    by_folded = {candidate.strip().casefold(): candidate for candidate in names}
    near = difflib.get_close_matches(name.strip().casefold(), by_folded)
    message = f"There is no {kind} {name!r}."
    if near:
        message += f" Did you mean {' or '.join(repr(by_folded[match]) for match in near)}?"
    if names:
        more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
        message += f" The choices: {', '.join(map(repr, names[:shown]))}{more}."
    return UnknownColumnError(message, name) if kind == "column" else UsageError(message)


def flag(argument: str) -> str:
    """An argument as the command line spells it, which is how errors name it.

    >>> flag("half_life")
    '--half-life'
    """
    return f"--{argument.replace('_', '-')}"
