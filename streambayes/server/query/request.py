"""A reader's request for a part of a snapshot. It holds names and values, never SQL."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.errors import UsageError

_NUMBER_FIELDS: dict[str, type] = {"offset": int, "limit": int}
_NUMBER_FIELDS |= {"level": float, "above": float}
_TEXT_FIELDS = ("model", "search", "sort", "interval", "window")
_MAX_KEY_COLUMNS = 32
_MAX_SEARCH_WORDS = 8
SEPARATOR = "->|[-,;:|/_>·•→–—]"
"""What people type between the columns of a key, as a regular expression."""
_WORD = re.compile(rf"\S+(?: (?:{SEPARATOR}) \S+)*")


@dataclass(frozen=True)
class Query:
    """The filters, order and page that a reader asks for, over HTTP or Flight.

    `offset` and `limit` count keys, or a key's windows. The rows of one key always stay together.

    >>> pairs = [("carrier", "UA"), ("carrier", "AA"), ("key.limit", "7"), ("limit", "9")]
    >>> query = Query.from_pairs(pairs)
    >>> query.keys, query.limit
    ({'carrier': ['UA', 'AA'], 'limit': ['7']}, 9)
    """

    model: str | None = None
    """A model's name or number. By default it is the first."""
    keys: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The wanted values by key column, as text. `key` stands for the only column."""
    search: str | None = None
    """Words that must each occur in one of the key's columns, in any letter case.

    A word may run over several columns, with a separator between them.
    """
    parameters: Sequence[str] = ()
    sort: str | None = None
    offset: int = 0
    limit: int | None = None
    level: float | None = None
    interval: str | None = None
    above: float | None = None
    window: str | None = None
    """With "latest", each key has one window: the earliest that holds its last event."""

    def __post_init__(self) -> None:
        if min(self.offset, self.limit or 0) < 0:
            raise UsageError("offset and limit are whole numbers from 0 up.")
        if self.window not in (None, "latest"):
            raise UsageError("window takes only the word latest.")
        if len(self.keys) > _MAX_KEY_COLUMNS or len(self.words) > _MAX_SEARCH_WORDS:
            raise UsageError(
                f"A query has at most {_MAX_KEY_COLUMNS} key columns and {_MAX_SEARCH_WORDS} "
                "words to find."
            )

    @property
    def words(self) -> list[str]:
        """The words of the search. Two with a separator between them count as one.

        >>> Query(search="UA  JFK · LAX").words
        ['UA', 'JFK · LAX']
        """
        return _WORD.findall(" ".join((self.search or "").split()))

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        """Parse the parameters of a URL.

        A name that is no field is taken for a key column. The prefix `key.` marks a key column that
        has the name of a field.
        """
        given: dict[str, Any] = {}
        keys: dict[str, list[str]] = {}
        for name, text in pairs:
            if name in _NUMBER_FIELDS:
                try:
                    given[name] = _NUMBER_FIELDS[name](text)
                except ValueError:
                    kind = "a whole number" if _NUMBER_FIELDS[name] is int else "a number"
                    raise UsageError(f"{name} is {text[:60]!r}, but it takes {kind}.") from None
            elif name in _TEXT_FIELDS:
                given[name] = text or None
            elif name == "parameter":
                given.setdefault("parameters", []).append(text)
            else:
                keys.setdefault(name.removeprefix("key."), []).append(text)
        return cls(keys=keys, **given)

    def snapshot_options(self, default: SnapshotOptions) -> SnapshotOptions:
        """Return the server's `default` level, interval and threshold, overridden by this query."""
        own = {name: getattr(self, name) for name in ("level", "interval", "above")}
        return SnapshotOptions(
            **vars(default) | {n: value for n, value in own.items() if value is not None}
        )
