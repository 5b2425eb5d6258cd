"""The producer protocol: one client's Arrow streams, applied in order until a batch is refused.

A plain producer sends batches and gets no replies. A named producer numbers its batches, is told
where to resume, and gets an acknowledgement for each batch once it is durable.
"""

import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa

from streambayes.errors import UnavailableError, UsageError
from streambayes.io.checkpoint.positions import SequenceId
from streambayes.io.columns.notation import NumberNotation
from streambayes.io.read.chunks import Chunk
from streambayes.server.ingest.coordinator import IngestCoordinator
from streambayes.server.transport.decoder import METADATA_KEY, MessageSource, StreamDecoder
from streambayes.server.transport.limiter import ConnectionLimiter

QueueReply = Callable[[dict[str, Any] | None, Future[None] | None], None]
"""Queues a reply, if there is one, to be sent when the future is done."""

_SETTING_TYPES = {"producer": str, "unit": str, "number": int, "note": str, "token": str}
_sessions = WeakValueDictionary[tuple[IngestCoordinator, str], "ProducerSession"]()
"""The one session that may send for each named producer."""
_sessions_lock = threading.Lock()


class AuthenticationError(UsageError):
    """The token is lacking or wrong."""


class ProducerSession:
    """Authenticates one client, and passes its batches to the coordinator.

    Args:
        limiter: That of the client's listener.
        peer: The client's address, which stands as the source of its rejected rows.
        queue_reply: The transport's way to reply.
        token: A token that came by other means than the stream, such as a gRPC header.
        is_trusted: Whether a certificate or a file's permissions vouch for the client, which then
            needs no token for a plain stream.
        is_awaited: Whether the client waits for the end of its stream to be durable. Its batches
            then get empty replies even if it is a plain producer.
    """

    def __init__(
        self,
        limiter: ConnectionLimiter,
        peer: str,
        queue_reply: QueueReply,
        *,
        token: str | None = None,
        is_trusted: bool = False,
        is_awaited: bool = False,
    ) -> None:
        self._limiter, self._context = limiter, limiter.context
        self._peer, self._queue_reply = peer, queue_reply
        self._token, self._is_trusted, self._is_awaited = token, is_trusted, is_awaited
        self._identity: SequenceId | None = None
        self._number: int | None = None
        self._note = ""
        self._rows = 0
        self._client_schema = self._schema = pa.schema([])
        self._pushing = threading.Lock()
        self._is_replaced = False

    def run(self, source: MessageSource) -> None:
        """Apply all streams of the source. Raises the error that refuses a batch."""
        decoder = StreamDecoder(source, self._context.limits, self._limiter.dictionary_limits)
        with closing(decoder), self._context.coordinator.rejects.noting_refusals(self._peer):
            while (stream := decoder.next_stream()) is not None:
                self._open(stream.schema)
                while arrived := decoder.next_batch(stream):
                    self._apply(*arrived)
                    del arrived

    def _open(self, schema: pa.Schema) -> None:
        """Check a new stream's token and columns, and take in its settings."""
        try:
            names = schema.names
        except UnicodeError:
            raise UsageError("A column's name is not UTF-8.") from None
        settings = _parse_settings((schema.metadata or {}).get(METADATA_KEY))
        self._token = settings.get("token", self._token)
        is_exempt = self._is_trusted and "producer" not in settings
        if not (is_exempt or self._context.access.accepts(self._token)):
            raise AuthenticationError(
                "The token is lacking or wrong. Give it to `streambayes send` or `sb.Producer`, "
                'or put {"token": …} in the schema\'s metadata under "streambayes".'
            )
        if names:
            self._context.coordinator.columns.check_schema(schema)
        if "producer" in settings:
            self._register(SequenceId(settings["producer"], 0, settings.get("unit", "batch")))
        self._update_sequence(settings)
        # The metadata stays behind, or the token would be written to the journal.
        if not (sent := schema.remove_metadata()).equals(self._client_schema, check_metadata=True):
            self._client_schema, self._schema = sent, pa.schema(map(self._with_notation, sent))

    def _with_notation(self, field: pa.Field) -> pa.Field:
        """Add the server's own --decimal and --missing-words to those of the producer."""
        own, ours = NumberNotation.from_field(field), self._context.read_options.notation()
        if ours == NumberNotation():
            return field
        is_settled = own.decimal in (".", ",") or ours.decimal == "unstated"
        decimal = own.decimal if is_settled else ours.decimal
        return NumberNotation(decimal, (*own.missing, *ours.missing)).attach(field)

    def _register(self, identity: SequenceId) -> None:
        """Take over a producer's name from any earlier session, and say where to resume."""
        if identity == self._identity:
            return
        if self._identity:
            raise UsageError("A connection serves one producer, with one unit. Open another.")
        self._identity, coordinator = identity, self._context.coordinator
        # What a dead producer left in its socket must not come in after its successor has asked
        # where to go on.
        with _sessions_lock:
            earlier = _sessions.get((coordinator, identity.producer))
            _sessions[coordinator, identity.producer] = self
        if earlier:
            earlier._is_replaced = True
            with earlier._pushing:
                pass
        self._queue_reply(self._context.describe_producer(identity.producer, identity.unit), None)

    def _update_sequence(self, settings: dict[str, Any]) -> None:
        if not self._identity and settings.keys() - {"token"}:
            raise UsageError("A number, a unit or a note needs a producer, named in the schema.")
        self._number = settings.get("number", self._number)
        self._note = settings.get("note", self._note)

    def _apply(self, batch: pa.RecordBatch, metadata: bytes | None) -> None:
        """Push one batch, and queue its acknowledgement."""
        coordinator, identity, schema = self._context.coordinator, self._identity, self._schema
        if not batch.num_columns:
            coordinator.columns([])
        elif not batch.schema.equals(schema, check_metadata=True):
            batch = pa.RecordBatch.from_arrays(batch.columns, schema=schema)
        batch = coordinator.columns.add_absent(batch)
        if identity is None:
            chunk = Chunk(self._peer, batch, rows=self._rows + 1)
            receipt = coordinator.push([chunk], awaited=self._is_awaited)
            self._rows += len(batch)
            if self._is_awaited:
                self._queue_reply(None, receipt.durable)
            return
        if (settings := _parse_settings(metadata)).keys() - {"number", "note"}:
            raise UsageError("A batch's metadata may give only a number and a note.")
        self._update_sequence(settings)
        if self._number is None:
            raise UsageError(
                'Give the first batch a "number", in its own or the schema\'s metadata.'
            )
        sequence_id = SequenceId(identity.producer, self._number, identity.unit, self._note)
        if sequence_id.unit == "row":
            chunk = Chunk(sequence_id.producer, batch, rows=sequence_id.number + 1)
        else:
            chunk = Chunk(f"{sequence_id.producer}, batch {sequence_id.number}", batch)
        with self._pushing:
            if self._is_replaced:
                raise UnavailableError(
                    f"Another connection has taken over the producer {sequence_id.producer!r}. "
                    "Give each producer a name of its own."
                )
            receipt = coordinator.push([chunk], sequence_id)
        self._number, self._note = sequence_id.span(len(batch))[1], ""
        self._queue_reply({"number": sequence_id.number, **receipt.to_json()}, receipt.durable)


def _parse_settings(text: bytes | None) -> dict[str, Any]:
    """Parse and check the JSON that a client has put in Arrow's metadata."""
    with suppress(ValueError, RecursionError):
        settings = json.loads(text or b"{}")
        if isinstance(settings, dict) and all(
            type(v) is _SETTING_TYPES.get(k) for k, v in settings.items()
        ):
            return settings
    raise UsageError(
        'The metadata "streambayes" takes a JSON object, with a whole "number" and the texts '
        '"producer", "unit", "note" and "token", or some of these.'
    )
