"""What a result has rows for: keys, or keys and windows, in order and each with its summary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.sliding import WindowCover, merge_panes
from streambayes.engine.route.slot_map import SlotMap
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.time.clock import Clock
from streambayes.io.arrays import Mask, Positions, from_numpy
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.inputs import NO_TIME

LAST_WINDOW = 2**62


@dataclass(frozen=True)
class ResultRows:
    """The key and window `columns` of a result, and each row's slot among `summaries`."""

    columns: dict[str, pa.Array]
    summaries: Summaries
    slots: Ids
    times: Floats
    """The moment at which each state is described."""
    owners: Positions | None = None
    """Each row's key id and window number, where its slot does not tell them."""

    def take(self, positions: Positions) -> "ResultRows":
        columns = {name: c.take(from_numpy(positions)) for name, c in self.columns.items()}
        owners = None if self.owners is None else self.owners[positions]
        slots, times = self.slots[positions], self.times[positions]
        return ResultRows(columns, self.summaries, slots, times, owners)


def rows_of_keys(
    slot_map: SlotMap, summaries: Summaries, clock: Clock, names: Sequence[str], slots: Ids
) -> ResultRows:
    """Return a row for each slot, in the order of the keys."""
    if columns := slot_map.keys.values(slot_map.key_ids(slots)):
        order = sort_order(columns)
        columns, slots = [column.take(from_numpy(order)) for column in columns], slots.take(order)
    times = np.full(len(slots), max(clock.now, NO_TIME))
    return ResultRows(dict(zip(names, columns, strict=True)), summaries, slots, times)


def rows_of_windows(
    slot_map: SlotMap,
    summaries: Summaries,
    clock: Clock,
    names: Sequence[str],
    slots: Ids,
    marked: Mask | None,
    stop: int,
) -> ResultRows:
    """Return a row for each window before `stop` that holds one of the slots, or a `marked` one."""
    windows, panes = slot_map.windows, slot_map.panes(slots)
    assert windows
    ids, keys = np.unique(slot_map.key_ids(slots), return_inverse=True)
    columns = slot_map.keys.values(ids)
    ranks = np.argsort(sort_order(columns))[keys] if columns else keys
    order = np.lexsort((panes, ranks))
    slots, keys, panes = slots[order], keys[order], panes[order]
    wanted = range(slot_map.first_window, stop)
    cover = WindowCover.of(windows, keys, panes, wanted, summaries.layout.row_bytes)
    if marked is not None:
        cover = cover.select(marked[order])
    if windows.size == 1:
        slots = slots[cover.first]
    else:
        summaries = merge_panes(summaries, slots, windows, keys, panes, cover)
        slots = np.arange(len(cover.numbers), dtype=np.int32)
    of_window = from_numpy(keys[cover.first])
    named = {name: column.take(of_window) for name, column in zip(names, columns, strict=True)}
    ends = windows.edges(cover.numbers * windows.stride + windows.size)
    named |= windows.columns(cover.numbers, clock)
    owners = np.column_stack([ids[keys[cover.first]], cover.numbers])
    return ResultRows(named, summaries, slots, np.minimum(ends, clock.now), owners)
