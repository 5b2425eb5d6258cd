"""Finds the generations of a log that were written and rotated away between two scans.

A generation is one of the files that a log has been, such as app.log.2.gz. Where one seems to be
missing, the search gives a gap: a message about rows that were lost, or may have been.
"""

import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice

from streambayes.errors import StreambayesError
from streambayes.io.follow import rotation
from streambayes.io.follow.cursors import CLOCK_SLACK, FileCursor, NamedPaths
from streambayes.io.follow.disk import DiskFile
from streambayes.io.follow.matching import CursorMatcher
from streambayes.io.follow.rotation import RotatedName, aliases, folder_of, parse_generation_name
from streambayes.io.follow.sources import digest
from streambayes.io.read.files import name_in_errors

_ADVICE = "If rotation moves files to a distant folder, name that folder too."
_MAX_MISSING = 9
"""With more numbers missing than this, they are no series, but process ids, say."""
_SETTLING_SECONDS = 1.0
"""For how long the search is repeated after a rotation, which renames one file at a time."""


Generation = tuple[DiskFile, RotatedName]


class LogSearch:
    """The search, during one scan, for the generations of the log at one path.

    `cursors` are those of its known generations, with the paths at which this scan has found them.
    """

    def __init__(
        self, path: str, cursors: Sequence[FileCursor], named: NamedPaths, matcher: CursorMatcher
    ) -> None:
        self.path, self._cursors, self._matcher = path, cursors, matcher
        self._file, self._older = matcher.listed.get(path), named.older(path)
        self._since = cursors[0].since if cursors else named.since(path)
        self._blank = next((each for each in cursors if each.path == path and not each.size), None)
        """The cursor of the file that was at the path, if none of that file has been read."""
        self.candidates = self._find_candidates()
        self.unread: list[Generation] = []
        self._doubtful: list[DiskFile] = []
        """The files that may be generations, or may be logs of their own."""

    def _find_candidates(self) -> list[Generation]:
        """List the files near the log, or near one of its generations, that are named like one."""
        folders = self._matcher.folders
        places = list(folders.list_nearby(self.path))
        for folder in {folder_of(cursor.path) for cursor in self._cursors}:
            places += [(folders[folder], alias) for alias in aliases(self.path)]
        paths = [path for folder, alias in places for path in folder.list_similar(alias)]
        for target in aliases(self.path)[1:]:
            paths += folders[folder_of(target)].paths
        names = {path: parse_generation_name(path, self.path) for path in paths}
        files = ((self._matcher.add(path), name) for path, name in names.items() if name)
        own = self._file and self._file.identity
        return [(file, name) for file, name in files if file and file.identity != own]

    def select_unread(self, *, rotated: bool) -> None:
        """Fill `unread` with the candidates that belong to the log and have never been read."""
        blank, claimed = self._blank, self._matcher.claimed
        free = self._keep_recent(c for c in self.candidates if c[0].identity not in claimed)
        rotated = rotated and not (blank and self._file and blank.is_unwritten(self._file.status))
        # Where a file that was the log has turned up, the scheme of rotation is known.
        seen = [parse_generation_name(cursor.path, self.path) for cursor in self._cursors]
        seen += [name for file, name in free if blank and file.status.st_ino == blank.inode]
        schemes = {name.scheme for name in seen if name}
        homes = set(map(folder_of, aliases(self.path)))
        series = {name.scheme for _, name in free if name.number in (0, 1)}
        known = [file for file, _ in self.candidates if file.identity in claimed]
        newest = max(known, key=lambda file: file.status.st_mtime_ns, default=None)
        for file, name in free:
            is_at_home = name.is_appended and folder_of(file.path) in homes
            is_certain = name.scheme in schemes or is_at_home
            if not (is_certain or (rotated and not schemes)) or self._has_other_form(file):
                continue
            # Generations may have equal rows. But a dated name is also what a backup is given.
            is_usual = name.number is not None or (name.is_appended and is_certain)
            if not (rotated and is_usual) and self._is_copy(file, newest):
                continue
            # app-2.log is as likely the log of a second worker.
            is_numbered_series = name.scheme in series and ".#." in rotation.name_of(name.scheme)
            is_likely = name.is_appended or name.is_compressed or name.number is None
            if is_certain or is_likely or is_numbered_series:
                self.unread.append((file, name))
            else:
                self._doubtful.append(file)

    def digest_older(self, *, may_have_forgotten: bool) -> Iterator[str]:
        """Yield the digests of the unlisted generations that predate the log's being named.

        Those that are compressed already are left out, since they cannot come to seem newer. A log
        that has cursors was named in an earlier run. If cursors may have been dropped since then,
        a file in another folder may be one that was read.
        """
        for file, name in self.candidates:
            modified = file.status.st_mtime_ns
            may_seem_new = modified > self._since - CLOCK_SLACK or not name.is_compressed
            may_be_read = may_have_forgotten and folder_of(file.path) != folder_of(self.path)
            is_older = not self._cursors or modified <= self._since or may_be_read
            is_listed = file.path in self._matcher.listed
            if may_seem_new and is_older and not is_listed and (head := _read_head(file)):
                yield digest(head)

    def _keep_recent(self, found: Iterable[Generation]) -> list[Generation]:
        """Keep the generations that were written after the log was named, or were the log then.

        Each digest of an older generation accounts for one file: the oldest that has it.
        """
        ordered = sorted(found, key=lambda each: each[0].status.st_mtime_ns)
        recent = [each for each in ordered if self._is_recent(each[0])]
        older = Counter(self._older)
        if not (older and any(digest(_read_head(file)) in older for file, _ in recent)):
            return recent
        excused = set()
        for file, _ in ordered:
            if older[head := digest(_read_head(file))]:
                older[head] -= 1
                excused.add(file.path)
        return [each for each in recent if each[0].path not in excused]

    def _is_recent(self, file: DiskFile) -> bool:
        blank, modified = self._blank, file.status.st_mtime_ns
        if modified > self._since - CLOCK_SLACK:
            return True
        # A quiet log that is rotated before it is read keeps its old time, even when compressed.
        if blank is None or modified != blank.modified:
            return False
        return not (self._file and blank.is_unwritten(self._file.status))

    def _has_other_form(self, file: DiskFile) -> bool:
        """Return whether it exists both plain and compressed, and the other is the one to read."""
        plain = rotation.strip_compression(file.path)
        return any(
            (other.path == plain or other.identity in self._matcher.claimed)
            and _read_head(file) in (b"", _read_head(other))
            for other, _ in self.candidates
            if other is not file and rotation.strip_compression(other.path) == plain
        )

    def _is_copy(self, file: DiskFile, previous: DiskFile | None) -> bool:
        """Return whether the file begins as the log does, or as a generation that was read."""
        if not (head := _read_head(file)):
            return False
        if digest(head) in {cursor.head for cursor in self._cursors}:
            return True
        return any(_read_head(other).startswith(head) for other in (self._file, previous) if other)

    def find_gaps(self) -> Iterator[str]:
        """Describe the gaps in a log that was rotated while nothing watched it."""
        listed = self._matcher.listed  # These files are read in any case.
        if not ((self.candidates or self._blank) and rotation.is_current(self.path, listed)):
            return
        known = [pair for pair in self._matcher.found.values() if pair[1].origin == self.path]
        for file in (file for file in self._doubtful if file.path not in listed):
            yield (
                f"{self.path}: {file.path} may be a rotated part of it or another log, and is not "
                "read. If it is a part, name it too."
            )
        if self._blank and not self._doubtful and self._is_lost(self._blank, has_known=bool(known)):
            yield describe_replaced(self._blank)
        # The new path of the file that was being read, if that was found.
        moved = [file.path for file, cursor in known if cursor.path == self.path != file.path]
        new = {*moved, *(file.path for file, _ in self.unread if moved or file.path not in listed)}
        for scheme in sorted({name.scheme for file, name in self.candidates if file.path in new}):
            series = {
                name.number: file.path in new
                for file, name in self.candidates
                if name.scheme == scheme and name.number is not None
            }
            if missing := ", ".join(map(str, _missing_numbers(series))):
                yield (
                    f"{self.path}: of the files that it was rotated to while it was not being "
                    f"read, number {missing} is missing, and its rows are lost."
                )

    def _is_lost(self, blank: FileCursor, *, has_known: bool) -> bool:
        """Return whether a file is gone that has no content to be known by, as none was read.

        `has_known` says whether any generation that was read before still exists.
        """
        if any(file.status.st_ino == blank.inode for file, _ in self.candidates):
            return False
        status = self._file.status if self._file else None
        is_replaced = status is None or status.st_ino != blank.inode
        if not self.unread:
            return is_replaced or bool(status and status.st_size < blank.stored)
        if is_replaced and not any(name.is_compressed for _, name in self.unread):
            return True
        # Rotation deletes the oldest first, so nothing is missing while an older one is left.
        had_older = bool(self._older) or any(cursor.size for cursor in self._cursors)
        return had_older and not has_known and len(self.candidates) == len(self.unread)


