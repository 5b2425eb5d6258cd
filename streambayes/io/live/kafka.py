"""A Kafka topic from its marks on. Offsets are kept with the state, and never committed."""

import bisect
import logging
import threading
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from streambayes.errors import DataError, UsageError
from streambayes.io.chunks import Chunk, no_rows, notice
from streambayes.io.live.kafka_broker import Broker, Fetched, Unreachable
from streambayes.io.live.kafka_position import Position, Record
from streambayes.io.live.kafka_rows import Decoder, Message
from streambayes.io.live.kafka_settings import GO_ON, address
from streambayes.io.options import Request
from streambayes.io.pipes import Stopped

REFRESH = 5.0
"""Seconds between looks for new partitions."""
PATIENCE = 30.0
"""For how many seconds a run that has an end waits for a silent cluster."""
STALLED = 300.0
"""After how many seconds of waiting for a partition its unread messages count as no backlog."""


def topics_at(
    urls: Sequence[str],
    settings: Mapping[str, str],
    request: Request,
    marks: Mapping[str, Any],
    stop: threading.Event,
    *,
    endless: bool,
) -> list[Iterator[Chunk]]:
    if request.options.format not in (None, "jsonl", "arrow"):
        raise UsageError(f"Kafka messages are JSON or Arrow, not {request.options.format}.")
    claimed: dict[str, _Topic] = {}
    brokers = {url: Broker(address(url, settings), stop) for url in urls}
    return [_Topic(url, brokers[url], request, marks, claimed, endless).chunks() for url in urls]


@dataclass
class _Partition:
    """`end` is where reading may stop, and `heard` is how long the topic had waited by then.

    A partition `is_unchecked` until its last counted message has been fetched again. One whose log
    has changed `is_rewinding` while the messages that were counted are passed over, up to `kept`.
    """

    position: Position
    end: int
    heard: float
    is_unchecked: bool = False
    is_rewinding: bool = False
    kept: Record | None = None
    high: int = -1
    """The high watermark, as the client last gave it."""

    @property
    def has_backlog(self) -> bool:
        return self.position.offset < self.end or self.is_rewinding


