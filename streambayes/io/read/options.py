"""What a reader is asked for: the user's options, and the columns that the models need."""

import io
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from streambayes.errors import UsageError, unknown_name
from streambayes.io.columns.names import find_column
from streambayes.io.columns.notation import DecimalMark, NumberNotation
from streambayes.io.read.projection import ColumnLookup, Projection
from streambayes.spelling import opt

FORMATS = {
    "parquet": ("parquet", "pq", "parq"),
    "arrow": ("arrow", "arrows", "ipc", "feather"),
    "csv": ("csv",),
    "tsv": ("tsv", "tab"),
    "jsonl": ("jsonl", "ndjson", "json"),
    "xlsx": ("xlsx", "xlsm"),
    "nginx": (),
    "logfmt": ("logfmt",),
}
"""Each format, with its extensions, which also serve as names for it."""
LOG_FORMATS = ("nginx", "logfmt", "pattern")
"""The formats of `formats.logs`. The last is implied by a pattern."""

_FORMAT_BY_EXTENSION = {each: name for name, extensions in FORMATS.items() for each in extensions}
_FORMAT_BY_NAME = _FORMAT_BY_EXTENSION | {"nginx": "nginx", "apache": "nginx", "excel": "xlsx"}
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


def parse_format(name: str) -> str:
    """Return the format that a name or an extension stands for, or raise UsageError."""
    if name.lower() not in _FORMAT_BY_NAME:
        raise unknown_name("format", name, FORMATS)
    return _FORMAT_BY_NAME[name.lower()]


def format_from_extension(path: str) -> str | None:
    """Return the format that a file's extension stands for, if any."""
    return _FORMAT_BY_EXTENSION.get(os.path.splitext(path)[1][1:].lower())  # noqa: PTH122


@dataclass(frozen=True)
class ReadOptions:
    r"""How the input is written. Whatever is None is detected from the file itself.

    Args:
        format: "parquet", "arrow", "csv", "tsv", "jsonl", "xlsx", "nginx" or "logfmt".
        delimiter: The character between the fields of CSV, or a name such as "tab".
        decimal: The decimal mark, "." or ",".
        encoding: The encoding of text. UTF-8 and UTF-16 are detected.
        skip: How many lines lie above the header.
        missing: More words that stand for a missing value.
        keep_totals: Whether rows of CSV that look like totals are read as events.
        pattern: A regular expression for the lines of a log, with a named group for each column.
        sheet: The name of the sheet to read from a workbook.

    Example:
        >>> ReadOptions(format="tsv").delimiter
        '\t'
    """

    format: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip: int | None = None
    missing: tuple[str, ...] = ()
    keep_totals: bool = False
    pattern: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.pattern is not None:
            from streambayes.io.read.formats.logs.patterns import check_pattern

            if self.format not in (None, "pattern"):
                raise UsageError(
                    f"{opt.pattern} is a format of its own, so leave out {opt.format}."
                )
            check_pattern(self.pattern)
            object.__setattr__(self, "format", "pattern")
        elif self.format is not None:
            object.__setattr__(self, "format", parse_format(self.format))
        if self.format == "tsv" and self.delimiter is None:
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None:
            delimiter = _DELIMITERS.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise UsageError(
                    f"{opt.delimiter} is {self.delimiter!r}, but it takes one ASCII character or "
                    "'tab'."
                )
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"{opt.decimal} is {self.decimal!r}, but it takes '.' or ','.")
        if self.skip is not None and self.skip < 0:
            raise UsageError(
                f"{opt.skip} is {self.skip}, but it takes a number of lines from 0 up."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except LookupError:
            raise UsageError(
                f"There is no encoding {self.encoding!r}. Usual ones are utf-8, utf-16 and cp1252."
            ) from None

    def notation(self, found: DecimalMark = "unstated") -> NumberNotation:
        """Return the notation of numbers. The user's decimal mark overrules the one `found`."""
        stated: dict[str | None, DecimalMark] = {".": ".", ",": ","}
        return NumberNotation(stated.get(self.decimal, found), tuple(self.missing))


class SiblingFiles(Protocol):
    """The other files of an input, which may have the columns that one of them lacks."""

    def tolerates(self, source: str, names: Sequence[str]) -> bool:
        """Whether a table with only these columns is read, with nulls for those it lacks."""

    def require_seen(self) -> None:
        """Raise UnknownColumnError if the input is complete, and no file has a needed column."""


@dataclass(frozen=True)
class ReadRequest:
    """All that a format's reader is told: which columns to read, and how.

    Attributes:
        columns: Picks the columns to read. It is wrapped in a `Projection` if it is not one.
        options: The user's options.
        whole_rows: Whether all of each row is kept, so that it can be recorded if it is rejected.
        keys: The names of the key columns.
        partitions: The columns that come from the file's path, where the file lacks them.
        lenient: Whether the reader must go on. Text that lacks the columns then becomes broken
            rows, and not an error.
        source: What messages call the file.
        siblings: The other files of the input.
        every_field: Whether JSON and logfmt are read for all their fields, wherever they appear.
        is_partial: Whether the table has been accepted without some of the needed columns.
    """

    columns: ColumnLookup
    options: ReadOptions
    whole_rows: bool = False
    keys: Sequence[str] = ()
    partitions: Sequence[str] = ()
    lenient: bool = False
    source: str = ""
    siblings: SiblingFiles | None = None
    every_field: bool = False
    is_partial: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", Projection.of(self.columns))

    @property
    def projection(self) -> Projection:
        return Projection.of(self.columns)

    def available(self, names: Sequence[str]) -> list[str]:
        """Return a file's columns, followed by those that its path gives."""
        own = set(names)
        return [*names, *(name for name in self.partitions if name not in own)]

    def needed_columns(self, names: Sequence[str], *, allow_absent: bool = False) -> list[str]:
        """Return those of a file's columns that the models use. Raises if it lacks one."""
        lookup = self.projection.needed_names if allow_absent or self.is_partial else self.columns
        own = set(names)
        return [name for name in lookup(self.available(names)) if name in own]

    def accepts(self, names: Sequence[str]) -> bool:
        """Whether a table with these columns is read, though it may lack some that are needed."""
        available = self.available(names)
        if not (self.siblings or self.is_partial or self.projection.satisfies_any(available)):
            return False
        self.projection.observe(available)
        if self.siblings is None or self.is_partial or not self.projection.absent(available):
            return True
        return self.siblings.tolerates(self.source, available)

    def select_indices(self, names: Sequence[str], nested: Collection[str] = ()) -> list[int]:
        """Return the indices of the columns to read, or raise if the table is not accepted.

        One column is always read, so that rows can be counted. `nested` are the names of the
        fields inside the table's structs.
        """
        if not self.accepts([*names, *nested]):
            self.columns(self.available([*names, *nested]))
        needed = set(self.needed_columns(names, allow_absent=True))
        indices = [i for i, name in enumerate(names) if self.whole_rows or name in needed]
        return indices or [0][: len(names)]

    def key_names(self, names: Sequence[str]) -> set[str]:
        """Return the key columns among these, as the file spells them."""
        return {found for key in self.keys if (found := find_column(key, names)) is not None}
