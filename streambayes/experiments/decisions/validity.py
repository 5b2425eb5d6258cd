"""Checks that experiments are valid: split as planned, with a control, and with clear variants."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from streambayes.engine.keys.hashing import Ids
from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.statistics.arms import any_in_group
from streambayes.experiments.totals.columns import ROWS, UNITS
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats

_FIELDS = ("log_e", "variant", "share", "planned", "units", "phase")
COLUMNS = [f"{scope}_{name}" for scope in ("experiment", "segment") for name in _FIELDS]
"""Those of the table of mismatches. A group uses its control's row, and an experiment its first."""
_EXPERIMENT, _SEGMENT = 0, len(_FIELDS)
_CONCENTRATION = 100.0
_LOG_NEEDED = math.log(1000)
SHARE_COLUMNS = {"at_least": 0.0, "at_most": 1.0}
"""The bounds that a variant's share, beside its control, has been within at some look."""
_SHARE_ERRORS, _SHARE_CHANGE = 5.0, 0.01
"""Shares have changed if two looks differ by so many standard errors, and this much more."""
_STRAGGLERS = 0.01
"""A variant without a share in a phase may have this share of its units, as clocks differ."""


class SampleRatioMismatches(NamedTuple):
    """Each group's mismatch as it was first found, or zeros where there is none."""

    log_e: Floats
    label: Floats
    """The variant that fell furthest short."""
    share: Floats
    planned: Floats
    units: Floats
    phase: Floats
    in_segment: Mask
    """Whether the mismatch is that of the segment alone, and not of its whole experiment."""

    @property
    def is_found(self) -> Mask:
        """Whether each group has a mismatch."""
        return self.log_e > 0


def log_mismatch(units: Floats, weights: Floats, owners: Positions) -> Floats:
    """Compute each owner's log e-value, from the units, planned weight and owner of each arm.

    This is the sequential test of the sample ratio (Lindon and Malek, 2022): the Bayes factor of
    shares drawn from a Dirichlet about the planned ones, against the planned ones themselves. It
    is an exact martingale if units are assigned independently.

    >>> np.exp(log_mismatch(np.array([60.0, 40.0]), np.ones(2), np.array([0, 0]))).round(5)
    array([1.93265])
    """
    shares, gammaln = weights / np.bincount(owners, weights)[owners], scipy.special.gammaln
    prior = _CONCENTRATION * shares
    each = gammaln(prior + units) - gammaln(prior) - scipy.special.xlogy(units, shares)
    whole = gammaln(_CONCENTRATION + np.bincount(owners, units)) - gammaln(_CONCENTRATION)
    return np.asarray(np.bincount(owners, each) - whole)


def record_mismatches(table: UndoTable, looks: LookBatch) -> None:
    """Test each phase of each experiment and of each segment, and keep its first mismatch."""
    design = looks.design
    if design.is_split_free:
        return
    barred = is_misnamed(looks)
    barred[looks.treated] |= looks.is_mid_report | looks.may_be_misdeclared
    needed = np.where(any_in_group(barred, looks.family)[looks.family_starts], np.inf, _LOG_NEEDED)
    phases = [phase.shares for phase in design.phases] or [dict.fromkeys(design.labels, 1.0)]
    scopes = {_EXPERIMENT: 0} | ({_SEGMENT: len(design.breakdowns) - 1} if design.by else {})
    for phase, (shares, units) in enumerate(
        zip(phases, looks.cells.count_enrolled(len(phases)), strict=True)
    ):
        weights = np.array([*(shares.get(name, 0.0) for name in design.labels), 1.0])
        weights = weights[looks.planned_place]
        is_many = units > np.maximum(_STRAGGLERS * np.bincount(looks.group, units)[looks.group], 20)
        weights[(weights == 0) & is_many] = _STRAGGLERS / 10
        for column, view in scopes.items():
            entries = np.flatnonzero((looks.view == view) & (weights > 0) & ~looks.is_stray)
            groups, owners = np.unique(looks.group[entries], return_inverse=True)
            families = looks.family[looks.controls[groups]]
            own_needed = needed[families] + np.log(np.bincount(families)[families] * len(phases))
            variants = units[entries], weights[entries], owners, looks.label[entries]
            _record(table, column, looks.arm[looks.controls[groups]], phase, own_needed, *variants)


