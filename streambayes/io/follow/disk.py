"""Access to the bytes of files that may be renamed, truncated or deleted while they are read."""

import errno
import io
import os
import stat
import threading
import time
import zlib
from collections import OrderedDict
from collections.abc import Container, Generator, Iterator
from contextlib import closing, suppress
from functools import cached_property

from streambayes.io import limits
from streambayes.io.read.containers import Content, is_packed, unpack_contents
from streambayes.io.read.pipes import ReadCancelled

MAX_OPEN_FILES = 64
PROBE_BYTES = 4096
"""How many bytes at the start and at the end of the part that was read are compared at each scan.
"""
_RACY_NANOSECONDS = 50_000_000
"""A file changed this recently could change again and keep its times, which move in ticks."""
_ZEROS = bytes(4)
"""No text begins with this many zero bytes, even in UTF-32."""
FileId = tuple[int, int]
"""A file's device and inode."""
Signature = tuple[FileId, int, int]
"""A file's id, size and ctime, which change whenever it is written, renamed or replaced."""


class FileChangedError(Exception):
    """A file was replaced or truncated since it was scanned, so it must be scanned again."""


class DescriptorCache:
    """Keeps the files that were read last open, so they can be finished wherever they are moved."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        """Once this is set, any read raises ReadCancelled."""
        self._open: OrderedDict[FileId, int] = OrderedDict()

    def get(self, path: str, identity: FileId) -> int:
        """Return a descriptor of this file, or raise FileChangedError if it has left the path."""
        # Every read comes by here, so even the checksum of a huge file can be broken off.
        if self.stop.is_set():
            raise ReadCancelled
        if identity not in self._open:
            try:
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            except FileNotFoundError:
                raise FileChangedError from None
            status = os.fstat(descriptor)
            if (status.st_dev, status.st_ino) != identity:
                os.close(descriptor)
                raise FileChangedError
            self._open[identity] = descriptor
            if len(self._open) > MAX_OPEN_FILES:
                os.close(self._open.popitem(last=False)[1])
        self._open.move_to_end(identity)
        return self._open[identity]

    def status(self, inode: int) -> os.stat_result | None:
        """Return the current status of the open file with this inode, if there is one."""
        return next((os.fstat(fd) for (_, own), fd in self._open.items() if own == inode), None)

    def close(self, *, keep: Container[int] = ()) -> None:
        """Close all files but the inodes to `keep`. A deleted file takes up space while open."""
        for identity in [identity for identity in self._open if identity[1] not in keep]:
            os.close(self._open.pop(identity))


class _PositionalReader(io.RawIOBase):
    """A stream over a shared descriptor, with a position of its own."""

    def __init__(self, file: "DiskFile") -> None:
        self._file, self.position = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        data = self._file.read_raw(self.position, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class DiskFile:
    """A regular file as it was at one scan, whose unpacked bytes can be read at any offset.

    `path` is absolute, and `name` is as the user would write it. `seen` is the time of the scan.
    """

    def __init__(
        self, path: str, name: str, status: os.stat_result, cache: DescriptorCache
    ) -> None:
        self.path, self.name, self.status, self._cache = path, name, status, cache
        self.identity: FileId = status.st_dev, status.st_ino
        self.seen = time.time_ns()
        self._blocks: Generator[bytes, None, None] | None = None
        self._buffer, self._buffer_offset = b"", 0

    @classmethod
    def at(cls, path: str, name: str, cache: DescriptorCache) -> "DiskFile | None":
        """Return the file at a path, or None if no regular file is there."""
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        return cls(path, name, status, cache) if stat.S_ISREG(status.st_mode) else None

    @property
    def age(self) -> float:
        """Seconds since it was last written or renamed."""
        return abs(time.time_ns() - self.status.st_ctime_ns) / 1e9

    @property
    def is_racy(self) -> bool:
        """Whether the file could have changed since the scan without its times changing."""
        return abs(self.seen - self.status.st_ctime_ns) < _RACY_NANOSECONDS

    @property
    def signature(self) -> Signature:
        return self.identity, self.status.st_size, self.status.st_ctime_ns

    @property
    def descriptor(self) -> int:
        return self._cache.get(self.path, self.identity)

    def require_unwritten(self) -> None:
        """Raise FileChangedError if the file has been written to since the scan."""
        now = os.fstat(self.descriptor)
        if (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns):
            raise FileChangedError

    def read_raw(self, offset: int, size: int) -> bytes:
        """Read bytes as they are on disk, up to the size that the file had at the scan."""
        size = max(min(size, self.status.st_size - offset), 0)
        data = os.pread(self.descriptor, size, offset) if size else b""
        if len(data) < size:
            self.require_unwritten()
        return data

    @cached_property
    def is_packed(self) -> bool:
        return is_packed(self.read_raw(0, 16))

    @cached_property
    def padding(self) -> int:
        """The number of zero bytes at the start, which are skipped.

        Truncating a log leaves them, if its writer does not append but keeps its offset.
        """
        if self.read_raw(0, len(_ZEROS)) != _ZEROS:
            return 0
        offset = 0
        with suppress(OSError):
            offset = os.lseek(self.descriptor, 0, os.SEEK_DATA)
        while (data := self.read_raw(offset, 1 << 16)) and not data.lstrip(b"\0"):
            offset += len(data)
        return min(offset + len(data) - len(data.lstrip(b"\0")), self.status.st_size)

    @cached_property
    def head(self) -> bytes:
        """The first `PROBE_BYTES` unpacked bytes."""
        with closing(self):
            return self.read_at(0, PROBE_BYTES)

    @cached_property
    def members(self) -> list[tuple[str, int]]:
        """The name and unpacked size of each file inside. Raises if an archive is cut short."""
        if not self.is_packed:
            return [(self.name, self.status.st_size - self.padding)]
        return [(each.inner_name, sum(map(len, _read_blocks(each)))) for each in self.contents()]

    @property
    def size(self) -> int:
        """The number of unpacked bytes."""
        return sum(size for _, size in self.members)

    def contents(self) -> Iterator[Content]:
        """Open each file inside for a format's reader."""
        # By its descriptor, since the path may lead elsewhere by now.
        stream = io.BufferedReader(_PositionalReader(self))
        return unpack_contents(self.name, self.name, stream, f"/dev/fd/{self.descriptor}")

    def read_at(self, offset: int, size: int) -> bytes:
        """Read unpacked bytes. In a packed file, going back before the last read unpacks anew."""
        if not self.is_packed:
            return self.read_raw(self.padding + offset, size)
        if self._blocks is None or offset < self._buffer_offset:
            self.close()
            self._blocks = (block for each in self.contents() for block in _read_blocks(each))
        parts = [self._buffer[offset - self._buffer_offset :]]
        end = self._buffer_offset + len(self._buffer)
        while end < offset + size and (block := next(self._blocks, b"")):
            parts.append(block[max(offset - end, 0) :])
            end += len(block)
        self._buffer = b"".join(parts)
        self._buffer_offset = end - len(self._buffer)
        return self._buffer[:size]

    def close(self) -> None:
        """Free the decompressor and its buffer. The file can still be read afterwards."""
        if self._blocks is not None:
            self._blocks.close()
        self._blocks, self._buffer, self._buffer_offset = None, b"", 0

    def crc(self, size: int) -> int | None:
        """Return the CRC-32 of the first `size` unpacked bytes, or None if there are fewer."""
        crc = 0
        for offset in range(0, size, limits.MIB):
            wanted = min(limits.MIB, size - offset)
            if len(data := self.read_at(offset, wanted)) < wanted:
                return None
            crc = zlib.crc32(data, crc)
        return crc


def _read_blocks(content: Content) -> Iterator[bytes]:
    """Yield the unpacked bytes, without any zero padding at their start."""
    is_padding = content.head.startswith(_ZEROS)
    while block := content.stream.read(1 << 18):
        if block := block.lstrip(b"\0") if is_padding else block:
            is_padding = False
            yield block
