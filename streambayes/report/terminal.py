"""Prints results to a terminal: snapshots, decisions, plans, and the tables of a replay."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import typer
from rich.cells import cell_len

from streambayes.display import Column, align_columns
from streambayes.io.write.escaping import escape_controls
from streambayes.report.decisions import Experiment, ExperimentIndex
from streambayes.report.tables import (
    VARIANT_COLUMNS,
    drop_blank_columns,
    tabulate_measures,
    tabulate_snapshot,
    tabulate_variants,
)
from streambayes.report.wording import (
    ResultRow,
    collect_remarks,
    group_rows,
)
from streambayes.spelling import opt

_PAGE_ROWS = 10_000
_FURTHER_COLUMNS = ("e_value", "p_value", "p_best", "expected_loss", "shrunk_lift", "weight")
_DECISION_COLOURS = {"ship": "green", "harmful": "red", "invalid": "yellow"}
_DECISION_WIDTH = 14
_MOST_EXPERIMENTS, _MOST_SEGMENT_ROWS = 20, 60
"""So many are shown. The others are only counted."""


def print_snapshot(snapshot: pa.Table) -> None:
    """Print a snapshot or forecasts. The evidence and the reason are left out if all are null."""
    snapshot = drop_blank_columns(snapshot)
    for start in range(0, max(1, len(snapshot)), _PAGE_ROWS):
        typer.echo(_align(tabulate_snapshot(snapshot.slice(start, _PAGE_ROWS))))


def print_table(table: pa.Table) -> None:
    """Print the result of a replay or a load test, without columns that are null throughout."""
    typer.echo(_align(tabulate_measures(table)))


def print_plan(plan: pa.Table, lift: float) -> None:
    """Print how many units an experiment needs to find this lift."""
    powers, *units = plan.to_pydict().values()
    columns = [Column("chance of a verdict", [f"{100 * power:g}%" for power in powers], True)]
    headings = "if watched", "with one look", f"with {opt.final}", f"with {opt.max_units}"
    for heading, counts in zip(headings, units, strict=True):
        columns.append(Column(heading, [f"{count:,}" for count in counts], True))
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
        lines.append(
            f"{len(index) - len(shown):,} more are not shown. For all, add {opt.out('FILE')}."
        )
    typer.echo("\n".join(lines).rstrip(), err=not numbers)


def _align(columns: Sequence[Column]) -> str:
    """Lay out a table under a bold header, with numbers to the right and text to the left."""
    header, *lines = align_columns(columns)
    return "\n".join([typer.style(header, bold=True), *lines])


def _lay_out_numbers(experiment: Experiment, width: int) -> Iterator[str]:
    """Lay out the overall rows with their notes, and a shorter table for each breakdown."""
    rows = experiment.overall
    further = [name for name in _FURTHER_COLUMNS if any(r.get(name) is not None for r in rows)]
    table = _align_variants(rows, "variant", [*VARIANT_COLUMNS, *further])
    if max(map(cell_len, table.splitlines()[1:])) > shutil.get_terminal_size().columns:
        halves = (_align_variants(rows, "variant", each) for each in (VARIANT_COLUMNS, further))
        table = "\n\n".join(halves)
    yield from ("", table, *_wrap_notes(rows, width))
    for name, rows in experiment.breakdowns.items():
        yield ""
        yield _align_variants(rows[:_MOST_SEGMENT_ROWS], f"{name}: variant", VARIANT_COLUMNS)
        yield from _wrap_notes(rows[:_MOST_SEGMENT_ROWS], width)
        if (more := len(rows) - _MOST_SEGMENT_ROWS) > 0:
            yield f"{more:,} more rows are not shown. For all, add {opt.out('FILE')}."
    yield ""


def _wrap_notes(rows: Sequence[ResultRow], width: int) -> Iterator[str]:
    for metric, own in group_rows(rows, "metric").items():
        for note in collect_remarks(own, "note"):
            text = escape_controls(f"{metric}: {note}")
            yield from textwrap.wrap(text, width, subsequent_indent="  ")


def _align_variants(rows: Sequence[ResultRow], heading: str, names: Iterable[str]) -> str:
    return _align(tabulate_variants(rows, heading, names))
