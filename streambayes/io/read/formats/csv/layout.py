"""Sniffs the layout of a CSV file: its delimiter, where its header is, and its decimal marks.

The header is the row that names the columns asked for. DuckDB's `sniff_csv` cannot be told those,
so it takes a title for the header wherever a spreadsheet has padded titles to the table's width.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

from streambayes.errors import DataError, LimitError, UsageError
from streambayes.io import limits
from streambayes.io.columns.notation import MISSING_WORDS, DecimalMark, detect_decimal_marks
from streambayes.io.read.formats.csv.escapes import is_spark_part, standardize_escapes, unescape
from streambayes.io.read.formats.text import escape_bad_bytes, has_bad_bytes
from streambayes.io.read.options import ReadRequest
from streambayes.spelling import opt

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
class SampleRow:
    """One of a file's first rows. `start` and `end` are offsets in the text."""

    cells: list[str]
    number: int
    start: int
    end: int

    @property
    def filled(self) -> int:
        """The number of cells that are not blank."""
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def has_numbers(self) -> bool:
        return any(map(_is_numeral, self.cells))


@dataclass(frozen=True)
class CsvLayout:
    """How a CSV file is written, as its first rows show.

    Attributes:
        delimiter: The character between fields.
        names: The names of the columns.
        spare: How many empty fields end each row, but have no name in the header.
        padded: Whether spaces around cells are layout and not text, as the header shows.
        start: The offset in the first block at which the data begin.
        first_row: The number of the first row of data.
        marks: Each column's decimal mark.
        settled: Whether more text would leave the layout as it is.
        escaped: Whether the first rows put a backslash before a quote in a cell.
        rows: The first rows of data, without the blank ones.
    """

    delimiter: str
    names: list[str]
    spare: int
    padded: bool
    start: int
    first_row: int
    marks: list[DecimalMark]
    settled: bool
    escaped: bool
    rows: list[SampleRow]

    @property
    def width(self) -> int:
        return len(self.names) + self.spare

    @cached_property
    def is_double_spaced(self) -> bool:
        """Whether a blank row follows every row, so that one does not end the table."""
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
            [row[index] for row in typical if row[index].strip().lower() not in MISSING_WORDS]
            for index in range(len(self.names))
        ]
        return [
            2 * sum(bool(starts_as_number(c)) for c in cells) >= (len(cells) or 1)
            for cells in columns
        ]


def sniff_layout(text: str, skipped: int, request: ReadRequest) -> CsvLayout | None:
    """Find the layout from a file's first block, which follows `skipped` lines. None if blank."""
    options = request.options
    start, delimiters = 0, options.delimiter or _DELIMITERS
    if declared := re.match(r'"?sep=([\t !#-~])"?[,;\t]*(?:\r\n?|\n)', text, re.IGNORECASE):
        start, skipped, delimiters = declared.end(), skipped + 1, options.delimiter or declared[1]
    # All delimiters that the text lacks would give the same sample.
    redundant = [delimiter for delimiter in delimiters if delimiter not in text][1:]
    samples = {
        each: _sample_rows(text, start, skipped, each, is_escaped=is_spark_part(request.source))
        for each in delimiters
        if each not in redundant
    }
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
        return _build_layout(text, delimiter, header, body, settled)
    if "\0" in text[:4096]:
        raise DataError(
            f"it is not text, Parquet or Arrow. If it is text, name its {opt.encoding}."
        )
    raise errors[0]


def could_be_titles(text: str) -> bool:
    """Whether the header may still come after this text."""
    filled = re.finditer(r"[^\s,;|][^\r\n]*+", text)
    return len(text) < limits.ROW_CHARACTERS and not any(islice(filled, _TITLE_ROWS + 3, None))


def _is_enough(rows: int, characters: int) -> bool:
    return rows >= _SAMPLE_ROWS or (rows >= _TITLE_ROWS and characters >= _SAMPLE_CHARACTERS)


def _sample_rows(
    text: str, start: int, skipped: int, delimiter: str, *, is_escaped: bool
) -> list[SampleRow]:
    """Parse the first rows that are not blank. If `is_escaped`, a backslash always escapes."""
    end = start

    def lines() -> Iterator[str]:
        nonlocal end
        for line in LINE.finditer(text, start):
            end = line.end()
            if is_escaped:
                yield standardize_escapes(line[0])
            else:
                yield "".join(unescape(line[0], delimiter))

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != " ")
    rows: list[SampleRow] = []
    number = skipped
    while not _is_enough(len(rows), end):
        begin, number = end, number + 1
        try:
            row = SampleRow(next(reader), number, begin, end)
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


def _usual_width(rows: list[SampleRow]) -> int:
    """Return the number of cells that the table's rows have."""
    counts = Counter(len(row.cells) for row in rows)
    # Title rows may outnumber the rows of a short table, but never its cells.
    return max(counts, key=lambda width: (counts[width] > 1) * counts[width] * width)


