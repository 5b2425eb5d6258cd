"""Draws the lift of each variant over its control, with its interval, metric by metric."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from streambayes.errors import UsageError, unknown_name
from streambayes.report.decisions import ExperimentIndex, drop_strays
from streambayes.report.formats import format_label
from streambayes.report.plots.figure import add_caption, make_figure, plot_style, shorten
from streambayes.report.plots.intervals import draw_interval_panel, label_rows
from streambayes.report.wording import ResultRow, format_variants, group_rows, name_row

_MOST_METRICS, _MOST_ROWS = 6, 24


@plot_style()
def draw_lifts(
    results: pa.Table, metrics: Sequence[str], *, control: str, alpha: float, segments: bool
) -> Figure:
    """Draw these metrics, or all. Experiments come in the order of their urgency."""
    if not len(results):
        raise UsageError("There is nothing to plot, since no row has been used. Call update first.")
    index, notes = ExperimentIndex(results), []
    experiments = list(map(index.read, index.find()[:_MOST_ROWS]))
    rows = [
        row for each in experiments for row in drop_strays(each.rows if segments else each.overall)
    ]
    by_metric = group_rows(rows, "metric")
    for name in (name for name in metrics if name not in by_metric):
        raise unknown_name("metric", name, by_metric)
    if len(names := list(metrics or by_metric)) > _MOST_METRICS:
        notes.append(f"{_MOST_METRICS} of {len(names):,} metrics (choose with metric=)")
    panels = [[row for row in by_metric[name] if row["verdict"]] for name in names[:_MOST_METRICS]]
    if max(len(index), *map(len, panels)) > _MOST_ROWS:
        notes.append(f"Only the first {_MOST_ROWS} comparisons of each metric are drawn")
    heights = [1.5 + len(each[:_MOST_ROWS]) for each in panels]
    figure = make_figure(8.5, 0.9 + 0.5 * len(panels) + 0.24 * sum(heights))
    axes = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for panel, name, compared in zip(axes, names, panels, strict=False):
        _draw_panel(panel, compared[:_MOST_ROWS])
        metric = f"{name} ({by_metric[name][0]['role']})".removesuffix(" (goal)")
        panel.set_title(shorten(metric, 70), loc="left", fontsize=9)
    first = f"Lifts, with the {100 * (1 - alpha):g}% intervals on which the verdicts rest"
    return add_caption(figure, f"Lift over {format_label(control)}", [first, *notes])


def _draw_panel(panel: Axes, rows: Sequence[ResultRow]) -> None:
    lift, lower, upper = (
        np.array([row[name] for row in rows], float)
        for name in ("lift", "lift_lower", "lift_upper")
    )
    # Where nothing bounds a lift yet, a lone dot would look like certainty.
    is_unbounded = np.isnan(lower) & np.isnan(upper) & ~np.isnan(lift)
    lower[is_unbounded], upper[is_unbounded] = -np.inf, np.inf
    draw_interval_panel(panel, lift, lower, upper, named=True, reference=0.0)
    panel.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{100 * x:+,.4g}%" if x else "0"))
    verdicts = [f"{cells['lift']}  {cells['verdict']}" for cells in format_variants(rows)]
    label_rows(panel, list(map(_name, rows)), verdicts)


def _name(row: ResultRow) -> str:
    experiment = row["experiment"]
    return name_row(row) if experiment is None else f"{format_label(experiment)}, {name_row(row)}"
