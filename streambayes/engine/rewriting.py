"""Replaces all that a pipeline has learned by an edited copy, as when keys are dropped.

The edit is made to the state as it would be stored, where every table names its keys. So it needs
to know nothing of slots, windows or kernels.
"""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from streambayes.engine.alerts.detector import AlertDetector
from streambayes.engine.checkpoint import KEY_PREFIX, key_columns
from streambayes.engine.context import engine_context
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.keys.patterns import KeyPattern
from streambayes.engine.operators import Edit
from streambayes.engine.pipeline import Pipeline
from streambayes.engine.time.clock import NO_KEY
from streambayes.io.arrays import Mask, from_numpy
from streambayes.io.checkpoint.format import StoredState

_CLOCK_KEYS = {"last_key": None, "newer_key": "newer", "older_key": "older", "wild_key": "wild"}
"""The live clock's fields that name a key, in the order of their table, and each one's time."""


def rewrite_pipeline(old: Pipeline, edit: Edit) -> Pipeline:
    """Return a new pipeline that holds the edited state. The old one is left as it is."""
    stored, scores = edit(old.view().stored()), copy(old.scores)
    if scores and scores.alerts:
        scores.alerts = AlertDetector(old.spec, scores.alerts.settings.rate)
    new = Pipeline(old.spec, scores)
    with engine_context(), new.transaction():
        new.resume(stored)
    new.running_totals = old.running_totals
    # A new epoch, since slots are renumbered and readers keep what they have sorted by slot.
    new.state = new.state._replace(epoch=old.state.epoch + 1, rewrites=old.state.rewrites + 1)
    return new


@dataclass
class KeyRemoval:
    """The edit that leaves some keys out of every table. `count` is then how many it found."""

    pattern: KeyPattern
    count: int = 0

    def __call__(self, stored: StoredState) -> StoredState:
        manifest, tables = dict(stored.manifest), dict(stored.tables)
        found = KeyIndex(manifest["by"])
        for name, table in stored.tables.items():
            if not (len(table) and table.column_names[0].startswith(KEY_PREFIX)):
                continue
            keys = key_columns(table)
            if (gone := self.pattern.matches(keys, len(table))).any():
                tables[name] = table.filter(from_numpy(~gone))
                found.assign([each.filter(from_numpy(gone)) for each in keys], int(gone.sum()))
                if name == "clock":
                    manifest["live_clock"] = _forget_in_clock(manifest["live_clock"], gone)
        self.count = len(found.slots)
        return StoredState(manifest, tables)


def _forget_in_clock(clock: Mapping[str, Any], gone: Mask) -> dict[str, Any]:
    """Return a stored live clock without these of its keys, and without their stray times."""
    fields = dict(clock)
    known = [name for name in _CLOCK_KEYS if clock[name] != NO_KEY]
    for name in np.array(known)[gone].tolist():
        fields[name] = NO_KEY
        if time := _CLOCK_KEYS[name]:
            fields[time] = None
    return fields
