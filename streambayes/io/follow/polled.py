"""The source of remote files and of tables, which are listed once or at intervals.

Unlike a local log, neither is ever half written or rotated. Each has a cursor that says which of
its versions was read, and how far. docs/project/state-format.md describes how they are stored.
"""

import os
import time
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from streambayes.errors import DataError, StreambayesError
from streambayes.io import limits
from streambayes.io.follow.cursors import FILE_PREFIX
from streambayes.io.follow.reader import drop_first_rows
from streambayes.io.follow.sources import Cursor, SourceContext, digest, log_warning
from streambayes.io.read.chunks import Chunk, error_chunk, split_chunk
from streambayes.io.read.file_reader import read_opened
from streambayes.io.read.files import name_in_errors
from streambayes.io.read.paths import list_files, parse_partitions
from streambayes.io.storage.objects import RemoteFile, RemoteObject, StorageError, import_client
from streambayes.io.storage.urls import is_remote, is_web, require_distinct_names, strip_query
from streambayes.io.tables.table import Table, TableLog
from streambayes.spelling import opt

SOURCE_NAME = "storage"
OBJECT_PREFIX, TABLE_PREFIX = "object:", "table:"
POLL_SECONDS = 5.0
"""The shortest pause between listings. It grows, so that they take at most a tenth of the time."""
_CHANCE_BYTES = 1024
"""Smaller files are often equal by chance."""
_START_ANEW = "Counted rows cannot be taken back, so start a new state."

_Steps = Iterator[tuple[Chunk, dict[str, Cursor | None]]]
"""Chunks, each with the cursors that change with it."""


@dataclass(frozen=True)
class ObjectCursor(Cursor):
    """How far a remote file has been read. Its key holds the file's URL, without credentials.

    Attributes:
        tag: The ETag of the version that was read, or else a digest of it.
        size: That version's bytes.
        rows: How many rows were given, broken ones included.
        checked: How many of the first bytes hold those rows, or 0 if it was read out of order.
        crc: The CRC-32 of those bytes.
        done: Whether it was read to its end.
        sheet: For a zip, as a workbook is, the `--sheet` with which it was read, or "".
    """

    tag: str = ""
    size: int = 0
    rows: int = 0
    checked: int = 0
    crc: int = 0
    done: bool = False
    sheet: str | None = None

    def advanced_to(self, raw: RemoteFile, rows: int) -> Self:
        checked, crc = raw.checksum
        return replace(self, rows=rows, checked=checked, crc=crc)


@dataclass(frozen=True)
class TableCursor(Cursor):
    """How far a table has been read. Its key holds the table's id.

    Attributes:
        path: Where the table was last seen.
        counted: The last version whose rows have all been given.
        reading: The version of which some further rows have been given, if any.
        files: A digest of the data files of the later of those two versions.
        rows: How many rows were given in all.
        partial: How many of those belong to `reading`.
    """

    path: str
    counted: str = ""
    reading: str = ""
    files: str = ""
    rows: int = 0
    partial: int = 0


