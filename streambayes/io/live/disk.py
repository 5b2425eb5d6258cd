"""A file on a disk as it was at one look, with its unpacked bytes at any offset."""

import errno
import io
import os
import stat
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import cached_property

from streambayes.io import limits
from streambayes.io.containers import Content, contents, is_packed
from streambayes.io.live.marks import PROBE_BYTES
from streambayes.io.pipes import Stopped

MOST_OPEN = 64
_ZEROS = bytes(4)
"""No text begins with this many, even in UTF-32."""
Identity = tuple[int, int]


class Changed(Exception):
    """A file was replaced or truncated since it was looked at, so it needs another look."""


class Descriptors:
    """The files read last stay open, so that they can be finished wherever they are moved."""

    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._open: OrderedDict[Identity, int] = OrderedDict()

    def get(self, path: str, identity: Identity) -> int:
        # Every read comes by here, so even the checksum of a huge file can be broken off.
        if self._stop.is_set():
            raise Stopped
        if identity not in self._open:
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            except FileNotFoundError:
                raise Changed from None
            status = os.fstat(descriptor)
            if (status.st_dev, status.st_ino) != identity:
                os.close(descriptor)
                raise Changed
            self._open[identity] = descriptor
            if len(self._open) > MOST_OPEN:
                os.close(self._open.popitem(last=False)[1])
        self._open.move_to_end(identity)
        return self._open[identity]

    def status(self, inode: int) -> os.stat_result | None:
        return next((os.fstat(fd) for (_, own), fd in self._open.items() if own == inode), None)

    def keep(self, inodes: set[int]) -> None:
        """Close all others, since a deleted file takes up its space for as long as it is open."""
        for identity in [identity for identity in self._open if identity[1] not in inodes]:
            os.close(self._open.pop(identity))


class _Positioned(io.RawIOBase):
    """A reader with a position of its own in a shared descriptor."""

    def __init__(self, file: "File") -> None:
        self._file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        data = self._file.stored_at(self.position, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class File:
    """`path` is absolute, and `name` is as the user would write it."""

    def __init__(self, path: str, name: str, status: os.stat_result, opened: Descriptors) -> None:
        self.path, self.name, self.status, self._opened = path, name, status, opened
        self.identity: Identity = status.st_dev, status.st_ino
        self.seen = time.time_ns()
        self._pieces: Generator[bytes, None, None] | None = None
        self._kept, self._kept_at = b"", 0

    @classmethod
    def at(cls, path: str, name: str, opened: Descriptors) -> "File | None":
        """None unless there is a regular file."""
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        return cls(path, name, status, opened) if stat.S_ISREG(status.st_mode) else None

    @property
    def age(self) -> float:
        """Seconds since it was last written or renamed."""
        return abs(time.time_ns() - self.status.st_ctime_ns) / 1e9

    @property
    def descriptor(self) -> int:
        return self._opened.get(self.path, self.identity)

    def check_unwritten(self) -> None:
        now = os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns):
            raise Changed

    def stored_at(self, offset: int, size: int) -> bytes:
        size = max(min(size, self.status.st_size - offset), 0)
        data = os.pread(self.descriptor, size, offset) if size else b""
        if len(data) < size:
            self.check_unwritten()
        return data

    @cached_property
    def packed(self) -> bool:
        return is_packed(self.stored_at(0, 16))

    @cached_property
    def padding(self) -> int:
        """How many zero bytes come first, all of which are passed over.

        They are left by truncating a log whose writer does not append, but keeps its offset.
        """
        if self.stored_at(0, len(_ZEROS)) != _ZEROS:
            return 0
        offset = 0
        with suppress(OSError):
            offset = os.lseek(self.descriptor, 0, os.SEEK_DATA)
        while (data := self.stored_at(offset, 1 << 16)) and not data.lstrip(b"\0"):
            offset += len(data)
        return min(offset + len(data) - len(data.lstrip(b"\0")), self.status.st_size)

    @cached_property
    def head(self) -> bytes:
        try:
            return self.read_at(0, PROBE_BYTES)
        finally:
            self.release()

    @cached_property
    def members(self) -> list[tuple[str, int]]:
        """The name and unpacked size of what it holds. Raises if it is cut short."""
        if not self.packed:
            return [(self.name, self.status.st_size - self.padding)]
        return [(each.inner_name, sum(map(len, _pieces(each)))) for each in self.contents()]

    @property
    def size(self) -> int:
        return sum(size for _, size in self.members)

    def contents(self) -> Iterator[Content]:
        # By its descriptor, since the path may lead elsewhere by now.
        stream = io.BufferedReader(_Positioned(self))
        return contents(self.name, self.name, stream, f"/dev/fd/{self.descriptor}")

    def read_at(self, offset: int, size: int) -> bytes:
        """In a packed file, going back further than the last read means unpacking anew."""
        if not self.packed:
            return self.stored_at(self.padding + offset, size)
        if self._pieces is None or offset < self._kept_at:
            self.release()
            self._pieces = (piece for each in self.contents() for piece in _pieces(each))
        parts, end = [self._kept[offset - self._kept_at :]], self._kept_at + len(self._kept)
        while end < offset + size and (piece := next(self._pieces, b"")):
            parts.append(piece[max(offset - end, 0) :])
            end += len(piece)
        self._kept = b"".join(parts)
        self._kept_at = end - len(self._kept)
        return self._kept[:size]

    def release(self) -> None:
        """Free what unpacking holds."""
        if self._pieces is not None:
            self._pieces.close()
        self._pieces, self._kept, self._kept_at = None, b"", 0

    def crc(self, size: int) -> int | None:
        """That of the first `size` bytes, or None if there are fewer."""
        crc = 0
        for offset in range(0, size, limits.MIB):
            wanted = min(limits.MIB, size - offset)
            if len(data := self.read_at(offset, wanted)) < wanted:
                return None
            crc = zlib.crc32(data, crc)
        return crc


def _pieces(content: Content) -> Iterator[bytes]:
    is_padding = content.head.startswith(_ZEROS)
    while piece := content.stream.read(1 << 18):
        if piece := piece.lstrip(b"\0") if is_padding else piece:
            is_padding = False
            yield piece
