"""How far each source has been read, and what each named producer has sent."""

import bisect
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any, Literal, NamedTuple, Self

from streambayes.errors import LimitError, UsageError

PRODUCERS = 100_000
SILENT_DAYS = 7
"""When there are `PRODUCERS`, one that has been silent for this long makes way for a new one."""
GAPS = 256
NAME_CHARACTERS = 200
NOTE_CHARACTERS = 1000

Unit = Literal["batch", "row"]
Span = tuple[int, int]


@dataclass(frozen=True)
class Stamp:
    """A producer's name, and the number of its batch or of the batch's first row.

    Numbered rows may be cut into other batches when they are sent again. The latest `note` is kept
    for the producer, to whom alone it means anything.
    """

    producer: str
    number: int
    unit: Unit = "batch"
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
        return self.number, self.number + (rows if self.unit == "row" else 1)


class Producer(NamedTuple):
    unit: Unit
    spans: tuple[Span, ...] = ()
    """The numbers that have arrived, each pair from its first up to but not its second."""
    note: str = ""
    heard: float = 0.0

    @property
    def next(self) -> int:
        """The first number that has not arrived, after the lowest that has."""
        return self.spans[0][1] if self.spans else 0

    def unseen(self, span: Span) -> list[Span]:
        """
        >>> Producer("row", ((0, 10), (20, 30))).unseen((5, 35))
        [(10, 20), (30, 35)]
        """
        start, stop = span
        parts = []
        for low, high in self.spans[bisect.bisect_right(self.spans, start, key=itemgetter(1)) :]:
            parts.append((start, min(low, stop)))
            start = high
        return [(low, high) for low, high in (*parts, (start, stop)) if low < high]

    def having(self, *spans: Span) -> Self:
        joined: list[Span] = []
        for low, high in sorted([*self.spans, *spans]):
            if joined and low <= joined[-1][1]:
                joined[-1] = joined[-1][0], max(high, joined[-1][1])
            elif low < high:
                joined.append((low, high))
        return self._replace(spans=tuple(joined))


@dataclass
class Positions:
    marks: dict[str, Any] = field(default_factory=dict)
    """By a key that the source chooses."""
    producers: dict[str, Producer] = field(default_factory=dict)
    """The one that has been silent longest comes first."""

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        producers = {
            name: Producer(**{**fields, "spans": tuple(map(tuple, fields["spans"]))})
            for name, fields in stored["producers"].items()
        }
        return cls(dict(stored["marks"]), producers)

    def stored(self) -> dict[str, Any]:
        producers = {name: producer._asdict() for name, producer in self.producers.items()}
        return {"marks": self.marks, "producers": producers}

    def copy(self) -> Self:
        return replace(self, marks=dict(self.marks), producers=dict(self.producers))

    def mark(self, marks: Mapping[str, Any]) -> None:
        """A mark of None is removed."""
        for key, mark in marks.items():
            if mark is None:
                self.marks.pop(key, None)
            else:
                self.marks[key] = mark

    def producer(self, name: str, unit: Unit) -> Producer:
        producer = self.producers.get(name) or Producer(unit)
        if producer.unit != unit:
            raise UsageError(
                f"The producer {name!r} has numbered each {producer.unit} so far, and now each "
                f"{unit}. Use another name."
            )
        return producer

    def unseen(self, stamp: Stamp, rows: int, now: float) -> list[Span]:
        """The parts of a stamp's span that are new. Raises if `hear` could not record them."""
        producer = self.producer(stamp.producer, stamp.unit)
        if len(producer.having(stamp.span(rows)).spans) > GAPS:
            raise LimitError(
                f"The numbers of {stamp.producer!r} have more than {GAPS} gaps. Number each "
                f"{stamp.unit} one higher than the last."
            )
        if stamp.producer not in self.producers and len(self.producers) >= PRODUCERS:
            longest = next(iter(self.producers.values()))
            if now - longest.heard < SILENT_DAYS * 86400:
                raise LimitError(
                    f"{PRODUCERS:,} producers have been heard in {SILENT_DAYS} days, which is the "
                    "limit. Let each keep its name, and number its batches."
                )
        return producer.unseen(stamp.span(rows))

    def hear(self, stamp: Stamp, rows: int, now: float) -> None:
        producer = self.producers.pop(stamp.producer, Producer(stamp.unit))
        if len(self.producers) >= PRODUCERS:
            del self.producers[next(iter(self.producers))]
        producer = producer._replace(note=stamp.note or producer.note, heard=now)
        self.producers[stamp.producer] = producer.having(stamp.span(rows))

    def in_common(self, other: "Positions") -> list[str]:
        """The files with equal bytes, and the producers with equal numbers, that both have had."""
        theirs = other._files()
        found = [f"the file {path}" for content, path in self._files().items() if content in theirs]
        for name, ours in self.producers.items():
            spans = other.producers[name].spans if name in other.producers else ()
            if any(ours.unseen(span) != [span] for span in spans):
                found.append(f"rows of the producer {name!r}")
        return found

    def _files(self) -> dict[tuple[object, ...], str]:
        return {
            (mark.get("size"), mark.get("crc"), mark.get("tail")): mark["path"]
            for mark in self.marks.values()
            if "path" in mark and mark.get("rows")
        }

    def join(self, other: "Positions") -> None:
        """Take in the positions of a state that is merged into this one."""
        if shared := self.marks.keys() & other.marks.keys():
            raise UsageError(f"Both states have read {min(shared)}, so it would count twice.")
        self.marks |= other.marks
        for name, theirs in other.producers.items():
            ours = self.producers.get(name, theirs)
            self.producers[name] = ours.having(*theirs.spans) if ours.unit == theirs.unit else ours
