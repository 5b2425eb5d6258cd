"""A snapshot as a table for a person to read."""

import math
from collections.abc import Iterator

import pyarrow as pa
import typer
from rich.cells import cell_len

from streambayes.io.arrays import as_text
from streambayes.io.escaping import printable

_ESTIMATES = ("mean", "sd", "lower", "upper")
_PAGE_ROWS = 10_000
_NULL = "–"


def print_table(snapshot: pa.Table) -> None:
    """A column that is null throughout, as the evidence under a default prior, is left out."""
    names = [
        name
        for name in snapshot.column_names
        if name not in ("log_evidence", "reason") or snapshot[name].null_count < len(snapshot)
    ]
    for start in range(0, max(1, len(snapshot)), _PAGE_ROWS):
        page = snapshot.select(names).slice(start, _PAGE_ROWS)
        header, *lines = zip(*_columns(page), strict=True)
        typer.secho("  ".join(header).rstrip(), bold=True)
        typer.echo("".join("  ".join(line).rstrip() + "\n" for line in lines), nl=False)


def key_texts(column: pa.ChunkedArray) -> list[str]:
    texts = as_text(column.combine_chunks()).to_pylist()
    return ["(null)" if text is None else printable(text) or '""' for text in texts]


def rounded(x: float | None, spread: float | None) -> str:
    """With the digits that show three of `spread`.

    >>> rounded(3.558011, 0.17), rounded(1e9 + 0.25, 20.0), rounded(2.5e-9, 1e-10)
    ('3.558', '1,000,000,000.2', '2.500e-09')
    """
    if x is None:
        return _NULL
    last = math.floor(math.log10(spread or abs(x) / 1000 or 100)) - 2
    if -7 <= last <= 6 and abs(x) < 1e15:
        return f"{x:z,.{max(0, -last)}f}"
    return f"{x:.{min(16, max(2, math.floor(math.log10(abs(x))) - last))}e}" if x else "0"


def _columns(page: pa.Table) -> Iterator[list[str]]:
    rows = zip(*(page[name].to_pylist() for name in ("sd", "lower", "upper")), strict=True)
    spreads = [sd if None in (lower, upper) else upper / 4 - lower / 4 for sd, lower, upper in rows]
    for name, column in zip(page.column_names, page.columns, strict=True):
        spec = {"n": ",", "n_effective": ",.2f", "log_evidence": ",.2f", "p_above": ".4g"}.get(name)
        if name in _ESTIMATES:
            cells = list(map(rounded, column.to_pylist(), spreads))
        elif spec or name == "reason":
            cells = [_NULL if x is None else format(x, spec or "") for x in column.to_pylist()]
        else:
            cells = key_texts(column)
        cells.insert(0, printable(name))
        # One very long key must not pad all the others.
        width = min(60, max(map(cell_len, cells)))
        pads = (" " * (width - cell_len(cell)) for cell in cells)
        right = bool(spec) or name in _ESTIMATES
        yield [pad + cell if right else cell + pad for cell, pad in zip(cells, pads, strict=True)]
