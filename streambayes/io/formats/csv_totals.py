"""Finds the rows of totals in a CSV report, which would otherwise count as events.

A label such as Total is not enough, since it may be a key. The row must also add up the rows above
it, or have a shape that no row of data has. The first rows with a label decide for all with it.
"""

import re
from collections.abc import Collection
from itertools import pairwise

import numpy as np

from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions
from streambayes.io.chunks import BrokenRow
from streambayes.io.formats.csv_cells import Cells, as_line
from streambayes.io.formats.csv_layout import Layout, Row, starts_as_number
from streambayes.io.notation import Notation, split_quantity
from streambayes.io.numerals import Floats, matches, to_numbers

_PROBLEM = "is a total of other rows (if it is data, give --keep-totals)"
_TOTAL = r"totals?|total général|totale[ns]?|totaal|sum|summe|gesamt(?:summe|ergebnis)?|合計|合计"
_EXPLICIT = r"(?:grand|sub)[- ]?totals?(?:\W.*)?|totals?:.*"
_AVERAGE = "average|mean"
_VAGUE = "all|overall"
_LABEL = rf"(?i)(?:{_TOTAL})(?:[ :(].*)?|{_EXPLICIT}|.* totals?|{_AVERAGE}|{_VAGUE}"
_LATE_LABELS = ("total", "grand", "subtotal", "sub total", "sub-total", "summe", "gesamt", "合計")
"""Past the first rows, only these are looked for, and only in the first column."""
_MOST_LABELS = 1000
_MOST_REPEATS = 8
_is_label = re.compile(_LABEL).fullmatch
_has_label = re.compile(r"tota|sum|gesamt|合|all|average|mean").search


class Totals:
    """`keys` are the names of the columns that the run groups by."""

    def __init__(self, keys: Collection[str]) -> None:
        self._keys = keys
        self._verdicts: dict[tuple[int, str], bool] = {}
        self._found: set[int] = set()
        self._sample: _Sample | None = None

    def among(self, layout: Layout, cells: Cells, is_data: Mask) -> list[BrokenRow]:
        """The totals among those of the block's rows that are otherwise data."""
        if not len(cells.rows):
            return []
        if self._sample is None or self._sample.layout is not layout:
            self._sample = _Sample(layout)
        found: dict[int, BrokenRow] = {}
        searched: set[int] = set()
        suspects = self._suspects(self._sample, cells)
        while suspects:
            position, place = suspects.pop()
            label = cells.column(place)[position].as_py().strip()
            if (
                not is_data[position]
                or position in found
                or self._verdicts.get((place, label)) is False
            ):
                continue
            row, number = cells.row(position), int(cells.rows[position])
            if self._is_total(self._sample, row, number, place):
                line = as_line(row, layout.delimiter)
                found[position] = BrokenRow(number, line, _PROBLEM, is_error=False)
                if number <= self._sample.last:
                    self._found.add(number)
                if place not in searched:
                    # A report with one total may have subtotals anywhere in that column.
                    searched.add(place)
                    later = ((i, place) for i in self._labelled(cells, place, None) if i > position)
                    suspects = sorted({*suspects, *later}, reverse=True)
        return list(found.values())

    def _suspects(self, sample: "_Sample", cells: Cells) -> list[tuple[int, int]]:
        """The position and the column of each label, last first."""
        suspects = set()
        if cells.rows[0] <= sample.last:
            for number, place in sample.labels():
                position = int(cells.rows.searchsorted(number))
                if number in cells.rows[position : position + 1]:
                    suspects.add((position, place))
        places = {place for (place, _), is_total in self._verdicts.items() if is_total}
        for place in places:
            suspects.update((i, place) for i in self._labelled(cells, place, None))
        if len(self._verdicts) < _MOST_LABELS and len(some := cells.may_start_with(_LATE_LABELS)):
            suspects.update((i, 0) for i in self._labelled(cells, 0, some))
        return sorted(suspects, reverse=True)

    def _labelled(self, cells: Cells, place: int, among: Positions | None) -> list[int]:
        """The rows with a label, or with a blank first cell, that is not known to be data."""
        import pyarrow.compute as pc

        column = pc.utf8_trim_whitespace(cells.column(place, among))
        keys = [
            label for (p, label), is_total in self._verdicts.items() if p == place and not is_total
        ]
        unknown = np.flatnonzero(~arrays.is_true(pc.is_in(column, arrays.from_texts(keys))))
        labels = column.take(arrays.from_numpy(unknown))
        found = unknown[matches(labels, _LABEL + "|" * (place == 0))]
        positions: list[int] = (found if among is None else among[found]).tolist()
        return positions

    def _is_total(self, sample: "_Sample", row: list[str], number: int, place: int) -> bool:
        label, is_key = row[place], sample.layout.names[place] in self._keys
        if (place, label) in self._verdicts:
            return self._verdicts[place, label]
        if len(self._verdicts) >= _MOST_LABELS:
            return self._follows_subtotals(place, label)
        is_total = self._follows_subtotals(place, label) or sample.shows_total(
            row, number, place, self._found, is_key=is_key
        )
        # One total without a label says nothing of the next row with a blank there.
        if label or not is_total:
            self._verdicts[place, label] = is_total
        return is_total

    def _follows_subtotals(self, place: int, label: str) -> bool:
        """Whether it is like "West Total", and an "East Total" has proved to be one."""
        return label.lower().endswith(" total") and any(
            is_total and p == place and re.fullmatch(r"(?i)(?!grand ).* total", earlier)
            for (p, earlier), is_total in self._verdicts.items()
        )


