"""Encodes what an engine has learned as the tables of a checkpoint, and decodes them again.

`docs/project/state-format.md` describes the format. Its column and field names must never change.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambayes.engine.arguments import Change, compare_models, refuse_changes
from streambayes.engine.route.slot_map import SlotColumns
from streambayes.engine.spec import ModelSpec
from streambayes.engine.state.changes import CHANGE_COLUMNS, ChangePoints
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.time.clock import Clock, LeapState
from streambayes.engine.time.extent import Extent
from streambayes.errors import DataError, UsageError
from streambayes.io.arrays import from_numpy, is_true, view_values
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.numbers import Floats
from streambayes.models.core.model import Model

if TYPE_CHECKING:
    from streambayes.engine.results.view import EngineView

KEY_PREFIX, _SUMMARY, _LATEST = "key.", "summary.", "latest"


class Contents(NamedTuple):
    """A decoded state. Its arrays have an entry for each row of `summaries`."""

    keys: list[pa.Array]
    slot_columns: SlotColumns
    latest_times: Floats | None
    summaries: Summaries
    labels: list[str]
    changes: ChangePoints
    clock: Clock
    clock_keys: list[pa.Array]
    """The keys that the clock remembers, in place of their ids."""


def encode(view: "EngineView") -> StoredState:
    """Encode the slots that still count."""
    spec, state, slot_map, clock = view.spec, view.state, view.slot_map, view.clock
    slots, keys = slot_map.live_slots(clock.watermark), [KEY_PREFIX + name for name in spec.by]
    columns = dict(zip(keys, slot_map.keys.values(slot_map.key_ids(slots)), strict=True))
    slot_columns, slot_fields = slot_map.encode(slots)
    columns |= {name: from_numpy(values) for name, values in slot_columns.items()}
    if view.latest_times is not None:
        columns[_LATEST] = from_numpy(view.latest_times[slots])
    if view.activity:
        spans = view.activity.encode(slots, view.version.counts)
        columns |= {name: from_numpy(times) for name, times in spans.items()}
    columns |= encode_summaries(view.summaries.gather(slots))
    new = ChangePoints.of(view.summaries, slot_map)
    changes = ChangePoints.concat(spec.by, [*state.changes, new])
    tables = {
        "states": pa.Table.from_arrays(list(columns.values()), list(columns)),
        "changes": pa.Table.from_arrays(
            [*changes.keys, *map(from_numpy, changes.numbers.T)], [*keys, *CHANGE_COLUMNS]
        ),
    }
    tables |= view.seen_ids.to_arrow() if view.seen_ids else {}
    latest = None if clock.row is None else clock.latest
    manifest = {
        "kind": "engine",
        **(spec.tag.to_json() if spec.tag else {}),
        "arguments": spec.arguments,
        "identity": spec.identity,
        "origins": sorted(state.origins),
        "by": spec.by,
        "max_memory": spec.capacity.max_memory,
        **view.notation,
        "counts": vars(state.counts),
        "clock": {"dated": clock.dated, "latest": latest, "row": clock.row},
        "labels": state.open_labels and list(state.open_labels.names),
        "label_room": view.summaries.label_room if state.open_labels else 0,
        "freed": state.freed + len(slot_map.slots) - len(slots),
        **slot_fields,
        **clock.extent.encode(),
    }
    if clock.leaps not in (LeapState(), LeapState(clock.latest, 0.0, True)) or clock.heard:
        manifest["live_clock"] = _encode_live_clock(clock)
        if keys:
            tables["clock"] = pa.Table.from_arrays(
                slot_map.keys.values(clock.leaps.known_keys), keys
            )
    return StoredState(manifest, tables)


def decode(stored: StoredState, prior: Model) -> Contents:
    """Read a stored state whose summaries are those of `prior`."""
    manifest, states, changes = stored.manifest, stored.tables["states"], stored.tables["changes"]
    own = [name for name in states.column_names if not name.startswith((KEY_PREFIX, _SUMMARY))]
    slot_columns = {name: to_array(states[name]) for name in own}
    numbers = np.column_stack([to_array(changes[name]) for name in CHANGE_COLUMNS])
    return Contents(
        keys=key_columns(states),
        latest_times=slot_columns.pop(_LATEST, None),
        slot_columns=slot_columns,
        summaries=decode_summaries(states, prior, manifest["label_room"]),
        labels=manifest["labels"] or [],
        changes=ChangePoints(key_columns(changes), numbers),
        clock=decode_clock(manifest),
        clock_keys=key_columns(stored.tables["clock"]) if "clock" in stored.tables else [],
    )


def encode_summaries(summaries: Any) -> dict[str, pa.Array]:
    """Return a column for each leaf."""
    return {name: to_column(leaf) for name, leaf in name_leaves(summaries).items()}


def decode_summaries(states: pa.Table, prior: Model, label_room: int) -> Summaries:
    """Read the summaries in a table of states, each with room for so many labels from the data."""
    like = Summaries.of(prior)
    if label_room:
        like = like.relabel(label_room, np.zeros(0, int))
    added = tuple(_SUMMARY + name for name in prior.added_fields)
    if len(states) and prior.can("upgrade_leaves"):
        states = _upgrade(states, prior)
    leaves = [
        np.tile(np.ravel(blank), (len(states), 1))
        if name.startswith(added) and name not in states.column_names
        else _decode_leaf(states, name, np.asarray(blank))
        for name, blank in name_leaves(like.prior.summary).items()
    ]
    return like.with_rows(like.layout.pack_each(leaves, len(states)))


def require_engine(stored: StoredState) -> None:
    if (kind := stored.manifest["kind"]) != "engine":
        raise UsageError(f"The stored state is not a model's: it holds {kind}.")


def require_compatible(stored: StoredState, spec: ModelSpec) -> None:
    """Raise unless a stored state's summaries mean what those of `spec` do.

    A state that was made without event ids may go on with them.
    """
    refuse_changes(list_changes(stored, spec), all_of_them=True)


def list_changes(stored: StoredState, spec: ModelSpec) -> list[Change]:
    """Return the options in which `spec` differs from a stored state's, and which carry over."""
    require_engine(stored)
    identity = {"id": spec.identity.get("id")} | stored.manifest["identity"]
    return compare_models(identity, spec.identity, spec.prior)


