"""Checks CSV row by row, where Arrow's parser cannot be trusted with a block as it stands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from streambayes.io import limits
from streambayes.io.arrays import Positions
from streambayes.io.read.chunks import BrokenRow
from streambayes.io.read.formats import text as texts
from streambayes.io.read.formats.csv.layout import LINE, CsvLayout
from streambayes.io.read.formats.text import count_lines
from streambayes.spelling import opt

_END = r"(?:\r\n?|\n)"


@dataclass
class ClassifiedRows:
    """Runs of well-formed rows with their numbers, broken rows, and the rest for the next block."""

    next_row: int
    runs: list[str] = field(default_factory=list)
    numbers: list[range] = field(default_factory=list)
    broken: list[BrokenRow] = field(default_factory=list)
    rest: str = ""

    def row_numbers(self) -> Positions:
        sizes = np.array([len(run) for run in self.numbers], np.int64)
        starts = np.array([run.start for run in self.numbers], np.int64)
        shifts: Positions = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
        return shifts + np.arange(len(shifts))


class RowGrammar:
    """Tells well-formed rows from broken ones, by regular expressions made for a layout.

    A run of well-formed rows is matched in one step, so Python loops only over the others.
    """

    def __init__(self, layout: CsvLayout) -> None:
        self._layout = layout
        comma = re.escape(layout.delimiter)
        space = " " if layout.delimiter == "\t" else r" \t"

        def row(cell: str) -> str:
            named = f"{cell}(?:{comma}{cell}){{{len(layout.names) - 1}}}"
            return f'{named}(?:{comma}(?:""|[{space}]*+)){{{layout.spare}}}{_END}'

        well_formed = row(_field_pattern(comma, texts.UNDECODED))
        any_cell = _field_pattern(comma, "")
        self._good_row = re.compile(f"{well_formed}()")
        self._good_run = re.compile(f"(?:{well_formed})+")
        self._shaped_row = re.compile(row(any_cell))
        self._field = re.compile(rf"{any_cell}([{comma}\r\n])")
        self._blank_run = re.compile(f"(?:[{space}{comma}]*+{_END})+")
        self._before_quote = re.compile(rf'("[^"\r\n]*+")|(?<![^{comma}\n]) ++(?=")')

    def unpad(self, text: str) -> str:
        """Remove the spaces before opening quotes in a padded file, which hide the quoting."""
        return self._before_quote.sub(r"\1", text) if self._layout.padded and ' "' in text else text

    def is_well_formed(self, line: str) -> bool:
        return self._good_row.fullmatch(line) is not None

    def classify(self, text: str, row: int, *, final: bool) -> Iterator[ClassifiedRows]:
        """Classify a block's rows, numbered from `row`. Unless `final`, a quote may close later."""
        found, start = ClassifiedRows(row), 0
        while start < len(text):
            # Looking no further than the limit keeps a row's fate apart from where blocks end.
            stop = start + limits.ROW_CHARACTERS
            stop += text[stop - 1 : stop + 1] == "\r\n"
            if run := self._good_run.match(text, start, stop):
                quoted = '"' in run[0]
                count = len(self._good_row.findall(run[0])) if quoted else count_lines(run[0])
                found.runs.append(run[0])
                found.numbers.append(range(found.next_row, found.next_row + count))
            elif run := self._blank_run.match(text, start, stop):
                count = count_lines(run[0])
            else:
                run, count = self._shaped_row.match(text, start, stop), 1
                run = run or LINE.match(text, start)
                assert run is not None
                fields = self.count_fields(run[0])
                if fields is None and not final and len(text) < stop:
                    found.rest = text[start:]
                    break
                problem = self._describe_problem(run[0], fields)
                found.broken.append(texts.make_broken_row(found.next_row, run[0], problem))
            start = run.end()
            found.next_row += count
            if len(found.broken) >= texts.MAX_BROKEN_ROWS:
                yield found
                found = ClassifiedRows(found.next_row)
        yield found

    def count_fields(self, row: str) -> int | None:
        """Return how many fields a row has, or None if a quote is left open."""
        if '"' not in row:
            return row.count(self._layout.delimiter) + 1
        count = start = 0
        while cell := self._field.match(row, start):
            count, start = count + 1, cell.end()
            if cell[1] in "\r\n":
                return count
        return None

    def _describe_problem(self, row: str, fields: int | None) -> str:
        if len(row) > limits.ROW_CHARACTERS:
            return texts.TOO_LONG
        if fields is None:
            return "has a quote that is never closed"
        if texts.has_bad_bytes(row):
            return str(texts.BAD_BYTES)
        width = len(self._layout.names)
        problem = f"has {fields} field{'s' * (fields != 1)}, but the header has {width}"
        if self._layout.spare:
            return f"{problem} and other rows end with {self._layout.spare} more, left empty"
        if width == 1 and re.fullmatch(r"[-+ .\d]+,\d+\s*", row):
            return f"{problem} (if the comma is a decimal mark, give {opt.decimal(',')})"
        return problem


def _field_pattern(delimiter: str, barred: str) -> str:
    """Return a regular expression for a field as Arrow's parser splits it.

    Text may follow a closing quote only on the line of the opening one. Otherwise a stray quote
    would pair with the next in the file, and swallow the rows between.
    """
    plain = rf"[^{delimiter}\r\n{barred}]*+"
    on_one_line = rf'"(?>(?:[^"\r\n{barred}]++|"")*)"{plain}'
    over_lines = rf'"(?>(?:[^"{barred}]++|"")*)"(?=[{delimiter}\r\n])'
    return rf'(?>(?!"){plain}|{on_one_line}|{over_lines})'
