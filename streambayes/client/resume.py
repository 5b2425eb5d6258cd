"""Finds how much of a file a server has already, by the file's content and not only by its name.

Each file is sent by a producer that is named after its path and first row. The producer's note,
which the server stores, is a digest of the rows sent. A file with other rows than those is new, and
gets the next generation of the name.

A second producer, named after the inode, sends no rows. Its note leads from a renamed file to the
first producer.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.client.outbox import Outbox
from streambayes.errors import DataError
from streambayes.io import arrays
from streambayes.io.read.chunks import NO_BATCH, Chunk, empty_batch, slice_chunk
from streambayes.spelling import opt

_DIGEST_CHARACTERS = 16


Chunks = Generator[Chunk, None, None]


class RowDigest:
    """A digest of a file's first rows that does not depend on how they were cut into batches.

    Its `note` has the number of rows, their digest, and the digests of the first 1, 2, 4… rows. If
    the last row `may_grow`, the digest of all the others follows, after a tilde.
    """

    def __init__(self, *, may_grow: bool = False) -> None:
        self._may_grow, self._but_last = may_grow, ""
        self.rows = 0
        self._prefixes: list[str] = []
        self._hashes: list[Any] = []

    @property
    def note(self) -> str:
        last = [f"~{self._but_last}"] if self._may_grow else []
        return " ".join([str(self.rows), self.value, *self._prefixes, *last])

    @property
    def value(self) -> str:
        parts = b"".join(each.digest() for each in self._hashes)
        return hashlib.sha256(parts).hexdigest()[:_DIGEST_CHARACTERS]

    def add(self, chunk: Chunk) -> None:
        if self._may_grow and (count := len(chunk.batch)):
            self._add(slice_chunk(chunk, 0, count - 1))
            self._but_last, chunk = self.value, slice_chunk(chunk, count - 1, count)
        self._add(chunk)

    def _add(self, chunk: Chunk) -> None:
        # Which fields of JSON are read depends on the lines around, so the text is taken.
        is_text = chunk.lines is not None and not chunk.lines.null_count
        columns: list[pa.Array] = [chunk.lines] if is_text else chunk.batch.columns
        done = 0
        while done < len(chunk.batch):
            boundary = 1 << len(self._prefixes)
            count = min(len(chunk.batch) - done, boundary - self.rows)
            parts = [part for each in columns for part in _column_bytes(each.slice(done, count))]
            self._hashes += [hashlib.sha256() for _ in parts[len(self._hashes) :]]
            for each, data in zip(self._hashes, parts, strict=False):
                each.update(data)
            self.rows, done = self.rows + count, done + count
            if self.rows == boundary:
                self._prefixes.append(self.value)

    def shares_half(self, note: str) -> bool:
        """Return whether about the first half of these rows, or of the note's, is the same.

        The half is that of whichever has fewer rows.
        """
        count, _, *prefixes = note.split()
        level = max(min(self.rows, int(count)) - 1, 1).bit_length() - 1
        # A first row alone is often the same by chance.
        return level > 0 and self._prefixes[level] == prefixes[level]


@dataclass(frozen=True)
class InputFile:
    """A file or a pipe to send.

    `title` names it in messages, and `scope` is the user's name for the sender. Only a local
    file has a `status`. A pipe can be `read` only once.
    """

    title: str
    scope: str
    path: str
    read: Callable[[], Chunks]
    status: os.stat_result | None
    is_unfinished: bool = False
    """Whether it is text whose last line has no newline."""
    is_pipe: bool = False
    is_table: bool = False
    """Whether `path` is the id of a table, whose changed rows are never taken for new data."""


@dataclass(frozen=True)
class ResumePoint:
    """Where sending a file goes on, under the producer's `name`.

    `digest` is of the rows that the server has. `rest` has the other rows, and all broken ones. A
    file without rows has no `outbox`.
    """

    name: str
    outbox: Outbox | None
    digest: RowDigest
    rest: Iterator[Chunk]


@contextmanager
def find_resume_point(
    file: InputFile, connect: Callable[[str], Outbox], notify: Callable[[str], None]
) -> Iterator[ResumePoint]:
    """Connect as the file's producer, and read past the rows that the server has."""
    generation, may_be_renamed = 0, True
    while True:
        with ExitStack() as stack:
            chunks = stack.enter_context(closing(file.read()))
            digest = RowDigest(may_grow=file.is_unfinished)
            head = _read_until_row(chunks)
            if not (head and len(head[-1].batch)):
                yield ResumePoint("", None, digest, iter(head))
                return
            identity = f"{file.scope}\0{file.path}\0{generation}"
            name = own = _producer_name(file.path, identity, None if file.is_table else head[-1])
            outbox = stack.enter_context(closing(connect(own)))
            if file.status and not outbox.position:
                name = _find_former_name(file, head[-1], own, connect, may_be_renamed)
            if name != own:
                outbox = stack.enter_context(closing(connect(name)))
            rest = _skip_sent_rows(
                chain(head, chunks), outbox, digest, lambda text: notify(f"{file.title}: {text}")
            )
            if name != own and (rest is None or not outbox.position):
                may_be_renamed = False
            elif rest is None:
                _require_new(file, outbox, digest)
                generation += 1
            else:
                if name != own:
                    notify(f"{file.title} has been sent under another path, and goes on there.")
                elif generation and not outbox.position:
                    notify(f"{file.title} has other rows than before, so all of it is new.")
                yield ResumePoint(name, outbox, digest, rest)
                return


