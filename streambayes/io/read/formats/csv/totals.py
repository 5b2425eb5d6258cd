"""Finds the rows of totals in a CSV report, which would otherwise count as events.

A label such as Total is not enough, since it may be a key. The row must also add up the rows above
it, or have a shape that no row of data has. The first rows with a label decide for all with it.
"""

import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.column import Column
from streambayes.io.columns.notation import NumberNotation, split_quantity
from streambayes.io.columns.numbers import Floats, matches, parse_numbers
from streambayes.io.read.chunks import BrokenRow
from streambayes.io.read.formats.csv.cells import ParsedBlock, format_line
from streambayes.io.read.formats.csv.layout import CsvLayout, SampleRow, starts_as_number
from streambayes.spelling import LazyText

_PROBLEM = LazyText(
    "is a total of other rows (if it is data, give {keep_totals})", keep_totals=True
)
_TOTAL = r"totals?|total général|totale[ns]?|totaal|sum|summe|gesamt(?:summe|ergebnis)?|合計|合计"
_EXPLICIT = r"(?:grand|sub)[- ]?totals?(?:\W.*)?|totals?:.*"
_AVERAGE = "average|mean"
_VAGUE = "all|overall"
_LABEL = rf"(?i)(?:{_TOTAL})(?:[ :(].*)?|{_EXPLICIT}|.* totals?|{_AVERAGE}|{_VAGUE}"
_LATE_LABELS = ("total", "grand", "subtotal", "sub total", "sub-total", "summe", "gesamt", "合計")
"""Past the first rows, only these are looked for, and only in the first column."""
_MAX_LABELS = 1000
_MAX_REPEATS = 8
_is_label = re.compile(_LABEL).fullmatch
_has_label = re.compile(r"tota|sum|gesamt|合|all|average|mean").search


def may_have_label(lines: pa.Array, delimiter: str) -> bool:
    """Whether any cell of some unparsed lines may be the label of a total."""
    edge = rf'[\s\pZ"\x{{{ord(delimiter):x}}}]'
    words = f"{_TOTAL}|(?:grand|sub)-?totals?|{_AVERAGE}|{_VAGUE}"
    return bool(pc.match_substring_regex(lines, rf"(?i)(?:^|{edge})(?:{words})\W").true_count)


