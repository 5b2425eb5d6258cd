"""Sends files and pipes to a server, each from the first row that the server lacks."""

import math
import os
import sys
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from streambayes.client.batches import make_row_locator, split_with_origins
from streambayes.client.outbox import DeliveryReport, LostRowsError, Outbox, SendSettings
from streambayes.client.resume import Chunks, InputFile, ResumePoint, find_resume_point
from streambayes.errors import DataError, UsageError
from streambayes.io.columns.names import fold_name
from streambayes.io.read.chunks import Chunk, slice_chunk
from streambayes.io.read.containers import HEAD_BYTES, is_packed
from streambayes.io.read.files import display_name, file_size, name_in_errors
from streambayes.io.read.formats.ipc_messages import CONTINUATION
from streambayes.io.read.options import ReadOptions, ReadRequest
from streambayes.io.read.projection import mark_sparse
from streambayes.io.sources import read, read_headers
from streambayes.io.storage.objects import RemoteObject
from streambayes.io.tables.table import Table
from streambayes.io.write.rejects import (
    RejectWriter,
    advise_on_bad_rows,
    find_first_error,
    log_skipped_rows,
)
from streambayes.spelling import opt

_TICK_SECONDS = 0.01
_ARREARS_SECONDS = 0.25
"""Time lost beyond this is not made up for, so that no burst follows a pause."""


class RateLimiter:
    """Releases rows at a steady `rate`, in rows a second."""

    def __init__(self, rate: float) -> None:
        if not 0 < rate < math.inf:
            raise UsageError(f"{opt.rate} is {rate:g}, but it takes a number of events above 0.")
        self._rate = rate
        self._paid_until: float | None = None

    def allow(self, wanted: int) -> int:
        """Wait until some of the `wanted` rows are due, and return how many."""
        now = time.monotonic()
        fewest = min(max(int(self._rate * _TICK_SECONDS), 1), wanted)
        if self._paid_until is None:
            self._paid_until = now - 1 / self._rate
        self._paid_until = max(self._paid_until, now - max(_ARREARS_SECONDS, 1 / self._rate))
        time.sleep(max(self._paid_until + fewest / self._rate - now, 0))
        count = min(max(int((now - self._paid_until) * self._rate), fewest), wanted)
        self._paid_until += count / self._rate
        return count


@dataclass
class FileSender:
    """Sends each input once. `advance` is told the rows just sent, and the fraction of the file."""

    settings: SendSettings
    limiter: RateLimiter | None
    rejects: RejectWriter | None
    advance: Callable[[int, float | None], None]
    report: DeliveryReport = field(default_factory=DeliveryReport)
    skipped: int = 0
    """The rows that the server had already."""
    broken: int = 0
    is_durable: bool = True
    _positions: dict[str, int] = field(default_factory=dict)

    def send(self, inputs: Sequence[InputFile]) -> None:
        """Send the inputs. Raises LostRowsError if the server does not hold them all at the end."""
        for file in inputs:
            with find_resume_point(file, self._connect, self.settings.notify) as resume:
                self.skipped += resume.digest.rows
                self._send(resume)
        # A restart between two files breaks no connection.
        for name, position in list(self._positions.items())[:-1]:
            with closing(self._connect(name)) as outbox:
                if outbox.position < position:
                    raise LostRowsError("The server has lost rows that it acknowledged.")

    def _connect(self, name: str) -> Outbox:
        return Outbox(self.settings, name, self.report)

    def _send(self, resume: ResumePoint) -> None:
        outbox = resume.outbox
        try:
            for chunk in resume.rest:
                self._send_chunk(chunk, resume)
        finally:
            # The rows before a broken one are delivered, but Ctrl-C waits for nothing.
            if outbox and isinstance(sys.exception(), Exception | None):
                outbox.flush()
        if outbox:
            self._positions[resume.name] = outbox.position
            self.is_durable = outbox.is_durable

    def _send_chunk(self, chunk: Chunk, resume: ResumePoint) -> None:
        log_skipped_rows(chunk)
        if self.rejects or (first := find_first_error(chunk)) is None:
            self._send_rows(chunk, resume)
            if self.rejects:
                self.rejects.add_broken(chunk)
            self.broken += len(chunk.broken)
            return
        # What follows a broken row waits, so that the file can be mended and sent again.
        before = np.count_nonzero(chunk.row_numbers(np.arange(len(chunk.batch))) < first.row)
        self._send_rows(slice_chunk(chunk, 0, int(before)), resume)
        advice = advise_on_bad_rows(has_good_rows=resume.digest.rows + len(chunk.batch) > 0)
        raise DataError(f"{first.describe(chunk.source)} {advice}")

    def _send_rows(self, chunk: Chunk, resume: ResumePoint) -> None:
        done, outbox, digest = 0, resume.outbox, resume.digest
        while outbox and (left := len(chunk.batch) - done):
            count = self.limiter.allow(left) if self.limiter else left
            allowed = slice_chunk(chunk, done, done := done + count)
            for batch, origin in split_with_origins(allowed, outbox.max_batch_bytes):
                first = digest.rows
                digest.add(origin)
                outbox.put(batch, first, digest.note, make_row_locator(origin))
            self.advance(count, chunk.progress)


