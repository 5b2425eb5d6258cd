"""Finds the generations of a log that were written and rotated away between two looks."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from streambayes.errors import StreambayesError
from streambayes.io.live.disk import File
from streambayes.io.live.marks import FileMark, digest
from streambayes.io.live.matching import Matching
from streambayes.io.live.named import CLOCK_SLACK
from streambayes.io.live.rotation import (
    RotatedName,
    aliases,
    folder_of,
    generation_name,
    name_of,
    uncompressed,
)
from streambayes.io.sources import naming

Generation = tuple[File, RotatedName]


@dataclass(frozen=True)
class Log:
    """A followed path and all that is known of it. `file` is what is at the path now.

    `marks` are those of its generations, with the paths at which this look has found them.
    `since` and `older` are as in `NamedPath`.
    """

    path: str
    file: File | None
    marks: Sequence[FileMark]
    since: int
    older: Sequence[str]

    @property
    def blank(self) -> FileMark | None:
        """The mark of the file that was at the path, if none of it has been read."""
        return next((m for m in self.marks if m.path == self.path and not m.size), None)


@dataclass(frozen=True)
class Found:
    """The result of one search. `doubtful` files may be generations, or logs of their own."""

    unread: Sequence[Generation]
    doubtful: Sequence[File]
    all: Sequence[Generation]


def candidates(log: Log, matching: Matching) -> list[Generation]:
    """Every file near the log, or near one of its generations, that is named like a generation."""
    places = list(matching.folders.near(log.path))
    for folder in {folder_of(mark.path) for mark in log.marks}:
        places += [(matching.folders[folder], alias) for alias in aliases(log.path)]
    paths = [path for folder, alias in places for path in folder.like(alias)]
    for target in aliases(log.path)[1:]:
        paths += matching.folders[folder_of(target)].paths
    names = {path: generation_name(path, log.path) for path in paths}
    files = ((matching.add(path), name) for path, name in names.items() if name)
    own = log.file and log.file.identity
    return [(file, name) for file, name in files if file and file.identity != own]


def search(log: Log, found: list[Generation], matching: Matching, *, rotated: bool) -> Found:
    """Picks from the candidates those that belong to the log and have never been read."""
    free = _since_named([each for each in found if each[0].identity not in matching.taken], log)
    blank = log.blank
    rotated = rotated and not (blank and log.file and blank.is_unwritten(log.file.status))
    # Where a file that was the log has turned up, the scheme of rotation is known.
    seen = [generation_name(mark.path, log.path) for mark in log.marks]
    seen += [name for file, name in free if blank and file.status.st_ino == blank.inode]
    schemes = {name.scheme for name in seen if name}
    homes = set(map(folder_of, aliases(log.path)))
    series = {name.scheme for _, name in free if name.number in (0, 1)}
    taken = [file for file, _ in found if file.identity in matching.taken]
    newest = max(taken, key=lambda file: file.status.st_mtime_ns, default=None)
    unread, doubtful = [], []
    for file, name in free:
        is_certain = name.scheme in schemes or (name.is_appended and folder_of(file.path) in homes)
        if not (is_certain or (rotated and not schemes)) or _has_twin(file, found, matching):
            continue
        # Generations may have equal rows. But a dated name is also what a backup is given.
        is_usual = name.number is not None or (name.is_appended and is_certain)
        if not (rotated and is_usual) and _is_copy(file, log, newest):
            continue
        # app-2.log is as likely the log of a second worker.
        is_numbered_series = name.scheme in series and ".#." in name_of(name.scheme)
        is_likely = name.is_appended or name.is_compressed or name.number is None
        if is_certain or is_likely or is_numbered_series:
            unread.append((file, name))
        else:
            doubtful.append(file)
    return Found(unread, doubtful, found)


def older_digests(log: Log, matching: Matching, *, may_have_forgotten: bool) -> dict[str, str]:
    """By path, the digests of a log's generations that are from before it was named.

    Left out are those that cannot come to seem newer, since they are compressed already. A log that
    has marks was named in an earlier run. If marks may have been dropped since, a file in another
    folder may be one that was read.
    """
    older = {}
    for file, name in candidates(log, matching):
        modified = file.status.st_mtime_ns
        may_seem_new = modified > log.since - CLOCK_SLACK or not name.is_compressed
        may_be_read = may_have_forgotten and folder_of(file.path) != folder_of(log.path)
        if may_seem_new and (not log.marks or modified <= log.since or may_be_read):
            older[file.path] = _head_digest(file)
    return older


def _head_digest(file: File) -> str:
    """Empty if it cannot be read."""
    head = _head(file)
    return digest(head) if head else ""


def _since_named(found: Iterable[Generation], log: Log) -> list[Generation]:
    """Each digest of an older generation accounts for one file, the oldest that has it."""
    ordered = sorted(found, key=lambda each: each[0].status.st_mtime_ns)
    recent = [each for each in ordered if each[0].status.st_mtime_ns > log.since - CLOCK_SLACK]
    older = Counter(log.older)
    if not (older and any(_head_digest(file) in older for file, _ in recent)):
        return recent
    excused = set()
    for file, _ in ordered:
        if older[head := _head_digest(file)]:
            older[head] -= 1
            excused.add(file.path)
    return [each for each in recent if each[0].path not in excused]


def _has_twin(file: File, found: Iterable[Generation], matching: Matching) -> bool:
    """Whether it is there both plain and compressed, and the other form is the one to read."""
    plain = uncompressed(file.path)
    return any(
        (other.path == plain or other.identity in matching.taken)
        and _head(file) in (None, b"", _head(other))
        for other, _ in found
        if other is not file and uncompressed(other.path) == plain
    )


def _is_copy(file: File, log: Log, previous: File | None) -> bool:
    """Whether it begins as the log does, or as a generation that has been read."""
    if not (head := _head(file)):
        return False
    if digest(head) in {mark.head for mark in log.marks}:
        return True
    return any((_head(other) or b"").startswith(head) for other in (log.file, previous) if other)


def _head(file: File) -> bytes | None:
    try:
        with naming(file.name):
            return file.head
    except StreambayesError:
        return None
