"""The state in `seasonal-waves`, whose season is six waves that keep to no zone.

It is never rewritten. Beside it are the snapshots that its version gave after each half.
"""

import numpy as np
import pyarrow as pa

ARGUMENTS = {
    "value": "x",
    "time": "t",
    "timezone": "Europe/Berlin",
    "season": "1d",
    "forecast": "90m",
}


def halves():
    """Hours, across the start of summer time."""
    hours = np.arange(240)
    times = np.datetime64("2024-03-27T00", "s") + 3600 * hours
    values = 10 * np.sin(hours * np.pi / 12) + hours**2 % 7
    table = pa.table({"t": pa.array(times, pa.timestamp("s", "UTC")), "x": values})
    return table[:160], table[160:]
