"""The source of files, globs and folders. It reads them once, or follows them as they change."""

import os
import re
import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from streambayes.errors import DataError, StreambayesError, TruncatedError
from streambayes.io.follow import tracker
from streambayes.io.follow.cursors import FileCursor
from streambayes.io.follow.disk import DiskFile, FileChangedError, Signature
from streambayes.io.follow.polled import SOURCE_NAME as POLLED_NAME
from streambayes.io.follow.polled import PolledSource
from streambayes.io.follow.reader import CursorReader, ReadTask
from streambayes.io.follow.sources import Source, SourceContext, log_warning
from streambayes.io.follow.tracker import FileTracker
from streambayes.io.read.chunks import Chunk, error_chunk
from streambayes.io.read.contents import TYPED_READERS
from streambayes.io.read.file_reader import read_file
from streambayes.io.read.files import file_size, name_in_errors
from streambayes.io.read.formats import lines
from streambayes.io.read.options import ReadRequest, format_from_extension
from streambayes.io.read.paths import expand_paths, list_files
from streambayes.io.read.pipes import ReadCancelled
from streambayes.io.sources import with_survey
from streambayes.io.storage.urls import is_remote
from streambayes.io.tables.table import Table
from streambayes.spelling import for_caller, opt

POLL_SECONDS = 0.05
"""The shortest pause between scans. It grows, so that they take at most a tenth of the time."""
WRITING_SECONDS = 60.0
"""For how many quiet seconds a file that is cut short is taken to be still on its way."""
_MAX_PAUSE_SECONDS = 5.0
_MAX_RESCANS = 20
_SOURCE_NAME = "files"


def open_files(paths: Sequence[str], context: SourceContext) -> list[Source]:
    """Open a source for all local files, and one for all remote files and tables.

    It stores when each local path was first named.
    """
    follow = context.follow
    has_read = any(isinstance(c, Mapping) and c.get("rows") for c in context.cursors.values())
    is_complete = context.is_whole_input and not (follow or has_read)
    request = with_survey(paths, context.request, all_input=is_complete)
    try:
        # A followed file may come later.
        found = {p: list_files(p, lambda _: None) if follow else expand_paths([p]) for p in paths}
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}.") from None
    polled = [p for p in paths if is_remote(p) or any(isinstance(f, Table) for f in found[p])]
    local = [p for p in paths if not is_remote(p) and not _names_table(p, found[p])]
    sources = []
    if local:
        if follow and not has_read:
            for path in filter(os.path.isfile, local):
                _check_columns(path, request)
        own = replace(context, request=replace(request, lenient=follow))
        source = FileSource(local, own, polled)
        if cursors := source.record_paths():
            context.store_cursors(cursors)
        sources.append(Source(_SOURCE_NAME, source.chunks(), reports_backlog=True))
    if polled:
        chunks = PolledSource(polled, replace(context, request=request)).chunks()
        sources.append(Source(POLLED_NAME, chunks, reports_backlog=True))
    return sources[::-1] if paths[0] in polled else sources


def _names_table(path: str, found: Sequence[str]) -> bool:
    """Return whether a local path is a table itself, so that no plain file can appear under it."""
    return any(isinstance(each, Table) and Path(each) == Path(path) for each in found)


def _check_columns(path: str, request: ReadRequest) -> None:
    """Raise for a misspelt column at the start, which beats rejecting every row of a table."""
    format = request.options.format or format_from_extension(path)
    if format in (None, "jsonl"):
        return
    with suppress(DataError, OSError):
        with Path(path).open("rb") as file:
            has_rows = re.search(rb"\n.*\d.*\n", file.read(1 << 16))
        if has_rows or format in TYPED_READERS:
            with closing(read_file(path, file_size(path), request)) as chunks:
                next(chunks, None)


@dataclass
class _Unfinished:
    """A file that was left with bytes unread, such as half a line.

    It has stood at `position` from the time `since`, and is not read again before the time `retry`,
    unless its signature changes.
    """

    position: int
    signature: Signature
    since: float
    retry: float = 0
    error: StreambayesError | None = None


