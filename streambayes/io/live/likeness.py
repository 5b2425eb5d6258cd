"""Whether a file is one that was read before: by content, and by name where that is weak."""

from streambayes.io import limits
from streambayes.io.live.disk import File
from streambayes.io.live.marks import PROBE_BYTES, FileMark, digest
from streambayes.io.live.reading import first_row, text_format
from streambayes.io.live.rotation import may_be_rotation, name_of
from streambayes.io.options import Request
from streambayes.io.paths import partitions

TELLING_BYTES = 1024
"""Shorter files may well be equal by chance, as one-line drops in a folder are."""


def holds(file: File, mark: FileMark, *, watched: bool) -> bool:
    """Whether the file opens with all that was read. One `watched` all along is only probed."""
    if digest(file.head[: mark.size]) != mark.head:
        return False
    status = file.status
    if mark.size <= PROBE_BYTES or mark.is_untouched(status):
        return True
    if mark.is_unwritten(status) and (watched or file.path != mark.path):
        return True
    try:
        has_grown = watched and status.st_ino == mark.inode and status.st_size > mark.stored
        if not (has_grown and mark.size > limits.MIB) and file.crc(mark.size) != mark.crc:
            return False
        return _has_tail(file, mark)
    finally:
        file.release()


def _has_tail(file: File, mark: FileMark) -> bool:
    return digest(file.read_at(mark.size - PROBE_BYTES, PROBE_BYTES)) == mark.tail


def shares_start(file: File, mark: FileMark, request: Request) -> bool:
    """Whether it has the same first row or, if it is long, the same last rows in the same place."""
    try:
        if text_format(file, request.options) is None:
            return bool(mark.first_row) and first_row(file, request) == mark.first_row
        if mark.start and file.crc(mark.start) == mark.start_crc:
            return True
        return mark.size >= 2 * PROBE_BYTES and _has_tail(file, mark)
    finally:
        file.release()


def shares_head(file: File, mark: FileMark) -> bool:
    return mark.size >= PROBE_BYTES and digest(file.head) == mark.head


def may_have_become(mark: FileMark, file: File, *, replaced: bool) -> bool:
    """Whether equal content shows that the file is the mark's, if that is not found elsewhere."""
    status = file.status
    if partitions(file.path) != partitions(mark.path) and status.st_ino != mark.inode:
        return file.status.st_mtime_ns == mark.modified
    if mark.size >= TELLING_BYTES or status.st_mtime_ns == mark.modified:
        return True
    if may_be_rotation(file.path, mark.origin):
        return True
    has_grown = status.st_ino == mark.inode and status.st_size > mark.stored
    return not mark.gone and (replaced or has_grown or is_namesake(file.path, mark.path))


def is_namesake(path: str, other: str) -> bool:
    return name_of(path) == name_of(other) and partitions(path) == partitions(other)