class TotalsDetector:
    """Finds the totals in successive blocks of one file. `keys` are the columns grouped by."""

    def __init__(self, keys: Collection[str]) -> None:
        self._keys = keys
        self._verdicts: dict[tuple[int, str], bool] = {}
        self._found: set[int] = set()
        self._sample: _Sample | None = None

    def find_totals(self, layout: CsvLayout, cells: ParsedBlock, is_data: Mask) -> list[BrokenRow]:
        """Return the totals among those of the block's rows that are otherwise data."""
        if not len(cells.rows):
            return []
        if self._sample is None or self._sample.layout is not layout:
            self._sample = _Sample(layout)
        found: dict[int, BrokenRow] = {}
        searched: set[int] = set()
        candidates = self._find_labels(self._sample, cells)
        while candidates:
            position, index = candidates.pop()
            verdict = self._verdicts.get((index, cells.column(index)[position].as_py().strip()))
            if not is_data[position] or position in found or verdict is False:
                continue
            row, number = cells.row(position), int(cells.rows[position])
            if self._is_total(self._sample, row, number, index):
                line = format_line(row, layout.delimiter)
                found[position] = BrokenRow(number, line, str(_PROBLEM), is_error=False)
                if number <= self._sample.last:
                    self._found.add(number)
                if index not in searched:
                    # A report with one total may have subtotals anywhere in that column.
                    searched.add(index)
                    later = ((i, index) for i in self._find_rows(cells, index) if i > position)
                    candidates = sorted({*candidates, *later}, reverse=True)
        return list(found.values())

    def _find_labels(self, sample: "_Sample", cells: ParsedBlock) -> list[tuple[int, int]]:
        """Return the row position and the column index of each label, last first."""
        candidates = set()
        if cells.rows[0] <= sample.last:
            for number, index in sample.labels():
                position = int(cells.rows.searchsorted(number))
                if number in cells.rows[position : position + 1]:
                    candidates.add((position, index))
        indices = {index for (index, _), is_total in self._verdicts.items() if is_total}
        for index in indices:
            candidates.update((i, index) for i in self._find_rows(cells, index))
        if len(self._verdicts) < _MAX_LABELS and len(some := cells.may_start_with(_LATE_LABELS)):
            candidates.update((i, 0) for i in self._find_rows(cells, 0, some))
        return sorted(candidates, reverse=True)

    def _find_rows(
        self, cells: ParsedBlock, index: int, among: Positions | None = None
    ) -> list[int]:
        """Return the rows with a label or a blank first cell that is not known to be data."""
        column = pc.utf8_trim_whitespace(cells.column(index, among))
        keys = [label for (i, label), total in self._verdicts.items() if i == index and not total]
        unknown = np.flatnonzero(~arrays.is_true(pc.is_in(column, arrays.from_texts(keys))))
        labels = column.take(arrays.from_numpy(unknown))
        found = unknown[matches(labels, _LABEL + "|" * (index == 0))]
        positions: list[int] = (found if among is None else among[found]).tolist()
        return positions

    def _is_total(self, sample: "_Sample", row: list[str], number: int, index: int) -> bool:
        """Whether a row with a label is a total.

        The answer is kept for later rows with the label.
        """
        label, is_key = row[index], sample.layout.names[index] in self._keys
        if (index, label) in self._verdicts:
            return self._verdicts[index, label]
        if len(self._verdicts) >= _MAX_LABELS:
            return self._follows_subtotals(index, label)
        is_total = self._follows_subtotals(index, label) or sample.shows_total(
            row, number, index, self._found, is_key=is_key
        )
        # One total without a label says nothing of the next row with a blank there.
        if label or not is_total:
            self._verdicts[index, label] = is_total
        return is_total

    def _follows_subtotals(self, index: int, label: str) -> bool:
        """Whether it is like "West Total", and an "East Total" has proved to be one."""
        return label.lower().endswith(" total") and any(
            is_total and p == index and re.fullmatch(r"(?i)(?!grand ).* total", earlier)
            for (p, earlier), is_total in self._verdicts.items()
        )


