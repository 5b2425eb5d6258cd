"""Turns Kafka messages into rows, each numbered by the offset of its message."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from streambayes.errors import DataError, LimitError, StreambayesError
from streambayes.io import limits
from streambayes.io.kafka.client import REGISTRY_URL
from streambayes.io.read.chunks import (
    MAX_CHUNK_ROWS,
    TARGET_CHUNK_BYTES,
    BrokenRow,
    Chunk,
    concat_chunks,
)
from streambayes.io.read.contents import complete_batch
from streambayes.io.read.formats import text as texts
from streambayes.io.read.formats.ipc_messages import CONTINUATION
from streambayes.io.read.formats.jsonl import parse_line
from streambayes.io.read.formats.lines import make_parser
from streambayes.io.read.options import LOG_FORMATS, ReadRequest
from streambayes.io.read.sorting import decode_batch
from streambayes.io.sources import read_message
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.io.kafka.registry import SchemaRegistry

Message = tuple[int, bytes]
"""A message's offset and value."""


class MessageDecoder:
    """Decodes messages of JSON, of Arrow streams and, with a `registry`, of Confluent's format.

    One that cannot be decoded is a broken row. `fields` are the JSON fields that the topic has had
    so far, which a later message may lack.
    """

    def __init__(
        self, request: ReadRequest, fields: Sequence[str], registry: "SchemaRegistry | None" = None
    ) -> None:
        self._registry = registry
        self._request = replace(request, options=replace(request.options, skip=None), lenient=True)
        self._arrow = replace(
            request, options=replace(request.options, format="arrow", pattern=None)
        )
        format = request.options.format if request.options.format in LOG_FORMATS else "jsonl"
        self._json = make_parser("", format, self._request, {"fields": fields})

    @property
    def fields(self) -> list[str]:
        return list(self._json.memory.get("fields", ()))

    def load_schemas(self, source: str, messages: Sequence[Message]) -> None:
        """Fetch the schemas that `chunks` will need for these messages.

        Without a registry, a message that needs one raises, since it is sound and must not be
        rejected. Stating a format or an encoding says that the topic has no such messages.
        """
        options = self._request.options
        if registry := self._registry:
            registry.load(data for _, data in messages if registry.is_framed(data))
        elif options.format is None and options.encoding is None:
            for offset, data in messages:
                # Registries count their schemas from 1, and stay far below 2²⁴.
                if data.startswith(b"\0\0") and len(data) > 5 and any(data[2:5]):
                    raise DataError(
                        f"{source}, row {offset}: the message is in Confluent's wire format. Name "
                        f"its schema registry with {opt.kafka({REGISTRY_URL: 'URL'})}. If the "
                        f"topic has none, {opt.format('jsonl')} makes such a message a bad row."
                    )

    def chunks(self, source: str, messages: Sequence[Message]) -> Iterator[tuple[Chunk, int]]:
        """Yield chunks of whole messages, each with the offset of its last message."""
        for is_arrow, group in groupby(messages, self._is_arrow):
            run = list(group)
            for chunk, last in self._decode_arrow(run) if is_arrow else [self._decode_json(run)]:
                batch = complete_batch(chunk.batch, {}, self._request)
                yield replace(chunk, source=source, batch=batch), last

    def _is_arrow(self, message: Message) -> bool:
        format = self._request.options.format
        return format == "arrow" if format else message[1].startswith(CONTINUATION)

    def _decode_json(self, messages: Sequence[Message]) -> tuple[Chunk, int]:
        parts, broken, registry = [], [], self._registry
        for offset, data in messages:
            try:
                if registry and registry.is_framed(data):
                    parts.append(registry.decode(data))
                else:
                    parts.append(self._to_json_lines(data))
            except DataError as error:
                parts.append("")
                broken.append(BrokenRow(offset, _to_base64(data), str(error)))
        counts = [part.count("\n") + 1 for part in parts]
        offsets = np.repeat(np.array([offset for offset, _ in messages]), counts)
        self._json.row, text = 1, "\n".join(parts) + "\n"
        chunk = concat_chunks(list(self._json.feed(text, final=False, overdue=False)))
        broken += [replace(row, row=int(offsets[row.row - 1])) for row in chunk.broken]
        broken.sort(key=attrgetter("row"))
        rows = offsets[chunk.row_numbers(np.arange(len(chunk.batch))) - 1]
        return replace(chunk, broken=broken, rows=rows), messages[-1][0]

    def _to_json_lines(self, data: bytes) -> str:
        """Give one line for an object, however indented, and for bytes that are no text."""
        encoding = self._request.options.encoding or "utf-8"
        try:
            text = data.decode(encoding).removeprefix("\ufeff")
        except UnicodeError:
            text = data.decode("ascii", "surrogateescape")
            return text.replace("\n", "\\n").replace("\r", "\\r")
        if "\n" not in text and "\r" not in text:
            return text
        text = text.replace("\r\n", "\n").replace("\r", "\n").strip("\n")
        return text.replace("\n", " ") if "\n" in text and parse_line(text) is not None else text

    def _decode_arrow(self, messages: Sequence[Message]) -> Iterator[tuple[Chunk, int]]:
        """Decode Arrow messages, and join successive ones of one schema into chunks."""
        held: list[Chunk] = []
        schema, rows, size, last = None, 0, 0, 0
        for offset, data in messages:
            chunk = self._decode_arrow_message(offset, data)
            own = chunk.batch.schema if len(chunk.batch) else schema
            if held and (
                (schema is not None and not schema.equals(own, check_metadata=True))
                or rows + len(chunk.batch) > MAX_CHUNK_ROWS
                or size > TARGET_CHUNK_BYTES
            ):
                yield concat_chunks(held), last
                held, rows, size = [], 0, 0
            held.append(chunk)
            rows, size = rows + len(chunk.batch), size + chunk.batch.get_total_buffer_size()
            schema, last = own, offset
        yield concat_chunks(held), last

    def _decode_arrow_message(self, offset: int, data: bytes) -> Chunk:
        """Decode all rows of a message or, if any part of it fails, none."""
        chunks, size = [], 0
        try:
            for chunk in read_message("the message", data, self._arrow):
                # Dictionaries of different messages cannot always be joined.
                batch = decode_batch(chunk.batch)
                size += max(batch.nbytes, len(batch))
                if size > limits.BATCH_BYTES:
                    raise LimitError(f"it unpacks to over {limits.BATCH_BYTES // limits.MIB} MiB")
                chunks.append(replace(chunk, batch=batch))
            chunk = concat_chunks(chunks)
        except (StreambayesError, pa.ArrowException) as error:
            problem = texts.describe_unreadable(error).replace("the message: ", "")
            return Chunk("", broken=[BrokenRow(offset, _to_base64(data), problem)])
        return replace(chunk, rows=np.full(len(chunk.batch), offset))


def _to_base64(data: bytes) -> str:
    return base64.b64encode(data[: limits.MIB]).decode()
