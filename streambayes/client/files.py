"""Sends files and pipes, each from where the server has it."""

import os
import sys
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from streambayes.client.outbox import LostRows, Outbox, Terms
from streambayes.client.pacing import Pacer
from streambayes.client.parcels import pieces
from streambayes.client.resuming import Chunks, Resumed, Source, resumed
from streambayes.client.tally import Tally
from streambayes.errors import DataError
from streambayes.io.chunks import Chunk, no_rows, part
from streambayes.io.containers import HEAD_BYTES, is_packed
from streambayes.io.names import folded
from streambayes.io.options import ReadOptions, Request
from streambayes.io.parts import headers
from streambayes.io.rejects import Rejects, first_error, note_left_out, rejects_advice
from streambayes.io.sources import name_of, naming, read, size_of
from streambayes.io.wanted import sparse


def sources_of(files: Sequence[str], options: ReadOptions, name: str | None) -> list[Source]:
    """A pipe is new data each time, unless it has a name. An empty file among others is none."""
    sources: list[Source] = []
    everywhere = _columns_of_all(files, options) if len(files) > 1 else set()
    for file in files:
        try:
            status = None if size_of(file) is None else Path(file).stat()
        except OSError as error:
            raise DataError(f"{file}: {error.strerror}.") from None
        reader = partial(_read, file, options, everywhere, is_pipe=status is None)
        if status is None:
            scope, path = name or uuid.uuid4().hex, f"pipe{len(sources)}"
            sources.append(Source(name_of(file), scope, path, reader, None))
        elif status.st_size or len(files) == 1:
            sources.append(
                Source(
                    file, name or "", os.path.realpath(file), reader, status, _is_unfinished(file)
                )
            )
    return sources


def _is_unfinished(file: str) -> bool:
    with naming(file), Path(file).open("rb") as data:
        head = data.read(HEAD_BYTES)
        data.seek(-min(len(head), 1), os.SEEK_END)
        is_text = not (is_packed(head) or head.startswith((b"PAR1", b"ARROW1", b"\xff" * 4)))
        return is_text and data.read() not in (b"\n", b"\r")


def _columns_of_all(files: Sequence[str], options: ReadOptions) -> set[str]:
    request = Request(list, options, False, (), ())
    found = (names for file in files for names in headers(file, request, search_json=False))
    return {folded(name) for names in found for name in names}


def _read(file: str, options: ReadOptions, everywhere: set[str], *, is_pipe: bool) -> Chunks:
    """Only the server knows which columns are keys, so all keep their numbers as written.

    It is told to take absent columns for null in JSON, and in a table that lacks some of the
    columns which the other files have `everywhere`.
    """
    keys: list[str] = []
    # As a key, a column of CSV on a pipe would escape the watch on its decimal mark.
    may_be_keys = options.decimal != "," and not is_pipe

    def columns(names: Sequence[str]) -> list[str]:
        keys[:] = names if may_be_keys else []
        return list(names)

    chunks = read([file], columns, options, whole_rows=True, dictionary=keys, every_field=True)
    with closing(chunks):
        for chunk in chunks:
            own = set(map(folded, chunk.batch.schema.names))
            is_sparse = own and (chunk.lines is not None or own < everywhere)
            yield replace(chunk, batch=sparse(chunk.batch)) if is_sparse else chunk


@dataclass
class Delivery:
    """One pass over the sources. `advance` is told of rows done, and the fraction of the file."""

    terms: Terms
    pacer: Pacer | None
    rejects: Rejects | None
    advance: Callable[[int, float | None], None]
    tally: Tally = field(default_factory=Tally)
    skipped: int = 0
    """The rows that the server had already."""
    broken: int = 0
    is_durable: bool = True
    _positions: dict[str, int] = field(default_factory=dict)

    def send(self, sources: Sequence[Source]) -> None:
        """Raises LostRows if the server does not hold them all at the end."""
        for source in sources:
            with resumed(source, self._connect, self.terms.report) as found:
                self.skipped += found.digest.rows
                self._send(found)
        # A restart between two files breaks no connection.
        for name, position in list(self._positions.items())[:-1]:
            with closing(self._connect(name)) as outbox:
                if outbox.position < position:
                    raise LostRows("The server has lost rows that it acknowledged.")

    def _connect(self, name: str) -> Outbox:
        return Outbox(self.terms, name, self.tally)

    def _send(self, found: Resumed) -> None:
        outbox = found.outbox
        try:
            for chunk in found.rest:
                self._send_chunk(chunk, found)
        finally:
            # The rows before a broken one are delivered, but Ctrl-C waits for nothing.
            if outbox and isinstance(sys.exception(), Exception | None):
                outbox.flush()
        if outbox:
            self._positions[found.name] = outbox.position
            self.is_durable = outbox.is_durable

    def _send_chunk(self, chunk: Chunk, found: Resumed) -> None:
        note_left_out(chunk)
        if self.rejects or (first := first_error(chunk)) is None:
            self._send_rows(chunk, found)
            if self.rejects:
                self.rejects.add_broken(chunk)
            self.broken += len(chunk.broken)
            return
        # What follows a broken row waits, so that the file can be mended and sent again.
        before = np.count_nonzero(chunk.row_numbers(np.arange(len(chunk.batch))) < first.row)
        self._send_rows(part(chunk, 0, int(before)), found)
        advice = rejects_advice(has_good_rows=found.digest.rows + len(chunk.batch) > 0)
        raise DataError(f"{first.describe(chunk.source)} {advice}")

    def _send_rows(self, chunk: Chunk, found: Resumed) -> None:
        done, outbox, digest = 0, found.outbox, found.digest
        while outbox and (left := len(chunk.batch) - done):
            count = self.pacer.allow(left) if self.pacer else left
            for batch in pieces(chunk.batch.slice(done, count), outbox.parcel_bytes):
                piece, first = part(chunk, done, done + len(batch)), digest.rows
                digest.add(piece)
                places = replace(piece, batch=no_rows(), lines=None, broken=[])
                outbox.put(batch, first, digest.note, places.place_of)
                done += len(batch)
            self.advance(count, chunk.progress)
