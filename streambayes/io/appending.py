"""Outputs that grow for as long as a stream lasts, and go on growing after a restart."""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from streambayes.errors import DataError, UsageError
from streambayes.io import limits, rendering
from streambayes.io.atomic import sync, sync_folder
from streambayes.io.options import format_of
from streambayes.io.sinks import open_sink, require_known_format

_ROWS_AT_ONCE = 2**15


def is_appendable(path: str) -> bool:
    return format_of(path) in ("csv", "tsv", "jsonl")


class Appender:
    """Lines at the end of a text file. It is opened for each table, so it may be rotated."""

    def __init__(self, path: str) -> None:
        self._path, self._format = Path(path), format_of(path)
        self._lock = threading.Lock()
        self._unsynced: dict[int, int] = {}
        """A descriptor for each file that has been written to, by inode."""
        try:
            with self._path.open("ab+") as file:
                # A crash may have left half a line.
                start = file.seek(max(file.tell() - 4 * limits.ROW_CHARACTERS, 0))
                file.truncate(start + file.read().rfind(b"\n") + 1)
            sync_folder(self._path.parent)
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None

    @property
    def size(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def write(self, table: pa.Table) -> None:
        """All of the table or, if this raises OSError, none."""
        with self._lock, self._path.open("ab+", buffering=0) as file:
            start, delimiter = file.tell(), "\t" if self._format == "tsv" else ","
            header = rendering.csv_header(table.schema, delimiter).encode()
            header = b"" if self._format == "jsonl" else header
            if start and os.pread(file.fileno(), len(header), 0) != header:
                raise DataError(f"Cannot add to {self._path}: it has other columns. Move it away.")
            try:
                _write_all(file.fileno(), b"" if start else header)
                for batch in filter(len, table.to_batches(_ROWS_AT_ONCE)):
                    is_csv = self._format != "jsonl"
                    lines = rendering.csv_lines(batch, delimiter) if is_csv else None
                    lines = rendering.json_lines(batch) if lines is None else lines
                    _write_all(file.fileno(), rendering.as_bytes(lines))
            except OSError:
                with suppress(OSError):
                    file.truncate(start)
                raise
            if (inode := os.fstat(file.fileno()).st_ino) not in self._unsynced:
                self._unsynced[inode] = os.dup(file.fileno())

    def sync(self) -> None:
        with self._lock:
            while self._unsynced:
                _, descriptor = self._unsynced.popitem()
                try:
                    sync(descriptor)
                finally:
                    os.close(descriptor)


class Parts:
    """A folder with a numbered file for each table, for a format that cannot be added to."""

    def __init__(self, path: str) -> None:
        require_known_format(path)
        self._folder = Path(path)
        self._suffix = re.sub(r"(?i).*?((\.\w+)(\.gz|\.zst)?)$", r"\1", self._folder.name)
        try:
            self._folder.mkdir(exist_ok=True)
            found = (re.match(r"part-(\d+)\.", entry.name) for entry in self._folder.iterdir())
            self._number = max((int(match[1]) for match in found if match), default=0)
        except OSError as error:
            raise UsageError(f"Cannot make the folder {path}: {error.strerror}.") from None

    def write(self, table: pa.Table) -> None:
        with open_sink(str(self._folder / f"part-{self._number + 1:09}{self._suffix}")) as sink:
            sink.write(table)
        self._number += 1

    def sync(self) -> None:
        """Each file is on disk once it is written."""


def growing(path: str) -> Appender | Parts:
    return Appender(path) if is_appendable(path) else Parts(path)


def _write_all(descriptor: int, data: bytes | pa.Buffer) -> None:
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[os.write(descriptor, unwritten) :]
