"""Root finding on the host, for many rows at once."""

from collections.abc import Callable

import numpy as np
import scipy

from streambayes.distributions.arrays import Numbers

Tails = Callable[[Numbers, Numbers], tuple[Numbers, Numbers]]
"""From points, and the rows that they belong to, to two probabilities that sum to 1."""


def find_roots(
    residual: Callable[[Numbers, Numbers], Numbers],
    start: Numbers,
    slope: Numbers,
    tolerance: Numbers = 2e-14,
) -> Numbers:
    """Find the root of each row's rising `residual(y, rows)`, by secants kept inside a bracket.

    `slope` is a guess at the derivative. Rows drop out as their steps fall below `tolerance`, so
    one whose start is right costs a single evaluation.
    """
    root = np.array(start)
    rows = np.arange(root.size)
    y, low, high = root.copy(), np.full_like(root, -np.inf), np.full_like(root, np.inf)
    tolerance = np.broadcast_to(tolerance, root.shape)
    last_y = last_error = np.full_like(root, np.nan)
    max_step = 8 / slope
    for attempt in range(200):
        error = residual(y, rows)
        low, high = np.where(error < 0, y, low), np.where(error > 0, y, high)
        secant = (error - last_error) / (y - last_y)
        slope = np.where((secant > 0) & (secant < np.inf), secant, slope)
        step = np.clip(-error / slope, -max_step, max_step)
        small = np.maximum(tolerance[rows], 4e-16 * np.abs(y))
        active = (np.abs(step) > small) & (np.abs(error) > 1e-15) & (high - low > small)
        target = y + step
        # Secants can crawl where the residual bends sharply, and halving cannot.
        stray = (target <= low) | (target >= high) | (attempt > 12 and attempt % 2 == 0)
        target = np.where(active & stray & np.isfinite(high - low), (low + high) / 2, target)
        root[rows] = np.clip(target, low, high)
        if not active.any():
            return root
        rows, last_y, last_error, y = rows[active], y[active], error[active], target[active]
        low, high, slope, max_step = low[active], high[active], slope[active], 2 * max_step[active]
    root[rows] = np.nan
    return root


def probit(below: Numbers, above: Numbers) -> Numbers:
    """The standard normal point with these tails, taken from the smaller."""
    return np.copysign(scipy.special.ndtri(np.minimum(below, above)), below - above)


def invert_tails(
    tails: Tails, below: Numbers, above: Numbers, start: Numbers, sd: Numbers
) -> Numbers:
    """Find the point with the given tails, for a variable that is roughly normal with this `sd`."""
    wanted = probit(below, above)
    return find_roots(lambda y, rows: probit(*tails(y, rows)) - wanted[rows], start, 1 / sd)


def solve_width(
    outside: Callable[[Numbers, Numbers], Numbers], level: Numbers, sd: Numbers
) -> Numbers:
    """Find the width at which the probability `outside(width, rows)` falls to 1 − level.

    The width is on a log or logit scale, where the variable has a spread of about `sd`.
    """
    wanted = -scipy.special.ndtri((1 - level) / 2)

    # On these scales the residual is nearly a line, of slope 1 for a bell and ½ for a slide.
    def residual(log_width: Numbers, rows: Numbers) -> Numbers:
        missed = np.minimum(outside(np.exp(log_width), rows), 1)
        return np.log(np.abs(scipy.special.ndtri(missed / 2)) / wanted[rows])

    start = 2 * wanted * sd
    tolerance = 2e-14 / np.minimum(start, 1)
    return np.exp(find_roots(residual, np.log(start), np.ones_like(start), tolerance))


def galloping_search(
    holds: Callable[[Numbers, Numbers], Numbers], guess: Numbers, low: Numbers, high: Numbers
) -> Numbers:
    """Find the least whole number from `low` to `high` from which on `holds`, or else `high`.

    It takes growing strides from a guess, and then halves. Rows drop out as they are settled, so a
    guess that is right costs two evaluations.
    """
    found, rows, stride = np.array(high), np.arange(len(high)), 1.0
    low, probe = low - 1, np.maximum(np.minimum(guess, high - 1), low)
    active = low + 1 < high
    while active.any():
        rows, low, high, probe = rows[active], low[active], high[active], probe[active]
        is_true = holds(probe, rows)
        low, high = np.where(is_true, low, probe), np.where(is_true, probe, high)
        found[rows] = high
        middle = np.floor(low / 2 + high / 2)
        probe = np.where(
            is_true, np.maximum(high - stride, middle), np.minimum(low + stride, middle)
        )
        active = ((middle > low) & (middle < high)) | ((high == np.inf) & (probe < np.inf))
        stride *= 3
    return found


def map_unique_rows(function: Callable[..., Numbers], *columns: Numbers) -> Numbers:
    """Compute `function(*columns)` once for each distinct row. Rows are its result's last axis.

    A million keys have few distinct counts between them, and sorting costs far less than
    inverting a distribution.
    """
    if (size := len(columns[0])) == 1:
        return np.asarray(function(*(column.copy() for column in columns)))
    codes, distinct = np.zeros(size, np.intp), min(size, 1)
    for column in columns:
        if (column != column[:1]).any():
            values, ranks = np.unique(column, return_inverse=True)
            if distinct > 1:
                values, ranks = np.unique(codes * len(values) + ranks, return_inverse=True)
            codes, distinct = ranks, len(values)
    example = np.empty(distinct, np.intp)
    example[codes] = np.arange(size)
    return np.asarray(function(*(column[example] for column in columns)))[..., codes]
