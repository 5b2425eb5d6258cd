"""A replay's numbers and its outcome, for a person to read."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from streambayes.io.durations import Duration

Row = Mapping[str, Any]

BLANK = "–"
_SURE = 2.0
_SPECS = {
    **dict.fromkeys(("log_score", "gap", "gap_se"), ",.1f"),
    **dict.fromkeys(("mean_log_score", "brier"), ".4f"),
    **dict.fromkeys(("coverage", "thompson_share"), ".1%"),
    **dict.fromkeys(("lift", "final_lift"), "+.1%"),
    **dict.fromkeys(("events_per_second", "due_per_second"), ",.0f"),
}


def cell(name: str, value: float | None) -> str:
    """
    >>> cell("coverage", 0.9512), cell("n", 12000), cell("median_error", 2.5e-9), cell("gap", None)
    ('95.1%', '12,000', '2.5e-09', '–')
    """
    if value is None or not math.isfinite(value):
        return BLANK
    if isinstance(value, int):
        return f"{value:,}"
    usual = ",.0f" if 1e4 <= abs(value) < 1e12 else ".4g"
    return format(value, _SPECS.get(name, usual) if abs(value) < 1e12 else usual)


def span(length: Duration) -> str:
    """
    >>> span(Duration(21600, has_unit=True)), span(Duration(2.5, has_unit=False))
    ('6h', '2.5')
    """
    units = {86400: "d", 3600: "h", 60: "m", 1: "s"} if length.has_unit else {1: ""}
    size = next((size for size in units if not length.value % size), 1)
    return f"{length.value / size:,g}{units[size]}"


def failures(rows: Sequence[Row]) -> list[str]:
    """A line for each reason that a candidate failed, or lacks a measure."""
    names: dict[str, list[str]] = {}
    for row in rows:
        why = (
            f"failed at {row['failure']}"
            if row["failure"]
            else row["reason"] and f"{row['reason']}."
        )
        names.setdefault(why, []).append(row["model"])
    return [f"{'; '.join(some)} {why}" for why, some in names.items() if why]


def outcome(rows: Sequence[Row]) -> str:
    """What the leaderboard's rows come to."""
    best, *others = (row for row in rows if row["failure"] is None)
    if not best["n"]:
        return "There is no winner: no event could be predicted by every candidate."
    if not others:
        return f"{best['model']} is the only candidate{' that finished' * (len(rows) > 1)}."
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
        if row["gap"] is not None and not row["gap"] > _SURE * (row["gap_se"] or math.inf)
    ]
    if not close:
        return f"{best['model']} is the best, by more than two standard errors."
    named = "; ".join(close[:3]) + (f"; and {len(close) - 3} more" if len(close) > 3 else "")
    return f"{best['model']} is ahead, but within two standard errors of {named}."
