"""The first columns of an arm's totals, which are the same whatever a row is."""

from collections.abc import Callable

import numpy as np

ROWS, UNITS, CROSSED, LATEST = range(4)
COMMON_COLUMNS = {"rows": 0.0, "units": 0.0, "crossed": 0.0, "latest": -np.inf}
"""With their values in a new arm. `crossed` counts the units that began in this arm and were then
seen in another, and `latest` is the time of its latest summary."""

AddRows = Callable[[slice], None]
"""Adds some of a batch's rows to the totals, so that a look can fall in the middle of a batch."""
