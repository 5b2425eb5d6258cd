"""Adds up what experiments have found among units of their own, of which none is in two."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streambayes.engine.counts import Counts
from streambayes.errors import DataError
from streambayes.experiments.design import Design
from streambayes.experiments.measures import Measures
from streambayes.experiments.monitor import Experiments
from streambayes.experiments.standing import Standing
from streambayes.experiments.state import State
from streambayes.io.numerals import Floats
from streambayes.io.state.checkpoint import Stored
from streambayes.io.units import Units

_ERROR = "_error"


def totals_of(experiments: Experiments) -> Stored:
    """A row for each arm, and nothing of any unit."""
    stored = experiments.freeze().stored()
    groups, variants, arms = (stored.tables[name] for name in ("groups", "variants", "arms"))
    places = np.searchsorted(groups["group"].to_numpy(), arms["group"].to_numpy())
    owners = groups.take(places).append_column("variant", variants["name"].take(arms["variant"]))
    manifest = {name: stored.manifest[name] for name in ("counts", "rules", "units")}
    # Arms count from 1.
    tables = {"owners": owners.drop_columns("group"), "totals": stored.tables["totals"][1:]}
    return Stored(manifest, tables)


class Totals(State):
    def __init__(self, design: Design) -> None:
        super().__init__(design)
        self.counts, self._measures = Counts(), Measures(design)
        self._units = Units()

    def absorb(self, part: Stored) -> None:
        self.counts += Counts(**part.manifest["counts"])
        self._require_same(part.manifest["rules"])
        self._units.merge(part.manifest["units"])
        if not len(owners := part.tables["owners"]):
            return
        *keys, variants = (column.combine_chunks() for column in owners.columns)
        arms = self.roster.assign(keys, variants)
        layout = self.roster.layout
        for sheet in (self.tally.sheet, self.validity.sheet, self.judge.sheet):
            sheet.grow(len(layout.label))
        self.judge.strengths.grow(len(layout.starts) - 1)
        self.tally.sheet.values[arms] = _sum(self.tally.sheet.values[arms], part.tables["totals"])

    def snapshot(self) -> pa.Table:
        return Standing(self, self.counts, self.design.timing.first_clock(), None).snapshot()

    def _require_same(self, rules: Sequence[str]) -> None:
        """The first value of a column of text says whether a unit's values add up."""
        settled = self._measures.rules
        for place, (part, rule) in enumerate(zip(self._measures.parts, rules, strict=True)):
            if settled[place] == "by type":
                settled[place] = rule  # type: ignore[call-overload]
            elif rule not in ("by type", settled[place]):
                raise DataError(
                    f"{part.column} holds both numbers and words for true and false. Give "
                    f"{part.column}:any or {part.column}:sum."
                )


def _sum(ours: Floats, totals: pa.Table) -> Floats:
    """A sum that is followed by its rounding error stays exact to twice the precision (Knuth)."""
    theirs = np.column_stack([column.to_numpy() for column in totals.columns])
    both = ours + theirs
    errors = np.flatnonzero(
        [name.rpartition("_")[0].endswith(_ERROR) for name in totals.schema.names]
    )
    first, second, rounded = (values[:, errors - 1] for values in (ours, theirs, both))
    taken = rounded - first
    both[:, errors] += (first - (rounded - taken)) + (second - taken)
    return np.asarray(both)
