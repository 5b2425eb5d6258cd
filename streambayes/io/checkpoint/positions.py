"""How far each source has been read, and which rows each named producer has delivered.

These positions are stored in the same checkpoint as the posteriors, so each row counts once.
"""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Self

from streambayes.errors import LimitError, UsageError

MAX_PRODUCERS = 100_000
SILENT_DAYS = 7
"""At `MAX_PRODUCERS`, a producer that has been silent for this long makes way for a new one."""
MAX_GAPS = 256
NAME_CHARACTERS = 200
NOTE_CHARACTERS = 1000

SequenceUnit = Literal["batch", "row"]
Span = tuple[int, int]
"""The sequence numbers from the first up to, but not including, the second."""


@dataclass(frozen=True)
class SequenceId:
    """Identifies a batch, so that it is not counted again when it is resent.

    `number` is that of the batch or, if the `unit` is "row", of its first row. Numbered rows may be
    cut into other batches when they are resent. The latest `note` is stored for the producer, and
    the server does not interpret it.
    """

    producer: str
    number: int
    unit: SequenceUnit = "batch"
    note: str = ""

    def __post_init__(self) -> None:
        if not (0 < len(self.producer) <= NAME_CHARACTERS and self.producer.isprintable()):
            raise UsageError(f"A producer's name has 1 to {NAME_CHARACTERS} printable characters.")
        if type(self.number) is not int or not 0 <= self.number < 2**62:
            raise UsageError("A batch's number is a whole number from 0 to 2⁶².")
        if self.unit not in ("batch", "row") or len(self.note) > NOTE_CHARACTERS:
            raise UsageError(
                f"A producer numbers each batch or each row, and its note has at most "
                f"{NOTE_CHARACTERS:,} characters."
            )

    def span(self, rows: int) -> Span:
        """Return the sequence numbers that a batch of so many rows covers."""
        return self.number, self.number + (rows if self.unit == "row" else 1)


class ProducerRecord(NamedTuple):
    """What a server remembers of one producer. `heard` is the time of its last batch."""

    unit: SequenceUnit
    spans: tuple[Span, ...] = ()
    """The sequence numbers that have arrived, in ascending order."""
    note: str = ""
    heard: float = 0.0

    @property
    def next(self) -> int:
        """The first number that has not arrived, after the lowest that has."""
        return self.spans[0][1] if self.spans else 0

    def unseen(self, span: Span) -> list[Span]:
        """Return the parts of a span that have not arrived.

        >>> ProducerRecord("row", ((0, 10), (20, 30))).unseen((5, 35))
        [(10, 20), (30, 35)]
        """
        start, stop = span
        parts = []
        for low, high in self.spans[bisect.bisect_right(self.spans, start, key=itemgetter(1)) :]:
            parts.append((start, min(low, stop)))
            start = high
        return [(low, high) for low, high in (*parts, (start, stop)) if low < high]

    def with_spans(self, *spans: Span) -> Self:
        """Return the record with these spans added, and adjacent spans joined."""
        merged: list[Span] = []
        for low, high in sorted([*self.spans, *spans]):
            if merged and low <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(high, merged[-1][1])
            elif low < high:
                merged.append((low, high))
        return self._replace(spans=tuple(merged))


class RewindRecord(NamedTuple):
    """One rewind of a state. Its times are in seconds since 1970."""

    at: float
    """The time of the checkpoint that was kept just before it, by which it is undone."""
    resumed: float | None
    """The time of the checkpoint whose positions it took, or None if the positions stayed."""


