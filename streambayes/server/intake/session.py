"""One client's streams, plain or acknowledged, applied in order until one batch is refused."""

import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa

from streambayes.errors import UnavailableError, UsageError
from streambayes.io.chunks import Chunk
from streambayes.io.notation import Notation
from streambayes.io.state.positions import Stamp
from streambayes.server.hub import Hub
from streambayes.server.intake.arrivals import KEY, Arrivals, Frames
from streambayes.server.intake.door import Door

Answer = Callable[[dict[str, Any] | None, Future[None] | None], None]
"""Queues a reply, if there is one, for when the future is done."""

_TYPES = {"producer": str, "unit": str, "number": int, "note": str, "token": str}
_holders: WeakValueDictionary[tuple[Hub, str], "Session"] = WeakValueDictionary()
_holders_lock = threading.Lock()


class NotAdmitted(UsageError):
    """The token is lacking or wrong."""


class Session:
    """`token` is one that came by other means than the stream. A client that `is_vouched` for, by
    a certificate or a file's permissions, needs none for a plain stream. If the end of the stream
    `is_awaited`, even a plain one is answered, without words.
    """

    def __init__(
        self,
        door: Door,
        peer: str,
        answer: Answer,
        *,
        token: str | None = None,
        is_vouched: bool = False,
        is_awaited: bool = False,
    ) -> None:
        self._door, self._context, self._peer, self._answer = door, door.context, peer, answer
        self._token, self._is_vouched, self._is_awaited = token, is_vouched, is_awaited
        self._hello: Stamp | None = None
        self._number: int | None = None
        self._note = ""
        self._rows = 0
        self._sent = self._schema = pa.schema([])
        self._pushing = threading.Lock()
        self._is_replaced = False

    def run(self, frames: Frames) -> None:
        with closing(Arrivals(frames, self._context.limits, self._door.shelf)) as arrivals:
            while (stream := arrivals.stream()) is not None:
                self._open(stream.schema)
                while arrived := arrivals.batch(stream):
                    self._apply(*arrived)
                    del arrived

    def _open(self, schema: pa.Schema) -> None:
        try:
            names = schema.names
        except UnicodeError:
            raise UsageError("A column's name is not UTF-8.") from None
        said = _settings((schema.metadata or {}).get(KEY))
        self._token = said.get("token", self._token)
        is_exempt = self._is_vouched and "producer" not in said
        if not (is_exempt or self._context.access.admits(self._token)):
            raise NotAdmitted(
                "The token is lacking or wrong. Give it to `streambayes send` or `sb.Producer`, "
                'or put {"token": …} in the schema\'s metadata under "streambayes".'
            )
        if names:
            self._context.hub.columns.admit(schema)
        if "producer" in said:
            self._greet(Stamp(said["producer"], 0, said.get("unit", "batch")))
        self._hear(said)
        # The metadata stays behind, or the token would be written to the journal.
        if not (sent := schema.remove_metadata()).equals(self._sent, check_metadata=True):
            self._sent, self._schema = sent, pa.schema(map(self._noted, sent))

    def _noted(self, field: pa.Field) -> pa.Field:
        """The server's own --decimal and --missing-words hold beside the producer's."""
        own, ours = Notation.of(field), self._context.options.notation()
        if ours == Notation():
            return field
        is_settled = own.decimal in (".", ",") or ours.decimal == "unstated"
        decimal = own.decimal if is_settled else ours.decimal
        return Notation(decimal, (*own.missing, *ours.missing)).attach(field)

    def _greet(self, hello: Stamp) -> None:
        if hello == self._hello:
            return
        if self._hello:
            raise UsageError("A connection serves one producer, with one unit. Open another.")
        self._hello, hub = hello, self._context.hub
        # What a dead producer left in its socket must not come in after its successor has asked
        # where to go on.
        with _holders_lock:
            earlier = _holders.get((hub, hello.producer))
            _holders[hub, hello.producer] = self
        if earlier:
            earlier._is_replaced = True
            with earlier._pushing:
                pass
        known = hub.position(hello.producer, hello.unit)
        reply = {"next": known.next, "note": known.note, "durable": hub.keeper is not None}
        self._answer(reply | {"max_message": self._context.limits.message_bytes}, None)

    def _hear(self, said: dict[str, Any]) -> None:
        if not self._hello and said.keys() - {"token"}:
            raise UsageError("A number, a unit or a note needs a producer, named in the schema.")
        self._number, self._note = said.get("number", self._number), said.get("note", self._note)

    def _apply(self, batch: pa.RecordBatch, remark: bytes | None) -> None:
        hub, hello, schema = self._context.hub, self._hello, self._schema
        if not batch.num_columns:
            hub.columns([])
        elif not batch.schema.equals(schema, check_metadata=True):
            batch = pa.RecordBatch.from_arrays(batch.columns, schema=schema)
        batch = hub.columns.padded(batch)
        if hello is None:
            chunk = Chunk(self._peer, batch, rows=self._rows + 1)
            receipt = hub.push([chunk], awaited=self._is_awaited)
            self._rows += len(batch)
            if self._is_awaited:
                self._answer(None, receipt.durable)
            return
        if (said := _settings(remark)).keys() - {"number", "note"}:
            raise UsageError("A batch's metadata may give only a number and a note.")
        self._hear(said)
        if self._number is None:
            raise UsageError(
                'Give the first batch a "number", in its own or the schema\'s metadata.'
            )
        stamp = Stamp(hello.producer, self._number, hello.unit, self._note)
        if stamp.unit == "row":
            chunk = Chunk(stamp.producer, batch, rows=stamp.number + 1)
        else:
            chunk = Chunk(f"{stamp.producer}, batch {stamp.number}", batch)
        with self._pushing:
            if self._is_replaced:
                raise UnavailableError(
                    f"Another connection has taken over the producer {stamp.producer!r}. "
                    "Give each producer a name of its own."
                )
            receipt = hub.push([chunk], stamp)
        self._number, self._note = stamp.span(len(batch))[1], ""
        counts = [vars(each) for each in receipt.counts]
        reply = {"number": stamp.number, **counts[0], "reasons": receipt.reasons}
        self._answer(reply | ({"models": counts} if len(counts) > 1 else {}), receipt.durable)


def _settings(text: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        said = json.loads(text or b"{}")
        if isinstance(said, dict) and all(type(v) is _TYPES.get(k) for k, v in said.items()):
            return said
    raise UsageError(
        'The metadata "streambayes" takes a JSON object, with a whole "number" and the texts '
        '"producer", "unit", "note" and "token", or some of these.'
    )
