"""Records the lift at earlier looks, but only once for each 5% more rows, so it stays small."""

import numpy as np

from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

COLUMNS = ("arm", "metric", "time", "units", "lift", "lift_lower", "lift_upper", "log_e")
_GROWTH = 1.05


def record_looks(history: UndoTable, looks: LookBatch, stages: Floats) -> None:
    """Append the looks that are the first of their experiment at a new stage.

    A stage counts steps of 5% in the rows. `stages` has each experiment's last, and is updated.
    """
    experiments = looks.experiment[looks.family_starts]
    stage = np.log(np.maximum(looks.progress, 1)) // np.log(_GROWTH)
    due = np.flatnonzero(stage > stages[experiments])
    if not len(due):
        return
    np.maximum.at(stages, experiments[due], stage[due])
    due = due[np.unique(experiments[due] * 1000.0 + stage[due], return_index=True)[1]]
    history.append(compute_rows(looks, np.flatnonzero(np.isin(looks.family[looks.treated], due))))


def compute_rows(looks: LookBatch, comparisons: Positions) -> Floats:
    """Compute the history's rows for those of some comparisons that have enough data."""
    parts = []
    for metric, whole in enumerate(looks.tests):
        ready = comparisons[whole.ready[comparisons]]
        test, entries = whole[ready], looks.treated[ready]
        about = looks.arm[entries], np.full(len(ready), metric), looks.time[entries]
        lifts = (
            looks.units[metric][ready],
            test.lift,
            *test.interval(looks.log_needed[metric][ready]),
        )
        parts.append(np.column_stack([*about, *lifts, looks.log_e[metric][ready]]))
    return np.concatenate(parts)
