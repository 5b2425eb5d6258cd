"""Finds where a CSV file's table ends, and notes or another table begin, as in a saved report."""

import csv
import re
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from streambayes.io.arrays import Mask, Positions
from streambayes.io.chunks import BrokenRow
from streambayes.io.formats.csv_cells import Cells, as_line
from streambayes.io.formats.csv_layout import NUMBER_START, Layout, starts_as_number
from streambayes.io.notation import MISSING_WORDS
from streambayes.io.numerals import TRUTH_WORDS, is_one_of, matches

_NOTE = "is a title or a note outside the table"
_reads_as_note = re.compile(r"#.*|.*: .*|\S+( \S+){3,}").fullmatch


@dataclass(frozen=True)
class _OtherTable:
    """It is `certain` if a blank row and a second sign, such as a title, mark its header."""

    header: str
    header_row: int
    has_same_width: bool
    is_certain: bool

    def row(self, number: int, text: str) -> BrokenRow:
        verb = "belongs" if self.is_certain else "seems to belong"
        problem = f"{verb} to another table, headed {self.header!r} in row {self.header_row}"
        return BrokenRow(number, text, problem, is_error=not self.is_certain)


@dataclass(frozen=True)
class _Row:
    """It `is_apart` if a blank row or a title is above it."""

    number: int
    cells: list[str]
    broken: BrokenRow | None
    is_apart: bool
    is_titled: bool

    @property
    def is_title(self) -> bool:
        first, *others = self.cells
        is_comment = first.startswith("#") and self.broken is not None
        return is_comment or (bool(first) and not any(others) and not starts_as_number(first))


class TableBounds:
    """Sets aside notes and other tables. The first table goes on where its bare header recurs.

    A `lenient` source has no end, so there a blank row and a stray line do not end the table.
    """

    def __init__(self, memory: Any, *, lenient: bool) -> None:
        self._lenient = lenient
        boundary, other = memory or (0, None)
        self._boundary: int = boundary
        self._other = _OtherTable(*other) if other else None
        self._last_blank = self._last_title = -1

    @property
    def memory(self) -> Any:
        """The last boundary between tables, for a parser that resumes in the middle of the file."""
        other = None if self._other is None else list(astuple(self._other))
        return [self._boundary, other] if self._boundary else None

    def outside(
        self, layout: Layout, cells: Cells, blank: Mask, broken: list[BrokenRow], span: range
    ) -> list[BrokenRow]:
        """Those of the rows in `span`, sound or broken, that are not part of the first table."""
        if not span:
            return []
        suspects = cells.rows[_with_word_for_number(layout, cells)]
        is_plain = len(cells.rows) == len(span) and not (len(suspects) or blank.any())
        if is_plain and not self._other and span[0] - 1 not in (self._last_blank, self._last_title):
            return []
        lines = {row.row: row for row in broken}
        filled = np.sort(np.append(cells.rows[~blank], np.fromiter(lines, np.int64)))
        before = span[0] - 1 - (self._last_blank == span[0] - 1)
        below_blank = (np.diff(filled, prepend=before) > 1) & (not layout.is_double_spaced)
        if span[-1] not in filled[-1:]:
            self._last_blank = span[-1]
        starts = np.append(np.flatnonzero(below_blank | np.isin(filled, suspects)), len(filled))

        found, i, titled = [], 0, self._last_title == span[0] - 1
        while (i := i if self._other or titled else starts[starts.searchsorted(i)]) < len(filled):
            number = int(filled[i])
            if line := lines.get(number):
                texts = _split(line.text, layout.delimiter)
            else:
                texts = cells.row(int(cells.rows.searchsorted(number)))
            row = _Row(number, texts, line, bool(below_blank[i]) or titled, titled)
            if aside := self._judge(layout, row):
                found.append(replace(aside, text=line.text) if line else aside)
            i, titled = i + 1, self._last_title == number
        if titled:
            # Blank rows may lie between a title and its table.
            self._last_title = span[-1]
        return found

    def _judge(self, layout: Layout, row: _Row) -> BrokenRow | None:
        text = as_line(row.cells, layout.delimiter)
        if row.is_apart and row.is_title:
            self._last_title = row.number
            if row.broken or layout.is_numeric[0] or _reads_as_note(row.cells[0]):
                return BrokenRow(row.number, text, _NOTE, is_error=False)
        # A parser that resumes sees the first rows again, and must keep the later boundary.
        elif row.number > self._boundary:
            other = self._other
            if not row.broken and row.cells == layout.names:
                # Under a title of its own, it may head another segment or period.
                is_new = row.is_titled and not self._lenient
                other = _OtherTable(text[:100], row.number, True, False) if is_new else None
            elif begun := self._table_headed_by(layout, row, text):
                other = begun
            elif other and not (row.broken or other.has_same_width):
                other = other if other.is_certain and not self._lenient else None
            if other != self._other:
                self._boundary, self._other = row.number, other
        return self._other.row(row.number, text) if self._other else None

    def _table_headed_by(self, layout: Layout, row: _Row, text: str) -> _OtherTable | None:
        names = [cell for cell in row.cells if cell]
        above = [each.cells for each in layout.rows if each.number < row.number]
        if (
            len(set(names)) < max(len(names), 2)
            or any(starts_as_number(name) or name.lower() in MISSING_WORDS for name in names)
            or not any(starts_as_number(cell) for cells in above for cell in cells)
        ):
            return None
        shared, misplaced = len(set(names) & set(layout.names)), 0
        if not row.broken:
            pairs = zip(row.cells, layout.is_numeric, strict=True)
            words = {cell.lower() for cell, is_numeric in pairs if cell and is_numeric}
            # A column may be called y or n, which are also truth values.
            misplaced = len(words if shared else words - TRUTH_WORDS)
            is_key = not shared and any(cells[0].strip() == row.cells[0] for cells in above)
            if not misplaced or (is_key and not self._other):
                return None
        is_certain = row.is_apart and (row.is_titled or shared > 0)
        is_likely = (
            2 * shared >= len(names)
            or (misplaced > 1 and not self._lenient)
            or (row.is_apart and bool(row.broken or not self._lenient))
        )
        if self._other and row.is_apart:
            is_certain = self._other.is_certain
        elif not (is_certain or is_likely):
            return None
        return _OtherTable(text[:100], row.number, not row.broken, is_certain)


def _with_word_for_number(layout: Layout, cells: Cells) -> Positions:
    """The rows that could be a header: a word where a number should be, and no number."""
    found = np.empty(0, np.int64)
    for place in cells.read:
        if layout.is_numeric[place] and len(rows := cells.starting_with_letter(place)):
            found = np.union1d(found, rows[~is_one_of(cells.column(place, rows), MISSING_WORDS)])
    for place in cells.read if len(found) else ():
        found = found[~matches(cells.column(place, found), f"(?s){NUMBER_START}.*")]
    return found


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))] or [""]
    except csv.Error:
        return [""]