class GenerationFinder:
    """Searches every log at the first scan, and afterwards those that may have been rotated.

    `pending` maps each generation that no named path covers, and of which no row has been read, to
    the path of its log.
    """

    def __init__(self, named: NamedPaths) -> None:
        self.pending: dict[str, str] = {}
        self._named, self._is_first = named, True
        self._signatures: dict[str, object] = {}
        self._until: dict[str, float] = {}

    def scan(self, paths: Collection[str], matcher: CursorMatcher) -> list[LogSearch]:
        """Bring `pending` up to date for the logs at these paths, and return the searches made."""
        rotated = self._find_rotated(paths, matcher)
        due = set(filter(rotation.can_grow, paths if self._is_first else rotated))
        pending = {path: log for path, log in self.pending.items() if log not in due}
        by_log = matcher.group_by_log() if due else {}
        logs = [LogSearch(path, by_log[path], self._named, matcher) for path in sorted(due)]
        if [path for path in pending if matcher.add(path)] or any(log.candidates for log in logs):
            matcher.match_by_head()
        for log in logs:
            log.select_unread(rotated=log.path in rotated)
            pending |= {file.path: log.path for file, _ in log.unread}
        files = {path: matcher.add(path) for path in pending if path not in matcher.listed}
        free = (p for p, file in files.items() if file and file.identity not in matcher.claimed)
        self.pending, self._is_first = {path: pending[path] for path in free}, False
        return logs

    def _find_rotated(self, paths: Collection[str], matcher: CursorMatcher) -> Collection[str]:
        """Return the logs whose path holds no known file, and where something has just changed."""
        now, files = time.monotonic(), ((path, matcher.listed.get(path)) for path in paths)
        signatures = {
            path: _log_signature(path, file)
            for path, file in files
            if file is None or file.identity not in matcher.claimed
        }
        self._until = {path: until for path, until in self._until.items() if until > now}
        for path, signature in signatures.items():
            if self._signatures.get(path) != signature:
                self._until[path] = now + _SETTLING_SECONDS
        self._signatures = signatures
        return self._until.keys()


