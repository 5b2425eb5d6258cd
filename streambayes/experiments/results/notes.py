"""Writes the notes on a result's rows: what else a reader should know of their numbers."""

from collections import defaultdict

import numpy as np

from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.results.decisions import name_units
from streambayes.experiments.state import ARCHIVED, ExperimentState
from streambayes.experiments.totals.columns import SWITCHED, WAITING
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import opt

_UNEVEN = 0.08
"""A metric is uneven if its total is as uncertain as one of this share of its units, all alike.
Log-normal values reach that at σ = 1.6."""


def write_notes(
    state: ExperimentState, looks: LookBatch, place: int, differs: Floats
) -> list[str | None]:
    """Return each entry's note on one metric. `differs` is 1 where its segments' lifts differ."""
    design, noun = state.design, name_units(state.design)
    notes: dict[int, list[str]] = defaultdict(list)
    metric, arms = design.metrics[place], looks.statistics[place].arms
    if place == 0:
        waiting = looks.sum_overall(looks.totals[:, WAITING])
        for entry, count in zip(looks.family_starts.tolist(), waiting.tolist(), strict=True):
            notes[entry] += [describe_waiting(int(count), noun)] * (count > 0)
        for entry in looks.family_starts[looks.sum_overall(looks.totals[:, SWITCHED]) > 0].tolist():
            notes[entry].append(
                f"Some {noun} were later given another variant. They count for their first, which "
                "can make an effect look smaller than it is."
            )
        is_archived = state.tables["marks"].values[looks.experiment[looks.family_starts], ARCHIVED]
        for entry in looks.family_starts[is_archived > 0].tolist():
            notes[entry].append("The experiment is archived, and takes no more rows.")
    caps = state.tables["caps"].values[looks.experiment[looks.family_starts], place]
    for entry, cap in zip(looks.family_starts.tolist(), caps.tolist(), strict=True):
        if cap < np.inf:
            shown = np.format_float_positional(cap, 4, fractional=False, trim="-")
            notes[entry].append(f"No {noun[:-1]} counts for more than {shown}.")
    if len(metric.terms) == 1 + bool(metric.covariate) and not (design.summary or metric.quantile):
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            equals = arms.n / (
                arms.variance / arms.magnitude**2 + (arms.mean / arms.magnitude) ** 2
            )
        for entry in np.flatnonzero((equals < _UNEVEN * arms.nonzero) & (looks.view == 0)).tolist():
            notes[entry].append(
                f"A few {noun} carry this metric: it is as uncertain as if {equals[entry]:,.0f} of "
                f"the {arms.nonzero[entry]:,.0f} with a value made all of it. A "
                f"{'lower ' * bool(metric.cap)}{opt.cap} would sharpen the test."
            )
    views: dict[int, dict[int, None]] = defaultdict(dict)
    for entry in np.flatnonzero(differs == 1).tolist():
        views[looks.overall[entry]][looks.view[entry]] = None
    for entry, found in views.items():
        # The view by all columns adds nothing once one of them alone differs.
        columns = [design.breakdowns[view] for view in found]
        names = [each[0] for each in columns if len(each) == 1] or [" and ".join(columns[0])]
        notes[entry].append(f"The effect differs by {', and by '.join(names)}.")
    return [" ".join(notes.get(entry, ())) or None for entry in range(len(looks))]


def describe_waiting(count: int, noun: str) -> str:
    """Say how many units do not count yet."""
    units = f"1 {noun[:-1]} does" if count == 1 else f"{count:,} {noun} do"
    return f"{units} not count yet, since the window of {opt.within} is still open."
