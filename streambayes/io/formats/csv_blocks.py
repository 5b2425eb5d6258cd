"""Blocks of CSV under a known layout, to columns of text."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from streambayes.io import arrays, limits
from streambayes.io.arrays import Mask, Positions
from streambayes.io.chunks import BrokenRow, Chunk
from streambayes.io.formats.csv_cells import Cells
from streambayes.io.formats.csv_escapes import is_spark_part, unescape
from streambayes.io.formats.csv_layout import LINE, Layout
from streambayes.io.formats.csv_rows import Grammar
from streambayes.io.formats.csv_tables import TableBounds
from streambayes.io.formats.csv_totals import Totals
from streambayes.io.notation import Notation


class BlockParser:
    """`row` is the number of the next row, and `rest` the lines that wait for a closing quote."""

    def __init__(
        self,
        source: str,
        layout: Layout,
        places: list[int],
        bounds: TableBounds,
        totals: Totals | None,
    ) -> None:
        self._source, self._layout, self._places = source, layout, places
        self._bounds, self._totals = bounds, totals
        # The first column is where a report puts its titles and labels.
        self._parsed = sorted({0, *places})
        self._grammar = Grammar(layout)
        self._is_escaped = layout.escaped or is_spark_part(source)
        self.row, self.rest = layout.first_row, ""
        self._schema = pa.schema(
            Notation(layout.marks[place]).attach(pa.field(layout.names[place], pa.string()))
            for place in places
        )

    def chunks(self, block: str, *, final: bool) -> Iterator[Chunk]:
        text = self.rest + self._grammar.unpad(block)
        text, unfinished = unescape(text, self._layout.delimiter, expected=self._is_escaped)
        if final or len(unfinished) >= limits.ROW_CHARACTERS:
            text, unfinished = text + unfinished, ""
        if (sound := self._parse_if_sound(text)) is not None:
            data, columns = sound
            span = range(self.row, self.row + len(columns[0]))
            yield self._chunk(data, columns, self.row, [], span)
            self.row, self.rest = span.stop, unfinished
            return
        for found in self._grammar.sort(text, self.row, final=final):
            # Joined as they stand, a run's last \r and the next one's first \n would be one.
            data = "".join(run + "\n" * run.endswith("\r") for run in found.runs).encode()
            columns = self._parse(data, self._parsed)
            span = range(self.row, found.next_row)
            yield self._chunk(data, columns, found.row_numbers(), found.broken, span)
            self.row, self.rest = found.next_row, found.rest + unfinished

    def past_stray_quotes(self) -> Iterator[Chunk]:
        """Stop waiting for a quote to close, where most of the lines after it are sound rows."""
        while self.rest:
            first, *later = (line[0] for line in islice(LINE.finditer(self.rest), 100))
            if 2 * sum(map(self._grammar.is_sound, later)) <= len(later):
                return
            self.rest, others = "", self.rest[len(first) :]
            yield from self.chunks(first, final=True)
            yield from self.chunks(others, final=False)

    def _parse_if_sound(self, text: str) -> tuple[bytes, list[pa.Array]] | None:
        """The block's columns if each of its lines is one sound row, as nearly always."""
        layout = self._layout
        try:
            data = text.encode()
        except UnicodeEncodeError:
            return None
        octets = np.frombuffer(data, np.uint8)
        lines, half = np.count_nonzero(octets == ord("\n")), limits.ROW_CHARACTERS // 2
        if (
            not data.endswith(b"\n")
            # A line over the limit would cover one of these stretches.
            or any(data.find(b"\n", at, at + half) < 0 for at in range(0, len(data), half))
            # Arrow makes a full row of each blank line, which in a wide file could fill memory.
            or lines * layout.width > 2 * len(data)
            or (b"\r" in data and (octets[np.flatnonzero(octets == ord("\r")) + 1] != 10).any())
            # An open quote shows as a row too few, but for one in the last line.
            or not self._grammar.is_sound(text[text.rfind("\n", 0, -1) + 1 :])
        ):
            return None
        try:
            columns = self._parse(data, [*self._parsed, *range(len(layout.names), layout.width)])
        except pa.ArrowInvalid:
            return None
        columns, spare = columns[: len(self._parsed)], columns[len(self._parsed) :]
        if len(columns[0]) != lines or not all(_equals(c, "").all() for c in spare):
            return None
        return data, columns

    def _parse(self, data: bytes, places: list[int]) -> list[pa.Array]:
        if not data:
            return [arrays.from_texts([]) for _ in places]
        names = [str(place) for place in range(self._layout.width)]
        wanted = [names[place] for place in places]
        # Arrow's threads cut the text at line ends, which is safe only outside quotes.
        parallel = b'"' not in data and len(data) > limits.MIB
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                column_names=names,
                use_threads=parallel,
                block_size=limits.MIB if parallel and self._layout.width < 1000 else len(data) + 1,
            ),
            arrow_csv.ParseOptions(
                delimiter=self._layout.delimiter,
                newlines_in_values=not parallel,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(
                include_columns=wanted,
                column_types=dict.fromkeys(wanted, pa.string()),
                check_utf8=False,
            ),
        )
        columns = [pa.concat_arrays(column.chunks) for column in table.columns]
        return [pc.utf8_trim_whitespace(c) for c in columns] if self._layout.padded else columns

    def _chunk(
        self,
        data: bytes,
        columns: list[pa.Array],
        rows: int | Positions,
        broken: list[BrokenRow],
        span: range,
    ) -> Chunk:
        """`span` has the numbers of all the block's rows, and `columns` are the parsed ones."""
        by_place, names = dict(zip(self._parsed, columns, strict=True)), self._layout.names
        batch = pa.RecordBatch.from_arrays([by_place[i] for i in self._places], schema=self._schema)
        # In a single column, a blank line is an empty cell and the header's word may be a value.
        if len(names) == 1:
            return Chunk(self._source, batch, broken, rows=rows)
        numbers = np.arange(rows, rows + len(batch)) if isinstance(rows, int) else rows
        everywhere = partial(self._parse, data, list(range(len(names))))
        cells = Cells(numbers, by_place, len(names), everywhere)
        blank, header = _rows_like(cells, [""] * len(names)), _rows_like(cells, names)
        is_data = ~(blank | header)
        if aside := self._bounds.outside(self._layout, cells, blank, broken, span):
            is_data &= ~np.isin(numbers, [row.row for row in aside])
        if self._totals and (totals := self._totals.among(self._layout, cells, is_data)):
            is_data &= ~np.isin(numbers, [row.row for row in totals])
            aside += totals
        if aside:
            by_number = {row.row: row for row in (*broken, *aside)}
            broken = [by_number[number] for number in sorted(by_number)]
        if not is_data.all():
            batch, rows = batch.filter(arrays.from_numpy(is_data)), numbers[is_data]
        return Chunk(self._source, batch, broken, rows=rows)


def _rows_like(cells: Cells, texts: list[str]) -> Mask:
    """The rows that have these texts in all their cells, apart from surrounding spaces."""
    found = cells.may_equal(texts[0])
    for place in (*cells.read, *range(len(texts))):
        if len(found):
            found = found[_equals(cells.column(place, found), texts[place])]
    like = np.zeros(len(cells.rows), np.bool_)
    like[found] = True
    return like


def _equals(column: pa.Array, text: str) -> Mask:
    return arrays.is_true(pc.equal(pc.ascii_trim_whitespace(column), arrays.text_scalar(text)))
