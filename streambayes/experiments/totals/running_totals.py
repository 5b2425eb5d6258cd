"""Detects summaries that are running totals, where the user has not said whether they are.

To add those up would count each unit many times over, and make winners of noise. The opposite
mistake is several running totals for one arm and time, of which all but one would be dropped.
"""

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.experiments.design.design import Design
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats
from streambayes.spelling import LazyText

COLUMNS = {"last": np.nan, "steps": 0.0, "rises": 0.0, "falls": 0.0, "least": np.inf, "most": 0.0}
"""The last columns of an arm's totals: how its count of units has moved from row to row."""
_SEVERAL_PER_TIME = LazyText(
    "A variant has several running totals for one time, and only the last would count. If they "
    "are of segments, such as countries, name that column with {by}. If not, give a finer {time}."
)
_UNDECLARED = LazyText(
    "The summaries' counts grow as running totals would. Give {cumulative} if each includes the "
    "earlier ones, or {incremental} if each holds only new units.",
    cumulative=True,
    incremental=True,
)
_RISES_PER_FALL = 9
"""A running total may fall now and then, as when bots are taken out."""
_MANY_RISES = 5
"""These suffice however long the counts stand still, as they do once a test has ended."""


def explain_misdeclaration(design: Design) -> str:
    """Say what seems to be wrong with the summaries, and what to do."""
    return str(_SEVERAL_PER_TIME if design.cumulative else _UNDECLARED)


def record_growth(totals: Floats, arms: Ids, counts: Floats) -> None:
    """Record how the counts of summaries that are added up rise and fall."""
    last, steps, rises, falls, least, most = totals[:, -len(COLUMNS) :].T
    before = _shift_within_arms(arms, counts, last)
    for column, moved in ((steps, before >= 0), (rises, counts > before), (falls, counts < before)):
        np.add.at(column, arms[moved], 1)
    np.minimum.at(least, arms[counts > 0], counts[counts > 0])
    np.maximum.at(most, arms, counts)


def record_ties(totals: Floats, arms: Ids, counts: Floats, times: Floats) -> None:
    """Record how often a cumulative summary has the time of the one before, but another count.

    The column `rises` then holds those ties, and `most` the last time.
    """
    last, steps, ties, _, _, last_time = totals[:, -len(COLUMNS) :].T
    before = _shift_within_arms(arms, counts, last)
    then = _shift_within_arms(arms, times, last_time)
    np.add.at(steps, arms[before >= 0], 1)
    np.add.at(ties, arms[(before >= 0) & (counts != before) & (times == then)], 1)


def seem_misdeclared(design: Design, totals: Floats, owners: Positions) -> Mask:
    """Say for each arm whether the summaries seem misdeclared, judged by all its owner's arms.

    Rows in no order may be newest first, or shuffled. Then only their range shows, which for k
    running totals is about k-fold.
    """
    is_checked = design.time if design.cumulative else design.summary and not design.incremental
    if not is_checked:
        return np.zeros(len(owners), bool)
    _, steps, rises, falls, least, most = totals[:, -len(COLUMNS) :].T
    several, wide = steps > 0, (steps > 0) & (most >= least * np.sqrt(steps + 1))
    steps, rises, falls, several, wide = (
        np.asarray(np.bincount(owners, each)[owners], np.float64)
        for each in (steps, rises, falls, several, wide)
    )
    if design.cumulative:
        # Two segments make half of the steps ties. A report that is corrected makes one.
        return np.asarray(3 * rises > steps)

    def mostly(these: Floats, others: Floats) -> Mask:
        return ((these > steps / 2) | (these >= _MANY_RISES)) & (these >= _RISES_PER_FALL * others)

    if design.is_ordered:
        return mostly(rises, falls)
    return mostly(rises, falls) | mostly(falls, rises) | (wide > several / 2)


def _shift_within_arms(arms: Ids, values: Floats, last: Floats) -> Floats:
    """Return the value before each in its arm. `last` has each arm's latest, and is updated."""
    order, before = np.argsort(arms, kind="stable"), np.empty(len(arms))
    arms, values = arms[order], values[order]
    is_first, is_last = np.diff(arms, prepend=-1) != 0, np.diff(arms, append=-1) != 0
    before[order] = np.where(is_first, last[arms], np.roll(values, 1))
    last[arms[is_last]] = values[is_last]
    return before
