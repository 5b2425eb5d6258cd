"""What a store holds at one moment, and the same as the tables of a checkpoint."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine.changes import COLUMNS, Found, joined, with_new
from streambayes.engine.clock import NO_KEY, Clock, Leaps
from streambayes.engine.counts import Counts
from streambayes.engine.labels import Labels
from streambayes.engine.ledger import Ledger
from streambayes.engine.panes import Panes
from streambayes.engine.placement import Placement, Stretches
from streambayes.engine.table import Table
from streambayes.errors import DataError
from streambayes.io.arrays import from_numpy, is_true, values_of
from streambayes.io.numerals import Floats
from streambayes.io.state.checkpoint import Stored
from streambayes.models.model import Model

_KEY, _SUMMARY, _LATEST = "key.", "summary.", "latest"


@dataclass(frozen=True)
class Holdings:
    places: Placement
    clock: Clock
    counts: Counts
    open_labels: Labels | None
    """Those that the data gave, for a model that leaves them to the data."""
    order: Ledger | None
    found: tuple[Found, ...]
    freed: int
    epoch: int
    """Slots and key ids keep their meaning for as long as this stays the same."""
    coming: Future[Table]

    @property
    def table(self) -> Table:
        return self.coming.result()

    def stored(self, names: Sequence[str]) -> Stored:
        """Only the slots that still count. `names` are those of the key columns."""
        places, table, clock = self.places, self.table, self.clock
        slots = places.live(clock.watermark)
        keys = [_KEY + name for name in names]
        columns = dict(zip(keys, places.keys.values(places.key_ids(slots)), strict=True))
        columns |= {name: from_numpy(values) for name, values in places.stretches(slots).items()}
        if self.order is not None:
            columns[_LATEST] = from_numpy(self.order[slots])
        whole = len(slots) == len(places.slots)
        rows = table.rows[places.slots.start : places.slots.stop] if whole else table.rows[slots]
        leaves = _leaves(table.layout.unpack(rows))
        columns |= {name: _as_column(leaf) for name, leaf in leaves.items()}
        found = joined(names, with_new(self.found, table, places))
        changes = [*found.keys, *map(from_numpy, found.numbers.T)]
        manifest = {
            "counts": vars(self.counts),
            "clock": {"dated": clock.dated, "latest": clock.latest, "row": clock.row}
            | ({"latest": None} if clock.row is None else {}),
            "labels": self.open_labels and list(self.open_labels.names),
            "label_room": table.label_room if self.open_labels else 0,
            "freed": self.freed + len(places.slots) - len(slots),
            "first_window": places.first_held if isinstance(places, Panes) else None,
        }
        tables = {
            "states": pa.Table.from_arrays(list(columns.values()), list(columns)),
            "changes": pa.Table.from_arrays(changes, [*keys, *COLUMNS]),
        }
        if isinstance(places, Panes):
            manifest["alignment"] = places.windows.alignment
        if clock.leaps not in (Leaps(), Leaps(clock.latest, 0.0, True)) or clock.heard:
            ids = np.array(clock.leaps.keys, np.int32)
            manifest["live_clock"] = _live_fields(clock)
            if names:
                values = places.keys.values(ids[ids != NO_KEY])
                tables["clock"] = pa.Table.from_arrays(values, keys)
        return Stored(manifest, tables)


@dataclass(frozen=True)
class Incoming:
    """Stored holdings on their way into a store, with an entry for each of the table's rows."""

    keys: list[pa.Array]
    stretches: Stretches
    latest: Floats | None
    table: Table
    labels: list[str]
    clock: Clock
    counts: Counts
    found: Found
    freed: int
    first_window: int | None
    alignment: Mapping[str, Any]
    clock_keys: list[pa.Array]
    """The keys that the clock's `leaps` name, less those that are `NO_KEY`."""

    @classmethod
    def of(cls, stored: Stored, prior: Model) -> "Incoming":
        manifest, states, changes = stored.manifest, *map(stored.tables.get, ("states", "changes"))
        assert states is not None
        assert changes is not None
        own = [name for name in states.column_names if not name.startswith((_KEY, _SUMMARY))]
        stretches = {name: _as_array(states[name]) for name in own}
        table = Table.of(prior)
        if room := manifest["label_room"]:
            table = table.relabelled(room, np.zeros(0, int), 0)
        blanks = _leaves(table.prior.summary)
        added = tuple(_SUMMARY + name for name in prior.added_fields)
        leaves = [
            np.tile(np.ravel(blank), (len(states), 1))
            if name.startswith(added) and name not in states.column_names
            else _leaf(states, name, np.asarray(blank))
            for name, blank in blanks.items()
        ]
        numbers = np.column_stack([_as_array(changes[name]) for name in COLUMNS])
        return cls(
            keys=_keys(states),
            latest=stretches.pop(_LATEST, None),
            stretches=stretches,
            table=replace(table, rows=table.layout.pack_each(leaves, len(states))),
            labels=manifest["labels"] or [],
            clock=_clock_of(manifest),
            counts=Counts(**manifest["counts"]),
            found=Found(_keys(changes), numbers),
            freed=manifest["freed"],
            first_window=manifest["first_window"],
            alignment=manifest.get("alignment", {"origin": 0, "zone": None}),
            clock_keys=_keys(stored.tables["clock"]) if "clock" in stored.tables else [],
        )