def describe_inputs(
    files: Sequence[str], options: ReadOptions, name: str | None
) -> list[InputFile]:
    """Prepare files, tables and pipes for sending under the sender's `name`.

    A pipe is new data each time, unless there is a name. An empty file among others is left out.
    """
    inputs: list[InputFile] = []
    all_columns = _columns_of_all(files, options) if len(files) > 1 else set()
    for file in files:
        try:
            size = file_size(file)
            is_local = size is not None and not isinstance(file, RemoteObject | Table)
            status = Path(file).stat() if is_local else None
        except OSError as error:
            raise DataError(f"{file}: {error.strerror}.") from None
        reader = partial(_read_rows, file, options, all_columns, is_pipe=size is None)
        if size is None:
            scope, path = name or uuid.uuid4().hex, f"pipe{len(inputs)}"
            inputs.append(InputFile(display_name(file), scope, path, reader, None, is_pipe=True))
        elif isinstance(file, Table):
            with name_in_errors(file):
                inputs.append(InputFile(file, name or "", file.log.id, reader, None, is_table=True))
        elif isinstance(file, RemoteObject):
            # Only a tag shows that a size of 0 is the true one.
            if size or not file.tag or len(files) == 1:
                inputs.append(InputFile(str(file), name or "", str(file), reader, None))
        elif size or len(files) == 1:
            path = os.path.realpath(file)
            inputs.append(InputFile(file, name or "", path, reader, status, _is_unfinished(file)))
    return inputs


def _is_unfinished(file: str) -> bool:
    """Return whether the file is text whose last line has no newline."""
    with name_in_errors(file), Path(file).open("rb") as data:
        head = data.read(HEAD_BYTES)
        data.seek(-min(len(head), 1), os.SEEK_END)
        is_text = not (is_packed(head) or head.startswith((b"PAR1", b"ARROW1", CONTINUATION)))
        return is_text and data.read() not in (b"\n", b"\r")


def _columns_of_all(files: Sequence[str], options: ReadOptions) -> set[str]:
    request = ReadRequest(list, options)
    found = (names for file in files for names in read_headers(file, request, search_json=False))
    return {fold_name(name) for names in found for name in names}


def _read_rows(file: str, options: ReadOptions, all_columns: set[str], *, is_pipe: bool) -> Chunks:
    """Read all columns of a file, with numbers as written, since any column may be a key.

    The server is told to read absent columns as null in JSON, and in a table that has only some of
    `all_columns`, the columns of all the files.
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
            own = set(map(fold_name, chunk.batch.schema.names))
            is_sparse = own and (chunk.lines is not None or own < all_columns)
            yield replace(chunk, batch=mark_sparse(chunk.batch)) if is_sparse else chunk