class _Topic:
    def __init__(
        self,
        url: str,
        broker: Broker,
        request: Request,
        marks: Mapping[str, Any],
        claimed: "dict[str, _Topic]",
        endless: bool,
    ) -> None:
        self._broker, self._request, self._marks = broker, request, marks
        self._claimed, self._endless = claimed, endless
        self._url, self._address, self._prefix = url, broker.address, ""
        self._partitions: dict[int, _Partition] = {}
        self._stopped: dict[int, bool] = {}
        """The partitions to assign, with True for those whose log is known to have changed."""
        self._waited = 0.0
        self._told_backlog: frozenset[str] = frozenset()
        self._decoder = Decoder(request, ())
        self._complaint = ""

    def chunks(self) -> Generator[Chunk, None, None]:
        try:
            with self._broker:
                yield from self._read()
        except Stopped:
            return

    def _read(self) -> Iterator[Chunk]:
        heard, refresh = time.monotonic(), 0.0
        while self._endless or self._is_unfinished():
            if (began := time.monotonic()) >= refresh:
                try:
                    yield from self._assign()
                except Unreachable as error:
                    self._waited += time.monotonic() - began
                    yield from self._complain(str(error))
                    refresh = time.monotonic() + REFRESH / 10
                else:
                    yield from self._complain("")
                    heard = time.monotonic()
                    refresh = heard + (REFRESH if self._endless else float("inf"))
            began, fetched = time.monotonic(), self._broker.fetch()
            self._waited += time.monotonic() - began
            yield from self._take(fetched)
            if self._backlog() != self._told_backlog:
                yield self._marked(Chunk(str(self._address), no_rows()))
            if self._stopped and not self._complaint:
                refresh = 0
            if fetched.records or fetched.ends:
                heard = time.monotonic()
            if not self._endless and time.monotonic() - heard > PATIENCE:
                raise DataError(
                    f"{self._address}: nothing came for {PATIENCE:g} seconds "
                    f"({self._broker.trouble}). Check the address and --kafka."
                )

    def _is_unfinished(self) -> bool:
        if self._stopped or not self._partitions:
            return True
        return any(each.has_backlog or each.is_unchecked for each in self._partitions.values())

    def _complain(self, cause: str) -> Iterator[Chunk]:
        """Report that the topic cannot be read or, without a cause, that it can again."""
        is_news, self._complaint = cause != self._complaint, cause
        if self._endless and is_news:
            unreadable = [f"{self._address}: {cause}. Waiting."] if cause else []
            for line in unreadable:
                logging.getLogger("streambayes").warning("%s", line)
            yield self._marked(Chunk(str(self._address), no_rows(), unreadable=unreadable))

    def _assign(self) -> Iterator[Chunk]:
        """Start on the partitions that are not being read."""
        cluster, partitions = self._broker.describe()
        if partitions is None and not self._endless:
            raise UsageError(f"{self._address}: there is no topic {self._address.topic!r}.")
        if partitions is None:
            raise Unreachable("there is no such topic")
        prefix = f"kafka:{cluster}/{self._address.topic}/"
        if self._claimed.setdefault(prefix, self) is not self:
            raise UsageError(f"{self._address} is the same topic as another source. Name it once.")
        if self._prefix and prefix != self._prefix:
            raise DataError(f"{self._address}: another cluster answers there now. Start again.")
        self._prefix = prefix
        # A topic that could not be reached may have been made anew meanwhile.
        due = [p for p in partitions if self._complaint or p not in self._partitions]
        self._stopped = dict.fromkeys(due, False) | self._stopped
        spans = {p: self._broker.span(p) for p in self._stopped if p in partitions}
        self._stopped = {p: self._stopped[p] for p in spans}
        for number, (first, end) in spans.items():
            yield self._marked(self._start(number, first, end), number)

    def _start(self, number: int, first: int, end: int) -> Chunk:
        """Assign a partition whose messages are now those from `first` up to `end`."""
        chunk, has_changed = Chunk(self._source(number), no_rows()), self._stopped.pop(number)
        if (old := self._partitions.get(number)) is None:
            position = self._stored(number) or Position(first)
            chunk = replace(chunk, duplicates=position.rows)
        else:
            position = old.position
        limit = end if old is None or self._endless else min(old.end, end)
        partition = self._partitions[number] = _Partition(position, limit, self._waited)
        offset = position.offset
        if offset < first:
            chunk = self._lost(chunk, _deleted(offset, first))
            offset = position.offset = first
        elif has_changed or offset > end or (old and old.is_rewinding):
            chunk = chunk if old and old.is_rewinding else self._lost(chunk, _changed(offset, end))
            if position.first or not position.rows:
                partition.is_rewinding, offset = True, first
            else:
                # Nothing tells which of the messages were counted.
                offset = position.offset = min(offset, end)
        elif position.last and position.last[0] >= first:
            partition.is_unchecked, offset = True, position.last[0]
        self._broker.assign(number, offset)
        return chunk

    def _stored(self, number: int) -> Position | None:
        if not (stored := self._marks.get(key := f"{self._prefix}{number}")):
            return None
        position = Position.from_json(key, stored)
        if stored.get("fields") and not self._decoder.fields:
            self._decoder = Decoder(self._request, stored["fields"])
        return position

    def _lost(self, chunk: Chunk, cause: str) -> Chunk:
        gap = f"{chunk.source}: {cause}"
        if not self._address.accepts_loss:
            raise DataError(f"{gap} To go on from there, add --kafka {GO_ON}=true.")
        logging.getLogger("streambayes").warning("%s", gap)
        return replace(chunk, broken=notice(chunk.source, DataError(gap)).broken, gaps=[gap])

    def _take(self, fetched: Fetched) -> Iterator[Chunk]:
        # All ends first, so that the first chunk knows of every partition's backlog.
        for number, partition in self._partitions.items():
            records = fetched.records.get(number)
            if records or not partition.has_backlog:
                partition.heard = self._waited
            if self._endless and fetched.records:
                # The client knows a partition's end before it hands over the messages.
                end = self._broker.end(number)
                if records or end != partition.high:
                    partition.end = max(partition.end, end, records[-1][0] + 1 if records else 0)
                partition.high = end
        for number, records in fetched.records.items():
            if number not in self._stopped:
                yield from self._decoded(number, self._unread(number, records))
        for number, end in fetched.ends.items():
            if number not in self._stopped:
                yield from self._reach(number, end)
        for number, is_truncated in fetched.stopped.items():
            self._stopped[number] = is_truncated or self._stopped.get(number, False)

    def _unread(self, number: int, records: list[Record]) -> list[Record]:
        """The messages that follow those which were counted."""
        partition = self._partitions[number]
        position, partition.is_unchecked = partition.position, False
        if partition.is_rewinding:
            count = next((n for n, r in enumerate(records) if position.is_new(r)), len(records))
            partition.kept = records[count - 1] if count else partition.kept
            if count < len(records):
                position.rewind(records[count][0], partition.kept, records[count])
                partition.is_rewinding = False
            return records[count:]
        count = bisect.bisect_left(records, position.offset, key=itemgetter(0))
        if any(map(position.contradicts, records[:count])):
            self._stopped[number] = True
            return []
        return records[count:]

    def _decoded(self, number: int, records: list[Record]) -> Iterator[Chunk]:
        partition, source, done = self._partitions[number], self._source(number), 0
        position, count = partition.position, bisect.bisect_left(records, (partition.end,))
        # A tombstone deletes a key from a compacted topic, and is no event.
        messages: list[Message] = [(offset, data) for offset, data, _, _ in records[:count] if data]
        for chunk, last in self._decoder.chunks(source, messages):
            start, done = done, bisect.bisect_left(records, (last + 1,))
            position.advance(records[start:done])
            position.rows += len(chunk.batch) + len(chunk.broken)
            yield self._marked(chunk, number)
        if done < count:
            position.advance(records[done:count])
        if count < len(records):
            position.offset = max(position.offset, partition.end)
        if done < len(records):
            yield self._marked(Chunk(source, no_rows()), number)

    def _reach(self, number: int, end: int) -> Iterator[Chunk]:
        """The markers of transactions have offsets too, though no message shows them."""
        partition = self._partitions[number]
        position, before = partition.position, partition.position.offset
        if partition.is_rewinding:
            position.rewind(end, partition.kept, None)
        partition.is_unchecked = partition.is_rewinding = False
        position.offset = max(position.offset, end if self._endless else min(end, partition.end))
        if self._endless:
            # Messages of a transaction that is still open lie past this end, and cannot be read.
            partition.end = position.offset
        if position.offset != before:
            yield self._marked(Chunk(self._source(number), no_rows()), number)

    def _source(self, number: int) -> str:
        return f"{self._address}, partition {number}"

    def _backlog(self) -> frozenset[str]:
        unread = (
            number
            for number, each in self._partitions.items()
            if each.has_backlog and self._waited - each.heard < STALLED
        )
        starting = () if self._complaint else self._stopped
        return frozenset(map(str, (*unread, *starting)))

    def _marked(self, chunk: Chunk, number: int | None = None) -> Chunk:
        """With the position of a partition, if the chunk comes from one."""
        partitions, marks = self._partitions, {}
        if number is not None:
            position = partitions[number].position.to_json() | {"fields": self._decoder.fields}
            marks[f"{self._prefix}{number}"] = position
            chunk = replace(chunk, split_id=str(number))
        behind = sum(max(each.end - each.position.offset, 0) for each in partitions.values())
        self._told_backlog = self._backlog()
        return replace(
            chunk,
            marks=marks,
            behind=behind,
            progress=None,
            source_id=self._url,
            backlog=self._told_backlog,
        )


def _deleted(offset: int, first: int) -> str:
    return (
        f"the next offset is {offset:,}, but {first - offset:,} messages were deleted before they "
        f"were read, and are lost. Its first message is now at {first:,}."
    )


def _changed(offset: int, end: int) -> str:
    return (
        f"it was read up to offset {offset:,}, but its log has since been truncated or the topic "
        f"made anew, so messages may be lost. It now ends at {end:,}, and can be read from the "
        "first message that is newer than those counted."
    )
