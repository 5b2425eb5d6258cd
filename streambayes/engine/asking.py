"""Screens rows whose value is not known, so that it can be predicted."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streambayes.engine.clock import Clock
from streambayes.engine.counts import BadRowError
from streambayes.engine.hashing import Ids
from streambayes.engine.placement import Placement
from streambayes.engine.screening import Screen, Screened
from streambayes.engine.table import NO_SLOT
from streambayes.engine.terms import Terms
from streambayes.engine.timing import Timing
from streambayes.errors import UsageError
from streambayes.models.model import Model


class Asking:
    """The rows may have the time column, or not. If they are `valued`, they have the value too."""

    def __init__(
        self, prior: Model, terms: Terms, by: Sequence[str], timing: Timing, *, valued: bool = False
    ) -> None:
        self._expire = timing["expire"]
        self._timed, self._untimed = (
            Screen(prior.name, prior.inputs[0 if valued else 1 :], (), terms, by, None, each)
            for each in (timing, Timing(None, timing.options, None, {}))
        )

    def screened(self, batch: pa.RecordBatch, offset: int, clock: Clock) -> Screened:
        screen = self._timed
        try:
            screen.selection.columns(batch.schema.names)
        except UsageError:
            screen = self._untimed
        with screen.undone_on_failure():
            rows = screen.apply(batch, None, offset, None)
            if rows.counts.rejected:
                raise BadRowError(next(rows.bad_rows))
            if rows.times and {rows.times.dated, clock.dated} == {True, False}:
                kind = "timestamps" if clock.dated else "plain numbers"
                raise UsageError(f"{rows.time_name} must hold {kind}, as it did in the events.")
        return rows

    def slots(self, rows: Screened, count: int, places: Placement, clock: Clock) -> Ids:
        """Of each row's key, and `NO_SLOT` for one that is unknown, or gone by the row's time."""
        slots = places.find(rows.keys, count, clock.now)
        if self._expire and rows.times:
            known = np.flatnonzero(slots != NO_SLOT)
            idle = rows.times.values[known] - places.stretches(slots[known])["last_seen"]
            slots[known[idle > self._expire]] = NO_SLOT
        return slots
