"""Puts the rows of experiments and of replays into words.

The terminal, the pages and the dashboard all take their cells and sentences from here.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from streambayes.report.formats import (
    BLANK,
    format_e_value,
    format_label,
    format_lift,
    format_lift_interval,
    format_names,
    format_number,
    format_p_value,
    format_probability,
)
from streambayes.spelling import opt

ResultRow = dict[str, Any]
"""One row of a table of results, by the names of its columns."""

OVERALL = "overall"
"""The `breakdown` of the rows that are over all segments."""
CLEAR_GAP = 2.0
"""A candidate is beaten once its gap to the best is more than this many standard errors."""


def format_variants(rows: Sequence[ResultRow]) -> Iterator[dict[str, str]]:
    """Format the rows of one metric by column.

    Means get about three digits, and as many more as the narrowest interval warrants.
    """
    is_rate = all(row.get("is_rate") for row in rows if row["mean"] is not None)
    factor, unit = (100, "%") if is_rate else (1, "")
    widths = [r["upper"] - r["lower"] for r in rows if None not in (r["lower"], r["upper"])]
    sizes = [abs(row["mean"]) for row in rows if row["mean"]] or [0]
    size = max(min(sizes), max(sizes) / 10)
    spread = factor * min(filter(None, [*widths, size / 10]), default=0)

    def format_amount(value: float | None) -> str:
        return BLANK if value is None else format_number(factor * value, spread) + unit

    for row in rows:
        ends = row["lower"], row["upper"]
        yield {
            "n": f"{row['n']:,}",
            "mean": format_amount(row["mean"]),
            "interval": BLANK if ends == (None, None) else " to ".join(map(format_amount, ends)),
            "lift": format_lift(row["lift"]),
            "lift_interval": format_lift_interval(row["lift_lower"], row["lift_upper"]),
            "verdict": _name_verdict(row),
            "e_value": format_e_value(row["e_value"]),
            "p_value": format_p_value(row.get("p_value")),
            "p_best": format_probability(row["p_best"]),
            "expected_loss": format_amount(row["expected_loss"]),
            "shrunk_lift": format_lift(row.get("shrunk_lift")),
            "weight": BLANK if row.get("weight") is None else f"{row['weight']:.0%}",
        }


def name_row(row: ResultRow) -> str:
    """Name a row by its variant, after its segment if it has one."""
    variant, breakdown, names = format_label(row["variant"]), row.get("breakdown"), list(row)
    if breakdown in (None, OVERALL):
        return variant
    columns = names[names.index("experiment") + 1 : names.index("breakdown")]
    values = [row[name] for name in columns]
    if breakdown in columns:
        values = [row[breakdown]]
    elif breakdown != ", ".join(columns):  # The column was renamed, as its name was taken.
        values = [value for value in values if value is not None] or [None]
    return f"{', '.join(map(format_label, values))}: {variant}"


def collect_remarks(rows: Sequence[ResultRow], column: str) -> list[str]:
    """List the distinct texts of a column. One that only some rows have starts with their names.

    The control's text has no name, since its row carries what concerns the whole experiment.
    """
    remarks = []
    for text, own in group_rows((row for row in rows if row[column]), column).items():
        is_control = not own[0]["verdict"] and own[0].get("breakdown", OVERALL) == OVERALL
        names = format_names(list(map(name_row, own)))
        remarks.append(text if is_control or len(own) == len(rows) else f"{names}: {text}")
    return remarks


def group_rows(rows: Iterable[ResultRow], column: str) -> dict[Any, list[ResultRow]]:
    """Group rows by their value in a column, in the order in which those first come."""
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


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
            f"could not predict them a {opt.prior}, or drop it."
        )
    close = [
        row["model"]
        for row in others
        if row["gap"] is not None and not row["gap"] > CLEAR_GAP * (row["gap_se"] or math.inf)
    ]
    if not close:
        return f"{best['model']} is the best, by more than two standard errors."
    named = "; ".join(close[:3]) + (f"; and {len(close) - 3} more" if len(close) > 3 else "")
    return f"{best['model']} is ahead, but within two standard errors of {named}."


def describe_baselines(best: ResultRow, baselines: Sequence[ResultRow]) -> str:
    """Say how the error of a replay's winner compares with that of the best baseline, if any."""
    if (ratio := best.get("relative_error")) is None:
        return ""
    name = min(baselines, key=lambda row: row["median_error"])["model"].removeprefix("baseline: ")
    gap = f"{abs(ratio - 1):.0%} {'smaller' if ratio < 1 else 'larger'} than"
    gap = "about the same as" if gap.startswith("0%") else gap
    return f"The error of {best['model']} is {gap} that of the best baseline ({name})."


def _name_verdict(row: ResultRow) -> str:
    """Name a row's verdict so that it agrees with its numbers. Only a goal can be "better"."""
    verdict: str = row["verdict"] or BLANK
    if verdict in ("better", "worse") and "now contradict" in row["reason"]:
        return "contradicted"
    if row["reason"].startswith("Vetoed"):
        return "vetoed"
    if verdict == "better" and row["role"] != "goal":
        return "higher" if (row["difference"] or 0) > 0 else "lower"
    if verdict in ("continue", "inconclusive") and row["role"] == "guardrail":
        return "no harm shown"
    return "not clear yet" if verdict == "continue" else verdict
