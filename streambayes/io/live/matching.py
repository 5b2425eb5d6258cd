"""Which file each mark belongs to, at one look. A mark goes to one file at most."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

from streambayes.errors import DataError, StreambayesError
from streambayes.io.live import likeness
from streambayes.io.live.disk import Descriptors, File, Identity
from streambayes.io.live.folders import Folders
from streambayes.io.live.marks import PROBE_BYTES, FileMark, digest, is_racy
from streambayes.io.live.named import CLOCK_SLACK
from streambayes.io.live.reading import covering
from streambayes.io.live.rotation import folder_of, may_be_rotation, name_of
from streambayes.io.options import Request
from streambayes.io.sources import naming

Refutation = tuple[str, Identity, int, int]
"""A mark, and a file that does not hold its bytes at this size and time of change."""


class Matching:
    """`found` holds the claimed marks with their files, and `loose` the rest."""

    def __init__(
        self,
        marks: Mapping[str, FileMark],
        files: Mapping[str, File],
        watched: set[str],
        refuted: set[Refutation],
        request: Request,
        opened: Descriptors,
    ) -> None:
        self.loose = {key: mark for key, mark in marks.items() if mark.size}
        self.found: dict[str, tuple[File, FileMark]] = {}
        self.failures: dict[str, StreambayesError] = {}
        self.taken: set[Identity] = set()
        self._files, self._watched, self._request = dict(files), watched, request
        self._opened = opened
        self.folders = Folders()
        self._refuted = refuted
        self.refuted: set[Refutation] = set()
        self._rewritten: set[str] = set()

    def settle(self, logs: Container[str], *, follow: bool) -> None:
        """The surest signs come first, so that a copy never takes the mark of its original.

        A file that is missing from one of the paths `logs` is sought in nearby folders too.
        """
        for key, mark in self._missing():
            file = self.add(mark.path)
            if file is not None and file.status.st_ino == mark.inode:
                self._claim(key, file)
        for _, mark in self._missing():
            self._add_successors(mark, nearby=mark.path == mark.origin and mark.path in logs)
        self._claim_by(lambda mark: mark.inode, lambda file: file.status.st_ino)
        self._claim_open(deleted=False)
        self._claim_by(lambda mark: mark.path, lambda file: file.path)
        self._claim_by(lambda mark: mark.modified, lambda file: file.status.st_mtime_ns)
        self._claim_by_head()
        self._claim_short_copies()
        self._find_rewritten(follow)
        self._claim_open(deleted=True)

    def recognise(self) -> None:
        """Give the marks that are still loose to the files that have been added since `settle`."""
        self._claim_by_head()

    def add(self, path: str) -> File | None:
        """The file at a path, which takes part in the matching from now on."""
        if path not in self._files:
            with suppress(OSError):
                if file := File.at(path, path, self._opened):
                    self._files[path] = file
        return self._files.get(path)

    def resembled(self, file: File) -> FileMark | None:
        """The mark of a vanished file that began with the same 4 KiB and the same first row."""
        with suppress(StreambayesError), naming(file.name):
            mark = self._loose_by_head.get(digest(file.head)) if self._loose_by_head else None
            if mark and likeness.shares_start(file, mark, self._request):
                return mark
        return None

    @cached_property
    def _loose_by_head(self) -> dict[str, FileMark]:
        return {mark.head: mark for mark in self.loose.values() if mark.size >= PROBE_BYTES}

    def is_in_doubt(self, mark: FileMark) -> bool:
        """Whether a loose mark may belong to a file that could not be placed."""
        return mark.path in self.failures or mark.path in self._rewritten

    def _missing(self) -> list[tuple[str, FileMark]]:
        return [(key, mark) for key, mark in self.loose.items() if not mark.gone]

    def _free(self) -> list[File]:
        return [file for file in self._files.values() if file.identity not in self.taken]

    def _add_successors(self, mark: FileMark, *, nearby: bool) -> None:
        """Add the files that a missing one may have become."""
        home = self.folders[folder_of(mark.path)]
        places = self.folders.near(mark.path, siblings=True) if nearby else [(home, mark.origin)]
        for folder, log in places:
            paths = [path for path in folder.like(log) if may_be_rotation(path, log)]
            for path in filter(None, [*paths, folder.inodes.get(mark.inode)]):
                if path not in self._files and (file := self.add(path)):
                    is_older = file.status.st_mtime_ns < mark.modified - CLOCK_SLACK
                    if is_older and folder is not home:
                        del self._files[path]

    @contextmanager
    def _examining(self, file: File) -> Iterator[None]:
        try:
            with naming(file.name):
                yield
        except StreambayesError as error:
            self.failures[file.path] = error

    def _claim(self, key: str, file: File) -> None:
        if key not in self.loose or file.identity in self.taken or file.path in self.failures:
            return
        mark, watched = self.loose[key], key in self._watched
        if watched and file.path == mark.path and mark.is_untouched(file.status):
            self._give(key, file, mark)
            return
        pair = key, file.identity, file.status.st_size, file.status.st_ctime_ns
        with self._examining(file):
            if pair not in self._refuted and likeness.holds(file, mark, watched=watched):
                self._give(key, file, mark)
            elif not is_racy(file.status, file.seen):
                self._refuted.add(pair)
                self.refuted.add(pair)

    def _give(self, key: str, file: File, mark: FileMark) -> None:
        del self.loose[key]
        self.found[key] = file, mark
        self.taken.add(file.identity)

    def _claim_if_likely(self, keys: Iterable[str], file: File) -> None:
        for key in keys:
            if file.identity in self.taken:
                return
            if (mark := self.loose.get(key)) is not None and likeness.may_have_become(
                mark, file, replaced=mark.path in self._files
            ):
                self._claim(key, file)

    def _longest_first(self) -> list[tuple[str, FileMark]]:
        return sorted(self.loose.items(), key=lambda item: (item[1].gone > 0, -item[1].size))

    def _claim_by(
        self, of_mark: Callable[[FileMark], object], of_file: Callable[[File], object]
    ) -> None:
        keys = defaultdict(list)
        for key, mark in self._longest_first():
            keys[of_mark(mark)].append(key)
        for file in self._free() if keys else ():
            self._claim_if_likely(keys.get(of_file(file), ()), file)

    def _claim_by_head(self) -> None:
        keys: dict[int, dict[str, list[str]]] = {}
        for key, mark in self._longest_first():
            keys.setdefault(min(mark.size, PROBE_BYTES), {}).setdefault(mark.head, []).append(key)
        for file in self._free() if keys else ():
            with self._examining(file):
                for size, heads in keys.items():
                    if size <= len(file.head):
                        self._claim_if_likely(heads.get(digest(file.head[:size]), ()), file)

    def _claim_open(self, *, deleted: bool) -> None:
        """A file that is still open can be finished, though it is moved far or deleted."""
        for key, mark in self._missing():
            status = self._opened.status(mark.inode)
            if status and (status.st_nlink == 0) == deleted and not self.is_in_doubt(mark):
                self._claim(key, File(mark.path, mark.path, status, self._opened))

    def _claim_short_copies(self) -> None:
        """Lines may be read in the moment between the copying of a log and its truncation."""
        for key, mark in self._missing():
            own = self._files.get(mark.path)
            for file in self._free() if own and own.status.st_ino == mark.inode else ():
                if key not in self.loose or not may_be_rotation(file.path, mark.origin):
                    continue
                with self._examining(file):
                    if (
                        file.status.st_mtime_ns >= mark.since
                        and likeness.shares_start(file, mark, self._request)
                        and file.size < mark.size
                        and (file.size < PROBE_BYTES or likeness.shares_head(file, mark))
                    ):
                        self._give(key, file, replace(covering(file, mark), unfinished=0))

    def _find_rewritten(self, follow: bool) -> None:
        marks = defaultdict(list)
        for mark in self.loose.values():
            marks[name_of(mark.path)].append(mark)
        for file in self._free() if marks else ():
            with self._examining(file):
                for mark in marks.get(name_of(file.path), ()):
                    if self._is_rewritten(file, mark, follow):
                        self._rewritten.add(mark.path)
                        raise DataError(
                            f"it begins like the file of which {mark.rows:,} rows were counted "
                            "before, but differs from it later, so its rows are neither all new "
                            "nor all counted. If they are all new, give it another name. If it "
                            "is a corrected or fuller copy, start again with a new --state, or "
                            "put only its new rows in a file of their own."
                        )

    def _is_rewritten(self, file: File, mark: FileMark, follow: bool) -> bool:
        moved = not mark.gone and mark.path not in self._files
        if not (file.path == mark.path or (moved and likeness.is_namesake(file.path, mark.path))):
            return False
        if not file.status.st_size or file.path in self.failures:
            return False
        # A followed log that has become shorter was rotated, even if its first line is as before.
        truncated = follow and not mark.first_row and file.size < mark.size
        if (mark.gone or truncated) and not likeness.shares_head(file, mark):
            return False
        return likeness.shares_start(file, mark, self._request)
