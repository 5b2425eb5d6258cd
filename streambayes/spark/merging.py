"""Merges partial states into one that has a single summary for each key.

Each key's summaries are merged in pairs, and each round handles all keys at once. So the number of
rounds grows as the logarithm of the number of partial states.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streambayes.engine.checkpoint import decode_summaries, encode_summaries
from streambayes.engine.context import engine_context
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.state.merging import merge_into
from streambayes.engine.state.summaries import Summaries
from streambayes.io.arrays import Positions, from_numpy
from streambayes.io.checkpoint.format import StoredState
from streambayes.models.core.model import Model
from streambayes.spark.partials import Header, merge_headers


class _LabelList(NamedTuple):
    """The categories that the data have brought, and how many a summary has room for."""

    names: tuple[str, ...]
    room: int


def merge_partials(prior: Model, parts: Sequence[StoredState]) -> StoredState:
    """Merge partial states of one model, after aligning their categories."""
    header = merge_headers([part.manifest for part in parts])
    filled = [part for part in parts if len(part.tables["states"])] or parts[:1]
    # Aligning has a fixed cost, and all the parts from one task have the same categories.
    by_labels: dict[_LabelList, list[pa.Table]] = defaultdict(list)
    for part in filled:
        by_labels[_list_labels(part.manifest)].append(part.tables["states"])
    with engine_context():
        states = pa.concat_tables(
            _align_labels(prior, pa.concat_tables(tables), own, _list_labels(header))
            for own, tables in by_labels.items()
        )
        if len(filled) > 1:
            states = _merge_by_key(states, decode_summaries(states, prior, header["label_room"]))
    return StoredState(header, {"states": states})


def _merge_by_key(states: pa.Table, summaries: Summaries) -> pa.Table:
    """Merge the rows of each key and pane, in their order."""
    keys = _select_keys(states)
    columns = [column.combine_chunks() for column in keys.columns]
    ids = KeyIndex(keys.column_names).assign(columns, len(states))
    # One sort of both halves is quicker than a stable argsort.
    packed = np.sort(ids.astype(np.int64) << 32 | np.arange(len(ids)))
    rows = summaries.take((packed & 2**32 - 1).astype(np.int32))
    while (is_second := _rank_within_runs(packed >> 32) % 2 == 1).any():
        firsts = (np.cumsum(~is_second)[is_second] - 1).astype(np.int32)
        kept, seconds = rows.compress(~is_second, axis=0), rows.compress(is_second, axis=0)
        (rows,) = merge_into(summaries.with_rows(kept), firsts, seconds, None).shards
        packed = packed[~is_second]
    return _build_states(states.take(from_numpy(packed & 2**32 - 1)), summaries.with_rows(rows))


def _align_labels(prior: Model, states: pa.Table, own: _LabelList, merged: _LabelList) -> pa.Table:
    """Reorder the categories of some states to the merged ones.

    Each task lists only the categories that it saw, in the order in which it saw them.
    """
    if own == merged or not len(states):
        return states
    place_of = {label: place for place, label in enumerate(merged.names)}
    places = np.array([place_of[label] for label in own.names], np.int64)
    summaries = decode_summaries(states, prior, own.room)
    return _build_states(states, summaries.relabel(merged.room, places))


def _list_labels(header: Header) -> _LabelList:
    return _LabelList(tuple(header["labels"] or ()), header["label_room"])


def _select_keys(states: pa.Table) -> pa.Table:
    """Select the columns that tell one summary from another: the keys, and any pane."""
    return states.drop_columns([n for n in states.column_names if n.startswith("summary.")])


def _build_states(states: pa.Table, summaries: Summaries) -> pa.Table:
    """Return a table of states with other summaries."""
    leaves = encode_summaries(summaries.gather(np.arange(len(states), dtype=np.int32)))
    columns = [*_select_keys(states).columns, *leaves.values()]
    return pa.Table.from_arrays(columns, states.column_names)


def _rank_within_runs(ids: Positions) -> Positions:
    """Return each entry's position within its run of equal entries."""
    places = np.arange(len(ids))
    return places - np.maximum.accumulate(places * (np.diff(ids, prepend=-1) != 0))
