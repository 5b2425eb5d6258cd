"""A progress bar, on a terminal, once a run has shown itself to be long."""

import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from streambayes.io.chunks import Chunk, part

if TYPE_CHECKING:
    from rich.progress import Progress

    from streambayes.models.model import Model

_QUIET_SECONDS = 1.0
_STEP_ROWS, _COSTLY_STEP_ROWS = 2**15, 2**7


class ProgressBar:
    def __init__(self) -> None:
        self._start = time.monotonic()
        self._rows = 0
        self._bar: Progress | None = None

    def advance(self, rows: int, fraction: float | None) -> None:
        """`fraction` is None where the input's size is not known."""
        self._rows += rows
        if time.monotonic() - self._start < _QUIET_SECONDS or not sys.stderr.isatty():
            return
        bar = self._bar = self._bar or _new_bar(total=None if fraction is None else 1)
        bar.update(bar.task_ids[0], completed=fraction, description=f"{self._rows:,} rows")
        bar.start()

    def hide(self) -> None:
        """Clear the line, for a result or an error. The next `advance` draws it again."""
        if self._bar:
            self._bar.stop()
        self._bar = None


def step_rows(scored: Iterable["Model"]) -> int | None:
    """How many rows to score with these priors between moves of the bar, if one is shown."""
    if not sys.stderr.isatty():
        return None
    return _COSTLY_STEP_ROWS if any(each.has_costly_predictive for each in scored) else _STEP_ROWS


def in_steps(chunks: Iterable[Chunk], rows: int) -> Iterator[Chunk]:
    """Parts of at most so many rows, each with its own share of the progress."""
    before: float | None = None
    for chunk in chunks:
        count, after = len(chunk.batch), chunk.progress
        for start in range(0, max(count, 1), rows):
            left = max(count - start - rows, 0) / max(count, 1)
            progress = after and after - left * (after - (before or 0))
            yield replace(part(chunk, start, min(start + rows, count)), progress=progress)
        before = after


def _new_bar(total: float | None) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    still = not console.is_interactive
    bar = Progress(console=console, transient=True, redirect_stdout=False, disable=still)
    bar.add_task("", total=total)
    return bar
