"""Delimited text, read as text: nothing is guessed of a cell, and every row is accounted for.

The first thousand rows settle the layout. Where they come a few at a time it is found anew for
each block, and a new one that would have read the earlier rows otherwise is reported.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from streambayes.errors import DataError, StreambayesError, UsageError
from streambayes.io.chunks import BrokenRow, Chunk, no_rows
from streambayes.io.formats import text as texts
from streambayes.io.formats.csv_blocks import BlockParser
from streambayes.io.formats.csv_layout import LINE, Layout, could_be_titles, find_layout
from streambayes.io.formats.csv_tables import TableBounds
from streambayes.io.formats.csv_totals import Totals
from streambayes.io.notation import AMBIGUOUS
from streambayes.io.numerals import matches
from streambayes.io.options import Request

_MOST_REMEMBERED = 256
"""A header with more names is left out of a file's position, which is stored with every batch."""


class Delimited:
    def __init__(self, source: str, request: Request, memory: Mapping[str, Any]) -> None:
        self._source = source
        self._request = replace(request, is_partial=bool(memory.get("partial")))
        self._skip: int = memory.get("skip", request.options.skip or 0)
        self._layout: Layout | None = None
        self._blocks: BlockParser | None = None
        self._bounds = TableBounds(memory.get("boundary"), lenient=request.lenient)
        self._totals: Totals | None = None
        self._sample = self._held = ""
        self._failure: StreambayesError | None = None
        self.row = 1
        self.settled = bool(memory.get("headless"))
        self._is_inherited = bool(memory.get("inherited"))
        if self._is_inherited:
            self._begin_with(*memory["header"])

    @property
    def memory(self) -> dict[str, Any]:
        flags = {"headless": self._layout is None, "partial": self._request.is_partial}
        header = self._layout and [self._layout.delimiter, *self._layout.names]
        entries = flags | {
            "boundary": self._bounds.memory,
            "header": header if header and len(header) <= _MOST_REMEMBERED else None,
            "inherited": self._is_inherited,
        }
        return {"skip": self._skip} | {name: value for name, value in entries.items() if value}

    def take_back(self) -> str:
        held, self._held = self._held, ""
        return held

    def feed(self, text: str, *, final: bool, overdue: bool) -> Iterator[Chunk]:
        if not text and not (self._held and (final or overdue)):
            return
        if self._layout is not None and self.row == self._layout.first_row and not self.settled:
            # With no row given yet, even the header may be found elsewhere.
            self._held, self._layout, self._blocks = self._sample + self._held, None, None
            self.row = self._skip + 1
        if self._layout is None:
            text = yield from self._open(self.take_back() + text, final, overdue)
        elif text and not self.settled:
            yield from self._revise(self._layout, text)
        if (blocks := self._blocks) is None:
            return
        blocks.row, blocks.rest = self.row, self._held
        yield from blocks.chunks(text, final=final)
        if overdue:
            yield from blocks.past_stray_quotes()
        if not self.settled and not final:
            lines = LINE.findall(self._held + text)
            self._sample += "".join(lines[: len(lines) - texts.count_lines(blocks.rest)])
        self.row, self._held = blocks.row, blocks.rest

    def _begin_with(self, delimiter: str, *names: str) -> None:
        """Take the header of an earlier file as row 0 of this one, which has none."""
        self._skip, self.row = -1, 0
        line = delimiter.join('"' + name.replace('"', '""') + '"' for name in names)
        for _ in self.feed(line + "\n", final=False, overdue=True):
            pass

    def _open(self, text: str, final: bool, overdue: bool) -> Generator[Chunk, None, str]:
        """Look for the header, and return the text below it."""
        start = 0
        for line in islice(LINE.finditer(text), max(self._skip + 1 - self.row, 0)):
            start, self.row = line.end(), self.row + 1
        text = text[start:]
        try:
            layout = self._find_layout(text, can_wait=not (final or overdue))
        except StreambayesError as error:
            if not (final or overdue) and could_be_titles(text):
                self._held = text
                return ""
            if not self._request.lenient:
                raise
            self._failure = self._failure or error
            *_, last = LINE.findall(text)
            if not final and self._is_header(last):
                text, self._held = text.removesuffix(last), last
            problem = texts.unusable(self._failure)
            numbered = enumerate(LINE.findall(text), self.row)
            broken = [texts.broken_row(n, line, problem) for n, line in numbered if line.strip()]
            yield Chunk(self._source, no_rows(), broken)
        else:
            if layout is not None:
                self._use(layout)
                self._sample, self.row = text[: layout.start], layout.first_row
                return text[layout.start :]
            if could_be_titles(text):
                self._held = text
                return ""
        self._skip += texts.count_lines(text)
        self.row = self._skip + 1
        return ""

    def _find_layout(self, text: str, *, can_wait: bool) -> Layout | None:
        """A header with all the wanted columns or else, if the request accepts it, with some."""
        try:
            return find_layout(text, self._skip, self._request)
        except UsageError:
            if can_wait and could_be_titles(text):
                raise
            partial = replace(self._request, is_partial=True)
            layout = find_layout(text, self._skip, partial)
            if layout is None or not self._request.accepts(layout.names):
                raise
        self._request = partial
        return layout

    def _is_header(self, line: str) -> bool:
        """Below titles, a header shows as one only by the rows that follow it."""
        try:
            return find_layout(line, 0, self._request) is not None
        except StreambayesError:
            return False

    def _use(self, layout: Layout) -> None:
        self._layout, self.settled = layout, layout.settled
        places = self._request.places(layout.names)
        if not self._request.options.keep_totals:
            keys = self._request.key_names(layout.names)
            # `send` asks for every column as a key, since only the server knows which are.
            self._totals = self._totals or Totals(keys if keys != set(layout.names) else ())
        self._blocks = BlockParser(self._source, layout, places, self._bounds, self._totals)

    def _revise(self, old: Layout, text: str) -> Iterator[Chunk]:
        try:
            new = find_layout(self._sample + self._held + text, self._skip, self._request)
        except StreambayesError:
            new = None
        if new is None or (new.delimiter, new.start) != (old.delimiter, old.start):
            self.settled = True
            doubt = "another header or delimiter", "--skip and --delimiter"
        else:
            name = self._misread(old, new)
            self._use(new)
            if name is None:
                return
            doubt = f"another decimal mark in {name!r}", "--decimal"
        error = DataError(
            f"the rows from {self.row:,} on suggest {doubt[0]} than the earlier ones were read "
            f"with. Say which is right with {doubt[1]}."
        )
        if not self._request.lenient:
            raise error
        problem = f"follows rows that may be misread: {str(error).rstrip('.')}"
        yield Chunk(self._source, no_rows(), [BrokenRow(self.row, "", problem)])

    def _misread(self, old: Layout, new: Layout) -> str | None:
        """A column that has given a number such as 1.234, which the new mark reads otherwise."""
        if self._request.options.decimal is not None:
            return None
        numeric = set(self._request.needed(old.names)) - self._request.key_names(old.names)
        for place, (was, now) in enumerate(zip(old.marks, new.marks, strict=False)):
            if old.names[place] not in numeric or was in (now, "either"):
                continue
            if {was, now} == {"unstated", "."}:
                continue
            taken = AMBIGUOUS.replace("[.,]", "[.]") if was == "unstated" else AMBIGUOUS
            parser = BlockParser(self._source, old, [place], TableBounds(None, lenient=True), None)
            for chunk in parser.chunks(self._sample[old.start :], final=True):
                if matches(chunk.batch.column(0), rf"\s*{taken}\s*").any():
                    return old.names[place]
        return None
