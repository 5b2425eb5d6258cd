"""How a CSV file is laid out: its delimiter, where its header is, and how it writes numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io import limits
from streambayes.io.formats.csv_escapes import unescape
from streambayes.io.formats.text import has_bad_bytes, legible
from streambayes.io.notation import MISSING_WORDS, Mark, marks_shown
from streambayes.io.options import Request

LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)")
_DELIMITERS = ",;\t|"
_SAMPLE_ROWS = 1000
_SAMPLE_CHARACTERS = 1 << 17
_TITLE_ROWS = 50
_TYPICAL_ROWS = 20
NUMBER_START = r"\s*[-+−(]?[$€£¥]?[-+]?[.,]?[0-9]"
"""How a number, an amount or a date begins."""
starts_as_number = re.compile(NUMBER_START).match
_is_numeral = re.compile(r"\s*[-+]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?\s*").fullmatch


@dataclass(frozen=True)
class Row:
    """One of a file's first rows. `start` and `end` are offsets in the text."""

    cells: list[str]
    number: int
    start: int
    end: int

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def has_numbers(self) -> bool:
        return any(map(_is_numeral, self.cells))


@dataclass(frozen=True)
class Layout:
    """`spare` counts the empty fields that end each row but have no name in the header.

    A file is `padded` if its header is: spaces around cells are then layout, and not text.
    Its data begin at offset `start` of the first block, with row `first_row`.
    It is `settled` if more text would not change it, and `escaped` if its first rows put a
    backslash before a quote in a cell. `rows` are those first rows, without the blank ones.
    """

    delimiter: str
    names: list[str]
    spare: int
    padded: bool
    start: int
    first_row: int
    marks: list[Mark]
    settled: bool
    escaped: bool
    rows: list[Row]

    @property
    def width(self) -> int:
        return len(self.names) + self.spare

    @cached_property
    def is_double_spaced(self) -> bool:
        numbers = [self.first_row - 1, *(row.number for row in self.rows[:3])]
        return len(numbers) > 2 and all(b - a > 1 for a, b in pairwise(numbers))

    @cached_property
    def is_numeric(self) -> list[bool]:
        """For each column, whether its first cells are mostly numbers or dates."""
        typical: list[list[str]] = []
        follows_numbers = False
        for row in self.rows[:_TYPICAL_ROWS]:
            has_numbers = any(map(starts_as_number, row.cells))
            if follows_numbers and not has_numbers:
                # It may be the title or the header of another table.
                break
            follows_numbers = has_numbers
            typical += [row.cells] * (len(row.cells) == self.width)
        columns = [
            [row[place] for row in typical if row[place].strip().lower() not in MISSING_WORDS]
            for place in range(len(self.names))
        ]
        return [
            2 * sum(bool(starts_as_number(c)) for c in cells) >= (len(cells) or 1)
            for cells in columns
        ]


def find_layout(text: str, skipped: int, request: Request) -> Layout | None:
    """The layout shown by a file's first block, which follows `skipped` lines. None if blank."""
    options = request.options
    start, delimiters = 0, options.delimiter or _DELIMITERS
    if declared := re.match(r'"?sep=([\t !#-~])"?[,;\t]*(?:\r\n?|\n)', text, re.IGNORECASE):
        start, skipped, delimiters = declared.end(), skipped + 1, options.delimiter or declared[1]
    # All delimiters that the text lacks would give the same sample.
    redundant = [delimiter for delimiter in delimiters if delimiter not in text][1:]
    samples = {d: _sample(text, start, skipped, d) for d in delimiters if d not in redundant}
    if not all(samples.values()):
        if re.search(r'[^\s,;|"]', text[start:]):
            raise DataError("it has no header: its first row is too long, or is not text.")
        return None
    errors = []
    for delimiter in sorted(samples, key=lambda d: _regularity(samples[d]), reverse=True):
        rows = samples[delimiter]
        try:
            header = _find_header(rows, request)
        except UsageError as error:
            errors.append(error)
            continue
        if len(header.cells) == 1 and len(delimiters) > 1:
            # One column shows no delimiter, so a comma is a field too many unless it is the mark.
            delimiter = ";" if options.decimal == "," else ","
        body = [row for row in rows if row.number > header.number]
        settled = _is_enough(len(rows), rows[-1].end) or len(text) >= limits.ROW_CHARACTERS
        return _layout(text, delimiter, header, body, settled)
    if "\0" in text[:4096]:
        raise DataError("it is not text, Parquet or Arrow. If it is text, name its --encoding.")
    raise errors[0]


def could_be_titles(text: str) -> bool:
    """Whether the header may still come after this text."""
    filled = re.finditer(r"[^\s,;|][^\r\n]*+", text)
    return len(text) < limits.ROW_CHARACTERS and not any(islice(filled, _TITLE_ROWS + 3, None))


def _is_enough(rows: int, characters: int) -> bool:
    return rows >= _SAMPLE_ROWS or (rows >= _TITLE_ROWS and characters >= _SAMPLE_CHARACTERS)