def _encode_live_clock(clock: Clock) -> dict[str, Any]:
    """A time that is not set is null, and a key is 0 if it is known."""
    leaps = clock.leaps.with_known_keys([0] * len(clock.leaps.known_keys))
    fields = {"watermark": clock.watermark, "heard": clock.heard, **leaps._asdict()}
    return {name: None if value == -math.inf else value for name, value in fields.items()}


def decode_clock(manifest: Mapping[str, Any]) -> Clock:
    """Read the clock of a stored state."""
    stored = manifest["clock"]
    clock = Clock(stored["dated"], row=stored["row"], extent=Extent.decode(manifest))
    clock = clock if stored["latest"] is None else clock.after(stored["latest"])
    if (live := manifest.get("live_clock")) is None:
        return clock
    fields = {name: -math.inf if value is None else value for name, value in live.items()}
    leaps = LeapState._make(fields[name] for name in LeapState._fields)
    return replace(clock, watermark=fields["watermark"], heard=live["heard"], leaps=leaps)


def name_leaves(summary: Any) -> dict[str, Any]:
    """Return the leaves of a summary, by the names of their columns."""
    return {
        _SUMMARY + jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(summary)
    }


def _upgrade(states: pa.Table, prior: Model) -> pa.Table:
    """Return a table of states with the summaries that the model now keeps."""
    names = [name for name in states.column_names if name.startswith(_SUMMARY)]
    stored = {n.removeprefix(_SUMMARY): to_array(states[n]).reshape(len(states), -1) for n in names}
    new = {_SUMMARY + name: to_column(leaf) for name, leaf in prior.upgrade_leaves(stored).items()}
    columns = dict(zip(states.column_names, states.columns, strict=True)) | new
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _decode_leaf(states: pa.Table, name: str, blank: NDArray[Any]) -> NDArray[Any]:
    values = to_array(states[name]) if name in states.column_names else None
    if values is None or (values.dtype, values.size) != (blank.dtype, len(states) * blank.size):
        raise DataError(
            f"The stored state has no {name} of type {blank.dtype} and shape {blank.shape}. "
            "If the model is your own, its summary has changed since."
        )
    return values.reshape(len(states), blank.size)


def key_columns(table: pa.Table) -> list[pa.Array]:
    """Return the columns of a stored table that hold its keys."""
    return [
        table[name].combine_chunks() for name in table.column_names if name.startswith(KEY_PREFIX)
    ]


def to_column(array: NDArray[Any]) -> pa.Array:
    """Return an array as a column. An entry that is not a number is a list, in row-major order."""
    values = from_numpy(array.ravel())
    if array.ndim == 1:
        return values
    kind = pa.list_(values.type, math.prod(array.shape[1:]))
    return pa.Array.from_buffers(kind, len(array), [None], children=[values])


def to_array(column: pa.ChunkedArray) -> NDArray[Any]:
    """Return the numbers of a stored column, with those of its lists end to end."""
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    array = array.flatten() if pa.types.is_fixed_size_list(array.type) else array
    if pa.types.is_boolean(array.type):
        return is_true(array)
    letter = "f" if pa.types.is_floating(array.type) else str(array.type)[0]
    return view_values(array, f"{letter}{array.type.byte_width}")
