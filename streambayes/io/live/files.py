"""Files, globs and folders from their marks on: once, or for as long as they are followed."""

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from streambayes.errors import DataError, StreambayesError
from streambayes.io.chunks import Chunk, notice
from streambayes.io.formats import lines
from streambayes.io.live import register
from streambayes.io.live.disk import Changed, Descriptors, File
from streambayes.io.live.headers import Headers
from streambayes.io.live.marks import FileMark
from streambayes.io.live.reading import Reader, nothing
from streambayes.io.live.register import Register, Work
from streambayes.io.options import Request
from streambayes.io.paths import present
from streambayes.io.pipes import Stopped
from streambayes.io.sources import naming

POLL = 0.05
"""The shortest pause between looks. It grows so that looking takes a tenth of the time at most."""
WRITING = 60.0
"""For how many quiet seconds a file that is cut short is taken to be still on its way."""
_LONGEST_PAUSE = 5.0
_MOST_LOOKS = 20


@dataclass
class _Waiting:
    """A file that was left with bytes unread, at this position and with this status."""

    position: int
    status: tuple[int, int, int]
    since: float
    retry: float = 0
    error: StreambayesError | None = None


class Files:
    def __init__(
        self,
        source_id: str,
        paths: Sequence[str],
        request: Request,
        marks: Mapping[str, Any],
        stop: threading.Event,
        *,
        follow: bool,
    ) -> None:
        self._paths, self._stop, self._follow = paths, stop, follow
        self._source_id = source_id
        self._base = os.getcwd()  # noqa: PTH109
        named = [self._absolute(os.path.expanduser(path)) for path in paths]  # noqa: PTH111
        self._register = Register(named, marks, request, Descriptors(stop), follow=follow)
        known = [m.reader["fields"] for m in self._register.marks.values() if "fields" in m.reader]
        self._reader = Reader(
            request, known[-1] if known else [], Headers(self._register.marks.values())
        )
        self._waiting: dict[str, _Waiting] = {}
        self._told: set[str] = set()
        self._troubles: list[tuple[str, StreambayesError]] = []
        self._behind = self._total = 0
        self._backlog = Counter[str]()
        """For each log, how many of its files have rows that this look is yet to read."""
        self._has_told_backlog = True

    def begin(self) -> dict[str, Any]:
        """The marks to store before anything is read, so that no later rotation is missed."""
        # This takes a moment, and is not to be broken off.
        opened = Descriptors(threading.Event())
        try:
            for _ in range(_MOST_LOOKS):
                with suppress(Changed):
                    self._register.begin(self._list(opened), opened)
                    break
        finally:
            opened.keep(set())
        return dict(self._register.changes)

    def chunks(self) -> Generator[Chunk, None, None]:
        try:
            looks = 0
            while not self._stop.is_set():
                try:
                    pause = yield from self._look()
                except Changed:
                    pause, looks = POLL, looks + 1
                    if looks > _MOST_LOOKS and not self._follow:
                        raise DataError(
                            f"{', '.join(self._paths)}: the files keep being replaced while they "
                            "are read. Wait for their writer, or use --follow."
                        ) from None
                else:
                    if not self._follow:
                        return
                self._stop.wait(pause)
        except Stopped:
            return
        finally:
            self._register.opened.keep(set())

    def _look(self) -> Generator[Chunk, None, float]:
        began, self._troubles = time.thread_time(), []
        work, failures = self._register.look(self._list(self._register.opened))
        pause = min(max(POLL, 10 * (time.thread_time() - began)), _LONGEST_PAUSE)
        waiting, self._waiting = self._waiting, {}
        for file, error in failures:
            self._fail(file, error)
        self._behind = self._total = sum(map(_unread, work))
        ready = {each.key for each in work if not _is_stuck(each, waiting.get(each.file.path))}
        self._backlog = Counter(each.mark.origin for each in work if each.key in ready)
        for each in work:
            self._backlog[log := each.mark.origin] -= each.key in ready
            try:
                yield from self._take(each, waiting.get(each.file.path))
            except Changed:
                # A restless file must not hold up the others, unless they come after it in its log.
                if each.rotated or not self._follow:
                    raise
                pause = POLL
            else:
                if not self._backlog[log]:
                    del self._backlog[log]
        for name, error in self._troubles:
            if str(error) not in self._told:
                logging.getLogger("streambayes").warning("%s", error)
                yield self._marked(notice(name, error))
        told, self._told = self._told, {str(error) for _, error in self._troubles}
        has_news = self._register.changes or self._register.duplicates or self._register.gaps
        if has_news or told != self._told or self._has_told_backlog:
            yield replace(
                self._marked(nothing(", ".join(self._paths))), unreadable=sorted(self._told)
            )
        return pause

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._base, path))  # noqa: PTH118

    def _list(self, opened: Descriptors) -> dict[str, File]:
        def failed(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                self._trouble(error.filename, DataError(f"{error.filename}: {error.strerror}."))

        files = {}
        for given in self._paths:
            try:
                names = present(given, failed)
            except StreambayesError as error:
                self._trouble(given, error)
                continue
            for name in names:
                try:
                    if file := File.at(self._absolute(name), name, opened):
                        files[file.path] = file
                except OSError as error:
                    failed(error)
        return files

    def _take(self, work: Work, waiting: _Waiting | None) -> Iterator[Chunk]:
        file, mark, now = work.file, work.mark, time.monotonic()
        status = _status(file)
        is_stuck = waiting is not None and waiting.position == mark.size
        since = waiting.since if waiting and is_stuck else now
        if waiting and is_stuck and waiting.status == status and now < waiting.retry:
            self._waiting[file.path] = waiting
            if waiting.error is not None:
                self._fail(file, waiting.error)
            return
        final = not self._follow or (work.rotated and file.age >= register.GRACE)
        overdue = max(now - since, file.age) > lines.PATIENCE
        others, size, failure = self._behind - _unread(work), file.status.st_size, None
        try:
            with naming(file.name):
                for chunk, mark in self._reader.chunks(
                    work.key, file, work.mark, final=final, overdue=overdue
                ):
                    self._register.put(work.key, mark)
                    left = 0 if mark.done else round(size * (1 - (chunk.progress or 0)))
                    if mark.done or chunk.progress is not None:
                        self._behind = others + min(left, _unread(work))
                    if chunk.batch.num_columns or chunk.broken:
                        yield self._marked(chunk, mark)
                    if self._stop.is_set():
                        raise Stopped
        except StreambayesError as error:
            self._fail(file, failure := error)
        self._register.put(work.key, mark)
        if not mark.done:
            since = since if mark.size == work.mark.size else time.monotonic()
            # Soon at first, to give up waiting in time, and seldom for a file that stays as it is.
            retry = now + max(lines.PATIENCE / 4, min(file.age / 4, 3600))
            self._waiting[file.path] = _Waiting(mark.size, status, since, retry, failure)

    def _fail(self, file: File, error: StreambayesError) -> None:
        is_cut = "cut short" in str(error) or "it is empty" in str(error)
        if not self._follow or file.age >= (WRITING if is_cut else lines.PATIENCE):
            self._trouble(file.name, error)
        elif str(error) in self._told:
            self._troubles.append((file.name, error))

    def _trouble(self, name: str, error: StreambayesError) -> None:
        if not self._follow:
            raise error
        self._troubles.append((name, error))

    def _marked(self, chunk: Chunk, mark: FileMark | None = None) -> Chunk:
        """`mark` is that of the file from which the rows come. Each log is one split."""
        changes, self._register.changes = self._register.changes, {}
        duplicates, self._register.duplicates = self._register.duplicates, 0
        progress = None if self._follow or not self._total else 1 - self._behind / self._total
        gaps, self._register.gaps = list(dict.fromkeys(self._register.gaps)), []
        for gap in gaps:
            logging.getLogger("streambayes").warning("%s", gap)
        # Logs are read one after another, so one that has not begun holds back as much as many.
        backlog = set(islice(self._backlog, 3))
        if mark and (self._backlog[mark.origin] or not mark.done):
            backlog.add(mark.origin)
        elif mark:
            backlog.discard(mark.origin)
        self._has_told_backlog = bool(backlog)
        return replace(
            chunk,
            marks=changes,
            duplicates=duplicates,
            behind=self._behind,
            progress=progress,
            gaps=gaps,
            source_id=self._source_id,
            split_id=mark.origin if mark else None,
            backlog=frozenset(backlog),
        )


def _is_stuck(work: Work, waiting: _Waiting | None) -> bool:
    """Whether the file is as it was when the last look could read no more of it."""
    return waiting is not None and waiting.status == _status(work.file)


def _status(file: File) -> tuple[int, int, int]:
    return file.status.st_ino, file.status.st_size, file.status.st_ctime_ns


def _unread(work: Work) -> int:
    """Bytes on the disk. Of a packed file or a table, all count until it is done."""
    size = work.file.status.st_size
    return size - work.mark.size if work.mark.size < size else size
