"""Decides at each look which logs to search for unread generations, and keeps what is found."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from streambayes.io.live import gaps, generations
from streambayes.io.live.disk import File
from streambayes.io.live.generations import Log
from streambayes.io.live.marks import FileMark
from streambayes.io.live.matching import Matching
from streambayes.io.live.named import NamedPaths
from streambayes.io.live.rotation import can_grow, folder_of, is_current

_SETTLING_SECONDS = 1.0
"""For how long the search is repeated after a rotation, which renames one file at a time."""


class GenerationFinder:
    """Searches every log at the first look, and later those that may have been rotated.

    `pending` has each unlisted generation of which no row has been read, with the path of its log.
    """

    def __init__(self, named: NamedPaths) -> None:
        self.pending: dict[str, str] = {}
        self._named, self._is_first = named, True
        self._signatures: dict[str, object] = {}
        self._until: dict[str, float] = {}

    def look(
        self,
        paths: Collection[str],
        listed: Mapping[str, File],
        marks: Mapping[str, FileMark],
        matching: Matching,
        *,
        was_absent: bool,
    ) -> list[str]:
        """Bring `pending` up to date for the logs at these paths, and return their gaps."""
        rotated = self._rotated(paths, listed, matching)
        due = set(filter(can_grow, paths if self._is_first else rotated))
        pending = {path: log for path, log in self.pending.items() if log not in due}
        by_log = marks_by_log(marks, matching) if due else {}
        logs = [self.log(path, listed, by_log[path]) for path in sorted(due)]
        near = [generations.candidates(log, matching) for log in logs]
        if [path for path in pending if matching.add(path)] or any(near):
            matching.recognise()
        found_gaps: list[str] = []
        for log, candidates in zip(logs, near, strict=True):
            found = generations.search(log, candidates, matching, rotated=log.path in rotated)
            pending |= {file.path: log.path for file, _ in found.unread}
            if was_absent and (candidates or log.blank) and is_current(log.path, listed):
                known = [(f, m) for f, m in matching.found.values() if m.origin == log.path]
                moved = [file.path for file, mark in known if mark.path == log.path != file.path]
                found_gaps += gaps.after_absence(log, found, moved, len(known), listed)
        files = {path: matching.add(path) for path in pending if path not in listed}
        free = (
            path for path, file in files.items() if file and file.identity not in matching.taken
        )
        self.pending, self._is_first = {path: pending[path] for path in free}, False
        return found_gaps

    def log(self, path: str, listed: Mapping[str, File], marks: list[FileMark]) -> Log:
        since = marks[0].since if marks else self._named.since(path)
        return Log(path, listed.get(path), marks, since, self._named.older(path))

    def _rotated(
        self, paths: Collection[str], listed: Mapping[str, File], matching: Matching
    ) -> Collection[str]:
        """The logs at whose path there is no known file, and where something has just changed."""
        now, files = time.monotonic(), ((path, listed.get(path)) for path in paths)
        signatures = {
            path: _signature(path, file)
            for path, file in files
            if file is None or file.identity not in matching.taken
        }
        self._until = {path: until for path, until in self._until.items() if until > now}
        for path, signature in signatures.items():
            if self._signatures.get(path) != signature:
                self._until[path] = now + _SETTLING_SECONDS
        self._signatures = signatures
        return self._until.keys()


def marks_by_log(marks: Mapping[str, FileMark], matching: Matching) -> dict[str, list[FileMark]]:
    """The marks of each log, with the paths at which their files are now. It has every key."""
    by_log = defaultdict(list)
    for key, mark in marks.items():
        path = matching.found[key][0].path if key in matching.found else mark.path
        by_log[mark.origin].append(mark if path == mark.path else replace(mark, path=path))
    return by_log


def _signature(path: str, file: File | None) -> object:
    """A value that changes whenever a generation may have come and gone."""
    if file is not None:
        return file.identity, file.status.st_size, file.status.st_ctime_ns
    try:
        return os.stat(folder_of(path)).st_mtime_ns  # noqa: PTH116
    except OSError:
        return 0