class PolledSource:
    """Reads the remote files and the tables among some paths, from their cursors on.

    Without `follow`, any error ends the reading. With it, an error is reported once, the others go
    on, and what failed is tried again.
    """

    def __init__(self, paths: Sequence[str], context: SourceContext) -> None:
        require_distinct_names(paths)
        self._paths, self._context, self._request = paths, context, context.request
        self._sheet = context.request.options.sheet or ""
        self._objects = ObjectCursor.load_all(OBJECT_PREFIX, context.cursors)
        self._tables = TableCursor.load_all(TABLE_PREFIX, context.cursors)
        self._keys_by_tag: dict[tuple[str, int], set[str]] = {}
        for key, cursor in self._objects.items():
            self._keys_by_tag.setdefault((cursor.tag, cursor.size), set()).add(key)
        self._unmet = {key: c.rows for key, c in (self._objects | self._tables).items()}
        """The rows that earlier runs counted, for each cursor whose source is yet to be seen."""
        self._duplicates = 0
        self._listed: set[str] = set()
        self._table_paths: dict[str, str] = {}
        """Where each table is in this listing, by key."""
        self._errors: dict[str, StreambayesError] = {}
        self._damaged: dict[tuple[str, str], StreambayesError] = {}
        """The versions of objects that cannot be read however often they are fetched."""

    def chunks(self) -> Generator[Chunk, None, None]:
        """Yield the unread rows, and when following, those that come later."""
        stop = self._context.stop
        while not stop.is_set():
            reported, self._errors = set(map(str, self._errors.values())), {}
            began = time.monotonic()
            unread = self._list_unread()
            pause = max(POLL_SECONDS, 10 * (time.monotonic() - began))
            for index, each in enumerate(unread):
                # They are read one after another, so the next holds back as much as all the rest.
                waiting = frozenset(map(str, unread[index + 1 : index + 2]))
                with closing(self._read(each, waiting, index, len(unread))) as chunks:
                    for chunk in chunks:
                        yield chunk
                        if stop.is_set():
                            return
            for name, error in self._errors.items():
                if str(error) not in reported:
                    log_warning(error)
                    yield self._stamp(error_chunk(name, error), {})
            unreadable = sorted(map(str, self._errors.values()))
            yield self._stamp(Chunk(SOURCE_NAME, unreadable=unreadable), {})
            if not self._context.follow:
                return
            stop.wait(pause)

    def _list_unread(self) -> list[RemoteObject | Table]:
        """List the tables, and the objects that are not known to be unchanged and finished."""
        found: dict[str, RemoteObject | Table] = {}
        for path in self._paths:
            try:
                listed = list_files(path, lambda _: None)
            except StreambayesError as error:
                self._report(strip_query(path), error)
            else:
                found |= {each: each for each in listed if isinstance(each, RemoteObject | Table)}
        self._listed, self._table_paths = set(found), {}
        unread: list[RemoteObject | Table] = []
        for each in found.values():
            if isinstance(each, RemoteObject):
                cursor = self._objects.get(OBJECT_PREFIX + each)
                self._duplicates += self._unmet.pop(OBJECT_PREFIX + each, 0)
                is_same = cursor and (cursor.tag, cursor.size) == (each.tag, each.size)
                if is_same and cursor and cursor.done and cursor.sheet in (None, self._sheet):
                    continue
                if damage := self._damaged.get((each, each.tag)):
                    self._report(each, damage)
                    continue
            else:
                # Now, so that the time counts towards the pause. Reading reports any failure.
                with suppress(StreambayesError):
                    _ = each.log
            unread.append(each)
        return unread

    def _read(
        self, each: RemoteObject | Table, waiting: frozenset[str], index: int, count: int
    ) -> Generator[Chunk, None, None]:
        """Yield the unread chunks of the object or table that is at `index` among `count`."""
        name = str(each)
        try:
            with name_in_errors(name):
                steps = (
                    self._read_table(each) if isinstance(each, Table) else self._read_object(each)
                )
                for chunk, cursors in steps:
                    is_last = not chunk.batch.num_columns and not chunk.broken
                    share = 1 if is_last else chunk.progress or 0
                    yield replace(
                        self._stamp(chunk, cursors),
                        progress=None if self._context.follow else (index + share) / count,
                        split_id=name,
                        backlog=waiting if is_last else waiting | {name},
                    )
        except StreambayesError as error:
            self._report(name, error)
            if isinstance(each, RemoteObject) and each.tag and not isinstance(error, StorageError):
                self._damaged[each, each.tag] = error

    def _read_object(self, remote: RemoteObject) -> _Steps:
        key = OBJECT_PREFIX + remote
        with remote.open() as raw:
            changes: dict[str, Cursor | None] = {}
            cursor = self._objects.get(key)
            if cursor is None and (former := self._find_former_key(remote, raw)):
                cursor, changes = self._objects[former], {former: None}
                self._duplicates += self._unmet.pop(former, 0)
            if cursor is None or not cursor.rows:
                cursor = ObjectCursor(sheet=self._sheet if raw.read(2) == b"PK" else None)
                raw.seek(0)
            elif cursor.sheet not in (None, self._sheet):
                raise DataError(
                    f"it was read into this state with another {opt.sheet}, and a workbook counts "
                    "once. To add this sheet, give a copy of the workbook under another name."
                )
            elif (cursor.tag, cursor.size) != (raw.tag, raw.size):
                _require_continued(raw, cursor)
            is_done = cursor.done and cursor.size == raw.size
            cursor = replace(cursor, tag=raw.tag, size=raw.size, done=is_done)
            if not is_done:
                chunks = read_opened(remote, raw.size, raw, self._request)
                for chunk, rows in _skip_rows(chunks, cursor.rows):
                    cursor = cursor.advanced_to(raw, rows)
                    yield chunk, changes | {key: cursor}
                cursor = cursor.advanced_to(raw, cursor.rows)
            if changes or self._objects.get(key) != replace(cursor, done=True):
                yield Chunk(str(remote)), changes | {key: replace(cursor, done=True)}

    def _find_former_key(self, remote: RemoteObject, raw: RemoteFile) -> str | None:
        """Return the key of a counted file of which this is the same bytes under a new URL."""
        for key in sorted(self._keys_by_tag.get((raw.tag, raw.size), ())):
            old = key.removeprefix(OBJECT_PREFIX)
            if old in self._listed or parse_partitions(old) != parse_partitions(remote):
                continue
            # A web server's ETag tells apart only the versions of one file.
            if is_web(old) or is_web(remote):
                if strip_query(old) == strip_query(remote):
                    return key
            elif raw.size >= _CHANCE_BYTES or old.split("/")[-1] == remote.split("/")[-1]:
                buckets = import_client(old)
                if buckets.find(buckets.BucketObject(old, 0)) is None:
                    return key
        return None

    def _read_table(self, table: Table) -> _Steps:
        from streambayes.io.tables.scan import read_table

        log, path = table.log, table.root if is_remote(table) else os.path.realpath(table.root)
        key = TABLE_PREFIX + log.id
        if self._table_paths.setdefault(key, path) != path:
            raise DataError(f"it is a copy of {self._table_paths[key]}. Name only one of the two.")
        if (cursor := self._tables.get(key)) is None:
            self._require_uncounted(path)
            cursor = TableCursor(path)
        elif key in self._unmet or cursor.counted != log.version:
            _require_same_history(log, cursor)
        self._duplicates += self._unmet.pop(key, 0)
        while (target := cursor.reading or log.version) != cursor.counted:
            if (files := log.list_appended(cursor.counted, target)) is None:
                raise DataError(
                    f"rows have been deleted or updated since version {cursor.counted}, which the "
                    f"state has counted. {_START_ANEW}"
                )
            earlier = cursor.rows - cursor.partial
            cursor = replace(cursor, path=path, reading=target, files=_digest_files(log, target))
            for chunk, rows in _skip_rows(read_table(table, self._request, files), cursor.partial):
                cursor = replace(cursor, rows=earlier + rows, partial=rows)
                yield replace(chunk, rows=chunk.rows + earlier), {key: cursor}
            cursor = replace(cursor, counted=target, reading="", partial=0)
            if target == log.version:
                yield Chunk(str(table)), {key: cursor}

    def _require_uncounted(self, root: str) -> None:
        """Raise if the rows of a table that is new to the state may have been counted already."""
        if any(cursor.path == root and cursor.rows for cursor in self._tables.values()):
            raise DataError(f"it has replaced another table, which was counted. {_START_ANEW}")
        stored = self._context.cursors
        files = [
            os.path.realpath(stored[key]["path"]) for key in stored if key.startswith(FILE_PREFIX)
        ]
        files += (key.removeprefix(OBJECT_PREFIX) for key in self._objects)
        if any(file.startswith(f"{root}/") and file.endswith(".parquet") for file in files):
            raise DataError(f"its files were counted before it became a table. {_START_ANEW}")

    def _report(self, name: str, error: StreambayesError) -> None:
        if not self._context.follow:
            raise error
        self._errors[str(name)] = error

    def _stamp(self, chunk: Chunk, cursors: dict[str, Cursor | None]) -> Chunk:
        """Record the cursors, and add them and the duplicates so far to a chunk."""
        changes: dict[str, Any] = {}
        for key, cursor in cursors.items():
            if old := self._objects.pop(key, None):
                self._keys_by_tag[old.tag, old.size].discard(key)
            if isinstance(cursor, ObjectCursor):
                self._objects[key] = cursor
                self._keys_by_tag.setdefault((cursor.tag, cursor.size), set()).add(key)
            elif isinstance(cursor, TableCursor):
                self._tables[key] = cursor
            changes[key] = cursor and cursor.to_json()
        duplicates, self._duplicates = self._duplicates, 0
        return replace(chunk, cursors=changes, duplicates=duplicates, source_id=SOURCE_NAME)


