"""Keeps events by the name of their unit, since an exposure may come after the events it needs."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.state.undo import Undo, undo_all
from streambayes.errors import LimitError
from streambayes.experiments.design.design import Design
from streambayes.experiments.totals.linked_lists import LinkedLists
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.io.arrays import Mask, from_numpy, view_values
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import opt

TIME, SCOPE = -2, -1
"""The last columns of an event. Its scope is the one experiment that it is for, or else −1."""
KEPT_EVENTS, MOST_EVENTS = 5_000_000, 100_000_000
"""A log drops nothing until it has the first number of events, and may not pass the second."""
_SPARE_SECONDS = 86_400
"""Events are kept for this much longer than an exposure that is on time would need."""


class EventLog:
    """Events with some numbers, a time and a scope, listed by name. They count from 1."""

    def __init__(self, numbers: int) -> None:
        self._numbers, self.lists = numbers, LinkedLists()
        names = (*(f"value_{place}" for place in range(numbers)), "time", "scope")
        self.events = UndoTable(dict.fromkeys(names, 0.0))
        self.events.grow(1)

    @property
    def size(self) -> int:
        """The number of events."""
        return len(self.events) - 1

    def append(self, names: Ids, numbers: Floats, times: Floats, scopes: Ids) -> None:
        """Add some events."""
        if self.size + len(names) > MOST_EVENTS:
            raise LimitError(
                f"More than {MOST_EVENTS:,} events must be kept, for quantiles or for exposures "
                f"that may yet come. Give the exposures with {opt.exposures}, or sample with "
                f"{opt.where}."
            )
        self.lists.append(names)
        self.events.append(np.column_stack([numbers, times, scopes]))

    def select(self, kept: Mask, new_names: Ids | None = None) -> "EventLog":
        """Return a log of some events. `new_names` has a new number for each name."""
        log, rows = EventLog(self._numbers), np.flatnonzero(kept[1:]) + 1
        names = self.lists.owners[rows]
        log.lists.append(names if new_names is None else new_names[names])
        log.events.append(self.events.values[rows])
        return log

    def savepoint(self) -> Undo:
        """Return a function that undoes all changes from now on."""
        return undo_all(self.lists.savepoint(), self.events.savepoint())

    def copy(self) -> Self:
        """Return a copy to store, which must not be changed."""
        log = copy(self)
        log.lists, log.events = self.lists.copy(), self.events.copy(is_append_only=True)
        return log

    def to_arrow(self) -> pa.Table:
        """Return the log as a checkpoint holds it."""
        return self.events.to_arrow().append_column("name", from_numpy(self.lists.owners))

    def restore(self, stored: pa.Table) -> None:
        """Fill an empty log."""
        self.events.restore(stored)
        self.lists.append(view_values(stored["name"].combine_chunks(), np.int32)[1:])


@dataclass(frozen=True)
class Retention:
    """What has been dropped of the events. Checkpoints hold these fields by name."""

    is_closed: bool = False
    """Whether all exposures have come, so that no event is logged."""
    dropped_until: float | None = None
    """The latest time of a dropped event. An exposure that would need it is late."""
    dropped_at: int = 0
    """How many events the log kept when it last dropped some."""
    unexposed: int = 0
    """How many dropped events had a name that was never exposed."""

    def choose_kept(self, log: EventLog, design: Design, clock: float) -> Mask | None:
        """Once the log has doubled, pick the events that an exposure may still need.

        Without times, a live job keeps the later half, and any other keeps all.
        """
        if log.size < max(2 * self.dropped_at, KEPT_EVENTS):
            return None
        if design.time is None:
            return np.arange(log.size + 1) > log.size // 2 if design.live else None
        spans = design.timing["before"], design.timing["within"]
        spare = _SPARE_SECONDS * (design.timing.needs_dates is not False)
        return np.asarray(log.events.values[:, TIME] >= clock - sum(filter(None, spans)) - spare)

    def after_dropping(self, is_exposed: Mask, times: Floats | None) -> Self:
        """Return the record with some more dropped events. Without times, no exposure is late."""
        until = self.dropped_until
        if times is not None and len(times):
            until = float(times.max(initial=-np.inf if until is None else until))
        unexposed = self.unexposed + len(is_exposed) - int(np.count_nonzero(is_exposed))
        return replace(self, dropped_until=until, unexposed=unexposed)
