"""Keeps each cell's sums over its units in twice the precision, and turns them into moments.

When a unit changes or is left out, its old values are taken back out of the sums. Centred squares
cannot undo an outlier, so these are raw sums: exact products (Dekker), added with their rounding
errors kept (Knuth).
"""

from functools import cache

import numpy as np

from streambayes.experiments.statistics.moments import Moments, drop_rounding
from streambayes.io.columns.numbers import Floats

_COUNTS = ("n", "nonzero", "not_binary", "negative", "below", "below_error")
"""A metric's first columns, where `below` sums the negative values."""
FIRST_SUM = len(_COUNTS)
SPLITTER = 2.0**27 + 1
"""Splits a float into two halves whose products are exact."""


@cache
def name_columns(terms: int) -> tuple[str, ...]:
    """Name a metric's columns: the counts, then each term's sum and products with those up to it.

    >>> name_columns(1)[FIRST_SUM:]
    ('sum_a', 'sum_a_error', 'sum_aa', 'sum_aa_error')
    """
    letters = "abcd"[:terms]
    sums = [f"sum_{x}{y}" for i, x in enumerate(letters) for y in ("", *letters[: i + 1])]
    return *_COUNTS, *(name + suffix for name in sums for suffix in ("", "_error"))


def read_moments(totals: Floats, terms: int) -> Moments:
    """Return the moments of each cell, from totals that start with one metric's columns."""
    counts = totals[:, : FIRST_SUM - 1].T.copy()
    counts[-1] += totals[:, FIRST_SUM - 1]
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        means, products = _centre_sums(counts[0], totals[:, FIRST_SUM:].T, terms)
    is_zero = counts[1] == 0
    means[0, is_zero], products[0, :, is_zero], products[:, 0, is_zero] = 0, 0, 0
    return Moments(counts, means, products)


def _centre_sums(n: Floats, sums: Floats, terms: int) -> tuple[Floats, Floats]:
    """Return each term's mean, and the centred sum of each product, without cancellation."""
    means, products = np.empty((terms, len(n))), np.empty((terms, terms, len(n)))
    pairs, firsts = iter(zip(sums[::2], sums[1::2], strict=False)), []
    for i in range(terms):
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
        products[i, i] = drop_rounding(products[i, i], raw)
    return means, products


def _exact_product(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the rounded product and its rounding error."""
    a, c = (SPLITTER * z - (SPLITTER * z - z) for z in (x, y))
    b, d = x - a, y - c
    return x * y, (a * c - x * y) + a * d + b * c + b * d
