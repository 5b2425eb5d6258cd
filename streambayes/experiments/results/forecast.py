"""Estimates how many more units and days each running comparison needs."""

from collections.abc import Sequence

import numpy as np

from streambayes.engine.time.clock import Clock
from streambayes.experiments.decisions import verdicts
from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.planning import round_up
from streambayes.experiments.state import STARTED, ExperimentState
from streambayes.experiments.totals.columns import UNITS, WAITING
from streambayes.io.columns.numbers import Floats

MOST_GROWTH = 100
"""No number is given for an effect that would need more than so many times the units."""
_DAY = 86_400


def forecast_needs(
    state: ExperimentState, looks: LookBatch, metric: int, clock: Clock, invalid: Sequence[int]
) -> dict[str, Floats]:
    """Return each entry's `more_units` and `more_days`, over all variants of its experiment.

    The units are those up to a planned end, or else those at which the present estimate would get
    a verdict. The days are those that they take at the rate of enrolment so far.
    """
    design, test, families = state.design, looks.tests[metric], looks.family[looks.treated]
    counted, waiting = (looks.sum_overall(looks.totals[:, c])[families] for c in (UNITS, WAITING))
    more = looks.units_left[families]
    if not design.max_units:
        growth = test.growth_needed(needed := looks.log_needed[metric])
        if margin := design.margin:
            sides = np.maximum(*(test.growth_needed(needed, each) for each in (-margin, margin)))
            growth = np.where(np.abs(test.lift) < margin, np.minimum(growth, sides), growth)
        more = round_up(np.where(growth <= MOST_GROWTH, (growth - 1) * counted, np.nan), digits=2)
    is_open = state.verdicts.read(metric, looks.arm[looks.treated])[:, verdicts.VERDICT] == 0
    more = np.where(is_open & ~np.isin(looks.treated, invalid), more, np.nan)
    started = state.tables["marks"].values[looks.experiment[looks.treated], STARTED]
    span = (looks.time[looks.treated] - started) / _DAY
    with np.errstate(divide="ignore", invalid="ignore"):
        days = np.where(bool(clock.dated) & (span > 0), more * span / (counted + waiting), np.nan)
    columns = np.full((2, len(looks)), np.nan)
    columns[:, looks.treated] = more, np.ceil(np.where(np.isfinite(days), days, np.nan))
    return dict(zip(("more_units", "more_days"), columns, strict=True))
