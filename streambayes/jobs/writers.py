"""Opens a command's outputs, and writes results, scores and incidents to them."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import TYPE_CHECKING, BinaryIO, Self, cast

import numpy as np
import pyarrow as pa

from streambayes.engine import Engine
from streambayes.errors import DataError, UsageError
from streambayes.io.arrays import from_numpy
from streambayes.io.read.chunks import Chunk
from streambayes.io.write import appending
from streambayes.io.write.appending import FileAppender, is_appendable
from streambayes.io.write.atomic import (
    is_device,
    open_atomic,
    require_writable,
    translate_write_errors,
)
from streambayes.io.write.sinks import is_terminal_output, open_sink, require_known_format
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.engine.scoring import ScoringEngine

Write = Callable[[pa.Table], None]

_MAX_WAITING_SCORES = 2**20


class KeptOutput(str):
    """An output whose `tables` are kept for a Python caller. As a string it is a file to write."""

    tables: list[pa.Table]

    def __new__(cls, path: str = os.devnull) -> Self:
        self = super().__new__(cls, path)
        self.tables = []
        return self


class Writers:
    """Opens outputs: files that appear whole at the end, files that grow, and standard output.

    Args:
        files: Whole files appear when this closes without an error.
        screen: Standard output stays open until this closes.
        growing: Whether the command goes on for long, so that its files grow by default.
        durable: Whether each write to a growing file returns only once it is on disk.
    """

    def __init__(
        self, files: ExitStack, screen: ExitStack, *, growing: bool = False, durable: bool = False
    ) -> None:
        self._files, self._screen = files, screen
        self.are_growing, self._is_durable = growing, durable
        self._growing: dict[str, appending.FileAppender | appending.PartFileWriter] = {}
        self.before_print: Callable[[], None] = lambda: None
        """Called before a table is written to a terminal, to clear a progress bar from it."""

    def open(
        self, path: str | None, *, grows: bool | None = None, show: Write | None = None
    ) -> Write:
        """Return a function that writes tables to a path, or for None or "-" to standard output.

        A file that does not grow replaces any earlier one at the end. With no path, a terminal gets
        its tables from `show`, which prints a snapshot by default.
        """
        if isinstance(path, KeptOutput):
            return self._open_kept(path, grows=grows)
        grows = self.are_growing if grows is None else grows
        if path is None or path == "-":
            return self._open_screen(path, show, grows=grows)
        if is_device(path) or not (grows or self.are_growing):
            return self._open_sink(path)
        if not grows:
            # Opened at its first table, so that a crash days from now leaves no draft behind.
            require_known_format(path)
            require_writable(path)
            opened = cache(self._open_sink)
            return lambda table: opened(path)(table)
        output = self._growing[path] = appending.open_appender(path)

        def write(table: pa.Table) -> None:
            if len(table):
                with translate_write_errors(path):
                    output.write(table)
                    if self._is_durable:
                        output.sync()

        return write

    def open_whole(self, path: str) -> BinaryIO:
        """Open a file of any kind, which appears at the end."""
        return self._files.enter_context(open_atomic(path))

    def write_text(self, path: str, text: str) -> None:
        """Write a text file, which appears at the end."""
        file = self.open_whole(path)
        with translate_write_errors(path):
            file.write(text.encode(errors="backslashreplace"))

    def sync(self) -> None:
        """Put on disk what has been written to the files that grow. Any thread may call this."""
        for path, output in list(self._growing.items()):
            with translate_write_errors(path):
                output.sync()

    def _open_kept(self, output: KeptOutput, *, grows: bool | None) -> Write:
        to_file = _do_nothing if output == os.devnull else self.open(str(output), grows=grows)
        # A run that starts again opens its outputs again.
        output.tables.clear()

        def write(table: pa.Table) -> None:
            to_file(table)
            output.tables.append(table)

        return _with_fixed_schema(write)

    def _open_sink(self, path: str) -> Write:
        return _with_fixed_schema(self._files.enter_context(open_sink(path)).write)

    def _open_screen(self, path: str | None, show: Write | None, *, grows: bool) -> Write:
        if path is None and is_terminal_output():
            from streambayes.report.terminal import print_snapshot

            put = show or print_snapshot
        else:
            as_csv = self._screen.enter_context(open_sink(path)).write
            put = as_csv if grows else _with_fixed_schema(as_csv)

        def write(table: pa.Table) -> None:
            if sys.stdout.isatty():
                self.before_print()
            put(table)

        return write


def _with_fixed_schema(write: Write) -> Write:
    """Wrap `write` so that every table is cast to the schema of the first."""
    schemas: list[pa.Schema] = []

    def write_cast(table: pa.Table) -> None:
        schemas[:] = schemas or [table.schema]
        try:
            table = table.cast(schemas[0])
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            names = [f.name for f, g in zip(table.schema, schemas[0], strict=True) if f != g]
            raise DataError(
                f"The type of {', '.join(names)} changed after a snapshot was written. Name the "
                f"files whose keys are text first, or drop {opt.every}."
            ) from None
        write(table)

    return write_cast


class ResultWriter:
    """Writes the successive tables of one result, leaving out those that are empty.

    If they are `numbered`, each gets a first column `snapshot`, which counts from 1. With `by_time`
    it is the time in milliseconds, so that it goes on rising in a file that outlives the process.
    """

    def __init__(self, write: Write, *, numbered: bool = False, by_time: bool = False) -> None:
        self._write, self._is_numbered, self._by_time = write, numbered, by_time
        self._number, self._has_header = 0, False

    def write(self, table: pa.Table, *, last: bool = False) -> None:
        """Write a table. The `last` is written even if empty, if there would else be no header."""
        if self._is_numbered:
            self._number = max(self._number + 1, time.time_ns() // 10**6 if self._by_time else 0)
            table = table.add_column(0, "snapshot", from_numpy(np.full(len(table), self._number)))
        if len(table) or (last and not self._has_header):
            self._write(table)
            self._has_header = True


class ScoresWriter:
    """Writes the scores of a run, each with the source and the row that it came from.

    Without a path it drops them, so that they do not pile up.
    """

    def __init__(self, engine: Engine, path: str | None, writers: Writers) -> None:
        self._engine, self._has_header = cast("ScoringEngine", engine), False
        self._write = _do_nothing if path is None else writers.open(path)
        # Scores from replaying a server's journal do not belong to this run.
        self._engine.scores()
        self._header: pa.Table | None = None

    def write(self, chunk: Chunk, earlier: int) -> None:
        """Write the scores of the chunk that was fed last. `earlier` counts the rows before it."""
        from streambayes.engine.results.scores import add_row_sources

        if not (scores := self._engine.scores()).num_columns:
            return
        scores = add_row_sources(scores, chunk, earlier + 1)
        # Until there is an event, the type of the time is not known.
        if len(scores) or (self._engine.counts.used and not self._has_header):
            self._write(scores)
            self._has_header = True
        else:
            self._header = scores

    def finish(self) -> None:
        """Write the header, if no event has done so."""
        if self._header is not None and not self._has_header:
            self._write(self._header)


class IncidentsWriter:
    """Writes a model's incidents or, without a path, drops them so that they do not pile up.

    An output that grows gets each one when it ends. Any other gets all at the finish, sorted.
    """

    def __init__(self, engine: Engine, path: str | None, writers: Writers, *, served: bool) -> None:
        self._engine = cast("ScoringEngine", engine)
        if served:
            self._write, self._sync = _open_served(path, "incidents", writers)
        else:
            self._write = _do_nothing if path is None else writers.open(path)
            self._sync = _do_nothing
        self._waits = path is not None and not writers.are_growing
        # Those that ended in a stored state or its journal were written by an earlier run.
        with self._engine.taking_incidents(with_open=False):
            pass

    def write_ended(self) -> None:
        """Write those that have ended. If that raises OSError, the engine keeps them."""
        if not self._waits and self._engine.has_ended_incidents:
            self._write_taken(with_open=False)

    def finish(self) -> None:
        """Write the rest. Those that are still open have no end."""
        self._write_taken(with_open=True)

    def _write_taken(self, *, with_open: bool) -> None:
        with self._engine.taking_incidents(with_open=with_open) as incidents:
            if len(incidents) or self._waits:
                self._write(incidents)
                self._sync()


def open_served_scores(engine: Engine, path: str | None, writers: Writers) -> Callable[[], None]:
    """Return a function that puts a server's waiting scores on disk, or without a path drops them.

    If that raises OSError, the engine keeps the scores.
    """
    scoring, (write, sync) = cast("ScoringEngine", engine), _open_served(path, "scores", writers)
    scoring.most_waiting = _MAX_WAITING_SCORES

    def flush() -> None:
        with scoring.taking_scores() as scores:
            if len(scores):
                write(scores)
        sync()

    return flush


def _open_served(path: str | None, noun: str, writers: Writers) -> tuple[Write, Callable[[], None]]:
    """Return a function that adds to a server's output, and one that puts that on disk."""
    if path is None:
        return _do_nothing, _do_nothing
    if path == "-" or is_device(path):
        return writers.open(path), _do_nothing
    if not is_appendable(path):
        raise UsageError(f"A server adds to its {noun}, so they go in a .jsonl, .csv or .tsv file.")
    file = FileAppender(path)
    return file.write, file.sync


def _do_nothing(*_: object) -> None:
    pass
