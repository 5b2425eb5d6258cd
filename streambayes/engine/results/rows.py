"""What a result has rows for: keys, or keys and windows, in order and each with its summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.empty_windows import WindowChoice, find_empty_windows
from streambayes.engine.results.sliding import WindowCover, merge_panes
from streambayes.engine.route.panes import WindowedSlotMap
from streambayes.engine.route.slot_map import SlotMap
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.time.clock import Clock
from streambayes.io.arrays import Positions, from_numpy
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
    edges: Floats | None = None
    """The start and the end of each row's window, for a model that has `with_exposure`."""

    def take(self, positions: Positions) -> "ResultRows":
        columns = {name: c.take(from_numpy(positions)) for name, c in self.columns.items()}
        owners = None if self.owners is None else self.owners[positions]
        edges = None if self.edges is None else self.edges[positions]
        slots, times = self.slots[positions], self.times[positions]
        return ResultRows(columns, self.summaries, slots, times, owners, edges)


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
    choice: WindowChoice,
) -> ResultRows:
    """Return a row for each chosen window that holds one of the slots, or is empty after one."""
    assert isinstance(slot_map, WindowedSlotMap)
    windows, panes = slot_map.windows, slot_map.panes(slots)
    ids, keys = np.unique(slot_map.key_ids(slots), return_inverse=True)
    columns = slot_map.keys.values(ids)
    ranks = np.argsort(sort_order(columns))[keys] if columns else keys
    order = np.lexsort((panes, ranks))
    slots, keys, panes = slots[order], keys[order], panes[order]
    cover = WindowCover.of(windows, keys, panes, choice.wanted, summaries.layout.row_bytes)
    if choice.marked is not None:
        choice = replace(choice, marked=(marked := choice.marked[order]))
        cover = cover.select(marked, choice.unfinished)
    if windows.size == 1:
        slots = slots[cover.first]
    else:
        summaries = merge_panes(summaries, slots, windows, keys, panes, cover)
        slots = np.arange(len(cover.numbers), dtype=np.int32)
    numbers, of_pane = cover.numbers, cover.first
    if slot_map.has_empty_windows:
        empty, after = find_empty_windows(slot_map, clock, keys, panes, choice)
        numbers, of_pane = np.append(numbers, empty), np.append(of_pane, after)
        by_time = np.lexsort((numbers, ranks[order][of_pane]))
        numbers, of_pane = numbers[by_time], of_pane[by_time]
        # All empty windows share one blank summary, which comes last.
        summaries = summaries.with_rows(np.vstack([summaries.take(slots), summaries.blank]))
        slots = np.minimum(by_time, len(slots)).astype(np.int32)
    of_window = from_numpy(keys[of_pane])
    named = {name: column.take(of_window) for name, column in zip(names, columns, strict=True)}
    ends = windows.edges(numbers * windows.stride + windows.size)
    named |= windows.columns(numbers, clock)
    owners = np.column_stack([ids[keys[of_pane]], numbers])
    rows = ResultRows(named, summaries, slots, np.minimum(ends, clock.now), owners)
    if not slot_map.has_empty_windows:
        return rows
    return replace(rows, edges=np.column_stack([windows.edges(numbers * windows.stride), ends]))
