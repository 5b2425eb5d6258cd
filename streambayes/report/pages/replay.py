"""The page of `replay --report`: the leaderboard, its charts, and the worst keys and moments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streambayes.engine import Counts
from streambayes.engine.time.clock import Clock
from streambayes.io.columns.numbers import Floats
from streambayes.report.formats import BLANK, format_key_labels, format_measure
from streambayes.report.pages import charts, markup
from streambayes.report.pages.charts import Line
from streambayes.report.pages.document import DataSource, render_page
from streambayes.report.pages.markup import HtmlNode, TableCell, tag
from streambayes.report.wording import (
    ResultRow,
    describe_baselines,
    describe_failures,
    describe_outcome,
)

_MOST_WORST = 10
_ZOOM = 6
"""Lines that stay this many times closer to the baseline than another get a chart of their own."""
_CALIBRATED = 0.2
"""A chart of calibration shows at least this much on each side of 1, so that noise looks small."""
_HEADINGS = {
    "log_score": "Log score",
    "mean_log_score": "Per event",
    "gap": "Gap to the best",
    "gap_se": "Its standard error",
    "coverage": "Coverage",
    "interval_score": "Interval score",
    "brier": "Brier score",
    "median_error": "Error of the median",
    "relative_error": "Relative error",
    "events_per_second": "Events a second",
}
_GUIDE = {
    "Log score": "The sum, over the events, of the log of the density or probability that was "
    "given to what then happened. Higher is better. Only differences mean anything.",
    "Gap and its standard error": "How far a candidate is behind the best. The error allows for "
    "events of one key, and events close in time, being alike. A gap of less than two errors may "
    "be luck.",
    "Coverage": "The share of outcomes inside the central predictive interval. An outcome such as "
    "a count, whose probability straddles an end of the interval, is inside in part.",
    "Interval score, Brier score, error of the median": "Averages over the events, where lower is "
    "better: the interval's width plus a penalty for missing, the squared error of a probability, "
    "and the distance from the predictive's median to the outcome.",
}
_BASELINE_GUIDE = {
    "Baseline and relative error": "A baseline repeats what happened a season earlier, or else the "
    "last value, and knows only what the candidates knew. The relative error is the error of the "
    "median over that of the best baseline, so below 1 a candidate does better than repeating.",
}


class ScoreBreakdown(NamedTuple):
    """Log scores by key or by period: a count of events for each, and a row for each candidate."""

    counts: Floats
    log_scores: Floats


@dataclass(frozen=True)
class ReplayReport:
    """What a page shows of a replay. Arrays have a row for each candidate that finished, by rank.

    Args:
        leaderboard: The candidates' rows of the leaderboard.
        method: A few sentences on what was predicted, and how.
        keys: The key columns, with a row for each column of `by_key`.
        by_key: The log scores of each key.
        by_period: The log scores of each period of time, or of rows.
        period_ends: When each period ended.
        clock: How to write those times.
        time_name: The name of their axis.
        calibration: How many outcomes fell below each of some evenly spaced quantiles.
        options: The options that all candidates share, and then each candidate's own.
        baselines: The baselines' rows of the leaderboard.
    """

    leaderboard: list[ResultRow]
    method: str
    keys: pa.Table
    by_key: ScoreBreakdown
    by_period: ScoreBreakdown
    period_ends: Floats
    clock: Clock
    time_name: str
    calibration: Floats
    options: Mapping[str, Any]
    baselines: Sequence[ResultRow] = ()


def render_replay(report: ReplayReport, counts: Counts, source: DataSource) -> str:
    """Render the whole page."""
    rows, baselines = report.leaderboard, report.baselines
    lead = f"{describe_outcome(rows)} {describe_baselines(rows[0], baselines)}".rstrip()
    parts = [tag("p", "lead", lead), tag("p", "quiet", report.method)]
    board = _make_board(rows[: len(report.calibration)], baselines)
    parts += tag("h2", "", "The leaderboard"), board
    if failures := describe_failures(rows):
        parts.append(tag("ul", "", *(tag("li", "", line) for line in failures)))
    if rows[0]["n"]:
        parts += _make_charts(report)
        parts += _list_worst_keys(report) if report.keys.num_columns else []
        parts += _list_worst_moments(report)
    guide = _GUIDE | (_BASELINE_GUIDE if baselines else {})
    parts += tag("h2", "", "How to read this"), markup.make_terms(guide)
    return render_page("Replay", parts, source, counts, report.options)


def _colour(rank: int) -> str:
    return f"c{rank + 1 if rank < charts.COLOURS else 0}"


def _make_board(rows: Sequence[ResultRow], baselines: Sequence[ResultRow]) -> HtmlNode:
    names = [name for name in _HEADINGS if any(row.get(name) is not None for row in rows)]
    lines: list[list[TableCell]] = []
    for rank, row in enumerate(rows):
        legend = markup.make_swatch(_colour(rank), row["model"])
        lines.append([legend, *(format_measure(name, row[name]) for name in names)])
    for row in baselines:
        lines.append([row["model"], *(format_measure(name, row[name]) for name in names)])
    return markup.make_table(["Candidate", *(_HEADINGS[n] for n in names)], lines)


def _make_charts(report: ReplayReport) -> list[HtmlNode]:
    finished = len(report.calibration)
    drawn = [(_colour(rank), row["model"]) for rank, row in enumerate(report.leaderboard)]
    drawn = drawn[: min(finished, charts.COLOURS)]
    figures = [*_draw_gaps(report, drawn), *_draw_calibration(report, drawn)]
    more = f"The first {len(drawn)} candidates are drawn." * (finished > len(drawn))
    heading = tag("h2", "", "Where the gaps arose, and calibration")
    return [heading, tag("div", "figures", *figures), tag("p", "quiet", more)] if figures else []


def _draw_gaps(report: ReplayReport, drawn: Sequence[tuple[str, str]]) -> Iterator[HtmlNode]:
    """Draw running gaps in log score. A line ends where an outcome was called impossible."""
    sums, zone = report.by_period.log_scores, report.clock.zone if report.clock.dated else None
    with np.errstate(invalid="ignore"):
        gaps = np.cumsum(sums[: len(drawn)] - sums[0], axis=1)
    lines = [Line(*key, report.period_ends, gap) for key, gap in zip(drawn, gaps, strict=True)]
    caption = "The log score so far, less the best's. A line falls where its candidate did worse."
    for some, span in _zoom_in(lines, 0, 0) if len(lines) > 1 else ():
        yield charts.draw_lines(some, caption, report.time_name, span, zone=zone)
        caption = "The same, closer up, without the candidates that fall far behind."


def _draw_calibration(report: ReplayReport, drawn: Sequence[tuple[str, str]]) -> Iterator[HtmlNode]:
    """Draw the outcomes in each equal slice of the predictive, over those to be expected."""
    slices = report.calibration.shape[1] - 1
    steps = np.linspace(0, 1, slices + 1).repeat(2)[1:-1]
    lines = [
        Line(*key, steps, (np.diff(below) / below[-1] * slices).repeat(2))
        for key, below in zip(drawn, report.calibration, strict=False)
        if below[-1]
    ]
    caption = (
        "Calibration: outcomes seen over outcomes expected. Flat at 1 is right. High ends mean "
        "intervals that are too narrow, and a hump ones that are too wide."
    )
    title = "where the outcome fell in its predictive"
    for some, span in _zoom_in(lines, 1, _CALIBRATED):
        yield charts.draw_lines(some, caption, title, span, styles=("%", ""), baseline=1)
        caption = "The same, closer up, without the candidates that are far from flat."


def _zoom_in(
    lines: Sequence[Line], baseline: float, least: float
) -> Iterator[tuple[Sequence[Line], tuple[float, float]]]:
    """Yield all the lines, and again and again those that the others would flatten.

    Each set comes with the span of its axis, which reaches `least` to either side of the baseline.
    """
    heights = [np.r_[baseline - least, baseline + least, ln.y[np.isfinite(ln.y)]] for ln in lines]
    reach = np.array([np.abs(each - baseline).max() for each in heights])
    places = np.arange(len(lines))
    while len(places):
        shown = np.concatenate([heights[place] for place in places])
        span = charts.pad_range(shown.min(), shown.max(), 0.04)
        yield [lines[place] for place in places.tolist()], span
        places = np.flatnonzero(reach < reach[places].max() / _ZOOM)
        if not reach[places].any():
            return


def _list_worst_keys(report: ReplayReport) -> list[HtmlNode]:
    def label(key: int) -> str:
        return ", ".join(format_key_labels(column)[0] for column in report.keys[key:][:1].columns)

    heading = ", ".join(report.keys.column_names)
    return _list_worst(report, "The worst keys", heading, report.by_key, label)


def _list_worst_moments(report: ReplayReport) -> list[HtmlNode]:
    clock = report.clock

    def format_end(period: int) -> str:
        return clock.format(report.period_ends[period]).replace("T", " ").removesuffix("+00:00")

    def label(period: int) -> str:
        return f"{format_end(period - 1) if period else 'the start'} to {format_end(period)}"

    heading = "Rows" if clock.dated is None else f"Time ({clock.zone})" if clock.dated else "Time"
    return _list_worst(report, "The worst moments", heading, report.by_period, label)


def _list_worst(
    report: ReplayReport, title: str, heading: str, by: ScoreBreakdown, label: Callable[[int], str]
) -> list[HtmlNode]:
    """List the keys or periods where the best candidate fell furthest short of its average.

    They go by their total shortfall, not that per event, so one odd event cannot head the list.
    """
    counts, best = by.counts, by.log_scores[0]
    finite = np.isfinite(best)
    shortfall = counts * (best[finite].sum() / max(counts[finite].sum(), 1)) - best
    listed = np.clip(np.count_nonzero(shortfall > 0), 1, _MOST_WORST)
    lines: list[list[TableCell]] = []
    for place in np.argsort(-shortfall, kind="stable")[:listed].tolist():
        scores, rank = by.log_scores[:, place].tolist(), int(by.log_scores[:, place].argmax())
        per_event = format_measure("mean_log_score", scores[0] / counts[place])
        leader = markup.make_swatch(_colour(rank), report.leaderboard[rank]["model"])
        lead = format_measure("gap", scores[rank] - scores[0]) if rank else BLANK
        lines.append([label(place), f"{counts[place]:,.0f}", per_event, leader, lead])
    average = format_measure("mean_log_score", report.leaderboard[0]["mean_log_score"])
    note = f"Where the best candidate lost most against its average of {average} an event."
    headings = [heading, "Events", "Its log score per event", "The best there", "Ahead by"]
    table = markup.make_table(headings, lines)
    return [tag("h2", "", title), tag("p", "quiet", note), table]
