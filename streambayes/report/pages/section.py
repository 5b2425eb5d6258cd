"""One experiment's part of a page: its decisions, each metric, the evidence, and its segments."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from streambayes.report import wording
from streambayes.report.decisions import Experiment, drop_strays
from streambayes.report.formats import BLANK, format_label
from streambayes.report.pages import charts, markup
from streambayes.report.pages.markup import HtmlNode, TableCell, tag
from streambayes.report.wording import ResultRow, group_rows

_MOST_BARS = 40
_EVIDENCE = {
    "e_value": "e-value",
    "p_value": "p-value",
    "p_best": "Chance of being best",
    "expected_loss": "Expected loss",
    "shrunk_lift": "Lift, given past tests",
}


class Labels(NamedTuple):
    """The words that a design gives to its pages.

    Args:
        units: What was randomised, such as "users".
        metrics: What to say beside each metric's name, such as "goal, lower is better".
    """

    units: str
    metrics: Mapping[str, str]


def make_section(
    experiment: Experiment, labels: Labels, history: Sequence[ResultRow] | None
) -> Iterator[HtmlNode]:
    """Make an experiment's part, below its title.

    Args:
        experiment: The experiment.
        labels: The words for its units and metrics.
        history: Its overall rows at earlier looks. With None, no chart is drawn.
    """
    for decision, _, advice in experiment.findings:
        yield tag("p", "finding", make_badge(decision), advice)
    control, units = experiment.overall[0], labels.units
    if not control["decision"] and (caveat := control["reason"].partition(". ")[2]):
        yield tag("p", "remark", caveat)
    is_drawn, looks = history is not None, group_rows(history or (), "metric")
    evidence: list[HtmlNode] = []
    for metric, rows in group_rows(experiment.overall, "metric").items():
        chart = _draw_history(rows, looks[metric], units) or _draw_lifts(rows) if is_drawn else None
        yield _make_block(metric, labels.metrics[metric], _make_numbers(rows, units), chart)
        chart = _draw_means(rows) if is_drawn else None
        evidence.append(_make_block(metric, "the evidence", _make_evidence(rows), chart))
    for breakdown, segments in experiment.breakdowns.items():
        by_metric = group_rows(segments, "metric")
        blocks = []
        for metric, rows in by_metric.items():
            chart = _draw_lifts(rows) if is_drawn else None
            about = f"{labels.metrics[metric]}, by {breakdown}"
            blocks.append(_make_block(metric, about, _make_numbers(rows, units), chart))
            evidence.append(
                _make_block(metric, f"the evidence by {breakdown}", _make_evidence(rows), None)
            )
        differing = [m for m, rows in by_metric.items() if any(r["effect_differs"] for r in rows)]
        finding = (
            tag("b", "", f"the effect on {', '.join(differing)} differs between segments")
            if differing
            else "the effect is not shown to differ between segments"
        )
        yield from markup.make_disclosure([f"By {breakdown}: ", finding], blocks)
    yield from markup.make_disclosure(["Look further: the evidence behind the verdicts"], evidence)


def make_badge(decision: str) -> HtmlNode:
    """Make a decision's coloured label."""
    return tag("b", f"badge {decision}", decision.capitalize())


def _make_block(
    metric: str, about: str, table: Sequence[HtmlNode], chart: HtmlNode | None
) -> HtmlNode:
    heading = tag("h3", "", f"{format_label(metric)} ", tag("small", "", about))
    return tag("div", "metric", heading, tag("div", "", *table), chart)


def _make_numbers(rows: Sequence[ResultRow], units: str) -> list[HtmlNode]:
    """Make a metric's table, with its notes below."""
    weights = ["weight"] * (rows[0].get("weight") is not None)
    lines: list[list[TableCell]] = []
    for row, cells in zip(rows, wording.format_variants(rows), strict=True):
        lift: TableCell = cells["lift"]
        if cells["lift_interval"] != BLANK:
            lift = tag("span", "", f"{lift} ", tag("small", "", f"({cells['lift_interval']})"))
        verdict: TableCell = cells["verdict"]
        if verdict == "worse" or (verdict == "better" and row["decision"] == "ship"):
            verdict = tag("b", row["verdict"], verdict)
        name = wording.name_row(row)
        if row["variant"] == rows[0]["variant"] and name.casefold() != "control":
            name += " (control)"
        lines.append([name, cells["n"], cells["mean"], lift, verdict, *(cells[w] for w in weights)])
    headings = ["Variant", units.capitalize(), "Value", "Lift and range", "Verdict"]
    table = markup.make_table(headings + ["Next share of traffic"] * len(weights), lines)
    return [table, *(tag("p", "remark", note) for note in wording.collect_remarks(rows, "note"))]


