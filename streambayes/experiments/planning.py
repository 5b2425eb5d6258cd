"""Estimates how many units an experiment needs to find an effect.

The statistic times √units moves as a Brownian motion with drift, and a verdict comes when it first
meets the e-value's boundary. The tangent approximation (Daniels, 1974) gives that time's density.
"""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import scipy

from streambayes.errors import UsageError
from streambayes.experiments.design.split import TrafficSplit, parse_unnamed_shares
from streambayes.experiments.statistics import means, rates
from streambayes.experiments.statistics.arms import ArmStatistics
from streambayes.experiments.statistics.evidence import EffectMixture, PlannedEnd
from streambayes.io.arrays import from_numpy
from streambayes.io.columns.numbers import Floats
from streambayes.keywords import check_keywords
from streambayes.spelling import opt

_UNITS = np.geomspace(4, 1e15, 8000)
"""The sizes of experiment that are tried."""


@check_keywords
def plan(
    *,
    baseline: float,
    lift: float,
    sd: float | None = None,
    split: TrafficSplit = None,
    variants: int | None = None,
    metrics: int = 1,
    alpha: float = 0.05,
    power: float | Sequence[float] = (0.5, 0.8, 0.9, 0.95),
) -> pa.Table:
    """Estimate the units, over all variants, by which a true lift has a verdict with some chance.

    Args:
        baseline: The control's conversion rate or, with `sd`, its mean.
        lift: The true lift as a fraction, so 0.05 for 5% more.
        sd: The standard deviation among units, for a metric that is not a conversion rate.
        split: The shares of the variants, with the control's first. The smallest of the others
            has the lift. The default is an even split.
        variants: How many variants there are, with the control.
        metrics: How many metrics there are, with the guardrails.
        alpha: The error rate of the experiment.
        power: The chance of a verdict, or several.

    Returns:
        A row for each `power`. `units` is for a test that is watched throughout, `one_look` for a
        file without order, `fixed_horizon` for one that is analysed once with `final`, and
        `max_units` for one that is watched up to that planned size.

    Example:
        >>> plan(baseline=0.1, lift=0.05, power=0.8).drop_columns("one_look").to_pydict()
        {'power': [0.8], 'units': [235000], 'fixed_horizon': [116000], 'max_units': [126000]}
    """
    powers = np.atleast_1d(np.asarray(power, np.float64))
    _check_arguments(baseline, lift, sd, metrics, alpha, powers)
    shares = parse_unnamed_shares(split)
    count = (len(shares) or 2) if variants is None else variants
    if count < 2 or (shares and count != len(shares)):
        raise UsageError(
            f"{opt.variants} counts the control, so it is 2 or more, and as in {opt.split}."
        )
    shares = shares or [1 / count] * 2
    level = alpha / (metrics * (count - 1))
    control = _expected_arm(shares[0] * _UNITS, baseline, sd)
    variant = _expected_arm(min(shares[1:]) * _UNITS, baseline + lift * abs(baseline), sd)
    method, last = rates if sd is None else means, np.array([-1])
    drift = math.sqrt(method.squared_z(control[last], variant[last], 0)[0] / _UNITS[-1])
    mixture = EffectMixture.of(control.n * variant.n / (control.n + variant.n))
    boundary = np.sqrt(mixture.boundary(np.full(len(_UNITS), -math.log(level))))
    gap, log_step = boundary - drift * np.sqrt(_UNITS), math.log(_UNITS[1] / _UNITS[0])
    if gap[-1] > -5:
        raise UsageError(f"A lift of {lift:g} would need more than 10¹⁴ units.")
    crossed = np.cumsum((boundary / 2 - np.gradient(boundary, log_step)) * np.exp(-(gap**2) / 2))
    ready, at_one_look = method.is_ready(control, variant), scipy.special.ndtr(-gap)
    watched = crossed / crossed[-1] if crossed[-1] else at_one_look
    needed_z = scipy.special.ndtri(powers) - scipy.special.ndtri(level / 2)
    units = {
        "units": _UNITS[np.searchsorted(watched * ready, powers)],
        "one_look": _UNITS[np.searchsorted(at_one_look * ready, powers)],
        "fixed_horizon": (needed_z / drift) ** 2,
        "max_units": (_drift_for_power(level, powers) / drift) ** 2,
    }
    columns = {
        name: from_numpy(round_up(n, digits=3).astype(np.int64)) for name, n in units.items()
    }
    return pa.Table.from_pydict({"power": from_numpy(powers), **columns})


def _expected_arm(n: Floats, mean: float, sd: float | None) -> ArmStatistics:
    """Return the statistics that an arm is expected to have at each of these sizes."""
    variance = mean * (1 - mean) if sd is None else sd**2
    nonzero = n * mean**2 / (mean**2 + variance)
    ones, binary = np.ones(len(n)), np.full(len(n), sd is None)
    return ArmStatistics(
        n, mean * ones, variance * ones, nonzero, binary, ~binary, 0 * ones, abs(mean) * ones
    )


def round_up(units: Floats, digits: int) -> Floats:
    """Round some counts up to so many digits."""
    step = 10 ** np.maximum(np.floor(np.log10(np.maximum(units, 1))) - digits + 1, 0)
    return np.asarray(np.ceil(units / step) * step)


def _drift_for_power(level: float, powers: Floats) -> Floats:
    """Return the z that a test with a planned end must expect there, to have each power.

    A Brownian motion with drift μ passes c before time 1 with probability Φ(μ − c) + e^(2μc)
    Φ(−μ − c).
    """
    edge, drifts = PlannedEnd.edge(np.array(-math.log(level))), np.linspace(0, 15, 3000)
    reflected = np.exp(2 * drifts * edge + scipy.special.log_ndtr(-drifts - edge))
    return np.interp(powers, scipy.special.ndtr(drifts - edge) + reflected, drifts)


def _check_arguments(
    baseline: float, lift: float, sd: float | None, metrics: int, alpha: float, powers: Floats
) -> None:
    is_rate = 0 < baseline < 1 and 0 < baseline * (1 + lift) < 1
    is_lift = 0 < abs(lift) < 1e6 and lift != -1
    rules = [
        (is_lift, f"{opt.lift} takes a fraction other than 0, such as 0.05 for 5%."),
        (
            sd is not None or is_rate,
            "A conversion rate lies between 0 and 1, with and without the lift. For a mean, give "
            f"its standard deviation among units with {opt.sd}.",
        ),
        (
            1e-100 < abs(baseline) < 1e100,
            f"{opt.baseline} takes the control's mean, which must not be 0.",
        ),
        (sd is None or 1e-100 < sd < 1e100, f"{opt.sd} takes a number above 0."),
        (metrics >= 1, f"{opt.metrics} counts guardrails too, and is 1 or more."),
        (0 < alpha < 1, f"{opt.alpha} takes a fraction between 0 and 1."),
        (
            ((powers >= 0.1) & (powers <= 0.999)).all(),
            f"{opt.power} takes fractions from 0.1 to 0.999.",
        ),
    ]
    for holds, rule in rules:
        if not holds:
            raise UsageError(rule)