def _sample(text: str, start: int, skipped: int, delimiter: str) -> list[Row]:
    """The first rows that are not blank."""
    end = start

    def lines() -> Iterator[str]:
        nonlocal end
        for line in LINE.finditer(text, start):
            end = line.end()
            yield "".join(unescape(line[0], delimiter))

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows: list[Row] = []
    number = skipped
    while not _is_enough(len(rows), end):
        begin, number = end, number + 1
        try:
            row = Row(next(reader), number, begin, end)
        except StopIteration:
            break
        except csv.Error:
            # The csv module takes no long field. Above the header that would lose a row unseen.
            if rows:
                continue
            break
        if "".join(row.cells).strip():
            rows.append(row)
    return rows


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    # Title rows may outnumber the rows of a short table, but never its cells.
    return max(counts, key=lambda width: (counts[width] > 1) * counts[width] * width)


def _regularity(rows: list[Row]) -> tuple[bool, int, int]:
    width = _usual_width(rows)
    return width > 1, sum(len(row.cells) == width for row in rows), width


def _find_header(rows: list[Row], request: Request) -> Row:
    """The row that names the columns wanted. The first to span the table is the likeliest."""
    top = rows[:1] if request.options.skip is not None else rows
    width = _usual_width(top)
    most = max(row.filled for row in top[: 4 * _TITLE_ROWS] + top[-1:] if len(row.cells) <= width)
    place = next(i for i, row in enumerate(top) if _spans(row, most))
    if len(top[place].cells) > limits.COLUMNS:
        raise LimitError(f"it has more than the limit of {limits.COLUMNS:,} columns.")
    try:
        needed = set(request.needed(_names(top[place])))
    except UsageError as error:
        failure = error
    else:
        # A narrower table may stand above, and have the same columns.
        earlier = (
            row
            for i, row in enumerate(top[: max(place - 2, 0)])
            if needed and needed <= set(_names(row)) and _heads(row, top[i + 1 : i + 3])
        )
        return next(earlier, top[place])
    # Further down, a name could be a value in a row of data, so the row must look like a header.
    below = (
        row
        for i, row in islice(enumerate(top), place + 1, _TITLE_ROWS)
        if not row.has_numbers and any(later.has_numbers for later in top[i + 1 : i + 3])
    )
    for row in (*top[: min(place, _TITLE_ROWS)], *below):
        try:
            if request.needed(_names(row)):
                return row
        except UsageError:
            continue
    raise UsageError(f"{failure}{_advice(top[place])}")


def _heads(row: Row, below: list[Row]) -> bool:
    alike = all(each.has_numbers and each.filled == row.filled for each in below)
    return alike and row.filled > 1 and not row.has_numbers


def _spans(row: Row, most: int) -> bool:
    # R and pandas leave the name of their index column blank.
    unnamed_index = not row.cells[0].strip() and row.filled == len(row.cells) - 1
    return 2 * (row.filled + unnamed_index) > most


def _advice(header: Row) -> str:
    if has_bad_bytes("".join(header.cells)):
        return " The header is not UTF-8: name the file's encoding with --encoding, such as cp1252."
    if header.number > 1:
        return f" Row {header.number} was taken for the header; --skip says how many lie above it."
    if header.has_numbers:
        return " The first row must name the columns; --skip passes over lines above it."
    return " If there are more columns, give --delimiter." if len(header.cells) == 1 else ""


def _names(header: Row) -> list[str]:
    return [legible(cell.strip()) for cell in header.cells]


def _layout(text: str, delimiter: str, header: Row, body: list[Row], settled: bool) -> Layout:
    names, spare = _names(header), 0
    width = _usual_width(body) if body else len(names)
    table = [row.cells for row in body if len(row.cells) == width]
    if width < len(names) and not any(names[width:]):
        names = names[:width]
    elif not any(cell.strip() for cells in table for cell in cells[len(names) :]):
        spare = max(width - len(names), 0)
    written = text[header.start : header.end].rstrip("\r\n").split(delimiter)
    padded = 2 * sum(cell != cell.strip() != "" for cell in written) >= len(written)
    marks = _marks([*zip(*table, strict=True)][: len(names)], len(names), delimiter)
    first_rows = text[: (body or [header])[-1].end]
    escaped = "".join(unescape(first_rows, delimiter)) != first_rows
    start, first_row = header.end, header.number + 1
    return Layout(delimiter, names, spare, padded, start, first_row, marks, settled, escaped, body)


def _marks(columns: list[tuple[str, ...]], count: int, delimiter: str) -> list[Mark]:
    """Each column's decimal mark: the one it shows, or else the one that all the others show."""
    shown = [marks_shown(set(column)) for column in columns]
    shown += [set()] * (count - len(shown))
    shared = set[Mark]().union(*shown)
    if delimiter == ",":
        # Here a quoted "1,5" is as likely a list as a number, and says nothing of other columns.
        shared.discard(",")
    # A semicolon is what spreadsheets write where the comma is the decimal mark.
    unknown: Mark = "either" if delimiter == ";" or "," in shared else "unstated"
    return [
        next(iter(marks)) if len(marks := own or shared) == 1 else "either" if own else unknown
        for own in shown
    ]
