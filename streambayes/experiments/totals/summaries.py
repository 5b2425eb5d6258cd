"""The totals of rows that each sum up many units: conversions and trials, or a mean and variance.

Summaries add up, unless they are cumulative. Then the latest one counts, or the largest where the
rows have no order. Either way a summary has a *rank*, and that of the highest rank stands.
"""

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.experiments.design.design import Design
from streambayes.experiments.statistics.arms import ArmStatistics, any_in_group
from streambayes.experiments.statistics.moments import Moments
from streambayes.experiments.totals import running_totals
from streambayes.experiments.totals.columns import COMMON_COLUMNS, LATEST, ROWS, UNITS, AddRows
from streambayes.experiments.validator import ValidRows
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

_METRIC_COLUMNS = {"n": 0.0, "total": 0.0, "squares": 0.0, "as_of": -np.inf}
_RAREST = 1e-3
"""Values are taken to be at least this common, or a mean near 0 would look sparse for ever."""


def list_columns(design: Design) -> dict[str, float]:
    """Name the columns of a cell's totals, with their values in a new cell."""
    metrics = range(len(design.metrics))
    own = {f"{name}_{i}": blank for i in metrics for name, blank in _METRIC_COLUMNS.items()}
    return COMMON_COLUMNS | own | running_totals.COLUMNS


def prepare_rows(
    design: Design, rows: ValidRows, cells: Ids, first_cells: Ids, totals: Floats
) -> AddRows:
    """Return a function that adds a batch's rows to `totals`.

    A row of cell 0 is passed over. What concerns a whole arm, such as its latest time, is kept in
    the arm's first cell.
    """
    *numbers, n = rows.numbers
    rank = rows.times if rows.times is not None else n * (not design.is_ordered)
    if design.trials:
        moments = [(k, k * (n - k) / np.maximum(n, 1)) for k in numbers]
    else:
        pairs = zip(numbers[::2], numbers[1::2], strict=True)
        moments = [(n * mean, np.maximum(n - 1, 0) * variance) for mean, variance in pairs]
    by_metric = [np.column_stack([n, total, squares, rank]) for total, squares in moments]
    combine = _replace if design.cumulative else _merge

    def add_rows(span: slice) -> None:
        some = np.flatnonzero(cells[span]) + span.start
        owners = first_cells[some]
        np.add.at(totals[:, ROWS], owners, 1)
        if design.cumulative:
            latest = _find_latest(owners, rank[some], totals[:, LATEST])
            totals[owners[latest], UNITS] = n[some][latest]
            if rows.times is not None:
                running_totals.record_ties(totals, owners, n[some], rank[some])
        else:
            np.add.at(totals[:, UNITS], cells[some], n[some])
            running_totals.record_growth(totals, owners, n[some])
        np.maximum.at(totals[:, LATEST], owners, rank[some])
        for metric, values in enumerate(by_metric):
            known = ~np.isnan(values[some, 1])
            combine(_select_metric(totals, metric), cells[some][known], values[some][known])

    return add_rows


def read_moments(totals: Floats, metric: int) -> Moments:
    """Return a metric's moments in each cell. Its total stands for the units that are not 0."""
    n, total, squares, _ = _select_metric(totals, metric).T
    counts = np.array([n, total, *np.zeros((3, len(n)))])
    return Moments(counts, (total / np.where(n > 0, n, np.nan))[None], squares[None, None])


def describe_summaries(design: Design, moments: Moments, groups: Positions) -> ArmStatistics:
    """Compute each arm's statistics, given the group in which each is compared."""
    (n, total, *_), (mean,), ((squares,),) = moments.counts, moments.means, moments.products
    binary, shared = np.full(len(n), design.trials is not None), np.zeros(len(n))
    with np.errstate(divide="ignore", invalid="ignore"):
        variance = np.where(n > 1, squares / (n - 1), np.nan)
        # By Cauchy and Schwarz, no fewer values could make these moments.
        fewest = n * np.maximum(mean**2 / (mean**2 + squares / n), _RAREST)
    nonzero = total if design.trials else np.nan_to_num(fewest)
    # Values that are never negative have a standard error below their mean.
    mixed = variance / np.maximum(n, 1) > 1.001 * mean**2
    signed, size = any_in_group((mean < 0) | mixed, groups), np.where(mixed, np.inf, abs(mean))
    return ArmStatistics(n, mean, variance, nonzero, binary, signed, shared, size)


def read_summary_times(totals: Floats, metric: int) -> Floats:
    """Return the time of the cumulative summary that each arm holds of a metric."""
    return _select_metric(totals, metric)[:, -1]


def _select_metric(totals: Floats, metric: int) -> Floats:
    first = len(COMMON_COLUMNS) + metric * len(_METRIC_COLUMNS)
    return totals[:, first : first + len(_METRIC_COLUMNS)]


def _find_latest(arms: Ids, rank: Floats, held_rank: Floats) -> Positions:
    """Find each arm's last row of the highest rank, unless what the arm holds ranks higher."""
    order = np.lexsort((rank, arms))
    last = order[np.diff(arms[order], append=-1) != 0]
    return np.asarray(last[rank[last] >= held_rank[arms[last]]])


def _replace(held: Floats, arms: Ids, rows: Floats) -> None:
    latest = _find_latest(arms, rows[:, -1], held[:, -1])
    held[arms[latest]] = rows[latest]


def _merge(held: Floats, arms: Ids, rows: Floats) -> None:
    """Pool the rows with what their arms hold, with the squares centred on the pooled mean."""
    touched, places = np.unique(arms, return_inverse=True)
    places = np.append(places, np.arange(len(touched)))
    n, total, squares, _ = np.vstack([rows, held[touched]]).T
    all_n, all_total = np.bincount(places, n), np.bincount(places, total)
    gap = total / np.maximum(n, 1) - (all_total / np.maximum(all_n, 1))[places]
    all_squares = np.bincount(places, squares + n * gap**2)
    held[touched, :3] = np.column_stack([all_n, all_total, all_squares])