def _find_former_name(
    file: InputFile, first: Chunk, own: str, connect: Callable[[str], Outbox], may_be_renamed: bool
) -> str:
    """Return the producer that the file had at another path, or else record and return its own."""
    status = file.status
    assert status
    by_inode = _producer_name("inode", f"{file.scope}\0{status.st_ino}", first)
    with closing(connect(by_inode)) as record:
        if record.note and may_be_renamed:
            name, size, changed = json.loads(record.note)
            # A new file may have been given the inode of a deleted one.
            if status.st_size > size or (status.st_size, status.st_mtime_ns) == (size, changed):
                return str(name)
        note = json.dumps([own, status.st_size, status.st_mtime_ns], ensure_ascii=False)
        record.put(empty_batch(first.batch.schema), 0, note, str)
        record.flush()
    return own


def _read_until_row(chunks: Chunks) -> list[Chunk]:
    """Read chunks up to and including the first that has a row."""
    head = []
    for chunk in chunks:
        head.append(chunk)
        if len(chunk.batch):
            break
    return head


def _producer_name(path: str, identity: str, first: Chunk | None) -> str:
    digest = RowDigest()
    if first is not None:
        digest.add(slice_chunk(first, 0, 1))
    whole = hashlib.sha256(os.fsencode(f"{identity}\0{digest.value}")).hexdigest()
    legible = re.sub(r"[^\w.-]", "_", PurePath(path).name)
    return f"{legible[:100]}-{whole[:24]}"


def _skip_sent_rows(
    chunks: Iterator[Chunk], outbox: Outbox, digest: RowDigest, notify: Callable[[str], None]
) -> Iterator[Chunk] | None:
    """Return what follows the rows that the server has, or None if those were other rows."""
    if not outbox.position:
        return chunks
    # A batch that was sent again leaves its note, which is then not of the last row.
    noted, value, *_ = outbox.note.split()
    broken: list[Chunk] = []
    chunks = _skip(chunks, int(noted) - 1, digest, broken)
    was_unfinished = outbox.note.endswith(f"~{digest.value}")
    chunks = _skip(chunks, int(noted), digest, broken)
    if digest.value != value:
        if not was_unfinished or digest.rows < int(noted):
            return None
        notify("the last line that was sent had no end, and has grown. It counts as it was then.")
    chunks = _skip(chunks, outbox.position, digest, broken)
    return chain(broken, chunks) if digest.rows == outbox.position else None


def _require_new(file: InputFile, outbox: Outbox, digest: RowDigest) -> None:
    """Raise if a file that differs from what was sent is an edit of it, and not new data."""
    if file.is_pipe or file.is_table or digest.shares_half(outbox.note):
        raise DataError(
            f"{file.title} begins like the {outbox.position:,} rows that the server has from it, "
            "but has since been edited or cut. Sending it would count some rows twice. To send all "
            f"of it as new data, give a new {opt.name}."
        )


def _skip(
    chunks: Iterator[Chunk], stop: int, digest: RowDigest, broken: list[Chunk]
) -> Iterator[Chunk]:
    """Add rows to the digest until it has `stop`, keeping broken rows, and return the rest."""
    while digest.rows < stop and (chunk := next(chunks, None)):
        if len(chunk.batch) > (wanted := stop - digest.rows):
            chunks = chain([slice_chunk(chunk, wanted, len(chunk.batch))], chunks)
            chunk = slice_chunk(chunk, 0, wanted)
        digest.add(chunk)
        if chunk.broken:
            broken.append(replace(chunk, batch=NO_BATCH, rows=1, lines=None))
    return chunks


def _column_bytes(column: pa.Array) -> list[Any]:
    """Return the buffers to hash: where the column is valid, each value's length, and its bytes."""
    column = arrays.decode_array(column)
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        column = arrays.as_text(column)
    valid, values = arrays.is_valid(column), column.drop_null()
    if not len(values):
        return [valid, b"", b""]
    if pa.types.is_boolean(values.type):
        return [valid, b"", arrays.is_true(values)]
    if not arrays.is_text_or_bytes(values.type):
        return [valid, b"", arrays.view_values(values, f"V{values.type.byte_width}").view(np.uint8)]
    is_large = values.type in (pa.large_string(), pa.large_binary())
    _, offsets, data = values.buffers()
    count = values.offset + len(values) + 1
    ends = np.frombuffer(offsets, np.int64 if is_large else np.int32, count)[values.offset :]
    return [valid, np.diff(ends).astype("<u4"), memoryview(data or b"")[ends[0] : ends[-1]]]
