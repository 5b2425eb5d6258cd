"""Reads Kafka topics from their stored offsets. Offsets are kept in the state, never committed."""

import bisect
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, replace
from operator import itemgetter

from streambayes.errors import DataError, UsageError
from streambayes.io.follow.sources import Source, SourceContext, log_warning
from streambayes.io.kafka.client import ACCEPT_LOSS, FetchResult, KafkaClient, UnreachableError
from streambayes.io.kafka.cursor import PartitionCursor, Record
from streambayes.io.kafka.decoder import Message, MessageDecoder
from streambayes.io.read.chunks import Chunk, error_chunk
from streambayes.io.read.options import LOG_FORMATS
from streambayes.io.read.pipes import ReadCancelled
from streambayes.spelling import opt

REFRESH_SECONDS = 5.0
"""How often a server looks for new partitions."""
SILENCE_SECONDS = 30.0
"""How long a run that has an end waits for a silent cluster."""
STALL_SECONDS = 300.0
"""After waiting this long for a partition, its unread messages no longer count as a backlog."""


def open_topics(urls: Sequence[str], context: SourceContext) -> list[Source]:
    """Open a source for each topic."""
    if (format := context.request.options.format) not in (None, "jsonl", "arrow", *LOG_FORMATS):
        raise UsageError(f"Kafka messages are JSON, Arrow or lines of a log, not {format}.")
    claimed: dict[str, str] = {}
    readers = {url: TopicReader(url, context, claimed) for url in urls}
    return [Source(url, readers[url].chunks(), reports_backlog=True) for url in urls]


@dataclass
class _Partition:
    """The progress of reading one partition.

    `end` is where reading may stop. `heard` is how long the topic had waited in all when this
    partition last gave messages or had none to give.

    A partition `is_unchecked` until its last counted message has been fetched again. If its log has
    changed, it `is_rewinding` while the counted messages are skipped, and `kept` is the last of
    those.
    """

    cursor: PartitionCursor
    end: int
    heard: float
    is_unchecked: bool = False
    is_rewinding: bool = False
    kept: Record | None = None
    high: int = -1
    """The high watermark, as the client last gave it."""

    @property
    def has_backlog(self) -> bool:
        return self.cursor.offset < self.end or self.is_rewinding


