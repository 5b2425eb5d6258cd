"""The formats of results over HTTP: which a request asks for, and how tables are encoded in each.

Each encoder takes a snapshot's blocks and yields the pieces of a reply.
"""

import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

import pyarrow as pa
from starlette.requests import Request

from streambayes.errors import unknown_name
from streambayes.io.write import rendering
from streambayes.server.query.request import Query
from streambayes.server.query.throttle import ReadThrottle
from streambayes.server.transport.http.bodies import ARROW
from streambayes.server.transport.http.responses import HttpError

_PIECE_BYTES = 2**19
_LIGHT_ROWS = 1024
_FEW_ROWS = 64
_PLAIN_TYPES = {pa.float64(), pa.int64(), pa.int32(), pa.string(), pa.large_string()}
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encode_json_array(blocks: Iterable[pa.Table], throttle: ReadThrottle) -> Iterator[bytes]:
    opening = b"["
    for lines in encode_json_lines(blocks, throttle):
        yield opening + lines[:-1].replace(b"\n", b",\n")
        opening = b",\n"
    yield b"[]\n" if opening == b"[" else b"]\n"


def encode_json_lines(blocks: Iterable[pa.Table], throttle: ReadThrottle) -> Iterator[bytes]:
    for block in blocks:
        if text := _encode_small_block(block):
            yield text
        else:
            yield from _render_pieces([block], rendering.render_json, throttle)


def _encode_small_block(block: pa.Table) -> bytes | None:
    """Encode a few plain rows with `json`, or return None if Arrow's kernels are needed.

    The bytes are the same. The kernels take a hundred calls, and after each a reader has to wait
    for ingest to let go of Python's lock.
    """
    if len(block) > _FEW_ROWS or not _PLAIN_TYPES.issuperset(block.schema.types):
        return None
    names, columns = block.schema.names, [column.to_pylist() for column in block.columns]
    if len(set(names)) < len(names) or not all(map(_is_plain, chain(names, *columns))):
        return None
    rows = (dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True))
    return "".join(_ENCODER.encode(row) + "\n" for row in rows).encode()


def _is_plain(cell: object) -> bool:
    """Tell whether Python spells this cell as Arrow's kernels do."""
    if isinstance(cell, float):
        return not cell or 1e-4 <= abs(cell) < 1e10
    return not isinstance(cell, str) or cell.isprintable()


def encode_events(
    blocks: Iterable[pa.Table], throttle: ReadThrottle, event: str
) -> Iterator[bytes]:
    """Yield server-sent events with this name, each holding a JSON array of rows."""
    for lines in encode_json_lines(blocks, throttle):
        yield b"event: %s\ndata: [%s]\n\n" % (event.encode(), lines[:-1].replace(b"\n", b","))


def encode_csv(blocks: Iterable[pa.Table], throttle: ReadThrottle) -> Iterator[bytes]:
    first = next(rest := iter(blocks))
    yield rendering.render_csv_header(first.schema, ",").encode()
    yield from _render_pieces(
        chain([first], rest), lambda batch: rendering.render_csv(batch, ","), throttle
    )


def encode_arrow(blocks: Iterable[pa.Table], throttle: ReadThrottle) -> Iterator[bytes]:
    first, buffer = next(rest := iter(blocks)), io.BytesIO()
    with pa.ipc.new_stream(buffer, first.schema) as writer:
        for block in chain([first], rest):
            writer.write_table(block)
            yield _take_bytes(buffer)
    yield _take_bytes(buffer)


def _take_bytes(buffer: io.BytesIO) -> bytes:
    held = buffer.getvalue()
    buffer.seek(0)
    buffer.truncate()
    return held


def _render_pieces(
    blocks: Iterable[pa.Table], lines: Callable[[pa.RecordBatch], pa.Array], throttle: ReadThrottle
) -> Iterator[bytes]:
    """Render tables as text, in throttled pieces of about half a MiB."""
    for block in blocks:
        for batch in block.to_batches(max(_PIECE_BYTES * len(block) // max(block.nbytes, 1), 1)):
            if len(batch):
                with throttle.step(is_heavy=len(batch) > _LIGHT_ROWS):
                    text = rendering.join_lines(lines(batch)).to_pybytes()
                yield text


FORMATS = {
    "json": ("application/json", encode_json_array),
    "jsonl": ("application/x-ndjson", encode_json_lines),
    "csv": ("text/csv; charset=utf-8", encode_csv),
    "arrow": (ARROW, encode_arrow),
}
"""The media type and the encoder of each format."""
_ACCEPTED = {media.partition(";")[0]: name for name, (media, _) in FORMATS.items()}
_WILDCARDS = {"*/*": "json", "application/*": "json", "text/*": "csv"}


def negotiate_format(request: Request, *also: str) -> str:
    """Return the format that `?format=` names, or else the best in the Accept header.

    `also` are formats that the caller has dealt with, and that a misspelling may have meant.
    """
    if (name := request.query_params.get("format")) is not None:
        if name not in FORMATS:
            raise unknown_name("format", name[:60], [*FORMATS, *also])
        return name
    offers: list[tuple[float, bool, int, str]] = []
    for offer in (request.headers.get("accept") or "*/*").lower().split(","):
        media, quality = offer.partition(";")[0].strip(), re.search(r";\s*q=(\d*\.?\d+)", offer)
        weight = float(quality[1]) if quality else 1
        if weight and (name := _ACCEPTED.get(media) or _WILDCARDS.get(media)):
            offers.append((-weight, media in _WILDCARDS, len(offers), name))
    if not offers:
        raise HttpError(406, f"A snapshot comes as {', '.join(_ACCEPTED)}.")
    return min(offers)[-1]


def parse_query(request: Request, *, ignoring: Collection[str] = ("format",)) -> Query:
    """Return the query in a request's URL, without the parameters that the caller reads itself."""
    pairs = request.query_params.multi_items()
    return Query.from_pairs(pair for pair in pairs if pair[0] not in ignoring)
