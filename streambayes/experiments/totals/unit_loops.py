"""The loops that apply exposures and events to units, and keep the cells' totals up to date.

A unit's row holds its cell, the time of its first exposure, and a value for each input. Whenever a
value changes, the unit is taken out of its cell's totals and put back in. `loops.run` compiles the
two public functions.
"""

from typing import NamedTuple

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native.instructions import prefetch
from streambayes.engine.native.loops import inlined
from streambayes.experiments.totals.columns import CROSSED, ROWS, SWITCHED, UNITS, WAITING
from streambayes.experiments.totals.event_log import SCOPE, TIME
from streambayes.experiments.totals.exact_sums import FIRST_SUM, SPLITTER
from streambayes.experiments.totals.linked_lists import PREVIOUS
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

CELL, SINCE, VALUES = range(3)
"""The columns of a unit. Its cell is 0 before any exposure, and −1 − cell while it is waiting."""
LEFT_OUT = -1
SUM, ANY, COUNT, FIRST = range(4)
"""How the rows of one unit combine."""
RULE, SOURCE, IS_BEFORE, IS_MEAN, IS_CAPPED = range(5)
"""The columns of `UnitTables.inputs`. The source is the input's column among a row's numbers."""
EVERY_EXPERIMENT = -1
"""The scope of an event that names no experiment."""
_ROWS_AHEAD = 24
"""A unit is fetched so many rows before its turn, so that the cache misses overlap."""


class UnitTables(NamedTuple):
    """The units and the totals, with all that says how one becomes the other."""

    units: Floats
    totals: Floats
    caps: Floats
    """For each experiment and metric."""
    inputs: Positions
    metrics: Positions
    """Each metric's first input, the input after its last, and its first column of totals."""
    label: Ids
    """That of each cell."""
    experiment: Ids
    terms: Floats
    """Room for one metric's terms."""
    within: float
    before: float
    has_window: bool
    units_wait: bool
    keeps_first_variant: bool
    has_times: bool
    has_firsts: bool
    """Whether an input is a first value, which a row gives whatever its time."""


class UnitRows(NamedTuple):
    """A batch's exposures and events. A row with neither a cell nor a unit does nothing."""

    cells: Ids
    """That of an exposure, and 0 for an event."""
    units: Ids
    """For an event, the latest unit of its name. An exposure's unit 0 is always new."""
    names: Ids
    scopes: Ids
    times: Floats
    numbers: Floats
    logged: Ids
    """The number that the event log's next entry had at each row."""
    waiting: Ids
    """Receives each unit that starts to wait, at the row of its exposure."""


class UnitLinks(NamedTuple):
    """The linked lists from a name to its units, and to its logged events."""

    units: Floats
    """Empty if there is one experiment."""
    event_heads: Floats
    event_links: Floats
    events: Floats


def add_rows(start: int, stop: int, rows: UnitRows, links: UnitLinks, tables: UnitTables) -> None:
    """Apply some rows in their order."""
    units, totals = tables.units, tables.totals
    for row in range(start, stop):
        ahead = units[rows.units[min(row + _ROWS_AHEAD, stop - 1)]]
        prefetch(ahead, 0)
        prefetch(ahead, len(ahead) - 1)
        cell, unit, time = rows.cells[row], rows.units[row], rows.times[row]
        if not cell:
            while unit:
                home = int(units[unit, CELL])
                if home != 0 and home != LEFT_OUT and _is_in_scope(tables, home, rows.scopes[row]):
                    _apply_event(tables, unit, rows.numbers, row, time)
                    totals[max(home, -1 - home), ROWS] += 1
                unit = int(links.units[unit, PREVIOUS]) if len(links.units) else 0
            continue
        home = int(units[unit, CELL]) if unit else 0
        is_other = home != 0 and tables.label[max(home, -1 - home)] != tables.label[cell]
        # Of two exposures at one time, neither is the first.
        is_tie = tables.has_times and time == units[unit, SINCE]
        if home == LEFT_OUT:
            totals[cell, ROWS] += 1
        elif is_other and (is_tie or not tables.keeps_first_variant):
            # A unit that is seen in two variants is left out of both.
            totals[cell, ROWS] += 1
            totals[max(home, -1 - home), CROSSED] += 1
            _withdraw(tables, unit)
            units[unit, CELL] = LEFT_OUT
        elif home and time >= units[unit, SINCE]:
            totals[max(home, -1 - home), ROWS] += 1
            totals[max(home, -1 - home), SWITCHED] += is_other
            _apply_event(tables, unit, rows.numbers, row, time)
        else:
            totals[cell, ROWS] += 1
            totals[cell, SWITCHED] += is_other
            _enrol(tables, rows, links, row, home)


def count_units(units: Ids, cells: Ids, tables: UnitTables) -> None:
    """Add some units to the totals of these cells. A unit that was waiting waits no more."""
    for place in range(len(units)):
        _start_counting(tables, units[place], cells[place])