class TopicReader:
    """Reads all partitions of one topic. Each partition is one split.

    `claimed` is shared among a command's readers, and maps each topic to the URL that reads it, so
    that one topic under two addresses is noticed.
    """

    def __init__(self, url: str, context: SourceContext, claimed: dict[str, str]) -> None:
        self._client = KafkaClient(url, context.settings.get("kafka", {}), context.stop)
        self._config = self._client.config
        self._request, self._cursors = context.request, context.cursors
        self._claimed, self._endless = claimed, context.endless
        self._url, self._prefix = url, ""
        self._partitions: dict[int, _Partition] = {}
        self._stopped: dict[int, bool] = {}
        """The partitions to assign, with True for those whose log is known to have changed."""
        self._waited = 0.0
        self._reported_backlog: frozenset[str] = frozenset()
        self._stop, self._registry = context.stop, None
        if self._config.registry:
            from streambayes.io.kafka.registry import SchemaRegistry

            self._registry = SchemaRegistry(self._config, context.stop)
        self._decoder = MessageDecoder(self._request, (), self._registry)
        self._outage = ""

    def chunks(self) -> Iterator[Chunk]:
        """Yield the topic's rows: up to its present end or, if `endless`, until stopped."""
        registry = closing(self._registry) if self._registry else nullcontext()
        with suppress(ReadCancelled), closing(self._client), registry:
            yield from self._read()

    def _read(self) -> Iterator[Chunk]:
        heard, refresh = time.monotonic(), 0.0
        while self._endless or self._is_unfinished():
            if (began := time.monotonic()) >= refresh:
                try:
                    yield from self._assign()
                except UnreachableError as error:
                    self._waited += time.monotonic() - began
                    yield from self._report_outage(str(error))
                    refresh = time.monotonic() + REFRESH_SECONDS / 10
                else:
                    yield from self._report_outage("")
                    heard = time.monotonic()
                    refresh = heard + (REFRESH_SECONDS if self._endless else float("inf"))
            began, fetched = time.monotonic(), self._client.fetch()
            self._waited += time.monotonic() - began
            yield from self._process(fetched)
            if self._backlog() != self._reported_backlog:
                yield self._with_cursors(Chunk(str(self._config)))
            if self._stopped and not self._outage:
                refresh = 0
            if fetched.records or fetched.ends:
                heard = time.monotonic()
            if not self._endless and time.monotonic() - heard > SILENCE_SECONDS:
                raise DataError(
                    f"{self._config}: nothing came for {SILENCE_SECONDS:g} seconds "
                    f"({self._client.last_error}). Check the address and {opt.kafka}."
                )

    def _is_unfinished(self) -> bool:
        if self._stopped or not self._partitions:
            return True
        return any(each.has_backlog or each.is_unchecked for each in self._partitions.values())

    def _report_outage(self, cause: str) -> Iterator[Chunk]:
        """Report that the topic cannot be read or, without a cause, that it can again."""
        is_news, self._outage = cause != self._outage, cause
        if self._endless and is_news:
            unreadable = [f"{self._config}: {cause}. Waiting."] if cause else []
            for line in unreadable:
                log_warning(line)
            yield self._with_cursors(Chunk(str(self._config), unreadable=unreadable))

    def _assign(self) -> Iterator[Chunk]:
        """Start on the partitions that are not being read."""
        cluster, partitions = self._client.describe()
        if partitions is None and not self._endless:
            raise UsageError(f"{self._config}: there is no topic {self._config.topic!r}.")
        if partitions is None:
            raise UnreachableError("there is no such topic")
        prefix = f"kafka:{cluster}/{self._config.topic}/"
        if self._claimed.setdefault(prefix, self._url) != self._url:
            raise UsageError(f"{self._config} is the same topic as another source. Name it once.")
        if self._prefix and prefix != self._prefix:
            raise DataError(f"{self._config}: another cluster answers there now. Start again.")
        self._prefix = prefix
        # A topic that could not be reached may have been made anew meanwhile.
        due = [p for p in partitions if self._outage or p not in self._partitions]
        self._stopped = dict.fromkeys(due, False) | self._stopped
        spans = {p: self._client.fetch_offset_range(p) for p in self._stopped if p in partitions}
        self._stopped = {p: self._stopped[p] for p in spans}
        for number, (first, end) in spans.items():
            yield self._with_cursors(self._start(number, first, end), number)

    def _start(self, number: int, first: int, end: int) -> Chunk:
        """Assign a partition whose messages are now those from `first` up to `end`."""
        chunk, has_changed = Chunk(self._partition_name(number)), self._stopped.pop(number)
        if (old := self._partitions.get(number)) is None:
            cursor = self._load_cursor(number) or PartitionCursor(first)
            chunk = replace(chunk, duplicates=cursor.rows)
        else:
            cursor = old.cursor
        limit = end if old is None or self._endless else min(old.end, end)
        partition = self._partitions[number] = _Partition(cursor, limit, self._waited)
        offset = cursor.offset
        if offset < first:
            chunk = self._report_loss(chunk, _describe_deletion(offset, first))
            offset = cursor.offset = first
        elif has_changed or offset > end or (old and old.is_rewinding):
            if not (old and old.is_rewinding):
                chunk = self._report_loss(chunk, _describe_truncation(offset, end))
            if cursor.first or not cursor.rows:
                partition.is_rewinding, offset = True, first
            else:
                # Nothing tells which of the messages were counted.
                offset = cursor.offset = min(offset, end)
        elif cursor.last and cursor.last[0] >= first:
            partition.is_unchecked, offset = True, cursor.last[0]
        self._client.assign(number, offset)
        return chunk

    def _load_cursor(self, number: int) -> PartitionCursor | None:
        if not (stored := self._cursors.get(key := f"{self._prefix}{number}")):
            return None
        cursor = PartitionCursor.from_json(key, stored)
        if stored.get("fields") and not self._decoder.fields:
            self._decoder = MessageDecoder(self._request, stored["fields"], self._registry)
        return cursor

    def _report_loss(self, chunk: Chunk, cause: str) -> Chunk:
        """Raise for lost messages or, if the user accepts that, record the gap in the chunk."""
        gap = f"{chunk.source}: {cause}"
        if not self._config.accepts_loss:
            raise DataError(f"{gap} To go on from there, add {opt.kafka({ACCEPT_LOSS: 'true'})}.")
        log_warning(gap)
        return replace(chunk, broken=error_chunk(chunk.source, DataError(gap)).broken, gaps=[gap])

    def _process(self, fetched: FetchResult) -> Iterator[Chunk]:
        """Yield the chunks of one fetch, and note each partition's end."""
        # All ends first, so that the first chunk knows of every partition's backlog.
        for number, partition in self._partitions.items():
            records = fetched.records.get(number)
            if records or not partition.has_backlog:
                partition.heard = self._waited
            if self._endless and fetched.records:
                # The client knows a partition's end before it hands over the messages.
                end = self._client.high_watermark(number)
                if records or end != partition.high:
                    partition.end = max(partition.end, end, records[-1][0] + 1 if records else 0)
                partition.high = end
        for number, records in fetched.records.items():
            if number not in self._stopped:
                yield from self._decode(number, self._skip_counted(number, records))
        for number, end in fetched.ends.items():
            if number not in self._stopped:
                yield from self._reach_end(number, end)
        for number, is_truncated in fetched.stopped.items():
            self._stopped[number] = is_truncated or self._stopped.get(number, False)

    def _skip_counted(self, number: int, records: list[Record]) -> list[Record]:
        """Return the messages that follow those which were counted before."""
        partition = self._partitions[number]
        cursor, partition.is_unchecked = partition.cursor, False
        if partition.is_rewinding:
            count = next((n for n, r in enumerate(records) if cursor.is_new(r)), len(records))
            partition.kept = records[count - 1] if count else partition.kept
            if count < len(records):
                cursor.rewind(records[count][0], partition.kept, records[count])
                partition.is_rewinding = False
            return records[count:]
        count = bisect.bisect_left(records, cursor.offset, key=itemgetter(0))
        if any(map(cursor.contradicts, records[:count])):
            self._stopped[number] = True
            return []
        return records[count:]

    def _decode(self, number: int, records: list[Record]) -> Iterator[Chunk]:
        """Yield the rows of a partition's messages up to its `end`, and advance its cursor."""
        partition, source, done = self._partitions[number], self._partition_name(number), 0
        cursor, count = partition.cursor, bisect.bisect_left(records, (partition.end,))
        # A tombstone deletes a key from a compacted topic, and is no event.
        messages: list[Message] = [
            (offset, schema + data)
            for offset, data, _, _, schema in records[:count]
            if data is not None and (data or schema)
        ]
        yield from self._load_schemas(source, messages)
        for chunk, last in self._decoder.chunks(source, messages):
            start, done = done, bisect.bisect_left(records, (last + 1,))
            cursor.advance(records[start:done])
            cursor.rows += len(chunk.batch) + len(chunk.broken)
            yield self._with_cursors(chunk, number)
        if done < count:
            cursor.advance(records[done:count])
        if count < len(records):
            cursor.offset = max(cursor.offset, partition.end)
        if done < len(records):
            yield self._with_cursors(Chunk(source), number)

    def _load_schemas(self, source: str, messages: Sequence[Message]) -> Iterator[Chunk]:
        """Fetch the messages' schemas. If `endless`, wait for as long as the registry is away."""
        outage_of_brokers = self._outage
        while True:
            began = time.monotonic()
            try:
                self._decoder.load_schemas(source, messages)
                break
            except UnreachableError as error:
                if not self._endless:
                    raise DataError(f"{self._config}: {error}.") from None
                yield from self._report_outage(str(error))
            if self._stop.wait(REFRESH_SECONDS / 10):
                raise ReadCancelled
            self._waited += time.monotonic() - began
            if self._backlog() != self._reported_backlog:
                yield self._with_cursors(Chunk(str(self._config)))
        yield from self._report_outage(outage_of_brokers)

    def _reach_end(self, number: int, end: int) -> Iterator[Chunk]:
        """Advance to a partition's end, past transaction markers, which no message shows."""
        partition = self._partitions[number]
        cursor, before = partition.cursor, partition.cursor.offset
        if partition.is_rewinding:
            cursor.rewind(end, partition.kept, None)
        partition.is_unchecked = partition.is_rewinding = False
        cursor.offset = max(cursor.offset, end if self._endless else min(end, partition.end))
        if self._endless:
            # Messages of a transaction that is still open lie past this end, and cannot be read.
            partition.end = cursor.offset
        if cursor.offset != before:
            yield self._with_cursors(Chunk(self._partition_name(number)), number)

    def _partition_name(self, number: int) -> str:
        return f"{self._config}, partition {number}"

    def _backlog(self) -> frozenset[str]:
        """Name the partitions that have unread messages, or are about to be assigned."""
        unread = (
            number
            for number, each in self._partitions.items()
            if each.has_backlog and self._waited - each.heard < STALL_SECONDS
        )
        starting = () if self._outage else self._stopped
        return frozenset(map(str, (*unread, *starting)))

    def _with_cursors(self, chunk: Chunk, number: int | None = None) -> Chunk:
        """Add the topic's backlog to a chunk, and the cursor of the partition that it is from."""
        partitions, cursors = self._partitions, {}
        if number is not None:
            cursor = partitions[number].cursor.to_json() | {"fields": self._decoder.fields}
            cursors[f"{self._prefix}{number}"] = cursor
            chunk = replace(chunk, split_id=str(number))
        behind = sum(max(each.end - each.cursor.offset, 0) for each in partitions.values())
        self._reported_backlog = self._backlog()
        return replace(
            chunk,
            cursors=cursors,
            behind=behind,
            progress=None,
            source_id=self._url,
            backlog=self._reported_backlog,
        )


def _describe_deletion(offset: int, first: int) -> str:
    return (
        f"the next offset is {offset:,}, but {first - offset:,} messages were deleted before they "
        f"were read, and are lost. Its first message is now at {first:,}."
    )


def _describe_truncation(offset: int, end: int) -> str:
    return (
        f"it was read up to offset {offset:,}, but its log has since been truncated or the topic "
        f"made anew, so messages may be lost. It now ends at {end:,}, and can be read from the "
        "first message that is newer than those counted."
    )