def record_shares(table: UndoTable, looks: LookBatch) -> None:
    """Follow the shares of running totals, which cannot be compared once those have changed."""
    design = looks.design
    if not (design.cumulative and design.is_split_free):
        return
    own, other = (looks.totals[entries, UNITS] for entries in (looks.treated, looks.control_of))
    known = (own + other > 0) & ~looks.is_out_of_step[0]
    arms, own, both = looks.arm[looks.treated[known]], own[known], (own + other)[known]
    error = _SHARE_ERRORS / (2 * np.sqrt(both))
    table.save(arms)
    np.maximum.at(table.values[:, 0], arms, own / both - error)
    np.minimum.at(table.values[:, 1], arms, own / both + error)


def has_changed_shares(table: UndoTable, looks: LookBatch) -> Mask:
    """Say for each entry whether `record_shares` has seen a change in its experiment."""
    at_least, at_most = table.values[looks.arm].T
    return any_in_group(at_least - at_most > _SHARE_CHANGE, looks.family)


def read_mismatches(table: UndoTable, looks: LookBatch) -> SampleRatioMismatches:
    """Return each group's mismatch: that of its experiment, or else its own."""
    held, own = np.hsplit(table.values[looks.arm[looks.controls]], 2)
    families = looks.family[looks.controls]
    # A segment that is met later may take the lead, so any of them may hold the experiment's.
    whole = np.zeros((len(looks.family_starts), len(_FIELDS)))
    whole[families[held[:, 0] > 0]] = held[held[:, 0] > 0]
    in_segment = (whole[families, 0] == 0) & (own[:, 0] > 0)
    chosen = np.where(in_segment[:, None], own, whole[families])
    return SampleRatioMismatches._make([*chosen.T, in_segment])


def has_unplanned_variant(looks: LookBatch) -> Mask:
    """Say for each entry whether its experiment has a variant that the split does not name."""
    is_unplanned = ~looks.is_planned & ~looks.is_stray & bool(looks.design.planned)
    return any_in_group(is_unplanned, looks.family)


def find_spelling_clashes(looks: LookBatch) -> dict[int, tuple[int, int]]:
    """Find, by family, two labels that differ only in their spelling. A split tells them apart."""
    if looks.design.planned or (looks.first_spelling == looks.label).all():
        return {}
    met, first, clashes = looks.totals[:, ROWS] > 0, dict[tuple[int, int], int](), {}
    columns = (each[met].tolist() for each in (looks.family, looks.first_spelling, looks.label))
    for family, spelling, label in zip(*columns, strict=True):
        if (other := first.setdefault((family, spelling), label)) != label:
            clashes[family] = other, label
    return clashes


def is_misnamed(looks: LookBatch) -> Mask:
    """Say for each entry whether it is in doubt which variants its experiment has."""
    return has_unplanned_variant(looks) | np.isin(looks.family, list(find_spelling_clashes(looks)))


def lacks_control(looks: LookBatch) -> Mask:
    """Say for each entry whether no row of its experiment has had the control."""
    return ~any_in_group((looks.label == 0) & (looks.totals[:, ROWS] > 0), looks.family)


def _record(
    table: UndoTable,
    column: int,
    rows: Positions,
    phase: int,
    needed: Floats,
    units: Floats,
    weights: Floats,
    owners: Positions,
    labels: Ids,
) -> None:
    """Test some owners of variants, each with its row of the table and its needed log e-value."""
    log_e = log_mismatch(units, weights, owners)
    found = np.flatnonzero((log_e >= needed) & (table.values[rows, column] == 0))
    if not len(found):
        return
    found = found[np.unique(rows[found], return_index=True)[1]]
    total = np.bincount(owners, units)[owners]
    share, planned = units / np.maximum(total, 1), weights / np.bincount(owners, weights)[owners]
    order = np.lexsort(((share - planned) / np.sqrt(planned), owners))
    shortest = order[np.searchsorted(owners, found)]
    fields = log_e[found], *(each[shortest] for each in (labels, share, planned, total))
    fields = *fields, np.full(len(found), phase)
    table.save(rows[found])
    table.values[rows[found], column : column + len(_FIELDS)] = np.column_stack(fields)
