"""What a result has rows for: keys, or keys and windows, in order and each with its summary."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streambayes.engine.hashing import Ids
from streambayes.engine.ordering import sort_order
from streambayes.engine.panes import Panes
from streambayes.engine.sliding import Cover, merged, most_windows
from streambayes.engine.store import Store
from streambayes.engine.table import Table
from streambayes.io.arrays import Mask, from_numpy
from streambayes.io.numerals import Floats
from streambayes.models.inputs import NO_TIME

_NO_END = 2**62


@dataclass(frozen=True)
class View:
    columns: dict[str, pa.Array]
    table: Table
    slots: Ids
    times: Floats
    """The moment at which each state is described."""


def view_of_keys(store: Store, names: Sequence[str], slots: Ids) -> View:
    columns = store.places.keys.values(store.places.key_ids(slots))
    if columns:
        order = sort_order(columns)
        columns, slots = [column.take(from_numpy(order)) for column in columns], slots[order]
    times = np.full(len(slots), max(store.clock.now, NO_TIME))
    return View(dict(zip(names, columns, strict=True)), store.table(), slots, times)


def view_of_windows(
    store: Store, names: Sequence[str], slots: Ids, marked: Mask | None, stop: int = _NO_END
) -> View:
    """The windows before `stop` that hold any of these slots, or of those that are `marked`."""
    places, table = store.places, store.table()
    assert isinstance(places, Panes)
    ids, keys = np.unique(places.key_ids(slots), return_inverse=True)
    columns = places.keys.values(ids)
    ranks = np.argsort(sort_order(columns))[keys] if columns else keys
    panes, windows = places.panes(slots), places.windows
    order = np.lexsort((panes, ranks))
    slots, keys, panes = slots[order], keys[order], panes[order]
    cover = Cover.of(windows, keys, panes, range(places.first_held, stop), most_windows(table))
    if marked is not None:
        cover = cover.holding(marked[order])
    if windows.size == 1:
        slots = slots[cover.first]
    else:
        table = merged(table, slots, windows, keys, panes, cover)
        slots = np.arange(len(cover.numbers), dtype=np.int32)
    of_window = from_numpy(keys[cover.first])
    named = {name: column.take(of_window) for name, column in zip(names, columns, strict=True)}
    ends = windows.edges(cover.numbers * windows.stride + windows.size)
    named |= windows.columns(cover.numbers, store.clock)
    return View(named, table, slots, np.minimum(ends, store.clock.now))
