"""The summaries of all keys."""

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
from numpy.typing import NDArray

from streambayes.distributions.arrays import Numbers
from streambayes.engine.computing import aligned_zeros
from streambayes.engine.hashing import Ids
from streambayes.engine.kernel import observe_parcel
from streambayes.engine.large_tables import LARGE_BYTES, extended, in_huge_pages
from streambayes.engine.layout import Layout
from streambayes.engine.parcels import Parcel
from streambayes.engine.scalar.kernel import ScalarKernel, scalar_kernel
from streambayes.io.numerals import Floats
from streambayes.models.inputs import NO_TIME
from streambayes.models.model import Model

NO_SLOT = -1
"""Stands for a key that has not been seen."""

_FIRST_BYTES = 2**19


@dataclass(frozen=True)
class Table:
    """A summary in each slot. Slots that no key has yet hold the prior's own, but for the last."""

    prior: Model
    layout: Layout
    rows: Numbers
    changes: tuple[NDArray[np.float64], ...] = ()
    """Rows of slot, `at`, `detected_at` and `probability`, that no one has taken yet."""
    kernel: ScalarKernel | None = None
    writable: Callable[[], Floats | None] = lambda: None
    """A weak reference to the rows that were made for the scalar kernel to write over."""

    parcels_at_once: ClassVar[int] = 1
    """Fewer whole parcels than this wait for more, unless a result is asked for."""

    @classmethod
    def of(cls, prior: Model) -> Self:
        layout = Layout.of(prior.summary)
        return cls(prior, layout, np.zeros((1, layout.row_bytes // 8)))

    @property
    def most_bytes(self) -> float:
        """What the rows may take of a device's own memory."""
        return math.inf

    def with_room(self, slots: int, labels: int) -> "Table":
        """`labels` counts those left to the data, and is 0 for any other model."""
        return (self._widened(slots, labels) if labels else self)._lengthened(slots)

    def after(self, parcels: Sequence[Parcel]) -> "Table":
        """The table with these events in it. This one must not be used again."""
        rows, changes = self.rows, self.changes
        if (kernel := self.kernel) and self._is_writable and all(map(kernel.takes, parcels)):
            if kernel.prior is not self.prior:
                return replace(self, kernel=scalar_kernel(self.prior)).after(parcels)
            for parcel in parcels:
                kernel.observe(self.rows, parcel)
            return self
        for parcel in parcels:
            rows, found = observe_parcel(self.prior, self.layout, rows, parcel)
            if found is not None and len(new := _changes(parcel, np.asarray(found), self.prior)):
                changes += (new,)
        return replace(self, rows=jax.block_until_ready(rows), changes=changes)  # type: ignore[no-untyped-call,unused-ignore]

    def trimmed(self, slots: int) -> "Table":
        """A copy of the first slots, which no kernel will write over."""
        return replace(self, rows=np.asarray(self.rows)[: slots + 1].copy())

    def keeping(self, slots: Ids) -> "Table":
        """A table in which these are the slots 1, 2, 3 and so on."""
        spare = np.zeros(1, np.int32)
        return replace(self, rows=np.asarray(self.rows)[np.concatenate([spare, slots, spare])])

    def rows_in(self, slots: Ids) -> NDArray[np.float64]:
        """A copy, on the host."""
        return np.asarray(self.rows).take(slots, axis=0)

    def summaries(self, slots: Ids) -> Any:
        """The summaries in `slots`, as NumPy arrays with a leading axis."""
        # A view that outlived this call would make the next kernel copy the whole table.
        rows = self.rows_in(slots)
        rows[slots == NO_SLOT] = self.layout.pack(self.prior.summary, np)
        return self.layout.unpack(rows)

    def counts(self) -> NDArray[Any]:
        """How many events each slot has had."""
        return np.array(self.layout.unpack(np.asarray(self.rows)).count)

    @property
    def label_room(self) -> int:
        (held,) = (len(part.labels) for part in self.prior.inputs if part.labels is not None)
        return held

    def relabelled(self, room: int, places: NDArray[np.int64], slots: int) -> "Table":
        """The first slots, with `room` labels, and the present label i at `places[i]`.

        The labels are placeholders, so that only a change in their number compiles anew.
        """
        sources = np.full(room, -1)
        sources[places] = np.arange(len(places))
        names, positions = tuple(map(str, range(room))), jax.device_put(sources)
        prior = self.prior.with_labels(names, positions)
        layout = Layout.of(prior.summary)

        def moved(row: Numbers) -> Numbers:
            state = self.prior.replace(summary=self.layout.unpack(row))
            return layout.pack(state.with_labels(names, positions).summary)

        rows = jax.jit(jax.vmap(moved))(self.trimmed(slots).rows)
        return Table(prior, layout, np.asarray(rows), self.changes)

    @property
    def _is_writable(self) -> bool:
        return self.rows is self.writable()

    def _lengthened(self, slots: int) -> "Table":
        on_device = isinstance(self.rows, jax.Array)
        if slots < len(self.rows) and (on_device or self._is_writable):
            return self
        row_bytes, blank = self.layout.row_bytes, self.layout.pack(self.prior.summary, np)
        capacity = capacity_for(slots, row_bytes)
        if capacity * row_bytes >= LARGE_BYTES and on_device:
            return replace(self, rows=extended(self.rows, blank, capacity))
        kept = min(slots, len(self.rows) - 1)
        grown = aligned_zeros((capacity, row_bytes // 8))
        grown[:kept] = np.asarray(self.rows)[:kept]
        # Pages that are never written take no memory.
        if blank.view(np.int64).any():
            grown[kept:] = blank
        if kernel := scalar_kernel(self.prior):
            return replace(self, rows=grown, kernel=kernel, writable=weakref.ref(grown))
        # The prior goes to the device here, or each call to the kernel would send it.
        prior, rows = jax.device_put((self.prior, grown), may_alias=False)
        return replace(self, prior=prior, rows=in_huge_pages(rows))

    def _widened(self, slots: int, labels: int) -> "Table":
        if labels <= self.label_room:
            return self
        return self.relabelled(label_room(labels), np.arange(self.label_room), slots)


def capacity_for(slots: int, row_bytes: int) -> int:
    """Capacities are few, since each costs a compilation. The steps shorten as memory matters."""
    capacity = 1 << max(1, _FIRST_BYTES // row_bytes).bit_length() - 1
    while capacity <= slots:
        if (size := capacity * row_bytes) < 256 * _FIRST_BYTES:
            capacity *= 8 if size < 16 * _FIRST_BYTES else 2
        else:
            capacity += 1 << max(0, capacity.bit_length() - 2)
    return capacity


def _changes(parcel: Parcel, found: NDArray[np.float64], prior: Model) -> NDArray[np.float64]:
    events = np.flatnonzero(~np.isnan(found[: parcel.count, 1]))
    at, probability, count = found[events].T
    time = parcel.inputs[-1][events] if prior.inputs[-1].name == "time" else NO_TIME
    detected = np.where(time == NO_TIME, count, time)
    return np.column_stack([parcel.slots[events], at, detected, probability])


def label_room(labels: int) -> int:
    return max(8, 1 << (labels - 1).bit_length())
