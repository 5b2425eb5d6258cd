"""Says in sentences what the results of experiments and of replays come to.

The terminal, the pages and the dashboard all take their sentences from here.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from streambayes.report.formats import (
    BLANK,
    format_e_value,
    format_label,
    format_lift,
    format_lift_interval,
    format_number,
    format_probability,
)

ResultRow = dict[str, Any]
"""One row of a table of results, by the names of its columns."""

VERDICT_ORDER = ("better", "worse", "equivalent", "invalid", "continue")
"""The order in which verdicts are told, from the most urgent to the least."""
_CLAIMS = {
    "better": "is better than",
    "worse": "is worse than",
    "equivalent": "is equivalent to",
    "continue": "cannot yet be told from",
}
_CLEAR_GAP = 2.0
"""A candidate is beaten once its gap to the best is more than this many standard errors."""


class Finding(NamedTuple):
    """A verdict, a sentence that states it, and the reason for it."""

    verdict: str
    sentence: str
    reason: str


@dataclass(frozen=True)
class ResultGroup:
    """The rows of one experiment or segment, from a table of results or of history."""

    title: str
    rows: list[ResultRow]

    @cached_property
    def by_metric(self) -> list[list[ResultRow]]:
        """The rows of each metric, with the control first."""
        return [list(rows) for _, rows in groupby(self.rows, lambda row: row["metric"])]

    @cached_property
    def findings(self) -> list[Finding]:
        """A finding for each comparison, the most urgent first. There is at least one."""
        first = self.rows[0]
        if first["verdict"] == "invalid":
            return [Finding("invalid", "These results cannot be trusted.", first["reason"])]
        findings = [
            Finding(row["verdict"], _state_verdict(row, control), row["reason"])
            for control, *variants in self.by_metric
            for row in variants
        ]
        findings.sort(key=lambda finding: VERDICT_ORDER.index(finding.verdict))
        return findings or [
            Finding("continue", "There is nothing to compare yet.", first["reason"])
        ]

    @property
    def verdict(self) -> str:
        """The most urgent verdict."""
        return self.findings[0].verdict

    @property
    def headline(self) -> str:
        """The most urgent finding and a count of the others, for one line of a list."""
        (verdict, sentence, reason), *others = self.findings
        more = f" Others: {_count_verdicts(others)}." * bool(others)
        return reason if verdict == "invalid" else sentence + more


def split_groups(table: pa.Table) -> Iterator[ResultGroup]:
    """Split a table of results, or of history, into its experiments or segments."""
    names = table.column_names
    keys = names[names.index("experiment") : names.index("metric")]
    for key, rows in groupby(table.to_pylist(), lambda row: [row[name] for name in keys]):
        words = [] if key[0] is None else [format_label(key[0])]
        words += [f"{name} {format_label(v)}" for name, v in zip(keys[1:], key[1:], strict=True)]
        yield ResultGroup(", ".join(words), list(rows))


def sort_groups(table: pa.Table) -> list[ResultGroup]:
    """List the experiments or segments of a table of results, the most urgent first."""
    return sorted(split_groups(table), key=lambda group: VERDICT_ORDER.index(group.verdict))


def summarise_groups(groups: Sequence[ResultGroup]) -> str:
    """Say how many experiments or segments there are, and how many verdicts of each kind."""
    verdicts = _count_verdicts([finding for group in groups for finding in group.findings])
    return f"{len(groups):,} experiments or segments. Verdicts: {verdicts}."


def format_variant(row: ResultRow, control: ResultRow, *, is_rate: bool) -> dict[str, str]:
    """Format a variant's numbers by column, as precisely as the control's interval warrants."""
    width = None if control["lower"] is None else control["upper"] - control["lower"]

    def format_amount(value: float | None) -> str:
        if is_rate and value is not None:
            return f"{format_number(100 * value, width and 100 * width)}%"
        return format_number(value, width)

    return {
        "n": f"{row['n']:,}",
        "mean": format_amount(row["mean"]),
        "p_best": format_probability(row["p_best"]),
        "expected_loss": format_amount(row["expected_loss"]),
        "lift": format_lift(row["lift"]),
        "lift_interval": format_lift_interval(row["lift_lower"], row["lift_upper"]),
        "e_value": format_e_value(row["e_value"]),
        "shrunk_lift": format_lift(row.get("shrunk_lift")),
        "weight": f"{row.get('weight', 0):.0%}",
    }


def describe_failures(leaderboard: Sequence[ResultRow]) -> list[str]:
    """Give a sentence for each reason that candidates of a replay failed, or lack a measure."""
    names: dict[str, list[str]] = {}
    for row in leaderboard:
        if row["failure"] or row["reason"]:
            why = f"failed at {row['failure']}" if row["failure"] else f"{row['reason']}."
            names.setdefault(why, []).append(row["model"])
    return [f"{'; '.join(models)} {why}" for why, models in names.items()]


def describe_outcome(leaderboard: Sequence[ResultRow]) -> str:
    """Say which candidate of a replay won, and whether it won clearly."""
    best, *others = (row for row in leaderboard if row["failure"] is None)
    if not best["n"]:
        return "There is no winner: no event could be predicted by every candidate."
    if not others:
        return f"{best['model']} is the only candidate{' that finished' * (len(leaderboard) > 1)}."
    if best["log_score"] is None:
        return "Every candidate called something impossible that then happened."
    if best["left_out"] > best["n"]:
        return (
            f"{best['model']} is ahead, but most events were left out. Give the candidate that "
            "could not predict them a --prior, or drop it."
        )
    close = [
        row["model"]
        for row in others
        if row["gap"] is not None and not row["gap"] > _CLEAR_GAP * (row["gap_se"] or math.inf)
    ]
    if not close:
        return f"{best['model']} is the best, by more than two standard errors."
    named = "; ".join(close[:3]) + (f"; and {len(close) - 3} more" if len(close) > 3 else "")
    return f"{best['model']} is ahead, but within two standard errors of {named}."


def _count_verdicts(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.verdict for finding in findings)
    return ", ".join(f"{counts[word]:,} {word}" for word in VERDICT_ORDER if counts[word])


def _state_verdict(row: ResultRow, control: ResultRow) -> str:
    claim = "is vetoed against" if row["reason"].startswith("Vetoed") else _CLAIMS[row["verdict"]]
    names = map(format_label, (row["variant"], claim, control["variant"], "on", row["metric"]))
    interval = format_lift_interval(row["lift_lower"], row["lift_upper"])
    if interval == BLANK or row["lift"] is None:
        return f"{' '.join(names)}."
    return f"{' '.join(names)}: {format_lift(row['lift'])} ({interval})."
