"""Integrals over the whole line, on the host, for many rows at once."""

from collections.abc import Callable

import numpy as np

from streambayes.distributions.arrays import Numbers

_FIRST_CELLS = 16
_HALVINGS = 9
_POINTS = 2**18
"""The integrand is asked for about this many values at a time."""


def integrate_line(
    integrand: Callable[[Numbers, Numbers], Numbers],
    reach: Numbers,
    relative: Numbers = 1e-9,
    absolute: float = 0.0,
) -> Numbers:
    """Integrate each row's `integrand(y, rows)` over the whole line, where y is nodes × rows.

    The integrand must be smooth, have its finest detail near 0 on a scale of about 1, and vanish
    beyond ±`reach`. With y = sinh u the trapezoid rule then doubles its digits at each halving of
    the step, and a far reach costs only its logarithm. Rows drop out as their sums settle.
    """
    span, rows = np.arcsinh(reach), np.arange(len(reach))
    relative = np.broadcast_to(relative, span.shape)

    def average(nodes: Numbers, rows: Numbers) -> Numbers:
        parts = []
        for block in np.array_split(rows, 1 + len(rows) * len(nodes) // _POINTS):
            u = nodes[:, None] * span[block]
            parts.append(2 * span[block] * (integrand(np.sinh(u), block) * np.cosh(u)).mean(0))
        return np.concatenate(parts)

    cells = _FIRST_CELLS
    total = average(np.linspace(-1, 1, cells, endpoint=False), rows)
    for halving in range(_HALVINGS):
        between = average(np.linspace(-1, 1, cells, endpoint=False) + 1 / cells, rows)
        change = (between - total[rows]) / 2
        total[rows] += change
        # The two coarsest sums can agree by chance.
        if halving > 0:
            rows = rows[np.abs(change) > relative[rows] * total[rows] + absolute]
        if not len(rows):
            break
        cells *= 2
    return total
