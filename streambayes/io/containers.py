"""The bytes inside a file: through compression and zip archives, from a disk or a pipe."""

import io
import lzma
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePath, PurePosixPath
from typing import Any

import pyarrow as pa

from streambayes.errors import DataError, LimitError
from streambayes.io import limits
from streambayes.io.paths import is_data
from streambayes.io.pipes import Pipe
from streambayes.io.table_logs import require_no_log

_CODECS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9]1AY&SY",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".lz4", ".xz")


_Readable = Any
"""A stream with `read` and `read1`. The types of `zipfile` and `sys.stdin` omit the second."""

HEAD_BYTES = 512


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, for a pipe cannot be rewound."""

    def __init__(self, head: bytes, rest: _Readable) -> None:
        self._head, self._rest = head, rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = len(buffer)
        # `read` would wait for a pipe to fill the buffer.
        data, self._head = self._head[:size] or self._rest.read1(size), self._head[size:]
        buffer[: len(data)] = data
        return len(data)


@dataclass(frozen=True)
class Content:
    """One file's bytes. `name` is for messages, and `inner_name` has the format's extension."""

    name: str
    inner_name: str
    head: bytes
    stream: _Readable
    path: str | None
    is_message: bool = False
    """Whether it came with its length, and so cannot have been cut short on the way."""

    @contextmanager
    def random_access(self) -> Iterator[pa.NativeFile]:
        """The bytes as a file that can seek: itself, or else a temporary copy."""
        if self.path is not None:
            # Not mapped, since pages once touched would count as memory to the end of the run.
            with pa.OSFile(os.fsencode(self.path)) as file:
                yield file
            return
        import tempfile

        with tempfile.TemporaryFile() as copy:
            while data := self.stream.read(limits.MIB):
                if copy.tell() + len(data) > limits.SPOOL_BYTES:
                    raise LimitError(
                        f"this format is read from its end, and at most {limits.SPOOL_BYTES >> 30}"
                        " GiB is copied from a pipe or an archive. Save it as a plain file first."
                    )
                copy.write(data)
            copy.seek(0)
            yield pa.PythonFile(copy, mode="r")


def is_packed(head: bytes) -> bool:
    return head.startswith(_ZIP) or any(re.match(magic, head) for magic in _CODECS.values())


def contents(
    name: str, inner_name: str, stream: _Readable, path: str | None, depth: int = 0
) -> Iterator[Content]:
    """The files in a stream, known by their first bytes. `path` is where a disk holds it as is."""
    if depth > limits.ARCHIVE_NESTING:
        raise LimitError(f"it is packed more than {limits.ARCHIVE_NESTING} layers deep.")
    if isinstance(stream, Pipe):
        head = stream.head(HEAD_BYTES)
        content = Content(name, inner_name, head, stream, path)
    else:
        head = stream.read(HEAD_BYTES)
        content = Content(name, inner_name, head, io.BufferedReader(_Rejoined(head, stream)), path)
    codec = next((codec for codec, magic in _CODECS.items() if re.match(magic, head)), None)
    if codec is not None:
        if PurePath(inner_name).suffix.lower() in _SUFFIXES:
            inner_name = PurePath(inner_name).stem
        with _decompressed(content.stream, codec) as unpacked:
            yield from contents(name, inner_name, unpacked, None, depth + 1)
    elif head.startswith(_ZIP):
        yield from _members(content, depth)
    else:
        yield content


def _decompressed(stream: _Readable, codec: str) -> _Readable:
    # Arrow has no codec for xz.
    return lzma.LZMAFile(stream) if codec == "xz" else pa.CompressedInputStream(stream, codec)


def _members(content: Content, depth: int) -> Iterator[Content]:
    import zipfile

    with content.random_access() as file:
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError) as error:
            raise DataError(f"the zip archive is cut short or damaged ({error}).") from None
        if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
            raise DataError("it is a spreadsheet or another office document. Save it as CSV.")
        require_no_log(archive.namelist())
        members = [
            member
            for member in sorted(archive.infolist(), key=lambda member: member.filename)
            if not member.is_dir() and all(map(is_data, PurePosixPath(member.filename).parts))
        ]
        for member in members:
            name = content.name if len(members) == 1 else f"{content.name}/{member.filename}"
            if member.flag_bits & 1:
                raise DataError(f"{member.filename} needs a password. Unpack it first.")
            try:
                stream = archive.open(member)
            except NotImplementedError as error:
                raise DataError(f"cannot unpack {member.filename} ({error}).") from None
            with stream:
                yield from contents(name, member.filename, stream, None, depth + 1)
