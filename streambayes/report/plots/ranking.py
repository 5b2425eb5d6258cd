"""Draws a replay's ranking: how far each candidate's score is behind the best, and how surely."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from streambayes.errors import DataError
from streambayes.report.formats import format_measure
from streambayes.report.plots.figure import add_caption, make_figure, plot_style
from streambayes.report.plots.intervals import draw_interval_panel, label_rows
from streambayes.report.wording import CLEAR_GAP, ResultRow, describe_outcome


@plot_style()
def draw_ranking(candidates: Sequence[ResultRow], top: int) -> Figure:
    """Draw the first rows of a leaderboard that has no baselines.

    It is the gaps that are drawn, since candidates are scored on the same events. Most of the noise
    in a score is common to all of them, and bars on the scores would overlap where a gap is clear.
    """
    if not (events := candidates[0]["n"]):
        raise DataError("There is nothing to plot: no event could be predicted by every candidate.")
    rows = candidates[:top]
    gap, error = (np.array([row[n] for row in rows], float) / events for n in ("gap", "gap_se"))
    figure = make_figure(8.5, 1.7 + 0.26 * max(3, len(rows)))
    panel, reach = figure.subplots(), CLEAR_GAP * error
    draw_interval_panel(panel, -gap, -gap - reach, -gap + reach, named=True, reference=0.0)
    label_rows(panel, [row["model"] for row in rows], list(map(_format_score, rows)))
    panel.set_xlabel("log score per event, relative to the best (higher is better)")
    notes = [
        describe_outcome(candidates).removesuffix("."),
        "Bars are two standard errors of the gap, and on the right is each log score per event",
        *[f"The best {top:,} of {len(candidates):,} candidates"] * (len(candidates) > top),
    ]
    return add_caption(figure, f"Candidates by their predictions of {events:,} events", notes)


def _format_score(row: ResultRow) -> str:
    return "failed" if row["failure"] else format_measure("mean_log_score", row["mean_log_score"])