def _log_signature(path: str, file: DiskFile | None) -> object:
    """Return a value that changes whenever a generation may have come and gone."""
    if file is not None:
        return file.signature
    try:
        return os.stat(folder_of(path)).st_mtime_ns  # noqa: PTH116
    except OSError:
        return 0


def _read_head(file: DiskFile) -> bytes:
    """Return the file's first bytes, or none if it cannot be read."""
    with suppress(StreambayesError), name_in_errors(file.name):
        return file.head
    return b""


def describe_unfinished(cursor: FileCursor) -> str:
    """Describe the gap that a file leaves if it vanishes with unread rows."""
    return (
        f"{cursor.path}: it was deleted, moved or truncated after {cursor.rows:,} rows had been "
        f"read, and its other rows are lost. {_ADVICE}"
    )


def describe_replaced(cursor: FileCursor) -> str:
    """Describe the gap that a log may have if it was replaced while nothing watched it."""
    time = datetime.fromtimestamp(cursor.modified // 10**9, UTC).isoformat()
    return (
        f"{cursor.origin}: the file that was last seen at this path is gone, so any rows that were "
        f"added to it after {time} have not been read. An export that is replaced whole has none. "
        f"{_ADVICE}"
    )


def _missing_numbers(is_new: dict[int, bool]) -> list[int]:
    """List the numbers that a series lacks. The newest is 1, unless older ones number lower.

    >>> _missing_numbers({2: True, 4: True, 5: False}), _missing_numbers({3: False, 4: True})
    ([1, 3], [])
    """
    new = [number for number in is_new if is_new[number]]
    if not new:
        return []
    first = min(new) if min(is_new) < min(new) else 1
    missing = (number for number in range(first, max(new)) if number not in is_new)
    found = list(islice(missing, _MAX_MISSING + 1))
    return found if len(found) <= _MAX_MISSING else []
