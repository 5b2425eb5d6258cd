"""Computes what no running sum can: each arm's quantile metrics, and the caps by percentile."""

from itertools import pairwise

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.experiments.design.design import Design
from streambayes.experiments.statistics.arms import ArmStatistics, any_in_group
from streambayes.experiments.statistics.quantiles import QuantileEstimate, estimate_quantile
from streambayes.experiments.statistics.strata import list_strata, match_periods
from streambayes.experiments.totals.cell_index import CellLayout
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

PLAIN, CONTROL, VARIANT = range(3)
"""An arm's estimates: its own, and both sides of its comparison, with periods weighed alike."""
_SIDES = ("", "control_", "variant_")
_FIELDS = QuantileEstimate._fields


def list_columns(design: Design) -> dict[str, float]:
    """Name the columns of an arm's quantiles, with their values in a new arm."""
    return {
        f"{side}{name}_{place}": blank
        for place, metric in enumerate(design.metrics)
        for side in (_SIDES if metric.quantile else ())
        for name, blank in QuantileEstimate()._asdict().items()
    }


def select_metric(design: Design, table: Floats, metric: int) -> Floats:
    """Return a view of one metric's estimates, by arm, side and field."""
    shape = len(table), table.shape[1] // (len(_SIDES) * len(_FIELDS)), len(_SIDES), len(_FIELDS)
    return table.reshape(shape)[:, sum(bool(each.quantile) for each in design.metrics[:metric])]


def describe_quantiles(estimates: Floats, groups: Positions) -> ArmStatistics:
    """Turn one estimate for each arm into statistics that can be tested as a mean's are."""
    n, quantile, variance, tail_units = estimates.T
    signed, zeros = any_in_group(quantile <= 0, groups), np.zeros(len(n))
    return ArmStatistics(
        n, quantile, variance, tail_units, zeros > 0, signed, zeros, zeros + np.inf
    )


def write_quantiles(
    share: float,
    values: Floats,
    units: Ids,
    cells: Ids,
    layout: CellLayout,
    estimates: Floats,
    experiments: Positions,
) -> None:
    """Estimate a quantile in each arm of some experiments, from values with their unit and cell."""
    estimates[layout.arms.arms_of(experiments)] = QuantileEstimate()
    arms, order = layout.arms, np.argsort(values)
    values, units, cells = values[order], units[order], cells[order]
    used, sizes = np.unique(cells[np.unique(units, return_index=True)[1]], return_counts=True)
    places = np.searchsorted(used, cells)
    leads = np.maximum.accumulate(np.arange(len(arms.order)) * (arms.label[arms.order] == 0))

    def estimate(rows: Positions, weights: Floats) -> QuantileEstimate:
        return estimate_quantile(values[rows], units[rows], weights, share)

    for parents in arms.parents:
        strata, arm, period = list_strata(parents[layout.arm[used]], layout.period[used])
        rows_of = _split_by(arm[stratum := strata[places]])
        for each, rows in rows_of.items():
            estimates[each, PLAIN] = estimate(rows, np.ones(len(rows)))
        variants = np.unique(arm[arms.label[arm] > 0])
        controls = arms.order[leads[arms.place[variants]]]
        estimates[variants, CONTROL] = estimates[controls, PLAIN]
        estimates[variants, VARIANT] = estimates[variants, PLAIN]
        has_periods = np.isin(arms.experiment[variants], arms.experiment[arm[period > 0]])
        variants, controls = variants[has_periods], controls[has_periods]
        estimates[variants, CONTROL:] = QuantileEstimate()
        shared, weights = match_periods(arm, period, controls, variants), np.zeros(len(arm))
        unit_weights = shared.weigh(np.bincount(strata, sizes).astype(np.float64))
        for pair, common in _split_by(shared.pair).items():
            for side, chosen, given in zip(
                (CONTROL, VARIANT), shared[1:], unit_weights, strict=True
            ):
                rows, weights[chosen[common]] = rows_of[arm[chosen[common[0]]]], given[common]
                estimates[variants[pair], side] = estimate(rows, weights[stratum[rows]])
                weights[chosen[common]] = 0


def write_caps(share: float, values: Floats, experiments: Ids, caps: Floats) -> None:
    """Set each experiment's cap to a quantile of its units' values, over all variants.

    A cap of 0 would erase a sparse metric, so there it is that quantile of the values above 0.
    """
    for experiment, rows in _split_by(experiments).items():
        own = values[rows][~np.isnan(values[rows])]
        if (own > 0).any() and (cap := np.quantile(own, share)) <= 0:
            cap = np.quantile(own[own > 0], share)
        caps[experiment] = cap if (own > 0).any() else np.inf


def _split_by(owners: Positions | Ids) -> dict[int, Positions]:
    """List the rows of each owner, in their order."""
    order = np.argsort(owners, kind="stable")
    starts = np.append(np.flatnonzero(np.diff(owners[order], prepend=-1)), len(order))
    return {int(owners[order[start]]): order[start:stop] for start, stop in pairwise(starts)}
