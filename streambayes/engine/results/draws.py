"""Chooses and labels the keys whose posteriors go to ArviZ."""

from typing import Any

from streambayes.engine.results.view import EngineView
from streambayes.errors import LimitError, UsageError
from streambayes.models.core.drawing import Axis
from streambayes.models.core.model import Model
from streambayes.pytree import index_tree

MAX_KEYS = 1000


def select_states(view: EngineView, keys: Any) -> tuple[list[Model], Axis | None]:
    """Return the state of each key and window, and the axis over them, if an engine has any.

    The axis is named after the key column. If there are several, or windows, it is named "key",
    and a label joins their values with commas.
    """
    rows = view.rows(view.slots_of(keys))
    if not (count := len(rows.slots)):
        raise UsageError(f"No row has had {'a key' if keys is None else 'any of these keys'} yet.")
    if count > MAX_KEYS:
        raise LimitError(
            f"There are {count:,} keys, and to_arviz takes {MAX_KEYS:,} at most. Give one key, or "
            "a table of some as keys=."
        )
    batch = view.states(rows)
    states = [index_tree(batch, (place, ...)) for place in range(count)]
    columns = {name: column.to_pylist() for name, column in rows.columns.items()}
    if not columns:
        return states, None
    name, labels = next(iter(columns.items()))
    if len(columns) > 1 or None in labels:
        parts = zip(*columns.values(), strict=True)
        labels = [", ".join("null" if x is None else str(x) for x in row) for row in parts]
    return states, Axis(name if len(columns) == 1 else "key", labels)
