"""A message in memory, read as a file would be."""

import io
from collections.abc import Callable, Iterator, Sequence

from streambayes.errors import DataError
from streambayes.io.chunks import Chunk, split
from streambayes.io.containers import HEAD_BYTES, Content, is_packed
from streambayes.io.options import ReadOptions, Request
from streambayes.io.sources import TYPED_READERS, naming, read_contents, recognise


def in_bytes(
    name: str,
    data: bytes,
    columns: Callable[[Sequence[str]], list[str]],
    options: ReadOptions,
    *,
    dictionary: Sequence[str] = (),
) -> list[Chunk]:
    """The rows of uncompressed CSV or JSON lines, kept whole. `dictionary` names the keys.

    >>> (chunk,) = in_bytes("a message", b'{"k": "a", "x": 2}', list, ReadOptions())
    >>> chunk.batch.to_pylist()
    [{'k': 'a', 'x': '2'}]
    """
    head = data[:HEAD_BYTES]
    with naming(name):
        if is_packed(head) or (options.format or recognise(head, "")) in TYPED_READERS:
            raise DataError("it is not plain CSV or JSON lines. Send it as text, uncompressed.")
    return list(read_message(name, data, Request(columns, options, True, dictionary, ())))


def read_message(name: str, data: bytes, request: Request) -> Iterator[Chunk]:
    """Never unpacks, so that a small message cannot ask for much memory."""
    stream = io.BufferedReader(io.BytesIO(data))
    content = Content(name, "", data[:HEAD_BYTES], stream, None, is_message=True)
    for chunk, _ in read_contents("", iter([content]), request):
        yield from split(chunk)
