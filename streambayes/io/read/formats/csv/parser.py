"""The CSV parser. It guesses no column's type, and accounts for every row.

The first thousand rows settle the layout. Where they come a few at a time it is sniffed anew for
each block, and a new layout that would have read the earlier rows differently is reported.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from streambayes.errors import DataError, StreambayesError, UsageError
from streambayes.io.columns.notation import AMBIGUOUS
from streambayes.io.columns.numbers import matches
from streambayes.io.read.chunks import BrokenRow, Chunk
from streambayes.io.read.formats import text as texts
from streambayes.io.read.formats.csv.blocks import BlockParser
from streambayes.io.read.formats.csv.layout import LINE, CsvLayout, could_be_titles, sniff_layout
from streambayes.io.read.formats.csv.tables import TableBounds
from streambayes.io.read.formats.csv.totals import TotalsDetector
from streambayes.io.read.options import ReadRequest
from streambayes.spelling import opt

_MAX_STORED_NAMES = 256
"""A header with more names is left out of a file's position, which is stored with every batch."""
_MAX_FAILED_BLOCKS = 3
"""After so many in a row whose numbers Arrow cannot parse, it is given no more to try."""


class CsvParser:
    """The `LineParser` for delimited text. It finds the header, and has `BlockParser` do the rest.

    `memory` is that of an earlier parser of the same source, or is empty.
    """

    def __init__(self, source: str, request: ReadRequest, memory: Mapping[str, Any]) -> None:
        self._source = source
        self._request = replace(request, is_partial=bool(memory.get("partial")))
        self._skip: int = memory.get("skip", request.options.skip or 0)
        self._layout: CsvLayout | None = None
        self._blocks: BlockParser | None = None
        self._bounds = TableBounds(memory.get("boundary"), lenient=request.lenient)
        self._totals: TotalsDetector | None = None
        self._sample = self._pending = ""
        self._failure: StreambayesError | None = None
        self._failed_blocks = 0
        self.row = 1
        self.settled = bool(memory.get("headless"))
        self._is_inherited = bool(memory.get("inherited"))
        if self._is_inherited:
            self._inherit_header(*memory["header"])

    @property
    def memory(self) -> dict[str, Any]:
        flags = {"headless": self._layout is None, "partial": self._request.is_partial}
        header = self._layout and [self._layout.delimiter, *self._layout.names]
        entries = flags | {
            "boundary": self._bounds.memory,
            "header": header if header and len(header) <= _MAX_STORED_NAMES else None,
            "inherited": self._is_inherited,
        }
        return {"skip": self._skip} | {name: value for name, value in entries.items() if value}

    @property
    def is_ready(self) -> bool:
        return self.settled and self._blocks is not None

    def parse_ahead(self, block: texts.Block, following: texts.Block | None) -> texts.Finish | None:
        blocks = self._blocks
        if blocks is None:
            return None
        rows = None
        if self._failed_blocks < _MAX_FAILED_BLOCKS and (numeric := self._find_numeric()):
            rows = blocks.parse_lines(block.data, numeric, following)
            self._failed_blocks = 0 if rows else self._failed_blocks + 1
        if (rows := rows or blocks.parse_lines(block.data, (), following)) is None:
            return None

        def finish() -> list[Chunk] | None:
            parts = [rows]
            if self._pending:
                # These lines wait for a quote to close. This block may show that it never does.
                data = self._pending.encode(errors="surrogatepass")
                if not (
                    texts.is_plain_text(data) and (held := blocks.parse_lines(data, (), block))
                ):
                    return None
                parts, self._pending = [held, rows], ""
            chunks = []
            for part in parts:
                chunks.append(blocks.number_rows(part, self.row))
                self.row += part.count
            return chunks

        return finish

    def parse_events(self, data: bytes) -> Chunk | None:
        layout, blocks = self._layout, self._blocks
        if layout is None or blocks is None or layout.first_row != 2 or layout.spare:
            return None
        # After a semicolon or a decimal comma, 1.234 depends on the rest of its own file.
        is_unmarked = layout.delimiter != ";" and {*layout.marks} <= {".", "unstated"}
        batch = blocks.parse_events(data) if is_unmarked else None
        return None if batch is None else Chunk(self._source, batch, rows=2)

    def take_back(self) -> str:
        pending, self._pending = self._pending, ""
        return pending

    def feed(self, text: str, *, final: bool, overdue: bool) -> Iterator[Chunk]:
        if not text and not (self._pending and (final or overdue)):
            return
        if self._layout is not None and self.row == self._layout.first_row and not self.settled:
            # With no row given yet, even the header may be found elsewhere.
            self._pending, self._layout, self._blocks = self._sample + self._pending, None, None
            self.row = self._skip + 1
        if self._layout is None:
            text = yield from self._seek_header(self.take_back() + text, final, overdue)
        elif text and not self.settled:
            yield from self._revise_layout(self._layout, text)
        if (blocks := self._blocks) is None:
            return
        blocks.row, blocks.rest = self.row, self._pending
        yield from blocks.parse(text, final=final)
        if overdue:
            yield from blocks.skip_stray_quotes()
        if not self.settled and not final:
            lines = LINE.findall(self._pending + text)
            self._sample += "".join(lines[: len(lines) - texts.count_lines(blocks.rest)])
        self.row, self._pending = blocks.row, blocks.rest

    def _find_numeric(self) -> list[int]:
        """Return the columns that Arrow may parse as floats. The first may label a total."""
        layout, request = self._layout, self._request
        options = request.options
        if (
            not layout
            or request.whole_rows
            or request.is_partial
            or options.missing
            or options.decimal == ","
        ):
            return []
        textual = request.projection.list_textual(request.available(layout.names))
        return [
            index
            for index in request.select_indices(layout.names)
            if index
            and layout.names[index] not in textual
            and layout.marks[index] in (".", "unstated")
        ]

    def _inherit_header(self, delimiter: str, *names: str) -> None:
        """Take the header of an earlier file as row 0 of this one, which has none."""
        self._skip, self.row = -1, 0
        line = delimiter.join('"' + name.replace('"', '""') + '"' for name in names)
        for _ in self.feed(line + "\n", final=False, overdue=True):
            pass

    def _seek_header(self, text: str, final: bool, overdue: bool) -> Generator[Chunk, None, str]:
        """Look for the header, and return the text below it, or "" if it has not come yet."""
        start = 0
        for line in islice(LINE.finditer(text), max(self._skip + 1 - self.row, 0)):
            start, self.row = line.end(), self.row + 1
        text = text[start:]
        try:
            layout = self._find_layout(text, can_wait=not (final or overdue))
        except StreambayesError as error:
            if not (final or overdue) and could_be_titles(text):
                self._pending = text
                return ""
            if not self._request.lenient:
                raise
            self._failure = self._failure or error
            *_, last = LINE.findall(text)
            if not final and self._is_header(last):
                text, self._pending = text.removesuffix(last), last
            problem = texts.describe_unreadable(self._failure)
            lines = enumerate(LINE.findall(text), self.row)
            broken = [texts.make_broken_row(n, line, problem) for n, line in lines if line.strip()]
            yield Chunk(self._source, broken=broken)
        else:
            if layout is not None:
                self._set_layout(layout)
                self._sample, self.row = text[: layout.start], layout.first_row
                return text[layout.start :]
            if could_be_titles(text):
                self._pending = text
                return ""
        self._skip += texts.count_lines(text)
        self.row = self._skip + 1
        return ""

    def _find_layout(self, text: str, *, can_wait: bool) -> CsvLayout | None:
        """Find a header with all the needed columns or, if the request accepts it, with some."""
        try:
            return sniff_layout(text, self._skip, self._request)
        except UsageError:
            if can_wait and could_be_titles(text):
                raise
            partial = replace(self._request, is_partial=True)
            layout = sniff_layout(text, self._skip, partial)
            if layout is None or not self._request.accepts(layout.names):
                raise
        self._request = partial
        return layout

    def _is_header(self, line: str) -> bool:
        """Whether a line alone names the needed columns.

        Below titles, a header shows as one only by the rows that follow it.
        """
        try:
            return sniff_layout(line, 0, self._request) is not None
        except StreambayesError:
            return False

    def _set_layout(self, layout: CsvLayout) -> None:
        self._layout, self.settled = layout, layout.settled
        indices = self._request.select_indices(layout.names)
        if not self._request.options.keep_totals:
            keys = self._request.key_names(layout.names)
            # `send` asks for every column as a key, since only the server knows which are.
            self._totals = self._totals or TotalsDetector(keys if keys != set(layout.names) else ())
        self._blocks = BlockParser(self._source, layout, indices, self._bounds, self._totals)

    def _revise_layout(self, old: CsvLayout, text: str) -> Iterator[Chunk]:
        """Sniff the layout again with more text, and report if earlier rows may be misread."""
        try:
            new = sniff_layout(self._sample + self._pending + text, self._skip, self._request)
        except StreambayesError:
            new = None
        if new is None or (new.delimiter, new.start) != (old.delimiter, old.start):
            self.settled = True
            doubt = "another header or delimiter", f"{opt.skip} and {opt.delimiter}"
        else:
            name = self._find_misread_column(old, new)
            self._set_layout(new)
            if name is None:
                return
            doubt = f"another decimal mark in {name!r}", opt.decimal
        error = DataError(
            f"the rows from {self.row:,} on suggest {doubt[0]} than the earlier ones were read "
            f"with. Say which is right with {doubt[1]}."
        )
        if not self._request.lenient:
            raise error
        problem = f"follows rows that may be misread: {str(error).rstrip('.')}"
        yield Chunk(self._source, broken=[BrokenRow(self.row, "", problem)])

    def _find_misread_column(self, old: CsvLayout, new: CsvLayout) -> str | None:
        """Name a column that has given a number such as 1.234, which the new mark would change."""
        if self._request.options.decimal is not None:
            return None
        numeric = set(self._request.needed_columns(old.names)) - self._request.key_names(old.names)
        for index, (was, now) in enumerate(zip(old.marks, new.marks, strict=False)):
            if old.names[index] not in numeric or was in (now, "either"):
                continue
            if {was, now} == {"unstated", "."}:
                continue
            taken = AMBIGUOUS.replace("[.,]", "[.]") if was == "unstated" else AMBIGUOUS
            parser = BlockParser(self._source, old, [index], TableBounds(None, lenient=True), None)
            for chunk in parser.parse(self._sample[old.start :], final=True):
                if matches(chunk.batch.column(0), rf"\s*{taken}\s*").any():
                    return old.names[index]
        return None
