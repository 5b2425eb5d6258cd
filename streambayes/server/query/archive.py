"""The SQLite file in which the dashboard's history outlasts the server."""

import json
import sqlite3
import uuid
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

ARCHIVE_FILE = "dashboard.sqlite"

_SETUP = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE IF NOT EXISTS segments (id TEXT PRIMARY KEY, about BLOB, data BLOB, crc INTEGER);
"""
_LOCK_SECONDS = 0.5


@dataclass(frozen=True, eq=False)
class Segment:
    """A piece of history that never changes: some fields in JSON's terms, and perhaps a table."""

    about: Mapping[str, Any]
    table: pa.Table | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


class Archive:
    """Mirrors a set of segments in a file, so that what bounds them in memory bounds it too.

    It never raises: history is not worth a server's start or its events. A failure goes to `log`.
    """

    def __init__(self, path: Path, log: Callable[[str], None]) -> None:
        self._path, self._log = path, log
        self._stored: set[str] | None = None
        """The ids in the file, or None if it is to be made anew."""
        self._is_failing = False

    def load(self) -> list[Segment]:
        """Return the stored segments, or none if the file is absent or damaged."""
        try:
            if not self._path.exists():
                return []
            with closing(self._connect()) as database:
                rows = database.execute("SELECT id, about, data, crc FROM segments")
                segments = [_decode(*row) for row in rows]
        except (sqlite3.Error, OSError, ValueError, TypeError) as error:
            self._log(
                f"{self._path} cannot be read ({error}). The dashboard's history starts anew."
            )
            return []
        self._stored = {segment.id for segment in segments}
        return segments

    def mirror(self, segments: Iterable[Segment]) -> None:
        """Make the file hold just these segments, in one transaction."""
        wanted = {segment.id: segment for segment in segments}
        if wanted.keys() == (self._stored or set()):
            return
        try:
            self._write(wanted)
        except (sqlite3.Error, OSError) as error:
            if not self._is_failing:
                self._log(f"Cannot write {self._path}: {error}. It will be tried again.")
            self._is_failing = True
            # Where the disk or a lock is not at fault, the file itself is.
            if not isinstance(error, sqlite3.OperationalError):
                self._stored = None
        else:
            self._stored, self._is_failing = set(wanted), False

    def _write(self, wanted: Mapping[str, Segment]) -> None:
        if self._stored is None or not self._path.exists():
            self._path.unlink(missing_ok=True)
            self._path.touch(0o600)
            self._stored = set()
        gone = [(each,) for each in self._stored - wanted.keys()]
        new = (_encode(wanted[each]) for each in wanted.keys() - self._stored)
        with closing(self._connect()) as database:
            database.executescript(_SETUP)
            with database:
                database.executemany("DELETE FROM segments WHERE id = ?", gone)
                database.executemany("REPLACE INTO segments VALUES (?, ?, ?, ?)", new)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=_LOCK_SECONDS)


def _encode(segment: Segment) -> tuple[str, bytes, bytes, int]:
    sink = pa.BufferOutputStream()
    if segment.table is not None:
        with pa.ipc.new_stream(sink, segment.table.schema) as writer:
            writer.write_table(segment.table)
    about, data = json.dumps(segment.about).encode(), sink.getvalue().to_pybytes()
    return segment.id, about, data, zlib.crc32(data, zlib.crc32(about))


def _decode(id: str, about: bytes, data: bytes, crc: int) -> Segment:
    if zlib.crc32(data, zlib.crc32(about)) != crc:
        raise ValueError("a checksum is wrong")
    return Segment(json.loads(about), pa.ipc.open_stream(data).read_all() if data else None, id)