def _make_evidence(rows: Sequence[ResultRow]) -> list[HtmlNode]:
    """Make a metric's table of evidence, with the reasons for its verdicts below."""
    names = [name for name in _EVIDENCE if any(row.get(name) is not None for row in rows)]
    lines = (
        [wording.name_row(row), cells["interval"], *(cells[name] for name in names)]
        for row, cells in zip(rows, wording.format_variants(rows), strict=True)
    )
    headings = ["Variant", "Range of the value", *(_EVIDENCE[name] for name in names)]
    reasons = wording.collect_remarks([row for row in rows if row["verdict"]], "reason")
    return [markup.make_table(headings, lines), *(tag("p", "quiet", each) for each in reasons)]


def _colour_variants(rows: Sequence[ResultRow]) -> dict[str, str]:
    """Choose each variant's colour. Only the control, which comes first, is grey."""
    variants = enumerate(group_rows(rows, "variant"))
    return {
        name: f"c{(place - 1) % charts.COLOURS + 1 if place else 0}" for place, name in variants
    }


def _list_bars(rows: Sequence[ResultRow], *columns: str) -> list[charts.Bar]:
    """List the bars of the rows that have an estimate, or none if they are too many to read."""
    colours, known = (
        _colour_variants(rows),
        [r for r in drop_strays(rows) if r[columns[0]] is not None],
    )
    return [
        charts.Bar(colours[row["variant"]], wording.name_row(row), *(row[name] for name in columns))
        for row in (known if len(known) <= _MOST_BARS else ())
    ]


def _draw_lifts(rows: Sequence[ResultRow]) -> HtmlNode | None:
    bars = _list_bars(rows, "lift", "lift_lower", "lift_upper")
    return charts.draw_bars(bars, "The lift and its range.", "change from the control", "+%")


def _draw_means(rows: Sequence[ResultRow]) -> HtmlNode | None:
    bars, style = _list_bars(rows, "mean", "lower", "upper"), "%" * all(r["is_rate"] for r in rows)
    return charts.draw_bars(bars, "Each value and its range.", rows[0]["metric"], style)


def _draw_history(
    rows: Sequence[ResultRow], history: Sequence[ResultRow], units: str
) -> HtmlNode | None:
    """Draw each variant's lift and its interval look by look, if there have been several."""
    shown = {row["variant"] for row in drop_strays(rows)}
    known = (look for look in history if look["lift"] is not None and look["variant"] in shown)
    paths = group_rows(known, "variant")
    if all(len(looks) < 2 for looks in paths.values()):
        return None
    colours, time = _colour_variants(rows), history[0].get("time")
    axis, title = ("units", units) if time is None else ("time", "time")
    zone = (time.tzinfo or UTC) if isinstance(time, datetime) else None
    lines, latest = [], [0.0]
    for variant, looks in paths.items():
        x = np.array([look[axis].timestamp() if zone else look[axis] for look in looks], float)
        lift, lower, upper = (
            np.array([unbounded if look[name] is None else look[name] for look in looks])
            for name, unbounded in (("lift", 0), ("lift_lower", -np.inf), ("lift_upper", np.inf))
        )
        lines.append(charts.Line(colours[variant], format_label(variant), x, lift, (lower, upper)))
        latest += filter(np.isfinite, (lift[-1], lower[-1], upper[-1]))
    # Early intervals are vast, so the latest ones set the scale.
    low, high = charts.pad_range(min(latest), max(latest), 0.7)
    span = max(low, min(-1.05, 1.05 * min(latest))), high
    caption, title = "The lift over time. The band is its range.", title + f" ({zone})" * bool(zone)
    return charts.draw_lines(lines, caption, title, span, styles=("", "+%"), zone=zone)
