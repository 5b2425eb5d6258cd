"""Writes outputs that grow for as long as a stream lasts, and go on growing after a restart."""

import os
import re
import threading
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from streambayes.errors import DataError, UsageError
from streambayes.io import limits
from streambayes.io.read.options import format_from_extension
from streambayes.io.write.atomic import sync_file, sync_folder, translate_write_errors, write_all
from streambayes.io.write.rendering import render_header, render_rows
from streambayes.io.write.sinks import TEXT_FORMATS, open_sink, require_known_format

_BATCH_ROWS = 2**15


def is_appendable(path: str) -> bool:
    """Whether the extension names a format to which rows can be added in place."""
    return format_from_extension(path) in TEXT_FORMATS


class FileAppender:
    """Appends rows to a CSV, TSV or JSON lines file. Thread-safe.

    The file is opened anew for each table, so it may be rotated.
    """

    def __init__(self, path: str) -> None:
        self._path, self._format = Path(path), format_from_extension(path) or "csv"
        self._lock = threading.Lock()
        self._unsynced: dict[int, int] = {}
        """A descriptor for each file that has been written to since `sync`, by inode."""
        with translate_write_errors(path, UsageError), self._path.open("ab+") as file:
            # A crash may have left half a line.
            start = file.seek(max(file.tell() - 4 * limits.ROW_CHARACTERS, 0))
            file.truncate(start + file.read().rfind(b"\n") + 1)
        sync_folder(self._path.parent)

    @property
    def size(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def write(self, table: pa.Table) -> None:
        """Append all of the table or, if this raises OSError, none of it."""
        with self._lock, self._path.open("ab+", buffering=0) as file:
            start, header = file.tell(), render_header(table.schema, self._format)
            if start and os.pread(file.fileno(), len(header), 0) != header:
                raise DataError(f"Cannot add to {self._path}: it has other columns. Move it away.")
            try:
                write_all(file.write, b"" if start else header)
                for batch in filter(len, table.to_batches(_BATCH_ROWS)):
                    write_all(file.write, render_rows(batch, self._format))
            except OSError:
                with suppress(OSError):
                    file.truncate(start)
                raise
            if (inode := os.fstat(file.fileno()).st_ino) not in self._unsynced:
                self._unsynced[inode] = os.dup(file.fileno())

    def sync(self) -> None:
        """Make all that has been written survive a power cut, in rotated files too."""
        with self._lock:
            while self._unsynced:
                _, descriptor = self._unsynced.popitem()
                try:
                    sync_file(descriptor)
                finally:
                    os.close(descriptor)


class PartFileWriter:
    """Writes a numbered file in a folder for each table, where a format cannot be appended to."""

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
        """Do nothing, since each file is on disk once it is written."""


def open_appender(path: str) -> FileAppender | PartFileWriter:
    """Open a growing output: one file if its format allows, or else a folder of parts."""
    return FileAppender(path) if is_appendable(path) else PartFileWriter(path)