@dataclass
class SourcePositions:
    """The position of all input: a cursor for each part of a source, and a record per producer."""

    cursors: dict[str, Any] = field(default_factory=dict)
    """JSON values, under keys that the sources choose."""
    producers: dict[str, ProducerRecord] = field(default_factory=dict)
    """By name. The one that has been silent longest comes first."""
    rewinds: tuple[RewindRecord, ...] = ()
    """The rewinds that led to these positions, oldest first."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        producers = {
            name: ProducerRecord(**{**fields, "spans": tuple(map(tuple, fields["spans"]))})
            for name, fields in stored["producers"].items()
        }
        rewinds = tuple(RewindRecord(**fields) for fields in stored.get("rewinds", ()))
        return cls(dict(stored["marks"]), producers, rewinds)

    def to_json(self) -> dict[str, Any]:
        producers = {name: producer._asdict() for name, producer in self.producers.items()}
        rewinds = {"rewinds": [each._asdict() for each in self.rewinds]} if self.rewinds else {}
        return {"marks": self.cursors, "producers": producers, **rewinds}

    def follows(self, time: float) -> bool:
        """Tell whether these positions cover all the input of their folder's checkpoint of a time.

        They do not if a rewind has since moved them back past that checkpoint.
        """
        return not any(r.resumed is not None and r.resumed < time <= r.at for r in self.rewinds)

    def copy(self) -> Self:
        return replace(self, cursors=dict(self.cursors), producers=dict(self.producers))

    def update_cursors(self, cursors: Mapping[str, Any]) -> None:
        """Store these cursors. A value of None removes its key."""
        for key, cursor in cursors.items():
            if cursor is None:
                self.cursors.pop(key, None)
            else:
                self.cursors[key] = cursor

    def producer(self, name: str, unit: SequenceUnit) -> ProducerRecord:
        """Return a producer's record, and raise if it has numbered another unit so far."""
        producer = self.producers.get(name) or ProducerRecord(unit)
        if producer.unit != unit:
            raise UsageError(
                f"The producer {name!r} has numbered each {producer.unit} so far, and now each "
                f"{unit}. Use another name."
            )
        return producer

    def unseen(self, sequence_id: SequenceId, rows: int, now: float) -> list[Span]:
        """Return the spans of a batch that are new. Raise if it could not then be recorded."""
        producer = self.producer(sequence_id.producer, sequence_id.unit)
        if len(producer.with_spans(sequence_id.span(rows)).spans) > MAX_GAPS:
            raise LimitError(
                f"The numbers of {sequence_id.producer!r} have more than {MAX_GAPS} gaps. "
                f"Number each {sequence_id.unit} one higher than the last."
            )
        if sequence_id.producer not in self.producers and len(self.producers) >= MAX_PRODUCERS:
            quietest = next(iter(self.producers.values()))
            if now - quietest.heard < SILENT_DAYS * 86400:
                raise LimitError(
                    f"{MAX_PRODUCERS:,} producers have been heard in {SILENT_DAYS} days, "
                    "which is the limit. Let each keep its name, and number its batches."
                )
        return producer.unseen(sequence_id.span(rows))

    def record_sequence(self, sequence_id: SequenceId, rows: int, now: float) -> None:
        """Record that a batch has arrived, forgetting the quietest producer if there is no room."""
        producer = self.producers.pop(sequence_id.producer, ProducerRecord(sequence_id.unit))
        if len(self.producers) >= MAX_PRODUCERS:
            del self.producers[next(iter(self.producers))]
        producer = producer._replace(note=sequence_id.note or producer.note, heard=now)
        self.producers[sequence_id.producer] = producer.with_spans(sequence_id.span(rows))

    def find_overlap(self, other: "SourcePositions") -> list[str]:
        """Describe the input that both have had: files of equal bytes, and producers' numbers."""
        files, theirs = self._files_by_content(), other._files_by_content()
        found = [f"the file {path}" for content, path in files.items() if content in theirs]
        for name, ours in self.producers.items():
            spans = other.producers[name].spans if name in other.producers else ()
            if any(ours.unseen(span) != [span] for span in spans):
                found.append(f"rows of the producer {name!r}")
        return found

    def _files_by_content(self) -> dict[tuple[object, ...], str]:
        return {
            (cursor.get("size"), cursor.get("crc"), cursor.get("tail")): cursor["path"]
            for key, cursor in self.cursors.items()
            if key.startswith("file:") and cursor.get("rows")
        }

    def merge(self, other: "SourcePositions") -> None:
        """Add the positions of a state that is merged into this one."""
        if shared := self.cursors.keys() & other.cursors.keys():
            raise UsageError(f"Both states have read {min(shared)}, so it would count twice.")
        self.cursors |= other.cursors
        for name, theirs in other.producers.items():
            ours = self.producers.get(name, theirs)
            spans = theirs.spans if ours.unit == theirs.unit else ()
            self.producers[name] = ours.with_spans(*spans)