def _skip_rows(chunks: Generator[Chunk, None, None], counted: int) -> Iterator[tuple[Chunk, int]]:
    """Yield what follows the first `counted` rows, each chunk with the rows up to its end."""
    rows = 0
    with closing(chunks):
        for chunk in (part for whole in chunks for part in split_chunk(whole)):
            before, rows = rows, rows + len(chunk.batch) + len(chunk.broken)
            if rows > counted or not counted:
                yield drop_first_rows(chunk, max(counted - before, 0)), rows


def _require_continued(raw: RemoteFile, cursor: ObjectCursor) -> None:
    """Raise unless a file's new version is the bytes that were read, and perhaps more lines."""
    crc, last = 0, b""
    while block := raw.read(min(cursor.checked - raw.tell(), limits.MIB)):
        crc, last = zlib.crc32(block, crc), block[-1:]
    is_same = cursor.checked and (raw.tell(), crc) == (cursor.checked, cursor.crc)
    was_at_end = cursor.checked == cursor.size < raw.size
    if not is_same or (was_at_end and last not in b"\r\n" and raw.read(1) not in b"\r\n"):
        raise DataError(
            f"it has been replaced since {cursor.rows:,} of its rows were counted, and not just by "
            "adding lines. If all its rows are new, give it another name. Else start a new state."
        )
    raw.seek(0)


def _require_same_history(log: TableLog, cursor: TableCursor) -> None:
    """Raise unless the table still has the version that the state has read, with the same files."""
    version = cursor.reading or cursor.counted
    try:
        if _digest_files(log, version) == cursor.files:
            return
        cause = "it has other files"
    except StorageError:
        raise
    except DataError as error:
        cause = str(error).rstrip(".")
    raise DataError(
        f"version {version}, which the state has counted, has expired or is not of this copy "
        f"({cause}). So it is not known which rows are new. Start a new state."
    )


def _digest_files(log: TableLog, version: str) -> str:
    return digest(ascii(sorted(file.identity for file in log.list_files(version))).encode())
