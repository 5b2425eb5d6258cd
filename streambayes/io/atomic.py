"""A file that is written whole or not at all."""

import errno
import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from streambayes.errors import StreambayesError, UsageError


def is_device(path: str) -> bool:
    """Whether the path is a pipe, a device or an open descriptor, none of which can be replaced."""
    if path.startswith(("/dev/fd/", "/proc/self/fd/")) or path in ("/dev/stdout", "/dev/stderr"):
        return True
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH110, PTH112, PTH113


@contextmanager
def write_errors(name: str) -> Iterator[None]:
    """Name the output in a failure to write it. A closed pipe is for the caller to judge."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreambayesError(f"Cannot write {name}: {error.strerror or error}.") from None


@contextmanager
def open_atomic(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` when the block ends without an exception."""
    # Resolved, so that a link stays a link and the file it points to is replaced.
    target = Path(os.path.realpath(path))
    draft = None if is_device(path) else _draft_of(target)
    file = _create(path, target, draft)
    try:
        yield file
        with write_errors(path):
            file.flush()
            if draft is not None:
                sync(file.fileno())
                file.close()
                draft.replace(target)
                sync_folder(target.parent)
    finally:
        # Closing flushes, which fails again where writing has failed.
        with suppress(OSError):
            file.close()
        if draft is not None:
            draft.unlink(missing_ok=True)


def require_writable(path: str) -> None:
    """Fail now, if at all, for a file that will be written much later."""
    if not is_device(path):
        target = Path(os.path.realpath(path))
        _create(path, target, draft := _draft_of(target)).close()
        draft.unlink()


def _draft_of(target: Path) -> Path:
    return target.with_name(f".streambayes-{os.urandom(6).hex()}.tmp")


def _create(path: str, target: Path, draft: Path | None) -> BinaryIO:
    try:
        if draft is None:
            return Path(path).open("ab")
        if target.is_dir():
            raise UsageError(f"Cannot write {path}: it is a folder.")
        if not target.parent.is_dir():
            raise UsageError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
        if target.exists() and not os.access(target, os.W_OK):
            raise UsageError(f"Cannot write {path}: it is read-only.")
        file = draft.open("xb")
        # There may be no earlier file, or a file system without permissions.
        with suppress(OSError):
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    return file


def sync(descriptor: int) -> None:
    """Return when a file's data would outlast a power cut.

    On macOS `fsync` leaves them in the drive's cache, and `F_FULLFSYNC` does not. Some of its file
    systems, such as network ones, offer only the first.
    """
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                raise
        else:
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    # The new name lasts through a power cut only then, but not every system allows it.
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