class FileSource:
    """Scans the disk and reads what is new, once or in a loop.

    Without `follow`, any error ends the reading. With it, an error is reported once, and the other
    files go on. The tables in the `polled` paths are left to another source.
    """

    def __init__(
        self, paths: Sequence[str], context: SourceContext, polled: Sequence[str] = ()
    ) -> None:
        self._polled = polled
        self._paths, self._stop, self._follow = paths, context.stop, context.follow
        self._base = os.getcwd()  # noqa: PTH109
        absolute = [self._absolute(os.path.expanduser(path)) for path in paths]  # noqa: PTH111
        self._tracker = FileTracker(absolute, context)
        self._reader = CursorReader(context.request, self._tracker.cursors.values())
        self._unfinished: dict[str, _Unfinished] = {}
        self._reported: set[str] = set()
        self._errors: list[tuple[str, StreambayesError]] = []
        self._behind = self._total = 0
        self._backlog = Counter[str]()
        """For each log, how many of its files have rows that this scan is yet to read."""
        self._has_reported_backlog = True

    def record_paths(self) -> dict[str, Any]:
        """Return the cursors to store before anything is read, so that no rotation is missed."""
        for _ in range(_MAX_RESCANS):
            with suppress(FileChangedError), closing(self._tracker.descriptors):
                self._tracker.record_paths(self._list_files())
                break
        return dict(self._tracker.changes)

    def chunks(self) -> Generator[Chunk, None, None]:
        """Yield the unread rows. A scan during which a file changed is repeated."""
        # Only from now on, since recording the paths is quick and must not be broken off.
        self._tracker.descriptors.stop, rescans = self._stop, 0
        with suppress(ReadCancelled), closing(self._tracker.descriptors):
            while not self._stop.is_set():
                try:
                    pause = yield from self._scan()
                except FileChangedError:
                    pause, rescans = POLL_SECONDS, rescans + 1
                    if rescans > _MAX_RESCANS and not self._follow:
                        follow = for_caller(python="", command=f", or use {opt.follow(True)}")
                        raise DataError(
                            f"{', '.join(self._paths)}: the files keep being replaced while they "
                            f"are read. Wait for their writer{follow}."
                        ) from None
                else:
                    if not self._follow:
                        return
                self._stop.wait(pause)

    def _scan(self) -> Generator[Chunk, None, float]:
        """Yield the chunks of one scan, and return the seconds to pause before the next."""
        began, self._errors = time.thread_time(), []
        tasks, failures = self._tracker.scan(self._list_files())
        pause = min(max(POLL_SECONDS, 10 * (time.thread_time() - began)), _MAX_PAUSE_SECONDS)
        unfinished, self._unfinished = self._unfinished, {}
        for file, error in failures:
            self._report_file_error(file, error)
        self._behind = self._total = sum(map(_unread_bytes, tasks))
        ready = {each.key for each in tasks if not _is_stuck(each, unfinished.get(each.file.path))}
        self._backlog = Counter(each.cursor.origin for each in tasks if each.key in ready)
        for each in tasks:
            self._backlog[log := each.cursor.origin] -= each.key in ready
            try:
                yield from self._read_file(each, unfinished.get(each.file.path))
            except FileChangedError:
                # A restless file must not hold up the others, unless they come after it in its log.
                if each.rotated or not self._follow:
                    raise
                pause = POLL_SECONDS
            else:
                if not self._backlog[log]:
                    del self._backlog[log]
        for name, error in self._errors:
            if str(error) not in self._reported:
                log_warning(error)
                yield self._with_cursors(error_chunk(name, error))
        reported, self._reported = self._reported, {str(error) for _, error in self._errors}
        has_news = self._tracker.changes or self._tracker.duplicates or self._tracker.gaps
        if has_news or reported != self._reported or self._has_reported_backlog:
            chunk = self._with_cursors(Chunk(", ".join(self._paths)))
            yield replace(chunk, unreadable=sorted(self._reported))
        return pause

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._base, path))  # noqa: PTH118

    def _list_files(self) -> dict[str, DiskFile]:
        """Return the files that the named paths cover now, by absolute path."""

        def failed(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                name = error.filename
                self._report_error(name, DataError(f"{name}: {error.strerror}."))

        files = {}
        for given in self._paths:
            try:
                names = list_files(given, failed)
            except StreambayesError as error:
                self._report_error(given, error)
                continue
            for name in names:
                if isinstance(name, Table):
                    if given not in self._polled:
                        problem = "it has become a table since the start. Start again to read it."
                        self._report_error(name, DataError(f"{name}: {problem}"))
                    continue
                try:
                    if file := DiskFile.at(self._absolute(name), name, self._tracker.descriptors):
                        files[file.path] = file
                except OSError as error:
                    failed(error)
        return files

    def _read_file(self, task: ReadTask, unfinished: _Unfinished | None) -> Iterator[Chunk]:
        """Yield the unread chunks of one file, unless it is unchanged since the last attempt."""
        file, cursor, now = task.file, task.cursor, time.monotonic()
        stuck = unfinished if unfinished and unfinished.position == cursor.size else None
        since = stuck.since if stuck else now
        if stuck and stuck.signature == file.signature and now < stuck.retry:
            self._unfinished[file.path] = stuck
            if stuck.error is not None:
                self._report_file_error(file, stuck.error)
            return
        final = not self._follow or (task.rotated and file.age >= tracker.GRACE_SECONDS)
        overdue = max(now - since, file.age) > lines.MAX_WAIT_SECONDS
        others, size, failure = self._behind - _unread_bytes(task), file.status.st_size, None
        try:
            with name_in_errors(file.name):
                for chunk, cursor in self._reader.chunks(task, final=final, overdue=overdue):
                    self._tracker.put(task.key, cursor)
                    left = 0 if cursor.done else round(size * (1 - (chunk.progress or 0)))
                    if cursor.done or chunk.progress is not None:
                        self._behind = others + min(left, _unread_bytes(task))
                    if chunk.batch.num_columns or chunk.broken:
                        yield self._with_cursors(chunk, cursor)
                    if self._stop.is_set():
                        raise ReadCancelled
        except StreambayesError as error:
            self._report_file_error(file, failure := error)
        self._tracker.put(task.key, cursor)
        if not cursor.done:
            since = since if cursor.size == task.cursor.size else time.monotonic()
            # Soon at first, to give up waiting in time, and seldom for a file that stays as it is.
            retry = now + max(lines.MAX_WAIT_SECONDS / 4, min(file.age / 4, 3600))
            unfinished = _Unfinished(cursor.size, file.signature, since, retry, failure)
            self._unfinished[file.path] = unfinished

    def _report_file_error(self, file: DiskFile, error: StreambayesError) -> None:
        """Report a file's error, unless the file is so new that it may still be being written."""
        is_cut = isinstance(error, TruncatedError)
        if not self._follow or file.age >= (WRITING_SECONDS if is_cut else lines.MAX_WAIT_SECONDS):
            self._report_error(file.name, error)
        elif str(error) in self._reported:
            self._errors.append((file.name, error))

    def _report_error(self, name: str, error: StreambayesError) -> None:
        if not self._follow:
            raise error
        self._errors.append((name, error))

    def _with_cursors(self, chunk: Chunk, cursor: FileCursor | None = None) -> Chunk:
        """Add the changed cursors and the source's state to a chunk.

        `cursor` is that of the file from which the rows come. Each log is one split.
        """
        changes, self._tracker.changes = self._tracker.changes, {}
        duplicates, self._tracker.duplicates = self._tracker.duplicates, 0
        progress = None if self._follow or not self._total else 1 - self._behind / self._total
        gaps, self._tracker.gaps = list(dict.fromkeys(self._tracker.gaps)), []
        for gap in gaps:
            log_warning(gap)
        # Logs are read one after another, so one that has not begun holds back as much as many.
        backlog = set(islice(self._backlog, 3))
        if cursor and (self._backlog[cursor.origin] or not cursor.done):
            backlog.add(cursor.origin)
        elif cursor:
            backlog.discard(cursor.origin)
        self._has_reported_backlog = bool(backlog)
        return replace(
            chunk,
            cursors=changes,
            duplicates=duplicates,
            behind=self._behind,
            progress=progress,
            gaps=gaps,
            source_id=_SOURCE_NAME,
            split_id=cursor.origin if cursor else None,
            backlog=frozenset(backlog),
        )


def _is_stuck(task: ReadTask, unfinished: _Unfinished | None) -> bool:
    """Return whether the file is as it was when the last scan could read no more of it."""
    return unfinished is not None and unfinished.signature == task.file.signature


def _unread_bytes(task: ReadTask) -> int:
    """Count unread bytes on disk. Of a packed file or a table, all count until it is done."""
    size = task.file.status.st_size
    return size - task.cursor.size if task.cursor.size < size else size
