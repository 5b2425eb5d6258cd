"""Feeds the rows of files or frames to an engine, in the order of time and with a progress bar."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from streambayes.io.read.chunks import Chunk, slice_chunk
from streambayes.models.core.model import Model

_STEP_ROWS, _COSTLY_STEP_ROWS = 2**15, 2**7


def choose_step_rows(scored: Sequence[Model]) -> int | None:
    """Return how many rows to score with these priors between moves of the bar, if any."""
    if not scored:
        return None
    return _COSTLY_STEP_ROWS if any(each.has_costly_predictive for each in scored) else _STEP_ROWS


def split_into_steps(chunk: Chunk, rows: int, before: float | None) -> Iterator[Chunk]:
    """Yield parts of at most `rows` rows, whose progress rises from `before` to the chunk's."""
    count, after = len(chunk.batch), chunk.progress
    for start in range(0, max(count, 1), rows):
        left = max(count - start - rows, 0) / max(count, 1)
        progress = after and after - left * (after - (before or 0))
        yield replace(slice_chunk(chunk, start, min(start + rows, count)), progress=progress)
