"""Opens a file, a remote file or a pipe as a stream of bytes, and names it in errors."""

import io
import lzma
import os
import stat
import sys
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from streambayes.errors import DataError, StreambayesError, TruncatedError
from streambayes.io.read.frames import Frame
from streambayes.io.read.pipes import Pipe
from streambayes.io.storage.objects import RemoteObject
from streambayes.io.storage.urls import redact
from streambayes.io.tables.table import Table


@contextmanager
def open_input(file: str, size: int | None, stop: threading.Event | None) -> Iterator[Any]:
    """Open a file, a remote file, a named pipe or standard input as a stream of bytes."""
    if isinstance(file, RemoteObject):
        with file.open() as remote:
            yield remote
    elif file == "-":
        try:
            pipe = Pipe(sys.stdin.fileno(), stop)
        except io.UnsupportedOperation:
            yield sys.stdin.buffer
        else:
            yield pipe
    elif size is None:
        # Without the flag, opening a named pipe would wait for its writer, and not for `stop`.
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as named:
            yield Pipe(named.fileno(), stop)
    else:
        with open(file, "rb") as raw:  # noqa: PTH123
            yield raw


def file_size(file: str) -> int | None:
    """Return a file's size in bytes, or None for a pipe.

    A table's size is known only once its log is read, so here it counts as one byte. A frame
    counts as a byte for each row.
    """
    if isinstance(file, Frame):
        return file.rows or 1
    if isinstance(file, RemoteObject | Table):
        return file.size if isinstance(file, RemoteObject) else 1
    if file == "-":
        return None
    status = os.stat(file)  # noqa: PTH116
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def display_name(file: str) -> str:
    """Return what messages call a file. It holds no credential."""
    if isinstance(file, RemoteObject | Table | Frame):
        return str(file)
    return "standard input" if file == "-" else redact(file)


@contextmanager
def name_in_errors(name: str) -> Iterator[None]:
    """Turn whatever goes wrong in reading into an error that names the file."""
    try:
        yield
    except StreambayesError as error:
        # A member of an archive has been named already, by the archive's name and its own.
        if str(error).startswith((f"{name}: ", f"{name}/")):
            raise
        raise type(error)(f"{name}: {error}") from None
    except MemoryError:
        raise DataError(f"{name}: it asks for more memory than there is.") from None
    except Exception as error:
        from zipfile import BadZipFile

        if isinstance(error, OSError) and error.errno:
            raise DataError(f"{name}: {os.strerror(error.errno)}.") from None
        unpacking = (BadZipFile, zlib.error, lzma.LZMAError)
        if not isinstance(error, (pa.ArrowException, OSError, EOFError, UnicodeError, *unpacking)):
            raise
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise TruncatedError(f"{name}: it is cut short or damaged ({cause}).") from None
