"""Recognises the files that were read before, wherever they are now.

Files are identified by their content, so a renamed or rotated file is not counted twice. Where the
content is too short to be distinctive, its name and times must agree as well.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from streambayes.errors import DataError, StreambayesError
from streambayes.io import limits
from streambayes.io.follow.cursors import CLOCK_SLACK, FileCursor
from streambayes.io.follow.disk import PROBE_BYTES, DescriptorCache, DiskFile, FileId, Signature
from streambayes.io.follow.reader import cover_whole_file, detect_text_format, digest_first_row
from streambayes.io.follow.rotation import FolderCache, folder_of, may_be_rotation, name_of
from streambayes.io.follow.sources import digest
from streambayes.io.read.files import name_in_errors
from streambayes.io.read.options import ReadRequest
from streambayes.io.read.paths import parse_partitions
from streambayes.spelling import opt

_DISTINCTIVE_BYTES = 1024
"""Shorter files may well be equal by chance, as one-line files dropped in a folder are."""
Mismatch = tuple[str, Signature]
"""A cursor's key, and a file that has been found not to hold the cursor's bytes."""


class CursorMatcher:
    """Pairs cursors with files during one scan. Each cursor gets at most one file, and vice versa.

    `listed` are the files that the named paths cover, by absolute path. `found` has the matched
    cursors with their files, `claimed` the ids of those files, and `unmatched` the other cursors.
    `failures` has, by path, the files that could not be examined.

    Two arguments save reading. The `watched` cursors have been matched at every scan of this
    process, so their files are only probed. The `mismatches` of the last scan are not checked
    again.
    """

    def __init__(
        self,
        cursors: Mapping[str, FileCursor],
        listed: Mapping[str, DiskFile],
        watched: set[str],
        mismatches: set[Mismatch],
        request: ReadRequest,
        descriptors: DescriptorCache,
    ) -> None:
        self.unmatched = {key: cursor for key, cursor in cursors.items() if cursor.size}
        self.found: dict[str, tuple[DiskFile, FileCursor]] = {}
        self.failures: dict[str, StreambayesError] = {}
        self.claimed: set[FileId] = set()
        self.listed, self._files, self._cursors = listed, dict(listed), cursors
        self._watched, self._request, self._descriptors = watched, request, descriptors
        self.folders = FolderCache()
        self._known_mismatches = mismatches
        self.mismatches: set[Mismatch] = set()
        self._rewritten: set[str] = set()

    def match_all(self, logs: Container[str], *, follow: bool) -> None:
        """Match the cursors, by the surest evidence first, so that no copy displaces its original.

        A file that is missing from one of the paths in `logs` is sought in nearby folders too.
        """
        for key, cursor in self._missing():
            file = self.add(cursor.path)
            if file is not None and file.status.st_ino == cursor.inode:
                self._claim(key, file)
        for _, cursor in self._missing():
            self._add_successors(cursor, logs)
        self._claim_by(lambda cursor: cursor.inode, lambda file: file.status.st_ino)
        self._claim_open(deleted=False)
        self._claim_by(lambda cursor: cursor.path, lambda file: file.path)
        self._claim_by(lambda cursor: cursor.modified, lambda file: file.status.st_mtime_ns)
        self.match_by_head()
        self._claim_short_copies()
        self._find_rewritten(follow)
        self._claim_open(deleted=True)

    def group_by_log(self) -> dict[str, list[FileCursor]]:
        """Group all cursors by log, with their files' current paths. An unknown log has none."""
        by_log = defaultdict(list)
        for key, each in self._cursors.items():
            path = self.found[key][0].path if key in self.found else each.path
            by_log[each.origin].append(each if path == each.path else replace(each, path=path))
        return by_log

    def add(self, path: str) -> DiskFile | None:
        """Return the file at a path, which from now on takes part in the matching."""
        if path not in self._files:
            with suppress(OSError):
                if file := DiskFile.at(path, path, self._descriptors):
                    self._files[path] = file
        return self._files.get(path)

    def find_similar(self, file: DiskFile) -> FileCursor | None:
        """Return the cursor of a vanished file that had the same first 4 KiB and first row."""
        with suppress(StreambayesError), name_in_errors(file.name):
            cursor = self._by_head.get(digest(file.head)) if self._by_head else None
            if cursor and shares_start(file, cursor, self._request):
                return cursor
        return None

    @cached_property
    def _by_head(self) -> dict[str, FileCursor]:
        return {each.head: each for each in self.unmatched.values() if each.size >= PROBE_BYTES}

    def is_in_doubt(self, cursor: FileCursor) -> bool:
        """Return whether an unmatched cursor may belong to a file that could not be examined."""
        return cursor.path in self.failures or cursor.path in self._rewritten

    def _missing(self) -> list[tuple[str, FileCursor]]:
        return [(key, cursor) for key, cursor in self.unmatched.items() if not cursor.gone]

    def _unclaimed(self) -> list[DiskFile]:
        return [file for file in self._files.values() if file.identity not in self.claimed]

    def _add_successors(self, cursor: FileCursor, logs: Container[str]) -> None:
        """Add the files that a missing one may have become."""
        home = self.folders[folder_of(cursor.path)]
        places = [(home, cursor.origin)]
        if cursor.path == cursor.origin and cursor.path in logs:
            places = list(self.folders.list_nearby(cursor.path, siblings=True))
        for folder, log in places:
            paths = [path for path in folder.list_similar(log) if may_be_rotation(path, log)]
            for path in filter(None, [*paths, folder.inodes.get(cursor.inode)]):
                if path not in self._files and (file := self.add(path)):
                    is_older = file.status.st_mtime_ns < cursor.modified - CLOCK_SLACK
                    if is_older and folder is not home:
                        del self._files[path]

    @contextmanager
    def _recording_failure(self, file: DiskFile) -> Iterator[None]:
        try:
            with name_in_errors(file.name):
                yield
        except StreambayesError as error:
            self.failures[file.path] = error

    def _claim(self, key: str, file: DiskFile) -> None:
        """Assign the file to the cursor, if it begins with all that the cursor has read."""
        if key not in self.unmatched or file.identity in self.claimed or file.path in self.failures:
            return
        cursor, watched = self.unmatched[key], key in self._watched
        if watched and file.path == cursor.path and cursor.is_untouched(file.status):
            self._assign(key, file, cursor)
            return
        pair = key, file.signature
        may_match = pair not in self._known_mismatches
        with self._recording_failure(file):
            if may_match and has_read_prefix(file, cursor, watched=watched):
                self._assign(key, file, cursor)
            elif not file.is_racy:
                self._known_mismatches.add(pair)
                self.mismatches.add(pair)

    def _assign(self, key: str, file: DiskFile, cursor: FileCursor) -> None:
        del self.unmatched[key]
        self.found[key] = file, cursor
        self.claimed.add(file.identity)

    def _claim_if_likely(self, keys: Iterable[str], file: DiskFile) -> None:
        for key in keys:
            if file.identity in self.claimed:
                return
            cursor = self.unmatched.get(key)
            if cursor and may_have_become(cursor, file, replaced=cursor.path in self._files):
                self._claim(key, file)

    def _longest_first(self) -> list[tuple[str, FileCursor]]:
        return sorted(self.unmatched.items(), key=lambda item: (item[1].gone > 0, -item[1].size))

    def _claim_by(
        self, of_cursor: Callable[[FileCursor], object], of_file: Callable[[DiskFile], object]
    ) -> None:
        """Try the pairs of a cursor and a file that agree in one attribute."""
        keys = defaultdict(list)
        for key, cursor in self._longest_first():
            keys[of_cursor(cursor)].append(key)
        for file in self._unclaimed() if keys else ():
            self._claim_if_likely(keys.get(of_file(file), ()), file)

    def match_by_head(self) -> None:
        """Try the pairs of a cursor and a file that begin with the same bytes."""
        keys: dict[int, dict[str, list[str]]] = defaultdict(dict)
        for key, cursor in self._longest_first():
            keys[min(cursor.size, PROBE_BYTES)].setdefault(cursor.head, []).append(key)
        for file in self._unclaimed() if keys else ():
            with self._recording_failure(file):
                for size, heads in keys.items():
                    if size <= len(file.head):
                        self._claim_if_likely(heads.get(digest(file.head[:size]), ()), file)

    def _claim_open(self, *, deleted: bool) -> None:
        """Match files that are still open, and so can be finished though moved far or deleted."""
        for key, cursor in self._missing():
            status = self._descriptors.status(cursor.inode)
            if status and (status.st_nlink == 0) == deleted and not self.is_in_doubt(cursor):
                self._claim(key, DiskFile(cursor.path, cursor.path, status, self._descriptors))

    def _claim_short_copies(self) -> None:
        """Match the copy that `copytruncate` made, though it is shorter than what was read.

        Lines may be read in the moment between the copying of a log and its truncation.
        """
        for key, cursor in self._missing():
            own = self._files.get(cursor.path)
            for file in self._unclaimed() if own and own.status.st_ino == cursor.inode else ():
                if key not in self.unmatched or not may_be_rotation(file.path, cursor.origin):
                    continue
                with self._recording_failure(file):
                    if (
                        file.status.st_mtime_ns >= cursor.since
                        and shares_start(file, cursor, self._request)
                        and file.size < cursor.size
                        and (file.size < PROBE_BYTES or shares_head(file, cursor))
                    ):
                        whole = cover_whole_file(file, cursor)
                        self._assign(key, file, replace(whole, unfinished=0))

    def _find_rewritten(self, follow: bool) -> None:
        """Record a failure for each file that starts like one that was read, but differs later."""
        cursors = defaultdict(list)
        for cursor in self.unmatched.values():
            cursors[name_of(cursor.path)].append(cursor)
        for file in self._unclaimed() if cursors else ():
            with self._recording_failure(file):
                for cursor in cursors.get(name_of(file.path), ()):
                    if self._is_rewritten(file, cursor, follow):
                        self._rewritten.add(cursor.path)
                        raise DataError(
                            f"it begins like the file of which {cursor.rows:,} rows were counted "
                            "before, but differs from it later, so its rows are neither all new "
                            "nor all counted. If they are all new, give it another name. If it is "
                            f"a corrected or fuller copy, start again with a new {opt.state}, or "
                            "put only its new rows in a file of their own."
                        )

    def _is_rewritten(self, file: DiskFile, cursor: FileCursor, follow: bool) -> bool:
        moved = not cursor.gone and cursor.path not in self._files
        if not (file.path == cursor.path or (moved and _has_same_name(file.path, cursor.path))):
            return False
        if not file.status.st_size or file.path in self.failures:
            return False
        # A followed log that has become shorter was rotated, even if its first line is as before.
        truncated = follow and not cursor.first_row and file.size < cursor.size
        if (cursor.gone or truncated) and not shares_head(file, cursor):
            return False
        return shares_start(file, cursor, self._request)


