"""Keeps the tables of a call, and hands them over with the counts of rows and the notes."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar, get_args

import pyarrow as pa

from streambayes.calls.arguments import TABLE_OUTPUTS
from streambayes.calls.frames import convert_table
from streambayes.errors import StreambayesWarning, UsageError, unknown_name
from streambayes.io.counts import Counts
from streambayes.io.read.frames import Frame, Library
from streambayes.io.storage.urls import mask_credentials
from streambayes.io.write.escaping import escape_controls
from streambayes.jobs.messages import Caveat
from streambayes.jobs.options.values import Values
from streambayes.jobs.replay import RankingJob
from streambayes.jobs.runtime.runner import JobRunner
from streambayes.jobs.writers import KeptOutput

Kind = TypeVar("Kind")

_CALLER = 4
"""The caller's frame, above `hand_over`, the public function and its decorator."""


@dataclass(frozen=True)
class Result(Generic[Kind]):
    """All that `estimate`, `ab` or `backtest` has found, which they return with `full_output=True`.

    Args:
        table: The main result: the snapshot, the comparison of variants, or the leaderboard.
        tables: The other tables that were asked for, by their argument, such as "forecasts". With
            `skip_bad`, the bad rows are in "rejects".
        counts: What became of every row.
        notes: The lines that the command would print beside its result.
        engine: The `Engine`, the `Experiments` or the `Replay` that took the rows, to plot, to
            save or to ask more of.

    Example:
        >>> import streambayes as sb
        >>> result = sb.estimate({"x": [1, 0, None]}, "bernoulli", value="x", full_output=True)
        >>> print(result.counts)
        3 read = 2 used + 1 missing + 0 filtered + 0 rejected
    """

    table: Any
    tables: Mapping[str, Any]
    counts: Counts
    notes: Sequence[str]
    engine: Kind


class CallOutputs:
    """Keeps what a command would print, and makes of that what the call returns.

    Args:
        inputs: The call's paths and frames. The first frame decides the kind of the result.
        frame: The kind of result that the caller has asked for, if any.
        full_output: Whether to return a `Result`, and not one table.
    """

    def __init__(self, inputs: Sequence[str], frame: Library | None, *, full_output: bool) -> None:
        if frame is not None and frame not in get_args(Library):
            raise unknown_name("kind of frame", str(frame), get_args(Library))
        self._frames = [each for each in inputs if isinstance(each, Frame)]
        self._library: Library = frame or (self._frames[0].library if self._frames else "arrow")
        self._is_full = full_output
        self._kept: dict[str, KeptOutput] = {}
        self._asked: list[str] = []
        # A library that is not installed should fail before the work, and not after it.
        convert_table(pa.table({}), self._library, [], ())

    def keep_rejects(self, given: Values, *, skip_bad: bool) -> Values:
        """Return the options such that any bad rows are kept, for the warning to quote."""
        if (path := given.get("rejects")) is None and not skip_bad:
            return given
        return given | {"rejects": self._keep("rejects", path)}

    def keep_printed(self, values: Mapping[str, Any]) -> dict[str, KeptOutput]:
        """Return outputs to take the place of `out`, and of those that would be printed."""
        printed = [name for name in TABLE_OUTPUTS if values.get(name) == "-"]
        kept = {name: self._keep(name, values.get(name)) for name in ("out", *printed)}
        if len(self._asked) > 1 and not self._is_full:
            raise UsageError(
                f"A call returns one table, but {' and '.join(self._asked)} are asked for. Add "
                "full_output=True to get them all."
            )
        return kept

    def hand_over(self, runner: JobRunner, notes: Sequence[str]) -> Any:
        """Warn of whatever may mislead, log the other notes, and return the call's result."""
        job, keys, lines = runner.jobs[0], runner.key_columns, []
        counts = runner.counts[job]
        for note in [*notes, *self._describe_unused(counts)]:
            lines.append(line := escape_controls(mask_credentials(note)))
            if isinstance(note, Caveat):
                warnings.warn(line, StreambayesWarning, stacklevel=_CALLER)
            else:
                logging.getLogger("streambayes.notes").info("%s", line)
        names = list(self._kept) if self._is_full else self._asked or ["out"]
        tables = {
            n: convert_table(self._table(n), self._library, self._frames, keys) for n in names
        }
        if not self._is_full:
            return tables[names[0]]
        engine = job.replay if isinstance(job, RankingJob) else job.operator
        return Result(tables.pop("out"), tables, counts, lines, engine)

    def _keep(self, name: str, path: str | None) -> KeptOutput:
        self._asked += [name] * (path == "-" and name != "out")
        self._kept[name] = KeptOutput(os.devnull if path is None or path == "-" else path)
        return self._kept[name]

    def _table(self, name: str) -> pa.Table:
        tables = self._kept[name].tables
        return pa.concat_tables(tables) if tables else pa.table({})

    def _describe_unused(self, counts: Counts) -> list[Caveat]:
        """Return a warning if rows were lost. Missing values and filters are taken to be meant."""
        if counts.rejected and "rejects" in self._kept:
            rows = "1 row was" if counts.rejected == 1 else f"{counts.rejected:,} rows were"
            examples = self._table("rejects").slice(0, 1).to_pylist()
            first = "".join(" {source}, row {row}: {reason}".format(**row) for row in examples)
            return [Caveat(f"{rows} rejected: {counts}. One is in{first}")] if first else []
        if counts.late:
            return [Caveat(f"Some rows came too late to be used: {counts}.")]
        is_new = counts.read > counts.duplicate
        return [Caveat(f"No row was used: {counts}.")] if is_new and not counts.used else []