def _regularity(rows: list[SampleRow]) -> tuple[bool, int, int]:
    """Score how well a delimiter splits the sample into rows of one width. Higher is better."""
    width = _usual_width(rows)
    return width > 1, sum(len(row.cells) == width for row in rows), width


def _find_header(rows: list[SampleRow], request: ReadRequest) -> SampleRow:
    """Find the row that names the needed columns. The first to span the table is the likeliest."""
    top = rows[:1] if request.options.skip is not None else rows
    width = _usual_width(top)
    ends = top[: 4 * _TITLE_ROWS] + top[-1:]
    most_filled = max(row.filled for row in ends if len(row.cells) <= width)
    position = next(i for i, row in enumerate(top) if _spans_table(row, most_filled))
    if len(top[position].cells) > limits.COLUMNS:
        raise LimitError(f"it has more than the limit of {limits.COLUMNS:,} columns.")
    try:
        needed = set(request.needed_columns(_column_names(top[position])))
    except UsageError as error:
        failure = error
    else:
        # A narrower table may stand above, and have the same columns.
        for i, row in enumerate(top[: max(position - 2, 0)] if needed else ()):
            if needed <= set(_column_names(row)) and _is_header_of(row, top[i + 1 : i + 3]):
                return row
        return top[position]
    # Further down, a name could be a value in a row of data, so the row must look like a header.
    below = (
        row
        for i, row in islice(enumerate(top), position + 1, _TITLE_ROWS)
        if not row.has_numbers and any(later.has_numbers for later in top[i + 1 : i + 3])
    )
    for row in (*top[: min(position, _TITLE_ROWS)], *below):
        with suppress(UsageError):
            if request.needed_columns(_column_names(row)):
                return row
    raise UsageError(f"{failure}{_advise_on_header(top[position])}")


def _is_header_of(row: SampleRow, below: list[SampleRow]) -> bool:
    """Whether a row of words stands over rows of numbers that fill as many cells."""
    alike = all(each.has_numbers and each.filled == row.filled for each in below)
    return alike and row.filled > 1 and not row.has_numbers


def _spans_table(row: SampleRow, most_filled: int) -> bool:
    """Whether a row fills more than half as many cells as the fullest, which a title does not."""
    # R and pandas leave the name of their index column blank.
    unnamed_index = not row.cells[0].strip() and row.filled == len(row.cells) - 1
    return 2 * (row.filled + unnamed_index) > most_filled


def _advise_on_header(header: SampleRow) -> str:
    """Return the advice for a header that lacks a needed column."""
    if has_bad_bytes("".join(header.cells)):
        return (
            f" The header is not UTF-8: name the file's encoding with {opt.encoding}, such as "
            "cp1252."
        )
    if header.number > 1:
        return (
            f" Row {header.number} was taken for the header; {opt.skip} says how many lie above it."
        )
    if header.has_numbers:
        return f" The first row must name the columns; {opt.skip} passes over lines above it."
    return f" If there are more columns, give {opt.delimiter}." if len(header.cells) == 1 else ""


def _column_names(header: SampleRow) -> list[str]:
    return [escape_bad_bytes(cell.strip()) for cell in header.cells]


def _build_layout(
    text: str, delimiter: str, header: SampleRow, body: list[SampleRow], settled: bool
) -> CsvLayout:
    """Work out the rest of the layout from the header and the sampled rows below it."""
    names, spare = _column_names(header), 0
    width = _usual_width(body) if body else len(names)
    table = [row.cells for row in body if len(row.cells) == width]
    if width < len(names) and not any(names[width:]):
        names = names[:width]
    elif not any(cell.strip() for cells in table for cell in cells[len(names) :]):
        spare = max(width - len(names), 0)
    written = text[header.start : header.end].rstrip("\r\n").split(delimiter)
    padded = 2 * sum(cell != cell.strip() != "" for cell in written) >= len(written)
    marks = _infer_decimal_marks([*zip(*table, strict=True)][: len(names)], len(names), delimiter)
    first_rows = text[: (body or [header])[-1].end]
    escaped = "".join(unescape(first_rows, delimiter)) != first_rows
    start, first_row = header.end, header.number + 1
    return CsvLayout(
        delimiter, names, spare, padded, start, first_row, marks, settled, escaped, body
    )


def _infer_decimal_marks(
    columns: list[tuple[str, ...]], count: int, delimiter: str
) -> list[DecimalMark]:
    """Return each column's decimal mark: the one it shows, or else the one all the others show."""
    shown = [detect_decimal_marks(set(column)) for column in columns]
    shown += [set()] * (count - len(shown))
    shared = set[DecimalMark]().union(*shown)
    if delimiter == ",":
        # Here a quoted "1,5" is as likely a list as a number, and says nothing of other columns.
        shared.discard(",")
    # A semicolon is what spreadsheets write where the comma is the decimal mark.
    unknown: DecimalMark = "either" if delimiter == ";" or "," in shared else "unstated"
    return [
        next(iter(marks)) if len(marks := own or shared) == 1 else "either" if own else unknown
        for own in shown
    ]
