"""What is remembered of a file: where it was, what it held, and how far it was read.

A stored format, described in docs/state-format.md. Fields may be added, but never changed.
"""

import hashlib
import os
import secrets
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from streambayes.errors import DataError

PREFIX = "file:"
VERSION = 1
PROBE_BYTES = 4096
"""How much of the start and of the end of what was read is compared at every look."""

_RACY_NANOSECONDS = 50_000_000
"""A file changed this lately could change again and keep its times, which move in ticks."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def is_racy(status: os.stat_result, seen: int) -> bool:
    return abs(seen - status.st_ctime_ns) < _RACY_NANOSECONDS


def require_version(key: str, stored: Mapping[str, Any]) -> None:
    if stored.get("version") != VERSION:
        raise DataError(
            f"The stored position {key} has format {stored.get('version')}, but this version "
            f"of streambayes reads format {VERSION}. Upgrade it."
        )


def new_key() -> str:
    return PREFIX + secrets.token_hex(12)


@dataclass(frozen=True)
class FileMark:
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
    def from_json(cls, key: str, stored: Mapping[str, Any]) -> Self:
        require_version(key, stored)
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    def to_json(self) -> dict[str, Any]:
        kept = ("path", "origin", "since", "next_row")
        return {"version": VERSION} | {k: v for k, v in vars(self).items() if v or k in kept}

    def stamped(self, status: os.stat_result, seen: int) -> Self:
        """The mark of a file that had this status at the time `seen`."""
        return replace(
            self,
            inode=status.st_ino,
            stored=status.st_size,
            modified=status.st_mtime_ns,
            changed=0 if is_racy(status, seen) else status.st_ctime_ns,
        )

    def is_unwritten(self, status: os.stat_result) -> bool:
        """Whether this is the same file, at most renamed."""
        return (status.st_ino, status.st_size, status.st_mtime_ns) == (
            self.inode,
            self.stored,
            self.modified,
        )

    def is_untouched(self, status: os.stat_result) -> bool:
        return self.changed == status.st_ctime_ns and self.is_unwritten(status)

    def extended(self, window: bytes, begin: int, end: int) -> Self:
        """The mark with bytes read up to `end`. The window, at `begin`, opens with the old tail."""
        view = memoryview(window)
        return replace(
            self,
            size=end,
            crc=zlib.crc32(view[self.size - begin : end - begin], self.crc),
            head=self.head if self.size >= PROBE_BYTES else digest(window[: min(end, PROBE_BYTES)]),
            tail=digest(window[max(end - PROBE_BYTES - begin, 0) : end - begin]),
        )

    def vanished(self) -> Self:
        return self if self.gone else replace(self, gone=time.time_ns())