def has_read_prefix(file: DiskFile, cursor: FileCursor, *, watched: bool) -> bool:
    """Return whether the file begins with all that was read. A `watched` file is only probed."""
    if digest(file.head[: cursor.size]) != cursor.head:
        return False
    status = file.status
    if cursor.size <= PROBE_BYTES or cursor.is_untouched(status):
        return True
    if cursor.is_unwritten(status) and (watched or file.path != cursor.path):
        return True
    with closing(file):
        has_grown = watched and status.st_ino == cursor.inode and status.st_size > cursor.stored
        if not (has_grown and cursor.size > limits.MIB) and file.crc(cursor.size) != cursor.crc:
            return False
        return _has_tail(file, cursor)


def shares_start(file: DiskFile, cursor: FileCursor, request: ReadRequest) -> bool:
    """Return whether the file has the cursor's first row or, if long, its last rows in place."""
    with closing(file):
        if detect_text_format(file, request.options) is None:
            return bool(cursor.first_row) and digest_first_row(file, request) == cursor.first_row
        if cursor.start and file.crc(cursor.start) == cursor.start_crc:
            return True
        return cursor.size >= 2 * PROBE_BYTES and _has_tail(file, cursor)


def shares_head(file: DiskFile, cursor: FileCursor) -> bool:
    return cursor.size >= PROBE_BYTES and digest(file.head) == cursor.head


def may_have_become(cursor: FileCursor, file: DiskFile, *, replaced: bool) -> bool:
    """Return whether equal content would show that this is the cursor's file, moved here.

    It is asked only when the cursor's file is not where it was. `replaced` says that another file
    has taken that path.
    """
    status = file.status
    is_same_inode = status.st_ino == cursor.inode
    if parse_partitions(file.path) != parse_partitions(cursor.path) and not is_same_inode:
        return status.st_mtime_ns == cursor.modified
    if cursor.size >= _DISTINCTIVE_BYTES or status.st_mtime_ns == cursor.modified:
        return True
    if may_be_rotation(file.path, cursor.origin):
        return True
    has_grown = is_same_inode and status.st_size > cursor.stored
    return not cursor.gone and (replaced or has_grown or _has_same_name(file.path, cursor.path))


def _has_tail(file: DiskFile, cursor: FileCursor) -> bool:
    return digest(file.read_at(cursor.size - PROBE_BYTES, PROBE_BYTES)) == cursor.tail


def _has_same_name(path: str, other: str) -> bool:
    return name_of(path) == name_of(other) and parse_partitions(path) == parse_partitions(other)