@inlined
def _enrol(tables: UnitTables, rows: UnitRows, links: UnitLinks, row: int, home: int) -> None:
    """Apply the earliest exposure that a unit has had, and the logged events that now count."""
    units, unit, cell, time = tables.units, rows.units[row], rows.cells[row], rows.times[row]
    # Without a window, the events from the former first exposure on count as they did.
    until = units[unit, SINCE] if home and not tables.has_window else np.inf
    if home:
        _withdraw(tables, unit)
    for part in range(len(tables.inputs)):
        if tables.inputs[part, RULE] != FIRST and until == np.inf:
            units[unit, VALUES + part] = 0
        elif not home:
            units[unit, VALUES + part] = np.nan
    units[unit, CELL], units[unit, SINCE] = -1 - cell, time
    tables.totals[cell, WAITING] += 1
    _apply_event(tables, unit, rows.numbers, row, time)
    name = rows.names[row]
    entry = int(links.event_heads[name, 0]) if name < len(links.event_heads) else 0
    while entry:
        then, scope = links.events[entry, TIME], int(links.events[entry, SCOPE])
        if entry < rows.logged[row] and then < until and _is_in_scope(tables, cell, scope):
            _apply_event(tables, unit, links.events, entry, then)
        entry = int(links.event_links[entry, PREVIOUS])
    if not tables.units_wait:
        _start_counting(tables, unit, cell)
    elif home >= 0:
        rows.waiting[row] = unit


@inlined
def _is_in_scope(tables: UnitTables, home: int, scope: int) -> bool:
    return scope == EVERY_EXPERIMENT or bool(tables.experiment[max(home, -1 - home)] == scope)


@inlined
def _apply_event(tables: UnitTables, unit: int, numbers: Floats, row: int, time: float) -> None:
    units, inputs, metrics = tables.units, tables.inputs, tables.metrics
    cell, age = int(units[unit, CELL]), time - units[unit, SINCE]
    is_within, is_before = 0 <= age < tables.within, -tables.before <= age < 0
    for metric in range(len(metrics) if is_within or is_before or tables.has_firsts else 0):
        is_out = False
        for part in range(metrics[metric, 0], metrics[metric, 1]):
            value, rule = numbers[row, inputs[part, SOURCE]], inputs[part, RULE]
            old = units[unit, VALUES + part]
            counts = is_before if inputs[part, IS_BEFORE] else is_within
            if rule == FIRST:
                changes = np.isnan(old) and not np.isnan(value)
            elif rule == COUNT:
                changes, value = counts and not np.isnan(value), old + 1
            else:
                changes = counts and abs(value) > 0 and (rule == SUM or old == 0)
                value = old + value if rule == SUM else 1.0
            if changes:
                if cell > 0 and not is_out:
                    _count_metric(tables, cell, unit, metric, -1.0)
                    is_out = True
                units[unit, VALUES + part] = value
        if is_out:
            _count_metric(tables, cell, unit, metric, 1.0)


@inlined
def _start_counting(tables: UnitTables, unit: int, cell: int) -> None:
    home = int(tables.units[unit, CELL])
    if home < 0:
        tables.totals[-1 - home, WAITING] -= 1
        tables.totals[cell, UNITS] += 1
        tables.units[unit, CELL] = cell
    for metric in range(len(tables.metrics)):
        _count_metric(tables, cell, unit, metric, 1.0)


@inlined
def _withdraw(tables: UnitTables, unit: int) -> None:
    home = int(tables.units[unit, CELL])
    if home < 0:
        tables.totals[-1 - home, WAITING] -= 1
    else:
        tables.totals[home, UNITS] -= 1
        for metric in range(len(tables.metrics)):
            _count_metric(tables, home, unit, metric, -1.0)


@inlined
def _count_metric(tables: UnitTables, cell: int, unit: int, metric: int, sign: float) -> None:
    """Add one metric of a unit to a cell's totals, or with a sign of −1 take it out."""
    totals, terms, inputs = tables.totals, tables.terms, tables.inputs
    part, column, size = tables.metrics[metric, 0], tables.metrics[metric, 2], 0
    while part < tables.metrics[metric, 1]:
        value = tables.units[unit, VALUES + part]
        if inputs[part, IS_MEAN]:
            count = tables.units[unit, VALUES + part + 1]
            value = value / count if count else np.nan
        if np.isnan(value):
            if not size:
                return
            value = 0.0
        if inputs[part, IS_CAPPED]:
            value = min(value, tables.caps[tables.experiment[cell], metric])
        terms[size], size, part = value, size + 1, part + 1 + inputs[part, IS_MEAN]
    value = terms[0]
    totals[cell, column] += sign
    totals[cell, column + 1] += sign * (value != 0)
    totals[cell, column + 2] += sign * (value * value != value)
    if value < 0:
        totals[cell, column + 3] += sign
        _add_exactly(totals, cell, column + 4, sign * value, 0.0)
    column += FIRST_SUM
    for term in range(size):
        x = sign * terms[term]
        if x != 0:
            _add_exactly(totals, cell, column, x, 0.0)
            x_high = SPLITTER * x - (SPLITTER * x - x)
            for other in range(term + 1):
                y = terms[other]
                y_high = SPLITTER * y - (SPLITTER * y - y)
                error = (x_high * y_high - x * y) + x_high * (y - y_high)
                error = error + (x - x_high) * y_high + (x - x_high) * (y - y_high)
                _add_exactly(totals, cell, column + 2 * (other + 1), x * y, error)
        column += 2 * (term + 2)


@inlined
def _add_exactly(totals: Floats, cell: int, column: int, value: float, error: float) -> None:
    """Add to a sum, and add the rounding error of that to the column after it."""
    before = totals[cell, column]
    after = before + value
    taken = after - before
    totals[cell, column] = after
    totals[cell, column + 1] += (before - (after - taken)) + (value - taken) + error
