"""Which model, which prior, which half-life: the Python side of `streambayes replay`."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import pyarrow as pa

from streambayes.engine import Counts
from streambayes.engine.categoricals import declared_levels
from streambayes.engine.describing import Report
from streambayes.engine.timing import Span
from streambayes.errors import DataError, UsageError
from streambayes.io.durations import duration
from streambayes.io.sinks import open_sink
from streambayes.models.model import Model
from streambayes.replay import standings
from streambayes.replay.candidates import Given, candidates
from streambayes.replay.contest import Contest
from streambayes.replay.reading import chunks_of, feed_all
from streambayes.replay.winner import config_of


class Replay:
    """Predicts each event of a log before learning from it, and ranks candidates in one pass.

    >>> replay = Replay(["normal", "lognormal"], value="x")
    >>> replay.run({"x": [1, 3, 2, 40, 1, 9, 2, 150, 4]}).leaderboard()["model"].to_pylist()
    ['lognormal', 'normal']

    A model is a name, a prior state, or a dict of `Engine`'s arguments with `model` and perhaps a
    `name`. The other `arguments` are `Engine`'s too, and go to each model that takes them. A list
    of priors, half-lives or other settings makes a candidate of each, where None is "without".

    `delay` holds each outcome back: for a time, or without `time` for a number of events.
    `level` is that of the predictive interval, whose measures `log_score_only` leaves out.
    """

    def __init__(
        self,
        models: Given | Sequence[Given],
        *,
        delay: Span | None = None,
        level: float = 0.95,
        alert: float | None = None,
        log_score_only: bool = False,
        **arguments: Any,
    ) -> None:
        if log_score_only and alert is not None:
            raise UsageError("--alert needs tail probabilities, which --log-score-only leaves out.")
        listed = [models] if isinstance(models, str | Model | Mapping) else models
        found, wait = candidates(listed, arguments, alert), duration("--delay", delay or 0)
        if wait.has_unit and wait.value and not found[0].gate.timing.column:
            raise UsageError("--delay needs --time, or else a plain number of events.")
        if not found[0].gate.timing.column and wait.value % 1:
            raise UsageError(f"--delay is {delay}, but without --time it counts whole events.")
        report = None if log_score_only else Report(level)
        self.contest = Contest(found, wait, report, alert)

        def with_levels(levels: dict[str, list[str]]) -> Contest:
            stated = {"levels": levels | dict(arguments.get("levels") or {})}
            return Contest(candidates(listed, arguments | stated, alert), wait, report, alert)

        self._with_levels = with_levels
        self.skipped: list[str] = []
        """Where each bad row was, and why, under `skip_bad`."""
        self._has_run = False

    def run(
        self,
        data: Any,
        *,
        scores: str | os.PathLike[str] | Callable[[pa.Table], None] | None = None,
        skip_bad: bool = False,
    ) -> Self:
        """Replay a whole log: a path, a glob, or anything that `Engine.update` takes.

        `scores` is a file for the scores of each event, or a function that is given them in parts.
        """
        if self._has_run:
            raise UsageError("A replay runs once. Give it the whole log, or make another.")
        declared = (declared_levels(data, each.arguments) for each in self.contest.candidates)
        if levels := {name: found for each in declared for name, found in each.items()}:
            self.contest = self._with_levels(levels)
        self._has_run, contest = True, self.contest
        with ExitStack() as stack:
            if isinstance(scores, str | os.PathLike):
                if isinstance(data, str | os.PathLike) and _is_same(data, scores):
                    raise UsageError(f"Cannot write {scores}: it is also the input.")
                scores = stack.enter_context(open_sink(os.fspath(scores))).write
            contest.write = scores
            arguments = contest.candidates[0].arguments | {"by": contest.by}
            chunks = chunks_of(data, contest.columns, arguments, contest.label_columns)
            self.skipped = feed_all(chunks, contest, skip_bad=skip_bad)
            contest.settle()
        return self

    @property
    def counts(self) -> Counts:
        """What became of the rows."""
        return self.contest.counts

    @property
    def winner(self) -> dict[str, Any]:
        """The best candidate's arguments, for `Engine`."""
        if not self.contest.tally.n:
            raise DataError("There is no winner: no event could be predicted by every candidate.")
        return dict(self.contest.candidates[standings.ranked(self.contest)[0]].arguments)

    def leaderboard(self) -> pa.Table:
        """A row for each candidate: the best first, and those that failed last."""
        self.contest.settle()
        return standings.leaderboard(self.contest)

    def by_key(self) -> pa.Table:
        """A row for each key and candidate that finished."""
        return standings.by_key(self.contest)

    def config(self) -> str:
        """The winner in TOML, for the `--config` of `run` and `serve`."""
        return config_of(self.winner)

    def report(self) -> str:
        """A page of HTML that needs no other file."""
        from streambayes.replay.page import page

        return page(self.contest)


def _is_same(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)
