"""The summaries of all keys, on a GPU."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import jax
import numpy as np
from jax import Array

from streambayes.engine.computing import computing
from streambayes.engine.device import rounds, segments
from streambayes.engine.device.choosing import Device
from streambayes.engine.device.loads import Load, loads_of
from streambayes.engine.device.rows import fetched, padded, written
from streambayes.engine.device.schedule import Schedule
from streambayes.engine.hashing import Ids
from streambayes.engine.parcels import Parcel, pack
from streambayes.engine.table import Table
from streambayes.errors import UsageError
from streambayes.io.numerals import Floats
from streambayes.models.buffer import has_buffer
from streambayes.models.model import Model

_SHARE_OF_MEMORY = 4
"""A table may be twice its keys' size, stands beside the last as it grows, and is worked on."""


@dataclass(frozen=True)
class DeviceTable(Table):
    """`with_room` commits the rows to the device, and the kernels follow them there.

    All else stays on the host: the prior, and every copy that is made of the rows. So whatever
    reads a table computes on the CPU, and needs to know nothing of the device.
    """

    device: Device = field(kw_only=True)

    parcels_at_once: ClassVar[int] = 32

    @classmethod
    def on(cls, device: Device, prior: Model) -> "DeviceTable":
        if has_buffer(prior.summary):
            raise UsageError(
                f"{prior.name} cannot run on a GPU: it refits a key's buffer of rows now and then, "
                "and keys that step together would all refit at every event. Leave --device out."
            )
        blank = Table.of(prior)
        return cls(blank.prior, blank.layout, blank.rows, device=device)

    @property
    def most_bytes(self) -> float:
        memory = (self.device.memory_stats() or {}).get("bytes_limit", math.inf)
        return float(memory / _SHARE_OF_MEMORY)

    def with_room(self, slots: int, labels: int) -> Table:
        is_wide = not labels or labels <= self.label_room
        if is_wide and slots < len(self.rows) and isinstance(self.rows, Array):
            return self
        # By way of the host, which costs little over all, since a table grows by multiples.
        grown = Table(self.prior, self.layout, self.trimmed(slots).rows).with_room(slots, labels)
        rows = jax.device_put(np.asarray(grown.rows), self.device, may_alias=False)
        return replace(self, prior=grown.prior, layout=grown.layout, rows=rows)

    def after(self, parcels: Sequence[Parcel]) -> Table:
        if not parcels:
            return self
        table, sent = self, jax.device_put(self.prior, self.device)
        merges = segments.suits(self.prior)
        for load in loads_of(parcels, self.layout.row_bytes if merges else 0):
            if merges:
                table = replace(table, rows=segments.reduced(sent, self.layout, table.rows, load))
            else:
                table = table._after_rounds(sent, load)
        table.rows.block_until_ready()
        return table

    def rows_in(self, slots: Ids) -> Floats:
        if not isinstance(self.rows, Array):
            return super().rows_in(slots)
        with computing():
            return fetched(self.rows, slots)

    def trimmed(self, slots: int) -> Table:
        first = np.arange(min(slots + 1, len(self.rows)), dtype=np.int32)
        return replace(self, rows=self.rows_in(first))

    def keeping(self, slots: Ids) -> Table:
        return replace(self, rows=self.rows_in(np.pad(slots, 1)))

    def _after_rounds(self, sent: Model, load: Load) -> "DeviceTable":
        schedule = Schedule.of(load.slots[: load.size], self.layout.row_bytes)
        rows, changes = self.rows, list(self.changes)
        for block in schedule.blocks(sum(values[0].size for values in load.inputs)):
            rows, found = rounds.stepped(sent, self.layout, rows, load, block)
            changes += [found] if len(found) else []
        slots, events, owners = schedule.tails()
        if len(slots):
            inputs = [values[events] for values in load.inputs]
            host = self._on_host(fetched(rows, padded(slots, schedule.fewest)), owners, inputs)
            back = padded(slots, schedule.fewest), host.trimmed(schedule.fewest).rows[1:]
            rows = written(rows, *jax.device_put(back, self.device))
            for found in host.changes:
                changes.append(np.column_stack([slots[found[:, 0].astype(int) - 1], found[:, 1:]]))
        return replace(self, rows=rows, changes=tuple(changes))

    def _on_host(self, rows: Floats, owners: Ids, inputs: Sequence[Floats]) -> Table:
        """A table of these rows, from slot 1 on, after the usual kernel has taken their events."""
        parcels: list[Parcel] = []
        pack(parcels, owners + 1, inputs)
        table = Table(self.prior, self.layout, np.pad(rows, ((1, 1), (0, 0)), "edge"))
        return table.with_room(len(rows) + 1, 0).after(parcels)
