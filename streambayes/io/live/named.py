"""When each path was first named as a source. Generations from before then are never read.

A stored format, described in docs/state-format.md.
"""

import glob
import os
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self

from streambayes.io.live.marks import VERSION, require_version
from streambayes.io.live.rotation import can_grow

PREFIX = "path:"
CLOCK_SLACK = 2 * 10**9
"""By how many nanoseconds a file's time may lag the clock, as on a disk that keeps only seconds."""
_MOST_UNUSED = 256
"""How many paths are remembered that are no longer named and match no file."""


@dataclass(frozen=True)
class NamedPath:
    """A file, a glob or a folder, as an absolute path.

    `older` has the digest of the start of each generation that was there at the time `since`. A
    modification time alone would not do, since most loggers renew it when they compress a file.
    """

    path: str
    since: int
    older: Sequence[str] = ()

    @classmethod
    def from_json(cls, key: str, stored: Mapping[str, Any]) -> Self:
        require_version(key, stored)
        return cls(stored["path"], stored["since"], stored.get("older", ()))

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION} | {name: value for name, value in vars(self).items() if value}


class NamedPaths:
    """The absolute paths that this command names, with what the state knows of each."""

    def __init__(self, paths: Sequence[str], stored: Mapping[str, Any]) -> None:
        self._paths = dict.fromkeys(paths)
        self._globs = [path for path in paths if re.search(r"[*?[]", path)]
        self._stored = {
            key: NamedPath.from_json(key, value)
            for key, value in stored.items()
            if key.startswith(PREFIX)
        }
        self._records = {each.path: each for each in self._stored.values()}

    def files(self) -> list[str]:
        """Those that name one file, which need not exist."""
        return [p for p in self._paths if p not in self._globs and not os.path.isdir(p)]  # noqa: PTH112

    def unrecorded(self) -> list[str]:
        return [path for path in self._paths if path not in self._records and can_grow(path)]

    def record(self, new: Sequence[NamedPath]) -> dict[str, Any]:
        """The changes to store: the new records, and the removal of those long out of use."""
        self._records |= {each.path: each for each in new}
        unused = [key for key, each in self._stored.items() if each.path not in self._paths]
        dropped = [key for key in unused[:-_MOST_UNUSED] if not glob.glob(self._stored[key].path)]  # noqa: PTH207
        return dict.fromkeys(dropped) | {
            PREFIX + secrets.token_hex(12): each.to_json() for each in new
        }

    def source_of(self, path: str) -> str | None:
        """The named path that takes in a file at this path."""
        while path:
            if path in self._paths:
                return path
            for pattern in self._globs:
                if fnmatchcase(path, pattern.replace(f"**{os.sep}", "*")):
                    return pattern
            path = path.rpartition(os.sep)[0]
        return None

    def since(self, path: str) -> int:
        record = self._records.get(self.source_of(path) or "")
        return record.since if record else time.time_ns()

    def older(self, path: str) -> Sequence[str]:
        """From the file's own record too, since it may have been named alone at first."""
        keys = {path, self.source_of(path) or ""} & self._records.keys()
        return [head for key in keys for head in self._records[key].older]
