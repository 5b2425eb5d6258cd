"""The jobs of `replay`, which read, sort and reject rows as `run` does."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streambayes.engine import BadRow, Counts
from streambayes.errors import DataError
from streambayes.io.read.chunks import Chunk
from streambayes.io.write.atomic import require_writable
from streambayes.io.write.escaping import escape_controls
from streambayes.jobs.job import Job, JobResult
from streambayes.jobs.messages import Caveat
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.writers import ResultWriter, Write, Writers
from streambayes.replay.ranking.leaderboard import explain_left_out
from streambayes.replay.ranking.replay import Replay
from streambayes.replay.ranking.winner import format_config
from streambayes.report.terminal import print_table
from streambayes.report.wording import describe_baselines, describe_failures, describe_outcome
from streambayes.server.outputs import Output
from streambayes.spelling import opt

if TYPE_CHECKING:
    from streambayes.replay.log import ReplayTarget
    from streambayes.server.context import ServerContext


_LONG_SECONDS = 60


class ReplayJob(Job):
    """Replays a log through `target`, and writes the table that `result` then returns.

    `options` are those of the time and of `--out`, and `by` names the key columns.
    """

    operator: "ReplayTarget"
    depends_on_order = True

    def __init__(
        self,
        target: "ReplayTarget",
        result: Callable[[], pa.Table],
        options: ModelOptions,
        by: Sequence[str],
    ) -> None:
        self.operator, self._result, self.options, self.key_columns = target, result, options, by

    def open(self, writers: Writers, server: "ServerContext | None") -> list[Output]:
        self._out = ResultWriter(writers.open(self.options.out, show=print_table))
        return []

    def feed(self, chunk: Chunk, *, skip_bad: bool, hold: float | None = None) -> list[BadRow]:
        return self.operator.feed(chunk, skip_bad=skip_bad)

    def finish(self, counts: Counts) -> JobResult:
        return JobResult(self._result())


class RankingJob(ReplayJob):
    """A ranking of candidates.

    `outputs` are the paths to write, by option, and `reading` the options that the winner's file
    keeps so that `run` reads the log in the same way.
    """

    def __init__(
        self,
        replay: Replay,
        options: ModelOptions,
        outputs: Mapping[str, str],
        reading: Mapping[str, Any],
    ) -> None:
        self.replay, self._outputs, self._reading = replay, outputs, reading
        by = [key for each in replay.backtest.candidates for key in each.spec.key_columns]
        super().__init__(replay.backtest, replay.leaderboard, options, by)
        self.label_columns = replay.backtest.label_columns
        self.scored_priors = replay.backtest.scored_priors
        self._tables: list[tuple[Write, Callable[[], pa.Table]]] = []

    def open(self, writers: Writers, server: "ServerContext | None") -> list[Output]:
        along_the_way = super().open(writers, server)
        self._writers, outputs = writers, self._outputs
        if "scores" in outputs:
            self.replay.backtest.write_scores = writers.open(outputs["scores"])
        tables = {"by_key": self.replay.by_key, "incidents": self.replay.incidents}
        self._tables = [(writers.open(outputs[n]), tables[n]) for n in tables if n in outputs]
        for path in filter(None, map(outputs.get, ("winner", "report"))):
            require_writable(path)
        return along_the_way

    def finish(self, counts: Counts) -> JobResult:
        board = self.replay.leaderboard()
        count = len(self.replay.backtest.candidates)
        rows, baselines = board[:count].to_pylist(), board[count:].to_pylist()
        if not rows[0]["n"]:
            raise DataError(
                f"No event can be scored, since {explain_left_out(self.replay.backtest)}. A "
                f"default prior needs a few events for each key: give a {opt.prior}, or fewer "
                f"keys. {counts}."
                if counts.used
                else f"No row can be used: {counts}."
            )
        for write, build in self._tables:
            write(build())
        for name, render in (("winner", self._config), ("report", self.replay.report)):
            if name in self._outputs:
                self._writers.write_text(self._outputs[name], render())
        failures, notes = describe_failures(rows), []
        if "winner" in self._outputs and (where := self.replay.winner.get("where")):
            notes.append(
                f"{self._outputs['winner']} keeps the filter {opt.where(where)}, so run and "
                "serve will use only the rows that pass it. If it only chose the rows to test on, "
                "delete it there."
            )
        if left := rows[0]["left_out"]:
            events = "1 event is" if left == 1 else f"{left:,} events are"
            notes.append(
                f"{events} left out for all, since {explain_left_out(self.replay.backtest)}."
            )
        speeds = [row["events_per_second"] for row in rows if row["coverage"] is not None]
        if sum(counts.used / (speed or 1) for speed in speeds) > _LONG_SECONDS:
            notes.append(
                f"For a quicker ranking without intervals, add {opt.log_score_only(True)}."
            )
        notes += [describe_outcome(rows)] * (len(rows) > 1)
        notes += filter(None, [describe_baselines(rows[0], baselines)])
        caveats = map(Caveat, map(escape_controls, failures))
        return JobResult(board, [*caveats, *map(escape_controls, notes)])

    def _config(self) -> str:
        return format_config({**self.replay.winner, **self._reading})