class _Sample:
    """The first rows of a file, against which a row with a label is judged."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._rows = [row for row in layout.rows if len(row.cells) == layout.width]
        self.last = layout.rows[-1].number if layout.rows else 0

    def labels(self) -> list[tuple[int, int]]:
        """The row and the column of each label."""
        return [
            (row.number, place)
            for row in self._rows
            if _has_label("".join(row.cells).lower())
            for place, cell in enumerate(row.cells[: len(self.layout.names)])
            if _is_label(cell.strip())
        ]

    def shows_total(
        self, row: list[str], number: int, place: int, totals: Collection[int], *, is_key: bool
    ) -> bool:
        """`totals` are the numbers of the rows above that have proved to be totals.

        One row may look like a total by chance. So if its label comes again before the next blank
        row, most of those rows must look so too. A vague label that does not must end its table.
        """
        label, below = row[place], self._down_to_blank(number)
        repeats = [r for r in below if r.cells[place].strip() == label][:_MOST_REPEATS]
        if not repeats:
            is_amid_data = any(r.number < number for r in self._rows) and any(
                not _is_label(r.cells[place].strip()) and any(map(starts_as_number, r.cells))
                for r in below
            )
            if is_amid_data and re.fullmatch(f"(?i){_VAGUE}|", label):
                return False
        elif label and not is_key and self._heads_groups(number, repeats, place):
            return True
        if not self._looks_like_total(row, number, place, totals, is_key=is_key):
            return False
        agreeing = 1
        for repeat in repeats:
            found = {*totals, number} | {
                r.number
                for r in below
                if r.number < repeat.number and (r in repeats or _is_label(r.cells[place].strip()))
            }
            cells = [cell.strip() for cell in repeat.cells]
            agreeing += self._looks_like_total(cells, repeat.number, place, found, fewest_parts=0)
        return 2 * agreeing > 1 + len(repeats)

    def _down_to_blank(self, number: int) -> list[Row]:
        """The rows below this one, as far as a blank row or one of another width."""
        below = (row for row in self._rows if row.number > number)
        return [row for expected, row in enumerate(below, number + 1) if row.number == expected]

    def _heads_groups(self, number: int, repeats: list[Row], place: int) -> bool:
        """Whether each of these rows sums those between it and the next, as in Total, F, M."""
        first = next(r for r in self._rows if r.number >= number)
        return all(
            self._adds_up(
                head.cells, place, [r for r in self._rows if head.number < r.number < end.number]
            )
            for head, end in pairwise([first, *repeats])
        )

    def _looks_like_total(
        self,
        row: list[str],
        number: int,
        place: int,
        totals: Collection[int],
        *,
        is_key: bool = False,
        fewest_parts: int = 2,
    ) -> bool:
        label, is_numeric = row[place], self.layout.is_numeric
        others = [r for r in self._rows if r.number != number and r.number not in totals]
        above = [r for r in others if r.number < number]
        parts = above or others
        if not parts or not any(map(starts_as_number, row[place + 1 :])):
            return False
        texts = [i for i in range(len(row)) if not is_numeric[i]]
        emptied = [i for i in texts if not row[i] and all(r.cells[i].strip() for r in parts)]
        if not label:
            is_bare = not any(row[i] for i in texts) and all(r.cells[0].strip() for r in parts)
            # A small number is often the sum of a few others by chance.
            is_chance = len(parts) + sum(map(bool, row)) < 4 or max(map(len, row)) < 2
            if is_key or not is_bare or is_chance:
                return False
        elif is_key and not emptied and any(r.cells[place].strip() == label for r in others):
            # A category of a table in long form, which has its own estimate.
            return False
        elif re.fullmatch(f"(?i){_EXPLICIT}", label) or (
            (emptied or is_numeric[place]) and re.fullmatch(f"(?i){_TOTAL}|{_AVERAGE}", label)
        ):
            return True
        since = max(totals, default=0)
        groups = [parts, [r for r in above if r.number > since]] if since else [parts]
        is_whole = number <= self.last if above else not self.layout.settled
        return any(
            self._adds_up(row, place, group, fewest_parts, is_whole=is_whole) for group in groups
        )

    @np.errstate(over="ignore", invalid="ignore")
    def _adds_up(
        self,
        row: list[str],
        place: int,
        parts: list[Row],
        fewest: int = 2,
        *,
        is_whole: bool = True,
    ) -> bool:
        """Whether a number to the right of the label sums the `parts`, and the others fit that.

        A column needs the `fewest` parts other than zero. Unless the parts are the `whole` of
        what it would sum, it need only exceed their sum.
        """
        is_average = re.fullmatch(f"(?i){_AVERAGE}", row[place]) is not None
        fits = False
        for column in range(place + 1, len(row)):
            if not self.layout.is_numeric[column]:
                continue
            numbers = self._numbers(column, [row[column], *(r.cells[column] for r in parts)])
            value, values = numbers[0], numbers[1:][np.isfinite(numbers[1:])]
            if (
                not (np.isfinite(value) and len(values))
                or np.count_nonzero(values) < fewest + is_average
            ):
                continue
            total = values.mean() if is_average else values.sum()
            # Each cell was rounded on its own.
            slack = 1e-3 * abs(total) * bool((np.trunc(values) != values).any())
            if not is_whole:
                # An id or a clock also outgrows the sum of its first values.
                is_counter = (np.diff(values) >= 0).all() and values[0] < values[-1]
                fits |= abs(value) > max(abs(total), np.abs(values).max()) and not is_counter
            elif abs(value - total) <= slack:
                fits |= not is_average or bool(np.ptp(values))
            elif not min(values.min(), total) <= value <= max(values.max(), total):
                return False
        return bool(fits) and (is_whole or not is_average)

    def _numbers(self, column: int, cells: list[str]) -> Floats:
        plain = arrays.from_texts(split_quantity(cell.strip())[0] for cell in cells)
        return to_numbers("", plain, Notation("," if self.layout.marks[column] == "," else "."))[0]
