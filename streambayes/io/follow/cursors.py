"""What a state remembers of files: a cursor for each file, and when each path was first named.

docs/project/state-format.md describes how both are stored.
"""

import glob
import os
import re
import secrets
import time
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, Self

from streambayes.io.follow.disk import PROBE_BYTES, DiskFile
from streambayes.io.follow.rotation import can_grow
from streambayes.io.follow.sources import Cursor, digest

FILE_PREFIX = "file:"
PATH_PREFIX = "path:"
CLOCK_SLACK = 2 * 10**9
"""By how many nanoseconds a file's time may lag the clock, as on a disk that keeps only seconds."""
_MAX_UNUSED_PATHS = 256
"""How many paths are remembered that are no longer named and match no file."""


@dataclass(frozen=True)
class FileCursor(Cursor):
    """How far a file has been read, and enough about its content to recognise it elsewhere.

    Sizes and digests are of the unpacked bytes, and times are nanoseconds since 1970.

    Attributes:
        path: Where the file was last seen.
        origin: The path of the log that it is a generation of, or its own.
        since: When that log was first seen.
        inode: The file's inode.
        stored: Its size on disk.
        modified: Its mtime.
        changed: Its ctime, or 0 if that was too recent to be trusted.
        size: How many bytes were read. For a file that is not one text, all of them.
        crc: Their CRC-32.
        head: The digest of the first `PROBE_BYTES` of them.
        tail: The digest of the last `PROBE_BYTES` of them.
        start: For text, how many bytes reach to the end of the first sound row.
        start_crc: The CRC-32 of those.
        first_row: For other formats, the digest of the first row's cells.
        rows: How many rows were given, broken ones included.
        next_row: The number of the next row of text.
        unfinished: The bytes of a last line that had no newline.
        counted: Whether that line was a sound row.
        reader: What a parser needs in order to resume, such as the header.
        done: Whether the file was read to its end.
        gone: When the file was first found missing, or 0.
    """

    path: str
    origin: str
    since: int
    inode: int = 0
    stored: int = 0
    modified: int = 0
    changed: int = 0
    size: int = 0
    crc: int = 0
    head: str = ""
    tail: str = ""
    start: int = 0
    start_crc: int = 0
    first_row: str = ""
    rows: int = 0
    next_row: int = 1
    unfinished: int = 0
    counted: bool = False
    reader: Mapping[str, Any] = field(default_factory=dict)
    done: bool = False
    gone: int = 0

    @classmethod
    def at_start(cls, file: DiskFile, origin: str, since: int) -> Self:
        """Return the cursor of a file of which nothing has been read."""
        return cls(file.path, origin, since).with_status(file)

    def with_status(self, file: DiskFile) -> Self:
        """Return the cursor with the inode, size and times that the file had at its scan."""
        status, changed = file.status, 0 if file.is_racy else file.status.st_ctime_ns
        inode, stored, modified = status.st_ino, status.st_size, status.st_mtime_ns
        return replace(self, inode=inode, stored=stored, modified=modified, changed=changed)

    def is_unwritten(self, status: os.stat_result) -> bool:
        """Return whether this is the same file with the same bytes, though perhaps renamed."""
        now = status.st_ino, status.st_size, status.st_mtime_ns
        return now == (self.inode, self.stored, self.modified)

    def is_untouched(self, status: os.stat_result) -> bool:
        """Return whether this is the same file, neither written to nor renamed."""
        return self.changed == status.st_ctime_ns and self.is_unwritten(status)

    def advanced_to(self, window: bytes, begin: int, end: int) -> Self:
        """Return the cursor with the bytes up to `end` read.

        `window` holds the file's bytes from `begin` on, and must include the old tail.
        """
        view = memoryview(window)
        return replace(
            self,
            size=end,
            crc=zlib.crc32(view[self.size - begin : end - begin], self.crc),
            head=self.head if self.size >= PROBE_BYTES else digest(window[: min(end, PROBE_BYTES)]),
            tail=digest(window[max(end - PROBE_BYTES - begin, 0) : end - begin]),
        )

    def as_vanished(self) -> Self:
        return self if self.gone else replace(self, gone=time.time_ns())


def new_key(prefix: str) -> str:
    """Make a key for a cursor. It is random, so that states from several machines can be merged."""
    return prefix + secrets.token_hex(12)


@dataclass(frozen=True)
class NamedPath(Cursor):
    """A file, glob or folder that was named as a source at the time `since`.

    Rotated generations from before then are never read. `older` has the digest of the start of each
    of them. Their modification times would not do, since most loggers renew those when they
    compress a file.
    """

    path: str
    since: int
    older: Sequence[str] = ()


class NamedPaths:
    """The absolute paths that this command names, with the stored record of each."""

    def __init__(self, paths: Sequence[str], stored: Mapping[str, Any]) -> None:
        self._paths = dict.fromkeys(paths)
        self._globs = [path for path in paths if re.search(r"[*?[]", path)]
        self._stored = NamedPath.load_all(PATH_PREFIX, stored)
        self._records = {each.path: each for each in self._stored.values()}

    def single_files(self) -> list[str]:
        """List the paths that name a single file, which need not exist."""
        return [p for p in self._paths if p not in self._globs and not os.path.isdir(p)]  # noqa: PTH112

    def list_unrecorded(self) -> list[str]:
        """List the paths that may be logs and are named for the first time."""
        return [path for path in self._paths if path not in self._records and can_grow(path)]

    def record(self, new: Sequence[NamedPath]) -> dict[str, Any]:
        """Add records, and return the cursors to store, with None for those long out of use."""
        self._records |= {each.path: each for each in new}
        unused = [key for key, each in self._stored.items() if each.path not in self._paths]
        old = unused[:-_MAX_UNUSED_PATHS]
        dropped = [key for key in old if not glob.glob(self._stored[key].path)]  # noqa: PTH207
        return dict.fromkeys(dropped) | {new_key(PATH_PREFIX): each.to_json() for each in new}

    def find_covering(self, path: str) -> str | None:
        """Return the named file, glob or folder that includes a file at this path."""
        while path:
            if path in self._paths:
                return path
            for pattern in self._globs:
                if fnmatchcase(path, pattern.replace(f"**{os.sep}", "*")):
                    return pattern
            path = path.rpartition(os.sep)[0]
        return None

    def since(self, path: str) -> int:
        """Return when this file's path was first covered, or else the current time."""
        record = self._records.get(self.find_covering(path) or "")
        return record.since if record else time.time_ns()

    def older(self, path: str) -> Sequence[str]:
        """Return the digests of this log's generations that predate its being named.

        The file's own record counts too, since it may first have been named alone.
        """
        keys = {path, self.find_covering(path) or ""} & self._records.keys()
        return [head for key in keys for head in self._records[key].older]
