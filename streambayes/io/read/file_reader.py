"""Reads one file, remote file, table, frame or pipe as chunks."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from streambayes.io.read.chunks import Chunk, chunk_batches
from streambayes.io.read.containers import HEAD_BYTES, Content, is_packed, unpack_contents
from streambayes.io.read.contents import complete_batch, read_contents
from streambayes.io.read.files import display_name, name_in_errors, open_input
from streambayes.io.read.frames import Frame
from streambayes.io.read.options import ReadRequest
from streambayes.io.read.projection import find_nested_fields
from streambayes.io.storage.objects import RemoteFile
from streambayes.io.storage.urls import is_web, strip_query
from streambayes.io.tables.table import Table


def read_file(
    file: str, size: int | None, request: ReadRequest, stop: threading.Event | None = None
) -> Generator[Chunk, None, None]:
    """Read one file or table or, if it has no size, one pipe.

    Setting `stop` raises ReadCancelled in a pipe.
    """
    if isinstance(file, Table):
        from streambayes.io.tables.scan import read_table

        yield from read_table(file, request)
        return
    if isinstance(file, Frame):
        yield from _read_frame(file, request)
        return
    with name_in_errors(display_name(file)), open_input(file, size, stop) as raw:
        yield from read_opened(file, size, raw, request)


def _read_frame(frame: Frame, request: ReadRequest) -> Iterator[Chunk]:
    name, nested = str(frame), list[str]()
    if request.projection.absent(frame.names):
        # A name that is no column may be a field of a struct.
        nested = list(find_nested_fields(next(frame.read_columns(range(len(frame.names)))).schema))
    with name_in_errors(name):
        indices = replace(request, source=name).select_indices(frame.names, nested)
    for chunk in chunk_batches(name, frame.read_columns(indices), frame.rows):
        yield replace(chunk, batch=complete_batch(chunk.batch, {}, request))


def read_opened(
    file: str, size: int | None, raw: Any, request: ReadRequest
) -> Generator[Chunk, None, None]:
    """Read a file or a pipe from the stream that `open_input` has given for it."""
    for chunk, content in read_contents(file, unpack_file(file, size, raw), request):
        is_seekable = content.path is not None or isinstance(content, _RemoteContent)
        if size and (chunk.progress is None or not is_seekable):
            chunk = replace(chunk, progress=min(raw.tell() / size, 1))
        yield chunk


@dataclass(frozen=True)
class _RemoteContent(Content):
    """A remote file that is not packed, and so needs no copy to be read out of order."""

    file: RemoteFile = field(kw_only=True)

    @contextmanager
    def random_access(self) -> Iterator[pa.NativeFile]:
        yield pa.PythonFile(self.file, mode="r")


def unpack_file(file: str, size: int | None, raw: Any) -> Iterator[Content]:
    """Yield the contents of the stream that `open_input` has given for a file."""
    name = display_name(file)
    if not isinstance(raw, RemoteFile):
        yield from unpack_contents(name, file, raw, None if size is None else file)
        return
    is_plain = not is_packed(raw.read(HEAD_BYTES))
    raw.seek(0)
    for content in unpack_contents(name, strip_query(name) if is_web(name) else name, raw, None):
        yield _RemoteContent(**vars(content), file=raw) if is_plain else content
