"""The summaries of all keys, and the thread that updates them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from streambayes.engine.kernel import observe_parcel
from streambayes.engine.layout import Blocks, Layout
from streambayes.engine.parcels import Parcel
from streambayes.engine.word_index import Ids
from streambayes.models.model import Model

_FIRST_BYTES = 2**19


@contextmanager
def computing() -> Iterator[None]:
    """Float64 on the CPU for this thread, whatever the caller has set.

    A loop over events is the wrong shape for an accelerator, and NaN is how a model says null.
    """
    with (
        jax.enable_x64(True),
        jax.default_device(jax.devices("cpu")[0]),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@dataclass(frozen=True)
class Table:
    """A summary in each slot. Slots that no key has yet hold the prior's own."""

    prior: Model
    layout: Layout
    blocks: Blocks

    @classmethod
    def of(cls, prior: Model) -> Self:
        layout = Layout.of(prior.summary)
        return cls(prior, layout, tuple(row[None] for row in layout.pack(prior.summary, np)))

    @property
    def capacity(self) -> int:
        return len(self.blocks[0])

    def with_room(self, slots: int, labels: int) -> "Table":
        """`labels` counts those left to the data, and is 0 for any other model."""
        return (self._widened(slots, labels) if labels else self)._lengthened(slots)

    def after(self, parcels: Sequence[Parcel]) -> "Table":
        """The table with these events in it. This one must not be used again."""
        blocks = self.blocks
        for parcel in parcels:
            blocks = observe_parcel(self.prior, self.layout, blocks, parcel)
        return Table(self.prior, self.layout, jax.block_until_ready(blocks))

    def trimmed(self, slots: int) -> "Table":
        """A copy of the first slots, which no kernel will write over."""
        return Table(self.prior, self.layout, self._rows(slice(slots)))

    def summaries(self, slots: Ids) -> Any:
        """The summaries in `slots`, as NumPy arrays with a leading axis."""
        return self.layout.unpack(self._rows(slots))

    def _lengthened(self, slots: int) -> "Table":
        """Capacities are few, since each costs a compilation: steps of 8, and of 2 once large."""
        capacity = 1 << max(1, _FIRST_BYTES // self.layout.row_bytes).bit_length() - 1
        while capacity < slots:
            capacity *= 8 if capacity * self.layout.row_bytes < 16 * _FIRST_BYTES else 2
        if capacity <= self.capacity:
            return self
        blocks = []
        for block, row in zip(self.blocks, self.layout.pack(self.prior.summary, np), strict=True):
            grown = np.empty((capacity, len(row)), row.dtype)
            grown[: self.capacity], grown[self.capacity :] = block, row
            blocks.append(jax.device_put(grown, may_alias=False))
        return Table(self.prior, self.layout, tuple(blocks))

    def _widened(self, slots: int, labels: int) -> "Table":
        """The labels are placeholders, so that only a change in their number compiles anew."""
        (held,) = (len(part.labels) for part in self.prior.inputs if part.labels is not None)
        if labels <= held:
            return self
        room = np.arange(label_room(labels))
        names, positions = tuple(map(str, room)), np.where(room < held, room, -1)
        prior = self.prior.with_labels(names, jax.device_put(positions))
        layout = Layout.of(prior.summary)

        def widened(rows: Blocks) -> Blocks:
            state = self.prior.replace(summary=self.layout.unpack(rows))
            return layout.pack(state.with_labels(names, jax.device_put(positions)).summary)

        return Table(prior, layout, jax.jit(jax.vmap(widened))(self._rows(slice(slots))))

    def _rows(self, index: Ids | slice) -> tuple[Any, ...]:
        # A view that outlived this call would make the next kernel copy the whole table.
        return tuple(np.array(np.asarray(block)[index]) for block in self.blocks)


def label_room(labels: int) -> int:
    return max(8, 1 << (labels - 1).bit_length())
