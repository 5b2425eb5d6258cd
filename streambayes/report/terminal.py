"""Prints results to a terminal: snapshots, decisions, plans, and the tables of a replay."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import typer
from rich.cells import cell_len

from streambayes.io.write.escaping import escape_controls
from streambayes.report.decisions import Experiment, ExperimentIndex
from streambayes.report.formats import (
    BLANK,
    format_estimate,
    format_key_labels,
    format_label,
    format_measure,
)
from streambayes.report.wording import (
    ResultRow,
    collect_remarks,
    format_variants,
    group_rows,
    name_row,
)

_WIDEST_COLUMN = 60
"""One very long key must not pad all the others."""
_PAGE_ROWS = 10_000
_ESTIMATES = ("mean", "sd", "lower", "upper")
_SNAPSHOT_FORMATS = {"n": ",", "n_effective": ",.2f", "log_evidence": ",.2f", "p_above": ".4g"}
_TOLD_IN_NOTES = ("failure", "left_out", "reason")
_SHORT_HEADINGS = {
    "mean_log_score": "per_event",
    "relative_error": "relative",
    "events_per_second": "events/s",
    "lift_interval": "interval",
    "expected_loss": "loss",
}
_VARIANT_COLUMNS = ("n", "mean", "lift", "lift_interval", "verdict")
_FURTHER_COLUMNS = ("e_value", "p_value", "p_best", "expected_loss", "shrunk_lift", "weight")
_DECISION_COLOURS = {"ship": "green", "harmful": "red", "invalid": "yellow"}
_DECISION_WIDTH = 14
_MOST_EXPERIMENTS, _MOST_SEGMENT_ROWS = 20, 60
"""So many are shown. The others are only counted."""


class _Column(NamedTuple):
    heading: str
    cells: list[str]
    is_number: bool


def print_snapshot(snapshot: pa.Table) -> None:
    """Print a snapshot or forecasts. The evidence and the reason are left out if all are null."""
    names = [
        name
        for name in snapshot.column_names
        if name not in ("log_evidence", "reason") or snapshot[name].null_count < len(snapshot)
    ]
    for start in range(0, max(1, len(snapshot)), _PAGE_ROWS):
        typer.echo(_align(_snapshot_columns(snapshot.select(names).slice(start, _PAGE_ROWS))))


def print_table(table: pa.Table) -> None:
    """Print the result of a replay or a load test, without columns that are null throughout."""
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if name in _TOLD_IN_NOTES or column.null_count == len(column) > 0:
            continue
        if is_number := pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            cells = [format_measure(name, value) for value in column.to_pylist()]
        elif pa.types.is_timestamp(column.type):
            cells = [BLANK if time is None else time.isoformat() for time in column.to_pylist()]
        else:
            cells = format_key_labels(column)
        columns.append(_Column(_SHORT_HEADINGS.get(name, name), cells, is_number))
    typer.echo(_align(columns))


def print_plan(plan: pa.Table, lift: float) -> None:
    """Print how many units an experiment needs to find this lift."""
    powers, *units = plan.to_pydict().values()
    columns = [_Column("chance of a verdict", [f"{100 * power:g}%" for power in powers], True)]
    headings = "if watched", "with one look", "with --final", "with --max-units"
    for heading, counts in zip(headings, units, strict=True):
        columns.append(_Column(heading, [f"{count:,}" for count in counts], True))
    typer.echo(f"Units needed, over all variants, if the true lift is {100 * lift:+g}%:")
    typer.echo(_align(columns))


def print_verdicts(results: pa.Table, *, numbers: bool = True) -> None:
    """Print the results of experiments: for each, the decisions and then its numbers.

    `numbers` is false when those have gone to a file. The decisions then go to standard error.
    """
    index, width = ExperimentIndex(results), max(60, min(shutil.get_terminal_size().columns, 100))
    lines = [*textwrap.wrap(index.summarise(), width), ""] if len(index) > 1 else []
    shown = index.find()[: _MOST_EXPERIMENTS if numbers or len(index) == 1 else 0]
    for experiment in map(index.read, shown):
        lines += [typer.style(experiment.title, bold=True, underline=True)] * bool(experiment.title)
        for decision, _, advice in experiment.findings:
            first, *rest = textwrap.wrap(escape_controls(advice), width - _DECISION_WIDTH)
            word = decision.upper().ljust(_DECISION_WIDTH)
            lines.append(typer.style(word, _DECISION_COLOURS.get(decision), bold=True) + first)
            lines += [" " * _DECISION_WIDTH + line for line in rest]
        lines += _lay_out_numbers(experiment, width) if numbers else []
    if numbers and len(index) > len(shown):
        lines.append(f"{len(index) - len(shown):,} more are not shown. For all, add --out FILE.")
    typer.echo("\n".join(lines).rstrip(), err=not numbers)


def _align(columns: Iterable[_Column]) -> str:
    """Lay out a table under a bold header, with numbers to the right and text to the left."""
    padded = []
    for heading, cells, is_number in columns:
        texts = [escape_controls(heading), *cells]
        width = min(_WIDEST_COLUMN, max(map(cell_len, texts)))
        pairs = ((text, " " * (width - cell_len(text))) for text in texts)
        padded.append([pad + text if is_number else text + pad for text, pad in pairs])
    header, *lines = ("  ".join(line).rstrip() for line in zip(*padded, strict=True))
    return "\n".join([typer.style(header, bold=True), *lines])


def _snapshot_columns(page: pa.Table) -> Iterator[_Column]:
    rows = zip(*(page[name].to_pylist() for name in ("sd", "lower", "upper")), strict=True)
    spreads = [sd if None in (lower, upper) else upper / 4 - lower / 4 for sd, lower, upper in rows]
    # In a snapshot, which has parameters, a column named step is a key.
    formats = _SNAPSHOT_FORMATS | ({} if "parameter" in page.column_names else {"step": ","})
    for name, column in zip(page.column_names, page.columns, strict=True):
        spec = formats.get(name, "")
        if name == "n_effective":
            cells = list(map(_format_effective, column.to_pylist()))
        elif name in _ESTIMATES:
            cells = list(map(format_estimate, column.to_pylist(), spreads))
        elif spec or name == "reason":
            cells = [BLANK if x is None else format(x, spec) for x in column.to_pylist()]
        else:
            cells = format_key_labels(column)
        yield _Column(name, cells, bool(spec) or name in _ESTIMATES)


def _format_effective(count: float | None) -> str:
    return BLANK if count is None else format(count, ",.2f" if count < 100 else ",.0f")


def _lay_out_numbers(experiment: Experiment, width: int) -> Iterator[str]:
    """Lay out the overall rows with their notes, and a shorter table for each breakdown."""
    rows = experiment.overall
    further = [name for name in _FURTHER_COLUMNS if any(r.get(name) is not None for r in rows)]
    table = _tabulate_variants(rows, "variant", [*_VARIANT_COLUMNS, *further])
    if max(map(cell_len, table.splitlines()[1:])) > shutil.get_terminal_size().columns:
        halves = (_tabulate_variants(rows, "variant", each) for each in (_VARIANT_COLUMNS, further))
        table = "\n\n".join(halves)
    yield from ("", table, *_wrap_notes(rows, width))
    for name, rows in experiment.breakdowns.items():
        yield ""
        yield _tabulate_variants(rows[:_MOST_SEGMENT_ROWS], f"{name}: variant", _VARIANT_COLUMNS)
        yield from _wrap_notes(rows[:_MOST_SEGMENT_ROWS], width)
        if (more := len(rows) - _MOST_SEGMENT_ROWS) > 0:
            yield f"{more:,} more rows are not shown. For all, add --out FILE."
    yield ""


def _wrap_notes(rows: Sequence[ResultRow], width: int) -> Iterator[str]:
    for metric, own in group_rows(rows, "metric").items():
        for note in collect_remarks(own, "note"):
            text = escape_controls(f"{metric}: {note}")
            yield from textwrap.wrap(text, width, subsequent_indent="  ")


def _tabulate_variants(rows: Sequence[ResultRow], heading: str, names: Iterable[str]) -> str:
    """Lay out some columns of some rows, metric by metric. `heading` is that of the rows' names."""
    by_metric = group_rows(rows, "metric").values()
    rows = [row for own in by_metric for row in own]
    cells = [each for own in by_metric for each in format_variants(own)]
    metrics = [f"{row['metric']} ({row['role']})".removesuffix(" (goal)") for row in rows]
    columns = [
        _Column("metric", list(map(format_label, metrics)), False),
        _Column(heading, list(map(name_row, rows)), False),
    ]
    for name in names:
        column = [each[name] for each in cells]
        columns.append(_Column(_SHORT_HEADINGS.get(name, name), column, name != "verdict"))
    return _align(columns)