class _Sample:
    """The first rows of a file, against which a row with a label is judged."""

    def __init__(self, layout: CsvLayout) -> None:
        self.layout = layout
        self._rows = [row for row in layout.rows if len(row.cells) == layout.width]
        self.last = layout.rows[-1].number if layout.rows else 0

    def labels(self) -> list[tuple[int, int]]:
        """Return the row number and the column index of each label."""
        return [
            (row.number, index)
            for row in self._rows
            if _has_label("".join(row.cells).lower())
            for index, cell in enumerate(row.cells[: len(self.layout.names)])
            if _is_label(cell.strip())
        ]

    def shows_total(
        self, row: list[str], number: int, index: int, totals: Collection[int], *, is_key: bool
    ) -> bool:
        """Whether the sample shows a row to be a total.

        `totals` are the numbers of known ones above.

        One row may look like a total by chance. So if its label comes again before the next blank
        row, most of those rows must look so too. A vague label that does not recur must end its
        table.
        """
        label, below = row[index], self._rows_until_blank(number)
        repeats = [r for r in below if r.cells[index].strip() == label][:_MAX_REPEATS]
        if not repeats:
            is_amid_data = any(r.number < number for r in self._rows) and any(
                not _is_label(r.cells[index].strip()) and any(map(starts_as_number, r.cells))
                for r in below
            )
            if is_amid_data and re.fullmatch(f"(?i){_VAGUE}|", label):
                return False
        elif label and not is_key and self._heads_groups(number, repeats, index):
            return True
        if not self._looks_like_total(row, number, index, totals, is_key=is_key):
            return False
        agreeing = 1
        for repeat in repeats:
            found = {*totals, number} | {
                r.number
                for r in below
                if r.number < repeat.number and (r in repeats or _is_label(r.cells[index].strip()))
            }
            cells = [cell.strip() for cell in repeat.cells]
            agreeing += self._looks_like_total(cells, repeat.number, index, found, min_parts=0)
        return 2 * agreeing > 1 + len(repeats)

    def _rows_until_blank(self, number: int) -> list[SampleRow]:
        """Return the rows below this one, as far as a blank row or one of another width."""
        below = (row for row in self._rows if row.number > number)
        return [row for expected, row in enumerate(below, number + 1) if row.number == expected]

    def _heads_groups(self, number: int, repeats: list[SampleRow], index: int) -> bool:
        """Whether each of these rows sums those between it and the next, as in Total, F, M."""
        first = next(r for r in self._rows if r.number >= number)
        return all(
            self._adds_up(
                head.cells, index, [r for r in self._rows if head.number < r.number < end.number]
            )
            for head, end in pairwise([first, *repeats])
        )

    def _looks_like_total(
        self,
        row: list[str],
        number: int,
        index: int,
        totals: Collection[int],
        *,
        is_key: bool = False,
        min_parts: int = 2,
    ) -> bool:
        """Whether one row, taken by itself, has the shape or the sums of a total."""
        label, is_numeric = row[index], self.layout.is_numeric
        others = [r for r in self._rows if r.number != number and r.number not in totals]
        above = [r for r in others if r.number < number]
        parts = above or others
        if not parts or not any(map(starts_as_number, row[index + 1 :])):
            return False
        texts = [i for i in range(len(row)) if not is_numeric[i]]
        emptied = [i for i in texts if not row[i] and all(r.cells[i].strip() for r in parts)]
        if not label:
            is_bare = not any(row[i] for i in texts) and all(r.cells[0].strip() for r in parts)
            # A small number is often the sum of a few others by chance.
            is_chance = len(parts) + sum(map(bool, row)) < 4 or max(map(len, row)) < 2
            if is_key or not is_bare or is_chance:
                return False
        elif is_key and not emptied and any(r.cells[index].strip() == label for r in others):
            # A category of a table in long form, which has its own estimate.
            return False
        elif re.fullmatch(f"(?i){_EXPLICIT}", label) or (
            (emptied or is_numeric[index]) and re.fullmatch(f"(?i){_TOTAL}|{_AVERAGE}", label)
        ):
            return True
        since = max(totals, default=0)
        groups = [parts, [r for r in above if r.number > since]] if since else [parts]
        is_whole = number <= self.last if above else not self.layout.settled
        return any(
            self._adds_up(row, index, group, min_parts, is_whole=is_whole) for group in groups
        )

    @np.errstate(over="ignore", invalid="ignore")
    def _adds_up(
        self,
        row: list[str],
        index: int,
        parts: list[SampleRow],
        min_parts: int = 2,
        *,
        is_whole: bool = True,
    ) -> bool:
        """Whether a number to the right of the label sums the `parts`, and the others fit that.

        A column needs `min_parts` values other than zero. If the parts are not the whole of what it
        would sum (`is_whole`), it need only exceed their sum.
        """
        is_average = re.fullmatch(f"(?i){_AVERAGE}", row[index]) is not None
        fits = False
        for column in range(index + 1, len(row)):
            if not self.layout.is_numeric[column]:
                continue
            numbers = self._parse_numbers(column, [row[column], *(r.cells[column] for r in parts)])
            value, values = numbers[0], numbers[1:][np.isfinite(numbers[1:])]
            has_parts = len(values) and np.count_nonzero(values) >= min_parts + is_average
            if not (np.isfinite(value) and has_parts):
                continue
            total = values.mean() if is_average else values.sum()
            # Each cell was rounded on its own.
            tolerance = 1e-3 * abs(total) * bool((np.trunc(values) != values).any())
            if not is_whole:
                # An id or a clock also outgrows the sum of its first values.
                is_counter = (np.diff(values) >= 0).all() and values[0] < values[-1]
                fits |= abs(value) > max(abs(total), np.abs(values).max()) and not is_counter
            elif abs(value - total) <= tolerance:
                fits |= not is_average or bool(np.ptp(values))
            elif not min(values.min(), total) <= value <= max(values.max(), total):
                return False
        return bool(fits) and (is_whole or not is_average)

    def _parse_numbers(self, column: int, cells: list[str]) -> Floats:
        text = arrays.from_texts(split_quantity(cell.strip())[0] for cell in cells)
        notation = NumberNotation("," if self.layout.marks[column] == "," else ".")
        return parse_numbers(Column("", text, notation))
