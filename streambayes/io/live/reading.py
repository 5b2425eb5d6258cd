"""The rows of a file that its mark does not cover."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from streambayes.io.arrays import as_text
from streambayes.io.chunks import Chunk, no_rows, part, split
from streambayes.io.containers import HEAD_BYTES
from streambayes.io.formats.lines import Lines
from streambayes.io.live.disk import MOST_OPEN, Changed, File
from streambayes.io.live.headers import Headers
from streambayes.io.live.marks import PROBE_BYTES, FileMark, digest
from streambayes.io.live.tailing import Tail
from streambayes.io.options import ReadOptions, Request
from streambayes.io.paths import partitions
from streambayes.io.sources import TYPED_READERS, complete, read_contents, recognise


class Reader:
    """Text goes on from a byte offset. Other formats are read anew, less their first rows."""

    def __init__(self, request: Request, fields: list[str], headers: Headers) -> None:
        self._request, self._fields, self._headers = request, fields, headers
        self._parsers: OrderedDict[str, tuple[FileMark, Lines]] = OrderedDict()

    def chunks(
        self, key: str, file: File, mark: FileMark, *, final: bool, overdue: bool
    ) -> Iterator[tuple[Chunk, FileMark]]:
        """Each chunk's progress is within the file. The marks are `done` at its end."""
        try:
            if (format := text_format(file, self._request.options)) is None:
                yield from self._whole(file, mark)
            else:
                yield from self._text(key, file, mark, format, final or file.packed, overdue)
        finally:
            file.release()

    def _text(
        self, key: str, file: File, mark: FileMark, format: str, final: bool, overdue: bool
    ) -> Iterator[tuple[Chunk, FileMark]]:
        ((inner_name, size),) = file.members
        constants = partitions(file.name) | partitions(inner_name)
        request = replace(self._request, partitions=list(constants), source=file.name)
        if mark.rows == 1 and mark.unfinished and not mark.start and size > mark.size:
            # Half of a first row is all that was read, and without it a header may not show.
            mark = FileMark(mark.path, mark.origin, mark.since).stamped(file.status, file.seen)
        left, lines = self._parsers.pop(key, (mark, None))
        if lines is not None and (left.path, left.size, left.crc) == (
            mark.path,
            mark.size,
            mark.crc,
        ):
            tail = Tail(file, mark, lines, request.options.encoding)
        else:
            memory = mark.reader or ({"fields": self._fields} if request.lenient else {})
            if not mark.size and format != "jsonl":
                memory = self._headers.inherited(mark.origin, file.head) or memory
            lines = Lines(file.name, inner_name, format, request, memory)
            tail = Tail(file, mark, lines, request.options.encoding)
            tail.recall()

        def kept() -> FileMark:
            # A header alone is read again with the first row, in case the file is another by then.
            return replace(tail.mark if tail.mark.rows else mark, done=tail.mark.size == size)

        for chunk in tail.chunks(final=final, overdue=overdue):
            self._fields = tail.mark.reader.get("fields") or self._fields
            self._headers.note(tail.mark)
            batch = complete(chunk.batch, constants, request)
            chunk = replace(chunk, batch=batch, progress=tail.mark.size / size)
            yield chunk, kept()
        yield nothing(file.name), kept()
        if tail.mark.rows and not tail.mark.unfinished:
            self._parsers[key] = tail.mark, lines
            if len(self._parsers) > MOST_OPEN:
                self._parsers.popitem(last=False)

    def _whole(self, file: File, mark: FileMark) -> Iterator[tuple[Chunk, FileMark]]:
        passed, described = mark.rows, False
        with closing(read_contents(file.name, file.contents(), self._request)) as chunks:
            for chunk in (each for whole, _ in chunks for each in split(whole)):
                if not described:
                    # Only now, so that a file still being written fails before it is hashed.
                    mark = replace(covering(file, mark), first_row=first_row(file, self._request))
                    described = True
                count = len(chunk.batch) + len(chunk.broken)
                dropped, passed = min(passed, count), max(passed - count, 0)
                if dropped < count or not mark.rows:
                    file.check_unwritten()
                    mark = replace(mark, rows=mark.rows + count - dropped)
                    yield _without_first(chunk, dropped), mark
        yield nothing(file.name), replace(mark, done=True)


def nothing(source: str) -> Chunk:
    return Chunk(source, no_rows())


def text_format(file: File, options: ReadOptions) -> str | None:
    """None unless the file holds one text."""
    if len(file.members) != 1:
        return None
    name = options.format or recognise(file.head[:HEAD_BYTES], file.members[0][0])
    return None if name in TYPED_READERS else name


def covering(file: File, mark: FileMark) -> FileMark:
    """The mark with the digests of all of the file."""
    size, crc = file.size, file.crc(file.size)
    if crc is None:
        raise Changed
    tail = digest(file.read_at(max(size - PROBE_BYTES, 0), PROBE_BYTES))
    return replace(mark, size=size, crc=crc, head=digest(file.head), tail=tail)


def first_row(file: File, request: Request) -> str:
    """A digest of all its cells, which outlasts a new export as the bytes of Parquet do not."""
    with closing(read_contents(file.name, file.contents(), replace(request, whole_rows=True))) as c:
        for chunk, _ in c:
            if len(chunk.batch):
                cells = chunk.batch.columns if chunk.lines is None else [chunk.lines]
                return digest(ascii([as_text(column[:1]).to_pylist() for column in cells]).encode())
    return ""


def _without_first(chunk: Chunk, count: int) -> Chunk:
    """Broken rows count among the first."""
    if not count:
        return chunk
    sound = chunk.row_numbers(np.arange(len(chunk.batch)))
    first = np.sort(np.concatenate([sound, [row.row for row in chunk.broken]]))[count]
    start = int(sound.searchsorted(first))
    kept = part(chunk, start, len(sound)) if start < len(sound) else nothing(chunk.source)
    return replace(kept, broken=[row for row in chunk.broken if row.row >= first])
