"""How far a Kafka partition was read, and how to tell that its log is still the same.

A stored format, described in docs/state-format.md. Fields may be added, but never changed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from operator import itemgetter
from typing import Any, Self

from streambayes.io.live.marks import VERSION, digest, require_version

Record = tuple[int, bytes | None, int, int | None]
"""A message's offset, value, timestamp and leader epoch. It is a plain tuple for speed."""


@dataclass
class Position:
    """`offset` is that of the next message, and the other fields describe those that were read.

    `first` and `last` are the offset and the digest of two of them. `newest` is their latest
    timestamp, and `epoch` the leader epoch of the last.
    """

    offset: int
    rows: int = 0
    first: tuple[int, str] | None = None
    last: tuple[int, str] | None = None
    newest: int = 0
    epoch: int | None = None

    @classmethod
    def from_json(cls, key: str, stored: Mapping[str, Any]) -> Self:
        require_version(key, stored)
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        for end in known.keys() & {"first", "last"}:
            known[end] = tuple(known[end])
        return cls(**known)

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION} | {k: v for k, v in vars(self).items() if v is not None}

    def advance(self, records: Sequence[Record]) -> None:
        """Move past these messages."""
        self.first, self.last = self.first or _identity(records[0]), _identity(records[-1])
        self.newest = max(self.newest, *map(itemgetter(2), records))
        self.offset, self.epoch = records[-1][0] + 1, records[-1][3]

    def contradicts(self, record: Record) -> bool:
        """Whether a message, fetched from `last` on, shows that the log is no longer the same."""
        return record[0] < self.offset and _identity(record) != self.last

    def is_new(self, record: Record) -> bool:
        """Whether a message of a truncated or recreated log is certainly one that was not read."""
        offset, _, timestamp, epoch = record
        has_new_leader = None not in (epoch, self.epoch) and (epoch or 0) > (self.epoch or 0)
        is_later = offset >= self.offset or timestamp > self.newest
        return is_later or has_new_leader or self._is_of_another_log(record)

    def rewind(self, offset: int, kept: Record | None, new: Record | None) -> None:
        """Go back to `offset`, between the last message that was kept and the first new one."""
        if new and self._is_of_another_log(new):
            self.first, self.newest = None, 0
        self.offset, self.last, self.epoch = offset, kept and _identity(kept), kept and kept[3]

    def _is_of_another_log(self, record: Record) -> bool:
        first = self.first
        return first is not None and record[0] <= first[0] and _identity(record) != first


def _identity(record: Record) -> tuple[int, str]:
    offset, value, timestamp, _ = record
    return offset, digest(b"%d %b" % (timestamp, value or b""))
