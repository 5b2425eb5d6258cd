"""The parser of logs. It reads every cell as text, and accounts for every line."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import LimitError, UsageError
from streambayes.io import arrays, limits
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.column import make_optional_field
from streambayes.io.columns.names import fold_name
from streambayes.io.columns.text_bytes import TextBytes
from streambayes.io.read.chunks import BrokenRow, Chunk, renumber_chunk
from streambayes.io.read.formats import text as texts
from streambayes.io.read.formats.logs.access import AccessLog
from streambayes.io.read.formats.logs.cells import LogFormat
from streambayes.io.read.formats.logs.logfmt import Logfmt
from streambayes.io.read.formats.logs.patterns import PatternLog
from streambayes.io.read.options import ReadRequest

_MAX_PIECE_FIELDS = 1000
_MAX_PIECE_CELLS = 2**24


class LogParser:
    """The `LineParser` for access logs, logfmt and the user's pattern.

    `known` are the needed fields of logfmt that the source has shown before.
    """

    settled = True

    def __init__(
        self, source: str, request: ReadRequest, format: str, known: Sequence[str] = ()
    ) -> None:
        self._source, self._request, self._known = source, request, list(known)
        self._format: LogFormat
        if format == "pattern":
            self._format = PatternLog(request.options.pattern or "")
        else:
            self._format = AccessLog() if format == "nginx" else Logfmt()
        self._format_name, self.row, self.is_ready = format, 1, False

    @property
    def memory(self) -> dict[str, Any]:
        return {} if self._format.names else {"fields": self._known}

    def parse_ahead(self, block: texts.Block, following: texts.Block | None) -> texts.Finish | None:
        count, chunks = self._parse_plain(block.data)

        def finish() -> list[Chunk]:
            first, self.row = self.row, self.row + count
            return [renumber_chunk(chunk, first) for chunk in chunks]

        return finish

    def parse_events(self, data: bytes) -> Chunk | None:
        count, chunks = self._parse_plain(data)
        return renumber_chunk(chunks[0], 1) if len(chunks[0].batch) == count else None

    def _parse_plain(self, data: bytes) -> tuple[int, list[Chunk]]:
        """Return how many lines there are, and their chunks, numbered from 0."""
        lines = pc.ascii_rtrim(texts.to_lines(data, texts.find_byte(data, "\n")), "\r\n")
        rows = np.flatnonzero(kept := ~_is_blank(lines))
        undecoded = np.zeros(len(rows), np.bool_)
        return len(lines), list(self._parse(_filter(lines, kept), rows, undecoded))

    def take_back(self) -> str:
        return ""

    def feed(self, text: str, *, final: bool, overdue: bool) -> Iterator[Chunk]:
        if not text:
            return
        lines, undecoded = texts.split_lines(text)
        rows = np.arange(self.row, self.row + len(lines))
        self.row += len(lines)
        kept = ~_is_blank(lines) & (rows > (self._request.options.skip or 0))
        lines, rows, undecoded = _filter(lines, kept), rows[kept], undecoded[kept]
        try:
            yield from self._parse(lines, rows, undecoded)
            self.is_ready = bool(len(lines)) and not self._request.projection.unseen
        except UsageError as error:
            if not self._request.lenient:
                raise
            problem, pairs = (
                texts.describe_unreadable(error),
                zip(rows.tolist(), lines, strict=True),
            )
            broken = [texts.make_broken_row(row, line.as_py(), problem) for row, line in pairs]
            yield Chunk(self._source, broken=broken)

    def _parse(self, lines: pa.Array, rows: Positions, undecoded: Mask) -> Iterator[Chunk]:
        """Yield the chunks of lines that are not blank."""
        request, fixed = self._request, self._format.names
        stamp = request.projection.stamp(self._format_name) if request.whole_rows else None
        needed = [fixed[i] for i in self._select_indices(fixed)] if fixed else []
        too_long = texts.is_too_long(lines)
        valid = ~(too_long | undecoded)
        parsed = self._format.parse(_filter(lines, valid), needed)
        valid[valid] = parsed.valid
        width = len(parsed.names)
        is_large = width > _MAX_PIECE_FIELDS or width * len(lines) > _MAX_PIECE_CELLS
        if request.every_field and is_large and len(lines) > 1:
            for half in slice(len(lines) // 2), slice(len(lines) // 2, None):
                yield from self._parse(lines[half], rows[half], undecoded[half])
            return
        needed = needed or self._select_fields(parsed.names)
        field = pa.field if fixed else make_optional_field
        schema = pa.schema((field(name, pa.string()) for name in needed), stamp)
        batch = pa.RecordBatch.from_arrays(parsed.extract(needed), schema=schema)
        # With all of a table's columns, the lines would add nothing.
        keeps_lines = request.whole_rows and not (fixed and request.every_field)
        whole = _filter(lines, valid) if keeps_lines else None
        chunk = Chunk(self._source, batch, rows=rows[valid], lines=whole)

        def describe(position: int) -> BrokenRow:
            problem = str(texts.BAD_BYTES if undecoded[position] else self._format.problem)
            problem = texts.TOO_LONG if too_long[position] else problem
            return texts.make_broken_row(int(rows[position]), lines[position].as_py(), problem)

        yield from _attach_broken(chunk, np.flatnonzero(~valid), describe)

    def _select_indices(self, names: Sequence[str]) -> list[int]:
        """Return the needed columns. A rejected row is recorded as its line, so needs no others."""
        return replace(self._request, whole_rows=False).select_indices(names)

    def _select_fields(self, names: Sequence[str]) -> list[str]:
        """Return the needed fields, whether or not they are among those that some lines have."""
        request, projection = self._request, self._request.projection
        if len(names) > limits.COLUMNS:
            if request.every_field:
                raise LimitError(f"a line has more than the limit of {limits.COLUMNS:,} fields.")
            wanted = set(map(fold_name, projection.needed_names([])))
            names = [name for name in names if fold_name(name) in wanted]
        own = set(map(fold_name, names))
        known = [] if request.every_field else self._known
        names = [*names, *(name for name in known if fold_name(name) not in own)]
        if names:
            projection.observe(request.available(names))
        needed = projection.needed_names(request.available(names))
        self._known = [name for name in needed if name in names]
        needed = [name for name in needed if name in names or name not in request.partitions]
        # A batch needs a column to count its rows.
        return needed or [""]


def _attach_broken(
    chunk: Chunk, positions: Positions, describe: Callable[[int], BrokenRow]
) -> Iterator[Chunk]:
    """Yield a chunk with the broken rows at these positions, in parts that each have few."""
    start, count = 0, len(chunk.batch)
    numbers = chunk.row_numbers(np.arange(count))
    for first in range(0, max(len(positions), 1), texts.MAX_BROKEN_ROWS):
        broken = list(map(describe, positions[first : first + texts.MAX_BROKEN_ROWS].tolist()))
        is_last = first + len(broken) == len(positions)
        stop = count if is_last else int(numbers.searchsorted(broken[-1].row))
        lines = None if chunk.lines is None else chunk.lines[start:stop]
        batch = chunk.batch[start:stop]
        yield Chunk(chunk.source, batch, broken, rows=numbers[start:stop], lines=lines)
        start = stop


def _is_blank(lines: pa.Array) -> Mask:
    return arrays.is_true(pc.ascii_is_space(lines)) | TextBytes(lines).is_empty()


def _filter(lines: pa.Array, kept: Mask) -> pa.Array:
    return lines if kept.all() else lines.filter(arrays.from_numpy(kept))