def _live_fields(clock: Clock) -> dict[str, Any]:
    """A time that is not set is null, and a key is 0 if it is known."""
    leaps = clock.leaps.with_keys([min(key, 0) for key in clock.leaps.keys])
    fields = {"watermark": clock.watermark, "heard": clock.heard, **leaps._asdict()}
    return {name: None if value == -math.inf else value for name, value in fields.items()}


def _clock_of(manifest: Mapping[str, Any]) -> Clock:
    stored = manifest["clock"]
    clock = Clock(stored["dated"], row=stored["row"])
    clock = clock if stored["latest"] is None else clock.after(stored["latest"])
    if (live := manifest.get("live_clock")) is None:
        return clock
    fields = {name: -math.inf if value is None else value for name, value in live.items()}
    leaps = Leaps.of([fields[name] for name in Leaps._fields])
    return replace(clock, watermark=fields["watermark"], heard=live["heard"], leaps=leaps)


def _leaves(summary: Any) -> dict[str, Any]:
    return {
        _SUMMARY + jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(summary)
    }


def _leaf(states: pa.Table, name: str, blank: NDArray[Any]) -> NDArray[Any]:
    values = _as_array(states[name]) if name in states.column_names else None
    if values is None or (values.dtype, values.size) != (blank.dtype, len(states) * blank.size):
        raise DataError(
            f"The stored state has no {name} of type {blank.dtype} and shape {blank.shape}. "
            "If the model is your own, its summary has changed since."
        )
    return values.reshape(len(states), blank.size)


def _keys(table: pa.Table) -> list[pa.Array]:
    return [table[name].combine_chunks() for name in table.column_names if name.startswith(_KEY)]


def _as_column(leaf: NDArray[Any]) -> pa.Array:
    """A leaf that is not one number is a list, in row-major order."""
    values = from_numpy(leaf.ravel())
    if leaf.ndim == 1:
        return values
    kind = pa.list_(values.type, math.prod(leaf.shape[1:]))
    return pa.Array.from_buffers(kind, len(leaf), [None], children=[values])


def _as_array(column: pa.ChunkedArray) -> NDArray[Any]:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    array = array.flatten() if pa.types.is_fixed_size_list(array.type) else array
    if pa.types.is_boolean(array.type):
        return is_true(array)
    letter = "f" if pa.types.is_floating(array.type) else str(array.type)[0]
    return values_of(array, f"{letter}{array.type.byte_width}")
