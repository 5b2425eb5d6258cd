"""Divides each experiment's enrolment into periods, within which its units are compared.

If a variant's share grows while the base rate drifts, its units are on average later than the
control's, and differ for that reason alone. Within a period of steady shares they do not.

A schedule's periods are its phases. Where the shares may change at any time, a period that starts
after n units takes the next 5√n, and at least 100. That loses at most 1% of the information, and
keeps the bias from a change inside a period at a small fraction of a standard error for any n.
"""

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native import loops
from streambayes.experiments.design.design import Design
from streambayes.experiments.totals.arm_index import ArmLayout
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.io.columns.numbers import Floats

FEWEST_UNITS, _GROWTH = 100.0, 5.0
COLUMNS = {
    "period": 0.0,
    "units": 0.0,
    "due": FEWEST_UNITS,
    "latest": -np.inf,
    "round": 1.0,
    "round_start": np.nan,
    "round_length": np.inf,
}
"""For each experiment. The period ends once `units` reaches `due`, as the next round starts."""
PERIOD, ENROLLED, _DUE, _LATEST, _ROUND, _ROUND_START, _ROUND_LENGTH = range(len(COLUMNS))


def has_free_periods(design: Design) -> bool:
    """Whether periods follow the count of units. Running totals do not say when theirs came."""
    return design.is_split_free and design.is_ordered and not design.cumulative


def find_phases(design: Design, times: Floats | None) -> Ids | None:
    """Return the phase of the split that each time is in, if there is more than one."""
    if not design.phase_starts or times is None:
        return None
    starts = [start.values[0] for start in design.phase_starts]
    return np.searchsorted(starts, times, "right").astype(np.int32)


def assign_periods(
    design: Design,
    table: UndoTable,
    rounds: UndoTable,
    layout: ArmLayout,
    arms: Ids,
    counts: Floats,
    times: Floats | None,
) -> Ids:
    """Return each row's period, given its arm, how many new units it brings, and its time.

    `rounds` has, for each arm, the latest round in which it had a row.
    """
    table.save()
    rounds.save()
    periods = np.zeros(len(arms), np.int32)
    times = np.full(len(arms), np.nan) if times is None else times
    given = loops.read_only(arms), loops.read_only(counts), loops.read_only(times)
    known = layout.experiment, bool(design.summary), table.values, rounds.values
    loops.run(_number_periods, 8 * len(arms), *given, *known, periods)
    return periods


def _number_periods(
    arms: Ids,
    counts: Floats,
    times: Floats,
    experiments: Ids,
    are_summaries: bool,
    table: Floats,
    rounds: Floats,
    periods: Ids,
) -> None:
    """Write each row's period. A *round* is rows that have no order among themselves.

    Units make a round if they share their time. Summaries do until an arm reports again or, as
    their times may be a little apart, until half of the last round's length has passed.
    """
    for row in range(len(arms)):
        arm, time = arms[row], times[row]
        if not arm:
            continue
        own = experiments[arm]
        starts_round = not time <= table[own, _LATEST]
        if time > table[own, _LATEST]:
            table[own, _LATEST] = time
        if are_summaries:
            if np.isnan(table[own, _ROUND_START]):
                table[own, _ROUND_START] = time
            length = time - table[own, _ROUND_START]
            is_repeat = rounds[arm, 0] == table[own, _ROUND]
            starts_round &= is_repeat or 2 * length >= table[own, _ROUND_LENGTH]
            if starts_round:
                table[own, _ROUND] += 1
                table[own, _ROUND_START], table[own, _ROUND_LENGTH] = time, length
            rounds[arm, 0] = table[own, _ROUND]
        units = table[own, ENROLLED]
        if starts_round and units >= table[own, _DUE]:
            table[own, PERIOD] += 1
            table[own, _DUE] = units + max(FEWEST_UNITS, _GROWTH * np.sqrt(units))
        table[own, ENROLLED] += counts[row]
        periods[row] = table[own, PERIOD]
