"""Reads files, folders, globs, URLs, tables and standard input as chunks of rows, in any format.

`read` is the entry point, and each file takes these steps:

    expand_paths -> open_input -> unpack_contents -> detect_format -> the format's reader
                 -> complete_batch

A Delta or Iceberg table goes to `streambayes.io.tables` instead, and a `Frame` is in memory.
To add a format, see `streambayes.io.read.formats`.
"""

import io
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from itertools import islice

from streambayes.errors import DataError, StreambayesError, TruncatedError
from streambayes.io.read.chunks import Chunk, split_chunk
from streambayes.io.read.containers import HEAD_BYTES, Content
from streambayes.io.read.contents import detect_format, read_contents
from streambayes.io.read.file_reader import read_file, unpack_file
from streambayes.io.read.files import display_name, file_size, name_in_errors, open_input
from streambayes.io.read.frames import Frame
from streambayes.io.read.options import ReadOptions, ReadRequest
from streambayes.io.read.paths import expand_paths, list_files
from streambayes.io.read.small_files import read_small_files
from streambayes.io.tables.table import Table

__all__ = ["ReadOptions", "read"]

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
    r"""Read the rows of files, globs, folders and standard input, in order.

    A column that some file lacks is null there. A source with columns but no rows gives one empty
    chunk, and one with neither gives none.

    Args:
        paths: Files, globs, folders and Delta or Iceberg tables, on a disk or at a URL with s3://,
            gs:// or https://, or "-" for standard input.
        columns: A function that picks the columns to read from the names that a source has, or
            raises UsageError. Pass `engine.columns` for an engine's, or `list` for all.
        options: The format, delimiter, encoding and so on, where they are not to be detected.
        whole_rows: Whether to keep all of each row, so that it can be recorded if it is rejected.
        dictionary: The names of the key columns. Parquet may give them dictionary-encoded, and
            JSON keeps their numbers as they are written.
        every_field: Whether to read all the fields of JSON, whatever `columns` picks.
        all_input: Whether these paths are the whole input, and not the continuation of an earlier
            one. If so, a column that no file has is an error.

    Yields:
        Chunks. Each has a `batch` of rows, and in `broken` the rows that could not be parsed.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "delays.csv").write_text("carrier,delay\nUA,12\n")
        ...     [chunk.batch.to_pylist() for chunk in read([folder], list)]
        [[{'carrier': 'UA', 'delay': '12'}]]
    """
    try:
        files = expand_paths(paths)
        sizes = [file_size(file) for file in files]
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}.") from None
    total = None if None in sizes else sum(size or 0 for size in sizes)
    done, empty = 0.0, True
    request = ReadRequest(columns, options, whole_rows, dictionary, every_field=every_field)
    survey = SchemaSurvey(lambda: files, request, all_input=all_input and total is not None)
    request = replace(request, siblings=survey)
    with closing(read_small_files(files, sizes, request)) as small_files:
        for file, size, ready in zip(files, sizes, small_files, strict=True):
            with nullcontext(ready) if ready else closing(read_file(file, size, request)) as chunks:
                for chunk in chunks:
                    read_bytes = done + (chunk.progress or 0) * (size or 0)
                    progress = read_bytes / total if total else None
                    yield from split_chunk(replace(chunk, progress=progress))
                    empty = False
            done += size or 0
    with name_in_errors(", ".join(display_name(os.fspath(path)) for path in paths)):
        if empty:
            raise TruncatedError("it is empty, without even a header.")
        if all_input:
            request.projection.require_seen()


def read_message(name: str, data: bytes, request: ReadRequest) -> Iterator[Chunk]:
    """Read a message that is in memory, as a file would be read.

    It is never decompressed, so that a small message cannot ask for much memory.

    >>> request = ReadRequest(list, ReadOptions())
    >>> [c.batch.to_pylist() for c in read_message("a message", b'{"k": "a", "x": 2}', request)]
    [[{'k': 'a', 'x': '2'}]]
    """
    stream = io.BufferedReader(io.BytesIO(data))
    content = Content(name, "", data[:HEAD_BYTES], stream, None, is_message=True)
    for chunk, _ in read_contents("", iter([content]), request):
        yield from split_chunk(chunk)


class SchemaSurvey:
    """Looks in an input's other files for a column that one file lacks.

    This makes the result independent of the order of the files, which `files` lists. If they are
    `all_input`, a column that none of them has is an error at once.
    """

    def __init__(
        self, files: Callable[[], Sequence[str]], request: ReadRequest, *, all_input: bool
    ) -> None:
        self._files, self._all_input = files, all_input
        self._request, self._projection = replace(request, whole_rows=False), request.projection
        self._surveyed: set[str] = set()

    def tolerates(self, source: str, names: Sequence[str]) -> bool:
        """Whether a table that lacks some needed columns is read, with nulls for them.

        One that shares no column with the other files is not, since it may just have no header.
        """
        projection = self._projection
        self._survey()
        is_sibling = not projection.unseen and projection.is_related(names)
        if not is_sibling and (self._all_input or not projection.satisfies_any(names)):
            # The error must not name a column that another file has.
            if next(iter(projection.absent(names)), None) not in projection.unseen:
                projection.require_seen()
            return False
        projection.report_absent(source, names)
        return True

    def require_seen(self) -> None:
        if self._all_input:
            self._survey()
            self._projection.require_seen()

    def _survey(self) -> None:
        """Show each file's columns to the projection, until it has seen all that it needs."""
        for file in self._files() if self._projection.unseen else ():
            if file not in self._surveyed:
                self._surveyed.add(file)
                with closing(read_headers(file, self._request, search_json=True)) as steps:
                    if any(not self._projection.unseen for _ in steps):
                        return


def with_survey(paths: Sequence[str], request: ReadRequest, *, all_input: bool) -> ReadRequest:
    """Return the request with a `SchemaSurvey` of paths whose files may come and go."""

    def files() -> list[str]:
        return [file for path in paths for file in list_files(path, lambda _: None)]

    return replace(request, siblings=SchemaSurvey(files, request, all_input=all_input))


def read_headers(
    file: str, request: ReadRequest, *, search_json: bool
) -> Generator[list[str], None, None]:
    """Yield the column names of each table in a file and, if asked, of each block of its JSON.

    A pipe gives nothing, and nor does a damaged file, which is reported when its turn comes.
    """
    request = replace(request, siblings=_TolerateAll(), lenient=False)
    with suppress(StreambayesError, OSError), name_in_errors(file):
        if (size := file_size(file)) is None:
            return
        if isinstance(file, Table | Frame):
            with closing(read_file(file, size, request)) as chunks:
                yield next(chunks).batch.schema.names
            return
        with open_input(file, size, None) as raw:
            for content in unpack_file(file, size, raw):
                format = request.options.format or detect_format(content.head, content.inner_name)
                max_chunks = 1 if format not in ("jsonl", "logfmt") else None if search_json else 0
                with closing(read_contents(file, iter([content]), request)) as chunks:
                    for chunk, _ in islice(chunks, max_chunks):
                        yield chunk.batch.schema.names


class _TolerateAll:
    """The `SiblingFiles` that accepts every table, for use while the files are surveyed."""

    def tolerates(self, source: str, names: Sequence[str]) -> bool:
        return True

    def require_seen(self) -> None:
        pass
