"""A replay in the place of a model, in a pass that reads, sorts and rejects as `run` does."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa

from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions
from streambayes.cli.replay.terminal import print_rows
from streambayes.cli.writers import Write, Writers
from streambayes.engine import BadRow, Counts
from streambayes.io.chunks import Chunk

if TYPE_CHECKING:
    from streambayes.models.model import Model
    from streambayes.replay.reading import Player


class ReplayJob:
    """`options` are those of the time and of `--out`, and `by` the columns that are keys."""

    is_live, depends_on_order = False, True
    labels: Sequence[str] = ()
    scored: Sequence["Model"] = ()
    """The priors under which events are scored."""

    def __init__(
        self,
        player: "Player",
        result: Callable[[], pa.Table],
        options: ModelOptions,
        by: Sequence[str],
    ) -> None:
        self.engine, self._result, self.options, self.by = player, result, options, by
        self.prints = options.out in (None, "-")
        self._write: Write = print_rows
        self._notes: list[str] = []

    def open(self, writers: Writers) -> None:
        if self.options.out is not None or not sys.stdout.isatty():
            self._write = writers.open(self.options.out)

    def feed(self, chunk: Chunk, *, skip_bad: bool) -> list[BadRow]:
        return self.engine.feed(chunk, skip_bad=skip_bad)

    def closed_windows(self) -> None:
        """A replay gives nothing along the way."""

    emit_changed = closed_windows

    def finish(self) -> pa.Table:
        return self._result()

    def write(self, result: pa.Table, *, last: bool = False) -> None:
        self._write(result)

    def account(self, earlier: Counts, *, named: bool, keeps_rejects: bool) -> None:
        for line in (*self._notes, str(self.engine.counts)):
            tell(line)
