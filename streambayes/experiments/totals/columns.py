"""The first columns of a cell's totals, which are the same whatever a row is."""

from collections.abc import Callable

import numpy as np

ROWS, UNITS, CROSSED, WAITING, LATEST = range(5)
COMMON_COLUMNS = {"rows": 0.0, "units": 0.0, "crossed": 0.0, "waiting": 0.0, "latest": -np.inf}
"""With their values in a new cell. `crossed` counts the units that began here and were then seen in
another variant, `waiting` those whose window is still open, and `latest` is the time of the latest
summary."""

AddRows = Callable[[slice], None]
"""Adds some of a batch's rows to the totals, so that a look can fall in the middle of a batch."""
