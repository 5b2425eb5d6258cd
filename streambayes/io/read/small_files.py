"""Reads many small files in groups, on several threads.

Finding a file's layout takes longer than parsing a thousand rows. So text files that begin alike
share one parser, and their lines are parsed in one call. Only the outcome that each file would have
by itself is kept: a file with anything unusual is parsed alone, and one that fails is left unread.
"""

import io
import json
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streambayes.errors import StreambayesError
from streambayes.io import limits
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.containers import HEAD_BYTES, Content, is_packed
from streambayes.io.read.contents import TYPED_READERS, complete_batch, detect_format, read_contents
from streambayes.io.read.file_reader import unpack_file
from streambayes.io.read.files import name_in_errors, open_input
from streambayes.io.read.formats import text as texts
from streambayes.io.read.formats.lines import LineParser, TextParser
from streambayes.io.read.frames import Frame
from streambayes.io.read.options import ReadRequest
from streambayes.io.read.paths import parse_partitions
from streambayes.io.storage.objects import RemoteObject, StorageError
from streambayes.io.tables.table import Table
from streambayes.io.threads import in_order

SMALL_BYTES, _GROUP_BYTES = 2 * limits.MIB, 4 * limits.MIB
"""The largest file that is read in a group, and how much closes a group, as they are stored."""
_UNPACKED_BYTES = 64 * limits.MIB
"""The most that a group may unpack to. Its files past that are left unread."""
_GROUP_FILES = 256
_REMOTE_GROUP_FILES, _REMOTE_THREADS = 8, 16
"""Remote files are mostly waited for, so more of them are under way at once."""
_MAX_PARSERS = 64


class _Likeness(NamedTuple):
    """What files must share to be parsed together."""

    format: str
    header: bytes
    partitions: tuple[str, ...]


class _LoadedFile(NamedTuple):
    """The only content of a `file`, unpacked in memory."""

    file: str
    name: str
    inner_name: str
    data: bytes
    partitions: dict[str, str | None]
    likeness: _Likeness | None


@dataclass(frozen=True)
class _LoadedContent(Content):
    """A content that needs no temporary copy to be read out of order."""

    data: bytes = field(kw_only=True)

    @contextmanager
    def random_access(self) -> Iterator[pa.NativeFile]:
        yield pa.BufferReader(self.data)


class _NoSiblings:
    """The `SiblingFiles` that refuses a table which lacks a column, as that must wait its turn."""

    def tolerates(self, source: str, names: Sequence[str]) -> bool:
        return False

    def require_seen(self) -> None:
        pass


def read_small_files(
    files: Sequence[str], sizes: Sequence[int | None], request: ReadRequest
) -> Generator[list[Chunk] | None, None, None]:
    """Yield each file's chunks, or None for a file that the caller must read.

    The first is always left to the caller, so that a misspelt column is reported from it.
    """
    yield None
    is_remote = any(isinstance(file, RemoteObject) for file in files)
    reader = _GroupReader(replace(request, siblings=_NoSiblings()))
    for is_small, run in groupby(zip(files[1:], sizes[1:], strict=True), lambda f: _is_small(*f)):
        if is_small:
            groups = _group(run, _REMOTE_GROUP_FILES if is_remote else _GROUP_FILES)
            # Threads that open local files would only take turns at Python's lock.
            loaded = in_order(reader.load, groups, _REMOTE_THREADS if is_remote else 1)
            yield from chain.from_iterable(in_order(reader.parse, loaded))
        else:
            yield from (None for _ in run)


def _is_small(file: str, size: int | None) -> bool:
    return 0 < (size or 0) <= SMALL_BYTES and not isinstance(file, Table | Frame)


def _group(files: Iterator[tuple[str, int | None]], most: int) -> Iterator[list[tuple[str, int]]]:
    group, total = [], 0
    for file, size in files:
        group.append((file, size or 0))
        if (total := total + (size or 0)) >= _GROUP_BYTES or len(group) == most:
            yield group
            group, total = [], 0
    if group:
        yield group


