"""The first columns of a cell's totals, which are the same whatever a row is."""

from collections.abc import Callable

import numpy as np

ROWS, UNITS, CROSSED, SWITCHED, WAITING, LATEST = range(6)
COMMON_COLUMNS = dict.fromkeys(("rows", "units", "crossed", "switched", "waiting"), 0.0) | {
    "latest": -np.inf
}
"""With their values in a new cell. `crossed` counts the units that began here and were left out for
being in another variant too, and `switched` the exposures to another variant of units that stay.
`waiting` counts the units whose window is open, and `latest` is the time of the latest summary."""

AddRows = Callable[[slice], None]
"""Adds some of a batch's rows to the totals, so that a look can fall in the middle of a batch."""
