"""From paths to chunks of rows, whatever the format."""

import importlib
import io
import lzma
import os
import re
import stat
import sys
import threading
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from streambayes.errors import DataError, StreambayesError
from streambayes.io.arrays import text_scalar
from streambayes.io.chunks import BrokenRow, Chunk, split
from streambayes.io.containers import Content, contents
from streambayes.io.formats import lines
from streambayes.io.notation import Notation
from streambayes.io.options import ReadOptions, Request, format_of
from streambayes.io.paths import expand, partitions
from streambayes.io.pipes import Pipe

__all__ = ["BrokenRow", "Chunk", "ReadOptions", "read"]

_MAGIC = {"parquet": rb"PAR[1E][\x00-\x08\x15]", "arrow": rb"ARROW1\x00|\xff\xff\xff\xff"}
_FOREIGN = {
    "an old Excel workbook. Save it as CSV": rb"\xd0\xcf\x11\xe0",
    "a tar archive. Unpack it first": rb"(?s).{257}ustar[\x00 ]",
    "a SQLite database. Export the table first": rb"SQLite format 3\x00",
    "an Avro file. Convert it to Parquet": rb"Obj\x01",
}
TYPED_READERS = {"parquet": "parquet", "arrow": "ipc"}
_DEFAULTS = ReadOptions()


def read(
    paths: Sequence[str],
    columns: Callable[[Sequence[str]], list[str]],
    options: ReadOptions = _DEFAULTS,
    *,
    whole_rows: bool = False,
    dictionary: Sequence[str] = (),
    every_field: bool = False,
    all_input: bool = True,
) -> Generator[Chunk, None, None]:
    """The rows of files, globs, folders and standard input ("-"), in order.

    `columns` picks the columns to read from those a source has, or raises UsageError.
    `whole_rows` keeps all of each row, to be set aside if it is rejected. `dictionary` names the
    key columns: Parquet may give them dictionary-encoded, and JSON keeps their numbers as written.
    A source with columns but no rows gives one empty chunk, and one with neither gives none.

    A column that a file lacks is null. One that all lack is an error, if these are `all_input`
    and not the continuation of some. `every_field` reads all of JSON's fields, whatever `columns`.
    """
    from streambayes.io.parts import Parts

    try:
        files = expand(paths)
        sizes = [size_of(file) for file in files]
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}.") from None
    total = None if None in sizes else sum(size or 0 for size in sizes)
    done, empty = 0.0, True
    request = Request(columns, options, whole_rows, dictionary, (), every_field=every_field)
    parts = Parts(lambda: files, request, all_input=all_input and total is not None)
    request = replace(request, parts=parts)
    for file, size in zip(files, sizes, strict=True):
        with closing(read_file(file, size, request)) as chunks:
            for chunk in chunks:
                progress = (done + (chunk.progress or 0) * (size or 0)) / total if total else None
                yield from split(replace(chunk, progress=progress))
                empty = False
        done += size or 0
    with naming(", ".join(name_of(str(path)) for path in paths)):
        if empty:
            raise DataError("it is empty, without even a header.")
        if all_input:
            request.wanted.require_seen()


def size_of(file: str) -> int | None:
    """None for a pipe."""
    if file == "-":
        return None
    status = Path(file).stat()
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def read_file(
    file: str, size: int | None, request: Request, stop: threading.Event | None = None
) -> Generator[Chunk, None, None]:
    """The rows of one file or, without a size, one pipe. `stop` makes a pipe raise Stopped."""
    name = name_of(file)
    with naming(name), opened(file, size, stop) as raw:
        found = contents(name, file, raw, None if size is None else file)
        for chunk, content in read_contents(file, found, request):
            if size and (chunk.progress is None or content.path is None):
                chunk = replace(chunk, progress=min(raw.tell() / size, 1))
            yield chunk


def name_of(file: str) -> str:
    return "standard input" if file == "-" else file


@contextmanager
def opened(file: str, size: int | None, stop: threading.Event | None) -> Iterator[Any]:
    if file == "-":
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
        with Path(file).open("rb") as raw:
            yield raw


def read_contents(
    file: str, found: Iterator[Content], request: Request
) -> Generator[tuple[Chunk, Content], None, None]:
    for content in found:
        constants = partitions(file) | partitions(content.inner_name)
        own = replace(request, partitions=list(constants), source=content.name)
        with naming(content.name), closing(_read_content(content, own)) as chunks:
            for chunk in chunks:
                yield replace(chunk, batch=complete(chunk.batch, constants, request)), content


def _read_content(content: Content, request: Request) -> Generator[Chunk, None, None]:
    if not content.head:
        if format_of(content.inner_name) in _MAGIC:
            raise DataError("it is empty. Its writer may have failed, or may not have finished.")
        return
    name = request.options.format or recognise(content.head, content.inner_name)
    if name in TYPED_READERS:
        reader = importlib.import_module(f"streambayes.io.formats.{TYPED_READERS[name]}")
        yield from reader.read(content, request)
    else:
        yield from lines.read(content, request, name)


def recognise(head: bytes, file_name: str) -> str:
    for name, magic in _MAGIC.items():
        if re.match(magic, head):
            return name
    for what, magic in _FOREIGN.items():
        if re.match(magic, head):
            raise DataError(f"it is {what}.")
    looks_like_json = re.match(rb'(\xef\xbb\xbf)?[\s\[]*\{\s*["}]', head)
    return format_of(file_name) or ("jsonl" if looks_like_json else "csv")


def complete(
    batch: pa.RecordBatch, constants: dict[str, str | None], request: Request
) -> pa.RecordBatch:
    """The batch with the columns that its path gives, nulls for the absent ones, and notation."""
    names = batch.schema.names
    absent = [name for name in constants if name not in names]
    if absent and names:
        needed = request.wanted.with_absent([*names, *absent])
        for name in absent:
            if request.whole_rows or name in needed:
                column = pa.repeat(text_scalar(constants[name]), batch.num_rows)
                batch = batch.append_column(name, column)
    if names:
        batch = request.wanted.padded(request.wanted.unnested(batch))
    if request.options.notation() == Notation():
        return batch
    fields = (
        request.options.notation(Notation.of(field).decimal).attach(field) for field in batch.schema
    )
    schema = pa.schema(fields, batch.schema.metadata)
    return pa.RecordBatch.from_arrays(batch.columns, schema=schema)


@contextmanager
def naming(name: str) -> Iterator[None]:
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
        raise DataError(f"{name}: it is cut short or damaged ({cause}).") from None
