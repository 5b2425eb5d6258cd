"""An engine as it was at one moment, to be read or stored while the engine goes on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine.columns import unclashed
from streambayes.engine.computing import computing
from streambayes.engine.describing import Report, StateMaker
from streambayes.engine.hashing import Ids
from streambayes.engine.holdings import Holdings
from streambayes.engine.ordering import sort_order
from streambayes.engine.panes import Panes
from streambayes.engine.pool import Pool, Pooling
from streambayes.engine.snapshot import snapshot
from streambayes.engine.views import View, view_of_keys, view_of_windows
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, Positions, from_texts
from streambayes.io.state.checkpoint import Stored
from streambayes.models.inputs import NO_TIME
from streambayes.models.model import Model


@dataclass(frozen=True)
class Mark:
    """Enough of a frozen engine to tell later which keys have moved."""

    counts: NDArray[Any]
    slots: range
    context: tuple[Any, ...]
    """If this differs, they all have."""


@dataclass(frozen=True)
class Frozen:
    held: Holdings
    prior: Model
    by: list[str]
    earlier_evidence: Any
    manifest: Mapping[str, Any]
    pooling: Pooling | None = None

    @cached_property
    def key_names(self) -> list[str]:
        """As a snapshot has them."""
        return unclashed(self.by, ["reason"] if self.prior.failures else [])

    @cached_property
    def maker(self) -> StateMaker:
        maker = StateMaker(self.held.table.prior, self.earlier_evidence)
        if self.pooling is not None:
            return maker.replace(pool=self.pooling.pool(self._moment, partial(self._pool, maker)))
        if (labels := self.held.open_labels) is None:
            return maker
        order = sort_order([from_texts(labels.names)])
        return maker.replace(positions=order, labels=tuple(labels.names[i] for i in order))

    @cached_property
    def slots(self) -> Ids:
        """Those that still count."""
        return self.held.places.live(self.held.clock.now)

    @cached_property
    def mark(self) -> Mark:
        held = self.held
        # A new label takes a share of every key's prior.
        context = held.epoch, held.open_labels, self.prior.can("at") and held.clock.now
        # So does any event, where the prior is learned from them all.
        shared = self.pooling and self._moment
        return Mark(held.table.counts(), held.places.slots, (*context, shared))

    def changed(self, slots: Ids, since: Mark) -> Mask:
        moved = np.ones(len(slots), bool)
        if since.context == self.mark.context:
            known = (slots >= since.slots.start) & (slots < since.slots.stop)
            moved[known] = self.mark.counts[slots[known]] != since.counts[slots[known]]
        return moved

    def view(self, slots: Ids, marked: Mask | None = None, ranks: Positions | None = None) -> View:
        """Of these slots, or of the `marked` among them. `ranks` saves sorting the keys."""
        if isinstance(self.held.places, Panes):
            with computing():
                return view_of_windows(self.held, self.key_names, slots, marked)
        slots = slots if marked is None else slots[marked]
        return view_of_keys(self.held, self.key_names, slots, ranks)

    def describe(self, view: View, report: Report) -> pa.Table:
        with computing():
            return snapshot(view, self.maker, report)

    def windows_before(self, stop: int, report: Report) -> pa.Table | None:
        with computing():
            view = view_of_windows(self.held, self.key_names, self.slots, None, stop)
        return self.describe(view, report) if len(view.slots) else None

    def learned_prior(self, report: Report) -> pa.Table:
        if self.pooling is None:
            raise UsageError("A prior is learned only with --pool or --pool-by.")
        return self.maker.pool.table(self.by, report.level)

    def stored(self) -> Stored:
        held = self.held.stored(self.by)
        return Stored({**self.manifest, **held.manifest}, held.tables)

    @property
    def _moment(self) -> tuple[Any, ...]:
        """Copies that agree in this have the same keys and summaries."""
        held = self.held
        closed = isinstance(held.places, Panes) and held.places.first_held
        return held.epoch, held.counts.used, held.clock.now, held.places.slots, closed

    def _pool(self, maker: StateMaker) -> Pool:
        assert self.pooling
        if isinstance(self.held.places, Panes):
            view = self.view(self.slots)
        else:
            times = np.full(len(self.slots), max(self.held.clock.now, NO_TIME))
            view = View({}, self.held.table, self.slots, times)
        with computing():
            return Pool(self.held, view, maker, self.pooling.places)
