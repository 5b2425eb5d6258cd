"""Writes outputs that grow for as long as a stream lasts, and go on growing after a restart."""

import logging
import os
import re
import threading
from contextlib import suppress
from io import FileIO
from itertools import count
from pathlib import Path, PurePath

import pyarrow as pa

from streambayes.errors import DataError, UsageError
from streambayes.io import limits
from streambayes.io.read.options import format_from_extension
from streambayes.io.storage.objects import import_client
from streambayes.io.storage.urls import is_remote, is_web, strip_query
from streambayes.io.write.atomic import (
    require_local,
    sync_file,
    sync_folder,
    translate_write_errors,
    write_all,
)
from streambayes.io.write.rendering import render_header, render_rows
from streambayes.io.write.sinks import TEXT_FORMATS, open_sink, require_known_format

_BATCH_ROWS = 2**15


def is_appendable(path: str) -> bool:
    """Whether the extension names a format to which rows can be added in place."""
    return format_from_extension(strip_query(path)) in TEXT_FORMATS


class FileAppender:
    """Appends rows to a CSV, TSV or JSON lines file. Thread-safe.

    The file is opened anew for each table, so it may be rotated. One that earlier options have left
    with other columns is renamed, and a new one is started.
    """

    def __init__(self, path: str) -> None:
        require_local(path, "rows are added to it as they come, so it must be on a disk")
        self._path, self._format = Path(path), format_from_extension(path) or "csv"
        self._lock, self._has_written = threading.Lock(), False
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
        header = render_header(table.schema, self._format)
        with self._lock, self._open_under(header) as file:
            start = file.tell()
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
            self._has_written = True

    def sync(self) -> None:
        """Make all that has been written survive a power cut, in rotated files too."""
        with self._lock:
            while self._unsynced:
                _, descriptor = self._unsynced.popitem()
                try:
                    sync_file(descriptor)
                finally:
                    os.close(descriptor)

    def _open_under(self, header: bytes) -> FileIO:
        """Open the file at its end, once it is empty or starts with this header."""
        file = self._path.open("ab+", buffering=0)
        if not file.tell() or os.pread(file.fileno(), len(header), 0) == header:
            return file
        file.close()
        if self._has_written:
            raise DataError(f"Cannot add to {self._path}: it has other columns. Move it away.")
        path = self._path.resolve()
        names = (path.with_stem(f"{path.stem}.{number}") for number in count(1))
        aside = path.rename(next(name for name in names if not name.exists()))
        note = "%s had other columns, so it starts anew. Its rows are now in %s."
        logging.getLogger("streambayes.notes").warning(note, self._path, aside.name)
        file = self._path.open("ab+", buffering=0)
        sync_folder(path.parent)
        return file


class PartFileWriter:
    """Writes a numbered file in a folder for each table, where one file cannot be appended to."""

    def __init__(self, path: str) -> None:
        require_known_format(path)
        self._folder = path.rstrip("/")
        self._suffix = re.sub(r"(?i).*?((\.\w+)(\.gz|\.zst)?)$", r"\1", PurePath(path).name)
        found = (re.match(r"part-(\d+)\.", PurePath(entry).name) for entry in self._list_folder())
        self._number = max((int(match[1]) for match in found if match), default=0)

    def _list_folder(self) -> list[str]:
        """Return the files in the folder, which is made if there is none."""
        if is_remote(self._folder):
            with translate_write_errors(self._folder, UsageError):
                return list(import_client(self._folder).list_objects(self._folder, recursive=False))
        try:
            Path(self._folder).mkdir(exist_ok=True)
            return list(map(str, Path(self._folder).iterdir()))
        except OSError as error:
            raise UsageError(f"Cannot make the folder {self._folder}: {error.strerror}.") from None

    def write(self, table: pa.Table) -> None:
        with open_sink(f"{self._folder}/part-{self._number + 1:09}{self._suffix}") as sink:
            sink.write(table)
        self._number += 1

    def sync(self) -> None:
        """Do nothing, since each file is on disk once it is written."""


def open_appender(path: str) -> FileAppender | PartFileWriter:
    """Open a growing output: one file if its format and place allow, or else a folder of parts."""
    if is_remote(path) and not is_web(path):
        return PartFileWriter(path)
    require_local(path, "it grows as rows come, so it must be on a disk or in a bucket")
    return FileAppender(path) if is_appendable(path) else PartFileWriter(path)
