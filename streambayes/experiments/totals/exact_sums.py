"""Keeps each arm's sums over its units in twice the precision, and turns them into moments.

When a unit changes or is left out, its old values are taken back out of the sums. Centred squares
cannot undo an outlier, so these are raw sums: exact products (Dekker), added with their rounding
errors kept (Knuth).
"""

from functools import cache

import numpy as np

from streambayes.engine.keys.hashing import BLOCK, Ids
from streambayes.experiments.design.metrics import Metric
from streambayes.experiments.statistics.arms import ArmStatistics, any_in_group
from streambayes.experiments.totals.columns import CROSSED, ROWS, UNITS
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

SUM, ANY, FIRST = range(3)
"""How the rows of one unit combine, as numbers for the compiled loop."""

_COUNTS = ("n", "nonzero", "not_binary", "negative", "below", "below_error")
"""A metric's first columns, where `below` sums the negative values."""
_FIRST_SUM = len(_COUNTS)
_SPLITTER = 2.0**27 + 1
"""Splits a float into two halves whose products are exact."""
_ROUNDING = 1e-28
"""Centred squares below this share of the raw ones are rounding error."""
_RESIDUE = 1e-12
"""The same, for what a ratio or a covariate leaves of them."""


@cache
def name_columns(inputs: int) -> tuple[str, ...]:
    """Name a metric's columns: the counts, then each input's sum and products with those up to it.

    >>> name_columns(1)[_FIRST_SUM:]
    ('sum_a', 'sum_a_error', 'sum_aa', 'sum_aa_error')
    """
    letters = "abc"[:inputs]
    sums = [f"sum_{x}{y}" for i, x in enumerate(letters) for y in ("", *letters[: i + 1])]
    return *_COUNTS, *(name + suffix for name in sums for suffix in ("", "_error"))


def add_unit_rows(
    arms: Ids,
    units: Ids,
    numbers: Floats,
    rules: Positions,
    metrics: Positions,
    labels: Ids,
    held: Floats,
    totals: Floats,
) -> None:
    """Add rows to their units, and keep the arms' totals up to date. `loops.run` compiles this.

    Args:
        arms: Each row's arm.
        units: Each row's unit. Unit 0 is always new.
        numbers: Each row's inputs.
        rules: `SUM`, `ANY` or `FIRST` for each input.
        metrics: Each metric's first input, the input after its last, and its first column.
        labels: Each arm's variant.
        held: Each unit's arm (0 if it is new, −1 if it is left out), and then its values.
        totals: Each arm's totals.
    """

    def add(arm: int, column: int, value: float, error: float) -> None:
        before = totals[arm, column]
        after = before + value
        taken = after - before
        totals[arm, column] = after
        totals[arm, column + 1] += (before - (after - taken)) + (value - taken) + error

    def count(arm: int, unit: int, metric: int, sign: float) -> None:
        first, stop, column = metrics[metric, 0], metrics[metric, 1], metrics[metric, 2]
        value = held[unit, first + 1]
        if np.isnan(value):
            return
        totals[arm, column] += sign
        totals[arm, column + 1] += sign * (value != 0)
        totals[arm, column + 2] += sign * (value * value != value)
        if value < 0:
            totals[arm, column + 3] += sign
            add(arm, column + 4, sign * value, 0.0)
        column += _FIRST_SUM
        for part in range(first, stop):
            x = sign * held[unit, part + 1]
            if abs(x) > 0:
                add(arm, column, x, 0.0)
                x_high = _SPLITTER * x - (_SPLITTER * x - x)
                for other in range(first, part + 1):
                    y = held[unit, other + 1]
                    y_high = _SPLITTER * y - (_SPLITTER * y - y)
                    error = (x_high * y_high - x * y) + x_high * (y - y_high)
                    error = error + (x - x_high) * y_high + (x - x_high) * (y - y_high)
                    add(arm, column + 2 * (other - first + 1), x * y, error)
            column += 2 * (part - first + 2)

    for row in range(len(arms)):
        if not row % BLOCK:
            # These reads do not wait for one another, so their cache misses overlap.
            seen = 0.0
            for ahead in units[row : row + BLOCK]:
                seen += held[ahead, 0]
            held[0, 0] = seen
        arm, unit = arms[row], units[row]
        home = int(held[unit, 0]) if unit else 0
        is_new = home == 0
        if is_new:
            held[unit, 0] = home = arm
            totals[home, UNITS] += 1
            for part in range(len(rules)):
                held[unit, part + 1] = np.nan if rules[part] == FIRST else 0.0
        elif home != arm and (home < 0 or labels[home] != labels[arm]):
            # A unit that is seen in two variants is left out of both.
            totals[arm, ROWS] += 1
            if home > 0:
                totals[home, UNITS] -= 1
                totals[home, CROSSED] += 1
                held[unit, 0] = -1
                for metric in range(len(metrics)):
                    count(home, unit, metric, -1.0)
            continue
        totals[home, ROWS] += 1
        for metric in range(len(metrics)):
            is_counted = not is_new
            for part in range(metrics[metric, 0], metrics[metric, 1]):
                value, old = numbers[row, part], held[unit, part + 1]
                if rules[part] == FIRST:
                    changes = np.isnan(old) and not np.isnan(value)
                else:
                    changes = abs(value) > 0 and (rules[part] == SUM or old == 0)
                    value = old + value if rules[part] == SUM else 1.0
                if changes:
                    if is_counted:
                        count(home, unit, metric, -1.0)
                    held[unit, part + 1], is_counted = value, False
            if not is_counted:
                count(home, unit, metric, 1.0)


