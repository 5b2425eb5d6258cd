"""Turns tables of results into columns of text, for the terminal and for an object's `repr`."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from streambayes.display import Column
from streambayes.io.write.escaping import escape_controls
from streambayes.report.formats import (
    BLANK,
    format_estimate,
    format_key_labels,
    format_label,
    format_measure,
)
from streambayes.report.wording import ResultRow, format_variants, group_rows, name_row

VARIANT_COLUMNS = ("n", "mean", "lift", "lift_interval", "verdict")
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


def drop_blank_columns(snapshot: pa.Table) -> pa.Table:
    """Leave out a snapshot's evidence and reason, if all are null."""
    return snapshot.select(
        [
            name
            for name in snapshot.column_names
            if name not in ("log_evidence", "reason") or snapshot[name].null_count < len(snapshot)
        ]
    )


def tabulate_snapshot(page: pa.Table) -> list[Column]:
    """Format a snapshot or forecasts, with the digits that each row's interval warrants."""
    rows = zip(*(page[name].to_pylist() for name in ("sd", "lower", "upper")), strict=True)
    spreads = [sd if None in (lower, upper) else upper / 4 - lower / 4 for sd, lower, upper in rows]
    # In a snapshot, which has parameters, a column named step is a key.
    formats = _SNAPSHOT_FORMATS | ({} if "parameter" in page.column_names else {"step": ","})
    columns = []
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
        columns.append(Column(escape_controls(name), cells, bool(spec) or name in _ESTIMATES))
    return columns


def tabulate_measures(table: pa.Table) -> list[Column]:
    """Format the result of a replay or a load test, without columns that are null throughout."""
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
        columns.append(Column(_name_heading(name), cells, is_number))
    return columns


def tabulate_variants(
    rows: Sequence[ResultRow], heading: str, names: Iterable[str]
) -> list[Column]:
    """Format some columns of some rows, metric by metric. `heading` is that of the rows' names."""
    by_metric = group_rows(rows, "metric").values()
    rows = [row for own in by_metric for row in own]
    cells = [each for own in by_metric for each in format_variants(own)]
    metrics = [f"{row['metric']} ({row['role']})".removesuffix(" (goal)") for row in rows]
    columns = [
        Column("metric", list(map(format_label, metrics)), False),
        Column(escape_controls(heading), list(map(name_row, rows)), False),
    ]
    for name in names:
        column = [each[name] for each in cells]
        columns.append(Column(_name_heading(name), column, name != "verdict"))
    return columns


def _name_heading(name: str) -> str:
    return _SHORT_HEADINGS.get(name) or escape_controls(name)


def _format_effective(count: float | None) -> str:
    return BLANK if count is None else format(count, ",.2f" if count < 100 else ",.0f")
