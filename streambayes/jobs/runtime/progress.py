"""A progress bar, on a terminal, once a run has shown itself to be long."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from streambayes.io.read.chunks import Chunk, slice_chunk

if TYPE_CHECKING:
    from rich.progress import Progress

    from streambayes.models.core.model import Model

_QUIET_SECONDS = 1.0
_STEP_ROWS, _COSTLY_STEP_ROWS = 2**15, 2**7


class ProgressBar:
    """Shows the rows read on standard error, if that is a terminal, after the first second."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._rows = 0
        self._bar: Progress | None = None

    def advance(self, rows: int, fraction: float | None) -> None:
        """Add rows to the count. `fraction` is None where the input's size is not known."""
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


def choose_step_rows(scored: Sequence["Model"]) -> int | None:
    """Return how many rows to score with these priors between moves of the bar, if any."""
    if not (scored and sys.stderr.isatty()):
        return None
    return _COSTLY_STEP_ROWS if any(each.has_costly_predictive for each in scored) else _STEP_ROWS


def split_into_steps(chunk: Chunk, rows: int, before: float | None) -> Iterator[Chunk]:
    """Yield parts of at most `rows` rows, whose progress rises from `before` to the chunk's."""
    count, after = len(chunk.batch), chunk.progress
    for start in range(0, max(count, 1), rows):
        left = max(count - start - rows, 0) / max(count, 1)
        progress = after and after - left * (after - (before or 0))
        yield replace(slice_chunk(chunk, start, min(start + rows, count)), progress=progress)


def _new_bar(total: float | None) -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    still = not console.is_interactive
    bar = Progress(console=console, transient=True, redirect_stdout=False, disable=still)
    bar.add_task("", total=total)
    return bar
