"""Describes an engine by its counts and the first rows of its snapshot."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streambayes.display import Description, abbreviate
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.pipeline import Pipeline
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.view import EngineView
from streambayes.report.objects.cost import TOO_SLOW, is_quick
from streambayes.report.tables import drop_blank_columns, tabulate_snapshot

_MOST_ROWS, _WIDEST_CELL = 6, 60
_MOST_SORTED = 2**14
"""The first keys are chosen among so many of the earliest, since sorting millions takes seconds."""
_MOST_POOLED = 10_000
"""A pooled estimate needs a pass over all keys, which is made only if there are so few."""


def describe_pipeline(title: str, pipeline: Pipeline) -> Description:
    """Describe an engine as it stands. Only the few keys that are shown are computed."""
    spec, counts, slot_map = pipeline.spec, pipeline.state.counts, pipeline.router.slot_map
    if not counts.read:
        return Description(title, ["No rows have been read."])
    clock = pipeline.router.clock.at(time.time())
    slots = slot_map.live_slots(clock.now)
    count = len(slots) if slot_map.windows is None else _count_distinct(slot_map.key_ids(slots))
    facts = [f"{count:,} key{'s' * (count != 1)}"] * bool(spec.by)
    facts += [f"clock at {clock}"] * bool(spec.time.column)
    lines = [str(counts), *[", ".join(facts)] * bool(facts)]
    if not count:
        return Description(title, lines)
    if spec.pools and len(slots) > _MOST_POOLED:
        why = "Pooling takes a pass over all keys, which printing does not start."
        return Description(title, lines, notes=[f"{why} Call snapshot()."])
    if not is_quick(spec.prior):
        return Description(title, lines, notes=[f"{TOO_SLOW} Call snapshot()."])
    # Not sooner, since a view waits for the kernel, and that of a slow model may have much to do.
    head = _snapshot_first_keys(pipeline.view())
    table = tabulate_snapshot(drop_blank_columns(head[:_MOST_ROWS].drop_columns("log_evidence")))
    # A key may be a whole URL or document.
    table = [replace(c, cells=[abbreviate(x, _WIDEST_CELL) for x in c.cells]) for c in table]
    has_more = max(len(head), count) > _MOST_ROWS
    return Description(title, lines, table, ["… and more rows in snapshot()"] * has_more)


def _count_distinct(ids: Ids) -> int:
    return int(np.count_nonzero(np.bincount(ids)))


def _snapshot_first_keys(view: EngineView) -> pa.Table:
    """Return a snapshot that has at least one more row than is shown, if there are so many."""
    owners = view.slot_map.key_ids(view.slots)
    ids = np.unique(owners[:_MOST_SORTED])
    if keys := view.slot_map.keys.values(ids):
        ids = ids[sort_order(keys)[:_MOST_ROWS]]
    rows = view.rows(view.slots[np.isin(owners, ids)])
    first = np.arange(min(len(rows.slots), _MOST_ROWS + 1))
    return view.snapshot(rows.take(first), SnapshotOptions())
