"""Finds the experiments in a table of results, and what each comes to.

The terminal, the report and the dashboard all count, sort and headline experiments from here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io.arrays import (
    Mask,
    Positions,
    as_text,
    from_numpy,
    from_texts,
    is_true,
    view_values,
)
from streambayes.io.columns import key_text
from streambayes.report.formats import format_label, format_names
from streambayes.report.wording import OVERALL, ResultRow, group_rows

OUTCOMES = {
    "harmful": "with a harmful variant",
    "ship": "with a winner to ship",
    "invalid": "invalid",
    "continue": "still open",
    "inconclusive": "inconclusive",
}
"""What an experiment can come to, the most urgent first. Only the first two can go together."""
_FINDING_ORDER = ("harmful", "ship", "continue", "inconclusive", "reject", "invalid")


class Finding(NamedTuple):
    """A variant's decision, where a rejection for harm is called "harmful", and the advice."""

    decision: str
    variant: str
    advice: str


@dataclass(frozen=True)
class Experiment:
    """One experiment's rows, with those of its segments, and which of `OUTCOMES` it has."""

    rows: list[ResultRow]
    outcomes: list[str]

    @property
    def name(self) -> Any:
        """Its value in the column `experiment`."""
        return self.rows[0]["experiment"]

    @property
    def title(self) -> str:
        """Its name as text. Empty if the design has no column of experiments."""
        return "" if self.name is None else format_label(self.name)

    @cached_property
    def overall(self) -> list[ResultRow]:
        """The rows over all segments, on which the decisions rest."""
        return [row for row in self.rows if row.get("breakdown", OVERALL) == OVERALL]

    @cached_property
    def breakdowns(self) -> dict[str, list[ResultRow]]:
        """The rows of the segments, by the columns that they are split by."""
        return group_rows(drop_strays(self.rows[len(self.overall) :]), "breakdown")

    @cached_property
    def findings(self) -> list[Finding]:
        """The decisions: the worst harm first, and then the best of the other variants."""
        control, *variants = next(iter(group_rows(self.overall, "metric").values()))
        variants.sort(key=lambda row: (row["p_best"] or 0) * (1 if row["harms"] else -1))
        findings = (
            Finding("harmful" if r["harms"] else r["decision"], r["variant"], r["advice"])
            for r in ([control] if control["decision"] == "invalid" else [control, *variants])
            if r["decision"]
        )
        return sorted(findings, key=lambda finding: _FINDING_ORDER.index(finding.decision))

    @property
    def headline(self) -> str:
        """The advice for one line of a list. It names every harm, and any winner."""
        lead = next((each for each in self.findings if each.decision == "ship"), self.findings[0])
        harmful = [f.variant for f in self.findings if f.decision == "harmful" and f != lead]
        if not harmful:
            return lead.advice
        harm = f"{format_names(list(map(format_label, harmful)))} do{'es' * (len(harmful) == 1)}"
        if lead.decision == "ship":
            return f"{harm} harm. {lead.advice}"
        return f"{lead.advice} {harm} harm too."


class ExperimentIndex:
    """The experiments of a table of results, counted and sorted without reading each row."""

    def __init__(self, results: pa.Table) -> None:
        self._results = results
        names = as_text(key_text.format_keys(results["experiment"].combine_chunks()))
        codes = view_values(names.dictionary_encode(null_encoding="encode").indices, np.int32)
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        self._names, self._starts = names.take(from_numpy(starts)), np.append(starts, len(codes))

        def has_decision(word: str) -> Mask:
            return is_true(pc.is_in(results["decision"].combine_chunks(), from_texts([word])))

        harms = is_true(results["harms"].combine_chunks())
        by_row = np.transpose([harms, *map(has_decision, ("ship", "continue"))])
        is_invalid = has_decision("invalid")[starts]  # An experiment starts with its control.
        harmful, ships, is_open = np.logical_or.reduceat(by_row, starts).T & ~is_invalid
        rest = ~(harmful | ships | is_invalid)
        outcomes = harmful, ships, is_invalid, rest & is_open, rest & ~is_open
        self._outcomes = np.transpose(outcomes)

    def __len__(self) -> int:
        return len(self._outcomes)

    def find(self, words: Iterable[str] = (), outcome: str = "") -> Positions:
        """Find the experiments with each word in their name and this outcome, by urgency."""
        matches = np.ones(len(self), bool)
        for word in words:
            matches &= is_true(pc.match_substring(self._names, word, ignore_case=True))
        if outcome:
            matches &= self._outcomes[:, list(OUTCOMES).index(outcome)]
        places = np.flatnonzero(matches)
        return places[np.argsort(self._outcomes[places].argmax(axis=1), kind="stable")]

    def count(self, places: Positions) -> dict[str, int]:
        """Count some experiments by outcome."""
        return dict(zip(OUTCOMES, self._outcomes[places].sum(axis=0).tolist(), strict=True))

    def read(self, place: int) -> Experiment:
        """Read the experiment at a place that `find` gave."""
        rows = self._results[self._starts[place] : self._starts[place + 1]].to_pylist()
        outcomes = zip(OUTCOMES, self._outcomes[place], strict=True)
        return Experiment(rows, [outcome for outcome, is_had in outcomes if is_had])

    def summarise(self) -> str:
        """Say how many experiments there are, and how many have each outcome."""
        counts = self.count(self.find())
        parts = [f"{count:,} {OUTCOMES[outcome]}" for outcome, count in counts.items() if count]
        if both := sum(counts.values()) - len(self):
            parts[1] += f" ({both:,} with both)"
        return f"{len(self):,} experiments: {', '.join(parts)}."


def drop_strays(rows: Sequence[ResultRow]) -> list[ResultRow]:
    """Drop the rows of variants that are set aside. The first row must be a control's."""
    return [row for row in rows if row["decision"] != "invalid" or rows[0]["decision"] == "invalid"]
