"""Blocks of CSV under a known layout, to columns of text."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from streambayes.io import arrays, limits
from streambayes.io.arrays import Mask, Positions
from streambayes.io.chunks import BrokenRow, Chunk
from streambayes.io.formats.csv_escapes import is_spark_part, unescape
from streambayes.io.formats.csv_layout import LINE, Layout
from streambayes.io.formats.csv_rows import Grammar
from streambayes.io.notation import Notation


class BlockParser:
    """`row` is the number of the next row, and `rest` the lines that wait for a closing quote."""

    def __init__(self, source: str, layout: Layout, places: list[int]) -> None:
        self._source, self._layout, self._places = source, layout, places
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
            yield self._chunk(data, columns, self.row, [])
            self.row, self.rest = self.row + len(columns[0]), unfinished
            return
        for found in self._grammar.sort(text, self.row, final=final):
            # Joined as they stand, a run's last \r and the next one's first \n would be one.
            data = "".join(run + "\n" * run.endswith("\r") for run in found.runs).encode()
            columns = self._parse(data, self._places)
            yield self._chunk(data, columns, found.row_numbers(), found.broken)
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
        ends = np.flatnonzero(octets == ord("\n"))
        if (
            not data.endswith(b"\n")
            or np.diff(ends, prepend=-1).max() > limits.ROW_CHARACTERS
            # Arrow makes a full row of each blank line, which in a wide file could fill memory.
            or len(ends) * layout.width > 2 * len(data)
            or (b"\r" in data and (octets[np.flatnonzero(octets == ord("\r")) + 1] != 10).any())
            # An open quote shows as a row too few, but for one in the last line.
            or not self._grammar.is_sound(text[text.rfind("\n", 0, -1) + 1 :])
        ):
            return None
        try:
            columns = self._parse(data, [*self._places, *range(len(layout.names), layout.width)])
        except pa.ArrowInvalid:
            return None
        columns, spare = columns[: len(self._places)], columns[len(self._places) :]
        if len(columns[0]) != len(ends) or not all(_equals(c, "").all() for c in spare):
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
        self, data: bytes, columns: list[pa.Array], rows: int | Positions, broken: list[BrokenRow]
    ) -> Chunk:
        batch = pa.RecordBatch.from_arrays(columns, schema=self._schema)
        names = self._layout.names
        # In a single column, a blank line is an empty cell and the header's word may be a value.
        if len(names) > 1 and (filler := self._filler(columns, self._places)).any():
            if len(self._places) < len(names):
                everywhere = list(range(len(names)))
                filler = self._filler(self._parse(data, everywhere), everywhere)
            kept = np.flatnonzero(~filler)
            batch = batch.take(arrays.from_numpy(kept))
            rows = kept + rows if isinstance(rows, int) else rows[kept]
        return Chunk(self._source, batch, broken, rows=rows)

    def _filler(self, columns: list[pa.Array], places: list[int]) -> Mask:
        """The rows that, in these columns, are blank or repeat the header."""
        blank, header = np.ones((2, len(columns[0])), np.bool_)
        for column, place in zip(columns, places, strict=True):
            if blank.any():
                blank &= _equals(column, "")
            if header.any():
                header &= _equals(column, self._layout.names[place])
        filler: Mask = blank | header
        return filler


def _equals(column: pa.Array, text: str) -> Mask:
    return arrays.is_true(pc.equal(pc.ascii_trim_whitespace(column), arrays.text_scalar(text)))
