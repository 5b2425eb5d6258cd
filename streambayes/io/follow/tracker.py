"""Keeps the cursors of all files, and decides at each scan which files have unread rows."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from streambayes.errors import StreambayesError, UsageError
from streambayes.io.follow import generations, rotation
from streambayes.io.follow.cursors import FILE_PREFIX, FileCursor, NamedPath, NamedPaths, new_key
from streambayes.io.follow.disk import DescriptorCache, DiskFile, FileChangedError
from streambayes.io.follow.generations import GenerationFinder, LogSearch
from streambayes.io.follow.matching import CursorMatcher, Mismatch
from streambayes.io.follow.reader import ReadTask
from streambayes.io.follow.sources import SourceContext, log_warning
from streambayes.io.read.files import name_in_errors
from streambayes.spelling import opt

MAX_VANISHED = 256
"""How many vanished files are remembered, in case they turn up again."""
FOLDER_DAYS = 30
"""How long all files of a missing folder are remembered, since it may be moved or unmounted."""
GRACE_SECONDS = 5.0
"""For how many quiet seconds a rotated file may still be written to, or a copy be a rotation."""
ABSENCE_SECONDS = 15.0
"""After how many seconds without a scan a log counts as unwatched, so that it may have gaps."""


Failure = tuple[DiskFile, StreambayesError]


class FileTracker:
    """The cursors of the files at some absolute paths, which may be globs or folders.

    `changes`, `duplicates` and `gaps` collect what the next chunk must report. The source empties
    them when it emits one.
    """

    def __init__(self, paths: Sequence[str], context: SourceContext) -> None:
        self.cursors = FileCursor.load_all(FILE_PREFIX, context.cursors)
        self.changes: dict[str, Any] = {}
        self.duplicates = 0
        self.gaps: list[str] = []
        self.descriptors = DescriptorCache()
        self._named = NamedPaths(paths, context.cursors)
        self._request, self._follow = context.request, context.follow
        self._watched: set[str] = set()
        self._mismatches: set[Mismatch] = set()
        self._logs: set[str] = set()
        self._finder = GenerationFinder(self._named)
        self._last_scan: float | None = None

    def record_paths(self, listed: Mapping[str, DiskFile]) -> None:
        """Record the paths that are named for the first time, and the logs that are there now."""
        matcher, now = self._make_matcher(listed), time.time_ns()
        older: dict[str, tuple[str, ...]] = dict.fromkeys(self._named.list_unrecorded(), ())
        by_log, is_full = matcher.group_by_log(), len(self.cursors) > MAX_VANISHED
        for path in {*listed, *self._named.single_files()} if older else ():
            if rotation.can_grow(path) and (named := self._named.find_covering(path)) in older:
                search = LogSearch(path, by_log[path], self._named, matcher)
                older[named] += tuple(search.digest_older(may_have_forgotten=is_full))
                if path in listed and not by_log[path]:
                    self.put(new_key(FILE_PREFIX), FileCursor.at_start(listed[path], path, now))
        self.changes |= self._named.record([NamedPath(path, now, older[path]) for path in older])

    def put(self, key: str, cursor: FileCursor | None) -> None:
        """Set a cursor, or remove it with None, and note the change."""
        old = self.cursors.get(key)
        if cursor is None:
            del self.cursors[key]
            self._watched.discard(key)
            self.changes[key] = None
        elif cursor is not old and cursor != old:
            self.cursors[key], self.changes[key] = cursor, cursor.to_json()
        if cursor is not None and old is None:
            self._watched.add(key)

    def scan(self, listed: Mapping[str, DiskFile]) -> tuple[list[ReadTask], list[Failure]]:
        """Compare the `listed` files with the cursors.

        Returns the files to read, with older generations of logs first, and the files that could
        not be examined.
        """
        matcher, is_first = self._make_matcher(listed), self._last_scan is None
        was_absent = self._last_scan is None or time.monotonic() - self._last_scan > ABSENCE_SECONDS
        present = {*listed, *self._named.single_files()}
        matcher.match_all(present, follow=self._follow)
        self._logs = present | {
            cursor.origin
            for file, cursor in matcher.found.values()
            if cursor.origin in self._logs
            or (is_first and file.path not in listed and self._named.find_covering(cursor.origin))
        }
        for search in self._finder.scan(self._logs, matcher):
            self.gaps += search.find_gaps() if was_absent else ()
        origins = {path: path for path in listed} | self._finder.pending
        self._mismatches = matcher.mismatches
        new_files = self._find_new_files(origins, matcher)
        tasks = [each for key in matcher.found if (each := self._resume(key, matcher))]
        unread = {cursor.path: key for key, cursor in self.cursors.items() if not cursor.size}
        since = {each.origin: each.since for each in self.cursors.values()} if new_files else {}
        for file in new_files:
            key, origin = unread.pop(file.path, None) or new_key(FILE_PREFIX), origins[file.path]
            if (old := self.cursors.get(key)) and old.done and old.is_untouched(file.status):
                continue
            if (old is None or is_first) and (similar := matcher.find_similar(file)):
                log_warning(
                    f"{file.name} begins like {similar.path}, of which {similar.rows:,} rows were "
                    "counted, but differs later. Since it has another name, all of its rows count "
                    f"as new. If it is an edited copy, start again with a new {opt.state}."
                )
            start = since.get(origin) or self._named.since(origin)
            self.put(key, cursor := FileCursor.at_start(file, origin, start))
            tasks.append(ReadTask(key, file, cursor, file.path != origin))
        self._forget(matcher, unread, was_absent=was_absent)
        self._last_scan = time.monotonic()
        self.descriptors.close(keep={file.status.st_ino for file, _ in matcher.found.values()})
        order = {path: place for place, path in enumerate(listed)}

        def reading_order(task: ReadTask) -> tuple[Any, ...]:
            path = task.file.path
            is_old = task.rotated or (self._follow and rotation.is_generation(path, listed))
            return (0, *_age_order(task)) if is_old else (1, order[path])

        tasks.sort(key=reading_order)
        failed = ((matcher.add(path), error) for path, error in matcher.failures.items())
        return tasks, [(file, error) for file, error in failed if file and file.path in origins]

    def _make_matcher(self, listed: Mapping[str, DiskFile]) -> CursorMatcher:
        return CursorMatcher(
            self.cursors, listed, self._watched, self._mismatches, self._request, self.descriptors
        )

    def _find_new_files(self, origins: Mapping[str, str], matcher: CursorMatcher) -> list[DiskFile]:
        """List the files of which nothing was read, less those that may turn out to be copies."""
        files = [file for path in origins if (file := matcher.add(path))]
        free: dict[object, DiskFile] = {}
        for file in files:
            if file.identity not in matcher.claimed and file.path not in matcher.failures:
                free.setdefault(file.identity, file)
        young = [file for file in free.values() if self._follow and file.age < GRACE_SECONDS]
        by_name = defaultdict(list)
        for file in files if young else ():
            by_name[rotation.name_of(file.path)].append(file)
        for file, cursor in matcher.found.values() if young else ():
            if file.path not in origins and file.age < GRACE_SECONDS and not file.is_packed:
                by_name[rotation.name_of(cursor.origin)].append(file)
        for file in young:
            names = rotation.possible_originals(file.path)
            if _may_be_copy(file, (each for name in names for each in by_name.get(name, ()))):
                del free[file.identity]
        return list(free.values())

    def _resume(self, key: str, matcher: CursorMatcher) -> ReadTask | None:
        """Update the cursor of a recognised file, and return a task if it has unread bytes."""
        (file, cursor), listed = matcher.found[key], matcher.listed
        is_listed = file.path in listed and listed[file.path].identity == file.identity
        if key not in self._watched and is_listed:
            named = self._request.options.sheet
            if cursor.rows and (sheet := cursor.reader.get("sheet", named)) != named:
                how = f"without {opt.sheet}" if sheet is None else f"with {opt.sheet} {sheet!r}"
                raise UsageError(
                    f"{file.name} was read into this state {how}, and a workbook counts once. "
                    "To add another sheet, give a copy of the workbook under another name."
                )
            self.duplicates += cursor.rows
        is_same = file.path == cursor.path and not cursor.gone and cursor.is_untouched(file.status)
        self._watched.add(key)
        if is_same and cursor.done and (is_listed or file.age < GRACE_SECONDS or _is_at_path(file)):
            return None
        origin = cursor.origin
        if is_listed and origin not in self._logs:
            origin = file.path
        is_ours = origin in self._logs
        is_same_size = file.status.st_size == cursor.size
        done = cursor.done and (
            cursor.is_unwritten(file.status) or (is_same_size and not file.is_packed)
        )
        cursor = replace(cursor.with_status(file), path=file.path, origin=origin, done=done, gone=0)
        is_lost = not is_listed and not _is_at_path(file)
        if is_lost and (not is_ours or (done and self._is_abandoned(file, origin, listed))):
            cursor = cursor.as_vanished()
        self.put(key, cursor)
        rotated = is_lost or file.path != origin
        return ReadTask(key, file, cursor, rotated) if is_ours and not done else None

    def _was_deleted_unread(self, key: str, listed: Mapping[str, DiskFile]) -> bool:
        """Return whether a missing file of a folder or glob had rows, and has no successor."""
        cursor = self.cursors[key]
        if cursor.done or not cursor.stored or cursor.origin in self._logs:
            return False
        stem = os.path.splitext(rotation.name_of(cursor.path))[0]  # noqa: PTH122
        return bool(self._named.find_covering(cursor.path)) and not any(
            file.status.st_ino == cursor.inode or rotation.name_of(path).startswith(stem)
            for path, file in listed.items()
        )

    def _is_abandoned(self, file: DiskFile, log: str, listed: Mapping[str, DiskFile]) -> bool:
        """Return whether no more is expected in a file that only its descriptor can reach."""
        successor = listed.get(log)
        has_moved_on = successor is not None and successor.status.st_size > 0
        is_awaited = (
            file.status.st_nlink > 0 and not has_moved_on and log in self._named.single_files()
        )
        return file.age >= GRACE_SECONDS and not is_awaited

    def _forget(
        self, matcher: CursorMatcher, unread: Mapping[str, str], *, was_absent: bool
    ) -> None:
        """Mark the cursors without a file as vanished, note their gaps, and drop the oldest."""
        for key, cursor in matcher.unmatched.items():
            if not cursor.gone and not matcher.is_in_doubt(cursor):
                path = cursor.path
                was_log = path == cursor.origin and path in self._logs and not cursor.first_row
                if not cursor.done and self._named.find_covering(cursor.origin):
                    self.gaps.append(generations.describe_unfinished(cursor))
                elif was_absent and was_log and rotation.is_current(path, matcher.listed):
                    self.gaps.append(generations.describe_replaced(cursor))
                self._watched.discard(key)
                self.put(key, cursor.as_vanished())
        for path, key in unread.items():
            if (file := matcher.add(path)) is None or file.identity in matcher.claimed:
                if was_absent and file is None and self._was_deleted_unread(key, matcher.listed):
                    self.gaps.append(generations.describe_unfinished(self.cursors[key]))
                self.put(key, None)
        gone = sorted((cursor.gone, key) for key, cursor in self.cursors.items() if cursor.gone)
        oldest = time.time_ns() - FOLDER_DAYS * 86_400 * 10**9
        for when, key in gone[:-MAX_VANISHED]:
            if when < oldest or os.path.isdir(os.path.dirname(self.cursors[key].path)):  # noqa: PTH112, PTH120
                self.put(key, None)


def _is_at_path(file: DiskFile) -> bool:
    try:
        return os.path.samestat(os.stat(file.path), file.status)  # noqa: PTH116
    except OSError:
        return False


def _age_order(task: ReadTask) -> tuple[bool, str, int, int]:
    """Sort oldest first. A date in the name is surer than a time that compression may renew."""
    name = rotation.parse_generation_name(task.file.path, task.cursor.origin)
    date = name.digits if name and name.number is None and name.digits.startswith("20") else ""
    return not task.cursor.size, date, task.cursor.modified, -((name and name.number) or 0)


def _may_be_copy(file: DiskFile, originals: Iterable[DiskFile]) -> bool:
    """Return whether it may be the copy or packed form of a file that is about to be emptied."""
    for original in originals:
        try:
            with name_in_errors(file.name):
                if original.head.startswith(file.head):
                    return True
                if os.fstat(original.descriptor).st_size < original.status.st_size:
                    raise FileChangedError
        except StreambayesError:
            return True
    return False
