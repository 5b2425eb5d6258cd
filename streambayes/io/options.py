"""What a reader is asked for."""

import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Protocol

from streambayes.errors import UsageError, unknown_name
from streambayes.io.names import find
from streambayes.io.notation import Mark, Notation
from streambayes.io.wanted import Lookup, WantedColumns

FORMATS = {
    "parquet": ("parquet", "pq", "parq"),
    "arrow": ("arrow", "arrows", "ipc", "feather"),
    "csv": ("csv",),
    "tsv": ("tsv", "tab"),
    "jsonl": ("jsonl", "ndjson", "json"),
}
"""Each format, with its extensions, which also serve as names for it."""

_FORMAT_OF = {spelling: name for name, spellings in FORMATS.items() for spelling in spellings}
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


def format_named(name: str) -> str:
    if name.lower() not in _FORMAT_OF:
        raise unknown_name("format", name, FORMATS)
    return _FORMAT_OF[name.lower()]


def format_of(path: str) -> str | None:
    """The format that a file's extension stands for."""
    return _FORMAT_OF.get(PurePath(path).suffix[1:].lower())


@dataclass(frozen=True)
class ReadOptions:
    """What the user says of the input. Whatever is None is found from the file itself."""

    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None
    missing: tuple[str, ...] = ()
    keep_totals: bool = False

    def __post_init__(self) -> None:
        if self.format is not None:
            object.__setattr__(self, "format", format_named(self.format))
        if self.format == "tsv" and self.delimiter is None:
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None:
            delimiter = _DELIMITERS.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise UsageError(
                    f"--delimiter is {self.delimiter!r}, but it takes one ASCII character or 'tab'."
                )
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal is {self.decimal!r}, but it takes '.' or ','.")
        if self.skip is not None and self.skip < 0:
            raise UsageError(f"--skip is {self.skip}, but it takes a number of lines from 0 up.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"There is no encoding {self.encoding!r}. Usual ones are utf-8, utf-16 and cp1252."
            ) from None

    def notation(self, found: Mark = "unstated") -> Notation:
        """How numbers are written, given the mark that the file itself shows."""
        stated: dict[str | None, Mark] = {".": ".", ",": ","}
        return Notation(stated.get(self.decimal, found), tuple(self.missing))


class OtherParts(Protocol):
    """The other files of an input, which may have the columns that one of them lacks."""

    def excuse(self, source: str, names: Sequence[str]) -> bool:
        """Whether a table with only these columns is read, with nulls for the wanted ones."""

    def require_seen(self) -> None:
        """Raise UnknownColumnError if the input is complete, and no file has a wanted column."""


@dataclass(frozen=True)
class Request:
    """`partitions` are columns that come from the file's path where the file lacks them.

    A `lenient` reader must go on: text that lacks the columns becomes broken rows, not an error.
    With `every_field`, JSON is read for all its fields, wherever they first appear. A request that
    `is_partial` is for a table that has been accepted without some of the wanted columns.
    """

    columns: Lookup
    options: ReadOptions
    whole_rows: bool
    keys: Sequence[str]
    partitions: Sequence[str]
    lenient: bool = False
    source: str = ""
    parts: OtherParts | None = None
    every_field: bool = False
    is_partial: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", WantedColumns.of(self.columns))

    @property
    def wanted(self) -> WantedColumns:
        return WantedColumns.of(self.columns)

    def offered(self, names: Sequence[str]) -> list[str]:
        """A file's columns, and those that its path gives."""
        own = set(names)
        return [*names, *(name for name in self.partitions if name not in own)]

    def needed(self, names: Sequence[str]) -> list[str]:
        """Which of a file's columns the selection uses."""
        own, lookup = set(names), self.wanted.with_absent if self.is_partial else self.columns
        return [name for name in lookup(self.offered(names)) if name in own]

    def accepts(self, names: Sequence[str]) -> bool:
        """Whether a table with these columns is read, though it may lack some that are wanted."""
        offered = self.offered(names)
        if not (self.parts or self.is_partial or self.wanted.suffice_for_one(offered)):
            return False
        self.wanted.observe(offered)
        if self.parts is None or self.is_partial or not self.wanted.absent(offered):
            return True
        return self.parts.excuse(self.source, offered)

    def places(self, names: Sequence[str], nested: Collection[str] = ()) -> list[int]:
        """The positions of the columns to read. One is always read, so that rows can be counted.

        `nested` are the fields inside the table's structs.
        """
        if not self.accepts([*names, *nested]):
            self.columns(self.offered([*names, *nested]))
        needed = set(replace(self, is_partial=True).needed(names))
        places = [i for i, name in enumerate(names) if self.whole_rows or name in needed]
        return places or [0][: len(names)]

    def key_names(self, names: Sequence[str]) -> set[str]:
        return {found for key in self.keys if (found := find(key, names)) is not None}