class _GroupReader:
    """Reads groups of files. Any thread may call either method."""

    def __init__(self, request: ReadRequest) -> None:
        self._request, self._parsers = request, dict[_Likeness, LineParser]()

    def load(self, group: list[tuple[str, int]]) -> list[_LoadedFile | None]:
        """Return each file's bytes, or None for one that is left unread."""
        loaded, room = [], _UNPACKED_BYTES
        for file, size in group:
            try:
                loaded.append(each := self._load(file, size, room))
                room -= len(each.data) if each else 0
            except StorageError:
                # It has had all its retries, and each further file would wait as long.
                raise
            except StreambayesError:
                loaded.append(None)
        return loaded

    def parse(self, group: list[_LoadedFile | None]) -> list[list[Chunk] | None]:
        """Return each file's chunks, or None for one that is left unread."""
        found: dict[str, list[Chunk] | None] = {}
        room = _UNPACKED_BYTES
        for likeness, run in groupby(filter(None, group), attrgetter("likeness")):
            alike = list(run)
            together = {}
            if likeness and likeness.format == "parquet":
                together = self._read_parquet(alike)
            elif likeness:
                together = self._parse_together(alike, likeness)
            for content in alike:
                if (chunks := together.get(content.file)) is None:
                    chunks = self._parse_alone(content, room)
                    room -= sum(chunk.nbytes for chunk in chunks or ())
                found[content.file] = chunks
        return [found[each.file] if each else None for each in group]

    def _load(self, file: str, size: int, room: int) -> _LoadedFile | None:
        """Unpack a file, unless it holds several files or takes more than `room` bytes."""
        with name_in_errors(file), open_input(file, size, None) as raw:
            name, inner_name, data = file, file, b""
            if not isinstance(file, RemoteObject) and not is_packed(raw.peek(HEAD_BYTES)):
                data = raw.read()
            if not data:
                contents = unpack_file(file, size, raw)
                if (first := next(contents, None)) is None:
                    return None
                name, inner_name, data = first.name, first.inner_name, first.stream.read(room + 1)
                if not 0 < len(data) <= room or any(contents):
                    return None
            partitions = parse_partitions(file) | parse_partitions(inner_name)
            likeness = self._find_likeness(data, inner_name, tuple(partitions))
        return _LoadedFile(file, name, inner_name, data, partitions, likeness)

    def _find_likeness(
        self, data: bytes, name: str, partitions: tuple[str, ...]
    ) -> _Likeness | None:
        options, head = self._request.options, data[:HEAD_BYTES]
        format, header = options.format or detect_format(head, name), b""
        if format in TYPED_READERS:
            return _Likeness(format, header, partitions) if format == "parquet" else None
        is_utf8 = json.detect_encoding(head).startswith("utf-8") and not options.encoding
        if options.skip or self._request.every_field or not is_utf8:
            return None
        if format in ("csv", "tsv"):
            header = data[: data.find(b"\n") + 1]
            has_one_end = header.count(b"\r") <= header.endswith(b"\r\n")
            if not (header and has_one_end and header.count(b'"') % 2 == 0):
                return None
        return _Likeness(format, header, partitions)

    def _parse_alone(self, each: _LoadedFile, room: int) -> list[Chunk] | None:
        head, stream = each.data[:HEAD_BYTES], io.BufferedReader(io.BytesIO(each.data))
        content = _LoadedContent(each.name, each.inner_name, head, stream, None, data=each.data)
        chunks, steps = [], read_contents(each.file, iter([content]), self._request)
        with suppress(StreambayesError), closing(steps):
            for chunk, _ in steps:
                chunks.append(replace(chunk, progress=1))
                if (room := room - chunk.nbytes) < 0:
                    return None
            return chunks
        return None

    def _read_parquet(self, files: list[_LoadedFile]) -> dict[str, list[Chunk]]:
        """Return the chunks of those files that have the first one's schema."""
        from streambayes.io.read.formats.parquet import read_alike

        request, found = replace(self._request, partitions=list(files[0].partitions)), {}
        with suppress(StreambayesError), name_in_errors(files[0].name):
            batches = read_alike([each.data for each in files], request)
            for each, batch in zip(files, batches, strict=False):
                if batch is not None:
                    complete = complete_batch(batch, each.partitions, request)
                    found[each.file] = [Chunk(each.name, complete, progress=1)]
        return found

    def _parse_together(
        self, files: list[_LoadedFile], likeness: _Likeness
    ) -> dict[str, list[Chunk]]:
        """Return the chunks of those files that can be parsed as one text."""
        bodies = [each.data[len(likeness.header) :] for each in files]
        bodies = [body + b"\n" * (body[-1:] not in b"\n") for body in bodies]
        if not texts.is_plain_text(data := b"".join(bodies)):
            return {}
        whole = None
        with suppress(StreambayesError):
            parser = self._parsers.get(likeness) or self._start_parser(files, likeness.format)
            whole = parser.parse_events(data)
        if whole is None:
            return {}
        if len(self._parsers) < _MAX_PARSERS:
            self._parsers[likeness] = parser
        ends = texts.find_byte(data, "\n").searchsorted(np.cumsum([0, *map(len, bodies)]))
        has_nulls, found = any(column.null_count for column in whole.batch.columns), {}
        for each, (start, stop) in zip(files, pairwise(ends.tolist()), strict=True):
            batch = whole.batch.slice(start, stop - start)
            # A field that a file seems to lack may be spelled in another way there.
            if not (has_nulls and any(column.null_count == len(batch) for column in batch.columns)):
                lines = None if whole.lines is None else whole.lines[start:stop]
                batch = complete_batch(batch, each.partitions, self._request)
                found[each.file] = [Chunk(each.name, batch, [], 1, whole.rows, lines)]
        return found

    def _start_parser(self, files: list[_LoadedFile], format: str) -> LineParser:
        """Return a parser that has read the longest of the files."""
        longest = max(files, key=lambda each: len(each.data))
        request = replace(self._request, partitions=list(longest.partitions), source=longest.name)
        lines = TextParser(longest.name, longest.inner_name, format, request, {})
        text = texts.strip_boms(longest.data.decode(errors="surrogateescape"))
        for _ in lines.feed(text + "\n" * (text[-1:] != "\n"), final=True):
            pass
        return lines.parser
