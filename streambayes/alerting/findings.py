"""Finds the keys that have a change point, an incident or a decision."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.alerting.alerts import OVERFLOW, Alert, Finding, Moment, RuleState
from streambayes.alerting.keys import KeyColumns, grow
from streambayes.engine.alerts.records import KeyRecords
from streambayes.engine.results.view import EngineView
from streambayes.io.arrays import as_text, from_numpy, from_texts, is_true
from streambayes.io.columns.numbers import Floats
from streambayes.report.formats import format_probability

DECISION_KEY = ("experiment", "variant", "decision")
"""The key columns of an experiment's alerts."""
_ARCHIVED = "The experiment is archived"


class Found(NamedTuple):
    """Some keys that meet a rule, and a function that describes the one at a position."""

    keys: KeyColumns
    describe: Callable[[int], Finding]


def apply_found(state: RuleState, parts: Sequence[Found], now: Moment) -> None:
    """Give a rule all the keys that meet it at present. Its other alerts lapse."""
    state.excess = 0
    for alert in state.alerts.values():
        alert.lapse()
    for keys, describe in parts:
        is_new = keys.matching(state.rule)
        for key, place in keys.find(state.alerts.keys() - {OVERFLOW}).items():
            if is_new[place]:
                state.alerts[key].finding, is_new[place] = describe(place), False
        places, room = np.flatnonzero(is_new), state.room
        state.excess += len(places[room:])
        admitted = zip(keys.describe(places[:room]), places[:room].tolist(), strict=True)
        for (key, values), place in admitted:
            state.alerts.setdefault(key, Alert(key, values, describe(place), now))


def find_changes(table: pa.Table, names: Sequence[str]) -> Found:
    """Return the keys of a table of change points."""
    columns = [column.combine_chunks() for column in table.columns]
    times, probabilities = as_text(columns[-3]), columns[-1]

    def describe(place: int) -> Finding:
        at, probability = times[place].as_py(), probabilities[place].as_py()
        detail = f"It changed at {at}, with probability {format_probability(probability)}."
        return Finding(holds=True, stays=True, probability=probability, detail=detail)

    return Found(KeyColumns(names, columns[: len(names)], len(table)), describe)


def find_decisions(results: pa.Table, wanted: Sequence[str]) -> Found:
    """Return the variants that have one of these decisions, unless their experiment is archived.

    A variant that does harm is among those to reject.
    """
    from streambayes.report.decisions import ExperimentIndex

    has_any = is_true(pc.is_in(results["decision"].combine_chunks(), from_texts(wanted)))
    has_any |= is_true(results["harms"].combine_chunks())
    names = pc.unique(results["experiment"].filter(from_numpy(has_any)))
    index = ExperimentIndex(results.filter(pc.is_in(results["experiment"], names)))
    rows = [
        (experiment.name, each)
        for experiment in map(index.read, range(len(index)))
        if not any(_ARCHIVED in (row["note"] or "") for row in experiment.rows)
        for each in experiment.findings
        if each.decision in wanted or (each.decision == "harmful" and "reject" in wanted)
    ]
    columns = [
        from_texts(None if name is None else str(name) for name, _ in rows),
        from_texts(each.variant for _, each in rows),
        from_texts(each.decision for _, each in rows),
    ]
    # A design without a column of experiments has no names for them.
    first = int(results["experiment"].null_count == len(results))
    keys = KeyColumns(DECISION_KEY[first:], columns[first:], len(rows))
    return Found(keys, lambda place: Finding(holds=True, stays=True, detail=rows[place][1].advice))


class IncidentFinder:
    """Finds the incidents that are open, and those that began and ended since the last look."""

    def __init__(self) -> None:
        self._numbers: Floats | None = None
        self._first_times: Floats = np.zeros(0)
        self._latest = -np.inf

    def find(self, view: EngineView) -> Found:
        detector = view.alerts
        assert detector
        count = detector.keys.slots.stop
        records = KeyRecords.of(detector.rows.read(count), detector.signals).keys[:count]
        numbers, first_times = records["incident"].copy(), records["first_time"].copy()
        is_found = records["alerts"] > 0
        if self._numbers is not None:
            # Ids change when idle keys are freed, which shows in the time of a key's first event.
            is_same = first_times == grow(self._first_times[:count], count, -np.inf)
            is_later = numbers > grow(self._numbers[:count], count, 0)
            is_found |= np.where(is_same, is_later, records["start"] > self._latest) & (numbers > 0)
        self._numbers, self._first_times, self._latest = numbers, first_times, view.clock.latest
        ids = np.flatnonzero(is_found).astype(np.int32)

        def describe(place: int) -> Finding:
            number, start = (records[name][ids[place]] for name in ("incident", "start"))
            when = view.clock.format(start) if view.spec.time.column else f"its event {start:,.0f}"
            detail = f"Its events are unusual: incident {number:.0f} began at {when}."
            return Finding(holds=True, stays=True, detail=detail)

        return Found(KeyColumns(view.key_names, detector.keys.values(ids), len(ids)), describe)