def compute_moments(metric: Metric, totals: Floats, groups: Positions) -> ArmStatistics:
    """Compute each arm's mean and variance, from totals that start with this metric's columns.

    A ratio R = ȳ / x̄ has the variance of (y − Rx) / x̄, by the delta method. A covariate c takes
    θ (c̄ − its mean over the group) off each mean, where θ is the slope within the arms (CUPED).
    """
    n, nonzero, not_binary, negative, below, below_error = totals[:, :_FIRST_SUM].T
    shared = np.zeros(len(n))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        means, products = _centre_sums(n, totals[:, _FIRST_SUM:].T, len(metric.inputs))
        means[0, nonzero == 0], products[0, :, nonzero == 0] = 0, 0
        mean, squares, cross = means[0], products[0, 0], products[0, -1]
        magnitude = np.fmax(mean - 2 * (below + below_error) * (negative > 0) / n, np.abs(mean))
        if metric.denominator:
            magnitude /= np.abs(means[1])
            mean = np.where(means[1] != 0, mean / means[1], np.nan)
            whole = squares + mean**2 * products[1, 1]
            squares = _drop_residue(whole - 2 * mean * products[0, 1], whole) / means[1] ** 2
            cross = (cross - mean * products[1, -1]) / means[1]
        if metric.covariate:

            def group_sum(values: Floats) -> Floats:
                return np.asarray(np.bincount(groups, np.nan_to_num(values))[groups], np.float64)

            units, spread = group_sum(n), group_sum(products[-1, -1])
            slope = np.where(spread > 0, group_sum(cross) / spread, 0)
            mean = mean - slope * (means[-1] - group_sum(n * means[-1]) / units)
            # A slope that is fitted to a few units explains their noise too.
            freedom = group_sum(np.maximum(n - 1, 0))
            inflation = np.where(spread > 0, freedom / (freedom - 1), 1)
            explained = slope * (2 * cross - slope * products[-1, -1])
            squares = _drop_residue(squares - explained, squares) * inflation
            shared = slope**2 * spread / units**2
        # Only a ratio can grow so large that its square would overflow.
        mean = np.where((n > 0) & (np.abs(mean) < 1e140), mean, np.nan)
        variance = np.where((n > 1) & (squares + mean < 1e290), squares / (n - 1), np.nan)
    binary = ~any_in_group(not_binary > 0, groups) & (len(metric.inputs) == 1)
    signed = any_in_group((negative > 0) | ((mean <= 0) & (variance > 0)), groups)
    magnitude[magnitude == 0] = np.inf
    return ArmStatistics(n, mean, variance, nonzero, binary, signed, shared, magnitude)


def _drop_residue(squares: Floats, whole: Floats) -> Floats:
    return np.where(squares <= _RESIDUE * whole, 0, squares)


def _centre_sums(n: Floats, sums: Floats, inputs: int) -> tuple[Floats, Floats]:
    """Return each input's mean, and the centred sum of each product, without cancellation."""
    means, products = np.empty((inputs, len(n))), np.empty((inputs, inputs, len(n)))
    pairs, firsts = iter(zip(sums[::2], sums[1::2], strict=False)), []
    for i in range(inputs):
        high, low = next(pairs)
        firsts.append((high, low))
        means[i] = (high + low) / n
        product, error = _exact_product(n, means[i])
        rest = (high - product) + (low - error)
        for j, (other, other_low) in enumerate(firsts):
            raw, raw_low = next(pairs)
            product, error = _exact_product(means[i], other)
            small = raw_low - error - means[i] * other_low - rest * means[j]
            products[i, j] = products[j, i] = (raw - product) + small
        products[i, i, products[i, i] <= _ROUNDING * np.abs(raw)] = 0
    return means, products


def _exact_product(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the rounded product and its rounding error."""
    a, c = (_SPLITTER * z - (_SPLITTER * z - z) for z in (x, y))
    b, d = x - a, y - c
    return x * y, (a * c - x * y) + a * d + b * c + b * d
