"""The marks of all files, and what each look at the disk leaves to be read."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streambayes.errors import StreambayesError
from streambayes.io.live import gaps
from streambayes.io.live.disk import Changed, Descriptors, File
from streambayes.io.live.finder import GenerationFinder, marks_by_log
from streambayes.io.live.generations import older_digests
from streambayes.io.live.marks import PREFIX, FileMark, new_key
from streambayes.io.live.matching import Matching, Refutation
from streambayes.io.live.named import NamedPath, NamedPaths
from streambayes.io.live.rotation import (
    can_grow,
    generation_name,
    is_current,
    is_generation,
    name_of,
    possible_originals,
)
from streambayes.io.options import Request
from streambayes.io.sources import naming

MOST_GONE = 256
"""How many files that are no longer found are remembered, in case they turn up again."""
FOLDER_DAYS = 30
"""How long all files of a missing folder are remembered, since it may be moved or unmounted."""
GRACE = 5.0
"""For how many quiet seconds a rotated file may still be written to, or a copy be a rotation."""
ABSENCE = 15.0
"""After how many seconds without a look a log counts as unwatched, so that it may have gaps."""


@dataclass(frozen=True)
class Work:
    """A file with bytes that its mark does not cover. It is `rotated` if its log has moved on."""

    key: str
    file: File
    mark: FileMark
    rotated: bool


class Register:
    """The marks of the files at the absolute `paths`, which may be globs or folders.

    `changes`, `duplicates` and `gaps` gather what the next chunk must tell.
    """

    def __init__(
        self,
        paths: Sequence[str],
        stored: Mapping[str, Any],
        request: Request,
        opened: Descriptors,
        *,
        follow: bool,
    ) -> None:
        self.marks = {
            key: FileMark.from_json(key, value)
            for key, value in stored.items()
            if key.startswith(PREFIX)
        }
        self.changes: dict[str, Any] = {}
        self.duplicates = 0
        self.gaps: list[str] = []
        self.opened = opened
        self._named = NamedPaths(paths, stored)
        self._request, self._follow = request, follow
        self._watched: set[str] = set()
        self._refuted: set[Refutation] = set()
        self._logs: set[str] = set()
        self._finder = GenerationFinder(self._named)
        self._last_look: float | None = None

    def begin(self, listed: Mapping[str, File], opened: Descriptors) -> None:
        """Record the paths that are named for the first time, and the logs that are there now."""
        matching, now = self._matching(listed, opened), time.time_ns()
        marks, new = marks_by_log(self.marks, matching), set(self._named.unrecorded())
        older: dict[str, list[str]] = {source: [] for source in new}
        is_full = len(self.marks) > MOST_GONE
        for path in filter(can_grow, {*listed, *self._named.files()} if new else ()):
            if (source := self._named.source_of(path)) not in new:
                continue
            log = self._finder.log(path, listed, marks[path])
            digests = older_digests(log, matching, may_have_forgotten=is_full)
            older[source] += [head for at, head in digests.items() if head and at not in listed]
            if log.file and not log.marks:
                blank = FileMark(path, path, now).stamped(log.file.status, log.file.seen)
                self.put(new_key(), blank)
        self.changes |= self._named.record([NamedPath(path, now, older[path]) for path in new])

    def put(self, key: str, mark: FileMark | None) -> None:
        old = self.marks.get(key)
        if mark is None:
            del self.marks[key]
            self._watched.discard(key)
            self.changes[key] = None
        elif mark is not old and mark != old:
            self.marks[key], self.changes[key] = mark, mark.to_json()
        if mark is not None and old is None:
            self._watched.add(key)

    def look(
        self, listed: Mapping[str, File]
    ) -> tuple[list[Work], list[tuple[File, StreambayesError]]]:
        """What there is to read, older parts of logs first, and the files that cannot be placed."""
        matching, is_first = self._matching(listed, self.opened), self._last_look is None
        was_absent = self._last_look is None or time.monotonic() - self._last_look > ABSENCE
        present = {*listed, *self._named.files()}
        matching.settle(present, follow=self._follow)
        self._logs = present | {
            mark.origin
            for file, mark in matching.found.values()
            if mark.origin in self._logs
            or (is_first and file.path not in listed and self._named.source_of(mark.origin))
        }
        self.gaps += self._finder.look(
            self._logs, listed, self.marks, matching, was_absent=was_absent
        )
        origins = {path: path for path in listed} | self._finder.pending
        self._refuted = matching.refuted
        fresh = self._fresh(origins, matching)
        work = [each for key in matching.found if (each := self._resumed(key, matching, listed))]
        blank = {mark.path: key for key, mark in self.marks.items() if not mark.size}
        since = {mark.origin: mark.since for mark in self.marks.values()} if fresh else {}
        for file in fresh:
            key, origin = blank.pop(file.path, None) or new_key(), origins[file.path]
            old, start = self.marks.get(key), since.get(origin) or self._named.since(origin)
            if not (old is not None and old.done and old.is_untouched(file.status)):
                mark = FileMark(file.path, origin, start).stamped(file.status, file.seen)
                if old is None or is_first:
                    _note_resemblance(file, matching.resembled(file))
                self.put(key, mark)
                work.append(Work(key, file, mark, file.path != origin))
        self._forget(matching, blank, listed, was_absent=was_absent)
        self._last_look = time.monotonic()
        self.opened.keep({file.status.st_ino for file, _ in matching.found.values()})
        order = {path: place for place, path in enumerate(listed)}

        def place(each: Work) -> tuple[Any, ...]:
            is_old = each.rotated or (self._follow and is_generation(each.file.path, listed))
            return (0, *_age_order(each)) if is_old else (1, order[each.file.path])

        work.sort(key=place)
        failed = ((matching.add(path), error) for path, error in matching.failures.items())
        return work, [(file, error) for file, error in failed if file and file.path in origins]

    def _matching(self, listed: Mapping[str, File], opened: Descriptors) -> Matching:
        return Matching(self.marks, listed, self._watched, self._refuted, self._request, opened)

    def _fresh(self, origins: Mapping[str, str], matching: Matching) -> list[File]:
        """The files of which nothing was read, less those that may turn out to be copies."""
        files = [file for path in origins if (file := matching.add(path))]
        free: dict[object, File] = {}
        for file in files:
            if file.identity not in matching.taken and file.path not in matching.failures:
                free.setdefault(file.identity, file)
        young = [file for file in free.values() if self._follow and file.age < GRACE]
        by_name = defaultdict(list)
        for file in files if young else ():
            by_name[name_of(file.path)].append(file)
        for file, mark in matching.found.values() if young else ():
            if file.path not in origins and file.age < GRACE and not file.packed:
                by_name[name_of(mark.origin)].append(file)
        for file in young:
            names = possible_originals(file.path)
            if _may_be_copy(file, (each for name in names for each in by_name.get(name, ()))):
                del free[file.identity]
        return list(free.values())

    def _resumed(self, key: str, matching: Matching, listed: Mapping[str, File]) -> Work | None:
        file, mark = matching.found[key]
        is_listed = file.path in listed and listed[file.path].identity == file.identity
        if key not in self._watched and is_listed:
            self.duplicates += mark.rows
        is_same = file.path == mark.path and not mark.gone and mark.is_untouched(file.status)
        self._watched.add(key)
        if is_same and mark.done and (is_listed or file.age < GRACE or _is_there(file)):
            return None
        origin = mark.origin
        if is_listed and origin not in self._logs:
            origin = file.path
        is_ours = origin in self._logs
        done = mark.done and (
            mark.is_unwritten(file.status) or (file.status.st_size == mark.size and not file.packed)
        )
        mark = replace(mark.stamped(file.status, file.seen), path=file.path, origin=origin)
        mark = replace(mark, done=done, gone=0)
        is_lost = not is_listed and not _is_there(file)
        if is_lost and (not is_ours or (done and self._is_abandoned(file, origin, listed))):
            mark = mark.vanished()
        self.put(key, mark)
        return (
            None if done or not is_ours else Work(key, file, mark, is_lost or file.path != origin)
        )

    def _was_deleted_unread(self, key: str, listed: Mapping[str, File]) -> bool:
        """Whether a missing file of a folder or a glob had rows, and has no likely successor."""
        mark = self.marks[key]
        if mark.done or not mark.stored or mark.origin in self._logs:
            return False
        stem = os.path.splitext(name_of(mark.path))[0]  # noqa: PTH122
        return bool(self._named.source_of(mark.path)) and not any(
            file.status.st_ino == mark.inode or name_of(path).startswith(stem)
            for path, file in listed.items()
        )

    def _is_abandoned(self, file: File, log: str, listed: Mapping[str, File]) -> bool:
        """Whether no more is expected in a file that can be reached only by its descriptor."""
        successor = listed.get(log)
        has_moved_on = successor is not None and successor.status.st_size > 0
        is_awaited = file.status.st_nlink > 0 and not has_moved_on and log in self._named.files()
        return file.age >= GRACE and not is_awaited

    def _forget(
        self,
        matching: Matching,
        blank: Mapping[str, str],
        listed: Mapping[str, File],
        *,
        was_absent: bool,
    ) -> None:
        for key, mark in matching.loose.items():
            if not mark.gone and not matching.is_in_doubt(mark):
                was_log = (
                    mark.path == mark.origin and mark.path in self._logs and not mark.first_row
                )
                if not mark.done and self._named.source_of(mark.origin):
                    self.gaps.append(gaps.unfinished_file(mark))
                elif was_absent and was_log and is_current(mark.path, listed):
                    self.gaps.append(gaps.replaced_log(mark))
                self._watched.discard(key)
                self.put(key, mark.vanished())
        for path, key in blank.items():
            if (file := matching.add(path)) is None or file.identity in matching.taken:
                if was_absent and file is None and self._was_deleted_unread(key, listed):
                    self.gaps.append(gaps.unfinished_file(self.marks[key]))
                self.put(key, None)
        gone = sorted((mark.gone, key) for key, mark in self.marks.items() if mark.gone)
        oldest = time.time_ns() - FOLDER_DAYS * 86_400 * 10**9
        for when, key in gone[:-MOST_GONE]:
            if when < oldest or os.path.isdir(os.path.dirname(self.marks[key].path)):  # noqa: PTH112, PTH120
                self.put(key, None)


def _is_there(file: File) -> bool:
    try:
        return os.path.samestat(os.stat(file.path), file.status)  # noqa: PTH116
    except OSError:
        return False


def _note_resemblance(file: File, mark: FileMark | None) -> None:
    if mark is not None:
        logging.getLogger("streambayes").warning(
            "%s begins like %s, of which %s rows were counted, but differs later. Since it has "
            "another name, all of its rows count as new. If it is an edited copy, start again "
            "with a new --state.",
            *(file.name, mark.path, f"{mark.rows:,}"),
        )


def _age_order(work: Work) -> tuple[bool, str, int, int]:
    """Oldest first. A date in the name is surer than a time that compression may have renewed."""
    name = generation_name(work.file.path, work.mark.origin)
    date = name.digits if name and name.number is None and name.digits.startswith("20") else ""
    return not work.mark.size, date, work.mark.modified, -((name and name.number) or 0)


def _may_be_copy(file: File, originals: Iterable[File]) -> bool:
    """Whether it may be the copy or the packed form of a file that is about to be emptied."""
    for original in originals:
        try:
            with naming(file.name):
                if original.head.startswith(file.head):
                    return True
                if os.fstat(original.descriptor).st_size < original.status.st_size:
                    raise Changed
        except StreambayesError:
            return True
    return False
