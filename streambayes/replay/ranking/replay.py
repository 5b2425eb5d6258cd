"""`Replay`, which finds the model, the prior or the half-life that would have predicted best."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from streambayes import signatures
from streambayes.display import Description, Displayable, format_call
from streambayes.engine import Counts
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.time.spec import Span, TimeSpec
from streambayes.engine.validate.categoricals import declared_levels
from streambayes.errors import DataError, UsageError
from streambayes.io.columns.times.durations import parse_duration
from streambayes.io.read.files import display_name
from streambayes.io.read.frames import are_paths, list_inputs
from streambayes.io.write.sinks import open_sink
from streambayes.keywords import check_keywords, typed_as
from streambayes.models.core.model import Model
from streambayes.replay.log import replay_log
from streambayes.replay.ranking import leaderboard
from streambayes.replay.ranking.backtest import Backtest
from streambayes.replay.ranking.candidates import ModelChoice, expand_candidates
from streambayes.replay.ranking.delay import Delay
from streambayes.replay.ranking.winner import format_config
from streambayes.report.formats import format_duration
from streambayes.report.pages.document import DataSource
from streambayes.report.pages.replay import render_replay
from streambayes.spelling import opt

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Replay(Displayable):
    """Predicts each event of a log before learning from it, and so ranks candidates in one pass.

    The arguments of `Engine` go to each model that takes them. A list of priors, half-lives or
    other settings makes a candidate of each, and None in such a list means "without".

    Args:
        models: One model or a list. Each is a name, a prior state, or a dict of `Engine`'s
            arguments with `model` and perhaps a `name`.
        delay: How long each outcome is held back: a time or, without `time`, a number of events.
        forecast: A horizon. Each event is then predicted from what was known so long before it,
            and the results have baselines that repeat the last season, or else the last value.
        level: The probability inside the predictive interval.
        alert: The share of ordinary events to alert on. Only the scores of alerts are then kept.
        log_score_only: Whether to leave out the interval's measures, which take most of the time.
        **arguments: The arguments of `Engine`.

    Example:
        >>> replay = Replay(["normal", "lognormal"], value="x")
        >>> replay.run({"x": [1, 3, 2, 40, 1, 9, 2, 150, 4]}).leaderboard()["model"].to_pylist()
        ['lognormal', 'normal']
        >>> replay.winner
        {'value': 'x', 'model': 'lognormal'}
    """

    @typed_as(signatures.Replay)
    def __init__(
        self,
        models: ModelChoice | Sequence[ModelChoice],
        *,
        delay: Span | None = None,
        forecast: Span | None = None,
        level: float = 0.95,
        alert: float | None = None,
        log_score_only: bool = False,
        **arguments: Any,
    ) -> None:
        if log_score_only and alert is not None:
            raise UsageError(
                f"{opt.alert} needs tail probabilities, which {opt.log_score_only} leaves out."
            )
        self._models: Sequence[ModelChoice] = (
            [models] if isinstance(models, str | Model | Mapping) or callable(models) else models
        )
        self._arguments, self._run_was_called = arguments, False
        candidates = expand_candidates(self._models, arguments, alert)
        self._forecast, wait = forecast, _parse_delay(candidates[0].spec.time, delay, forecast)
        intervals = None if log_score_only else SnapshotOptions(level)
        self.backtest = Backtest(candidates, wait, intervals, alert)
        self.skipped: list[str] = []
        """Where each bad row was, and why, under `skip_bad`."""
        self.source = DataSource()
        """Where the report says that the log came from."""

    @check_keywords
    def run(
        self,
        data: Any,
        *,
        scores: str | os.PathLike[str] | Callable[[pa.Table], None] | None = None,
        skip_bad: bool = False,
        progress: bool = True,
    ) -> Self:
        """Replay a whole log. A replay runs only once.

        Args:
            data: A path, a glob, or anything that `Engine.update` takes.
            scores: A file for the scores of each event, or a function that is given them in parts.
            skip_bad: Whether to list bad rows in `skipped`, and not raise `DataError`.
            progress: Whether a long replay shows its progress in a terminal or a notebook.

        Example:
            >>> Replay("bernoulli", value="x").run({"x": [0, 1, 7]}, skip_bad=True).counts.rejected
            1
        """
        if self._has_run:
            raise UsageError("A replay runs once. Give it the whole log, or make another.")
        self._run_was_called, self.backtest = True, (backtest := self._with_levels_of(data))
        if paths := list_inputs(data) if are_paths(data) else []:
            self.source = DataSource(list(map(display_name, paths)))
        with ExitStack() as stack:
            if isinstance(scores, str | os.PathLike):
                if os.path.realpath(scores) in map(os.path.realpath, paths):
                    raise UsageError(f"Cannot write {scores}: it is also the input.")
                scores = stack.enter_context(open_sink(os.fspath(scores))).write
            backtest.write_scores = scores
            first = backtest.candidates[0]
            keys = replace(first.spec, by=backtest.by).key_columns
            columns = first.arguments, keys, backtest.label_columns
            self.skipped = replay_log(
                data, backtest, *columns, skip_bad=skip_bad, progress=progress
            )
            backtest.flush()
        return self

    @property
    def counts(self) -> Counts:
        """What became of the rows."""
        return self.backtest.counts

    @property
    def winner(self) -> dict[str, Any]:
        """The best candidate's arguments, for `Engine`."""
        if not self.backtest.totals.n:
            raise DataError("There is no winner: no event could be predicted by every candidate.")
        best = self.backtest.candidates[self.backtest.ranking[0]]
        is_named = isinstance(model := best.arguments["model"], str) and ":" not in model
        takes_horizon = self._forecast and is_named and best.spec.prior.can("time_after")
        return best.arguments | ({"forecast": self._forecast} if takes_horizon else {})

    def leaderboard(self) -> pa.Table:
        """Return a row for each candidate: the best first, then any that failed, then baselines."""
        self.backtest.flush()
        return leaderboard.build_leaderboard(self.backtest)

    def by_key(self) -> pa.Table:
        """Return a row for each key and each candidate that finished."""
        return leaderboard.build_by_key(self.backtest)

    def incidents(self) -> pa.Table:
        """Return a row for each incident of each candidate, as `ScoringEngine.incidents` does."""
        return self.backtest.list_incidents()

    def config(self) -> str:
        """Return the winner in TOML, for the `--config` of `run` and `serve`."""
        return format_config(self.winner)

    def report(self) -> str:
        """Return the results as a page of HTML that needs no other file."""
        return render_replay(leaderboard.gather_report(self.backtest), self.counts, self.source)

    @check_keywords
    def plot(self, *, top: int = 30) -> "Figure":
        """Draw how far each candidate's log score is behind the best, and return the figure.

        Each bar reaches two standard errors of that gap to either side.

        Args:
            top: The most candidates to draw.

        Example:
            >>> replay = Replay(["normal", "lognormal"], value="x")
            >>> replay.run({"x": [1, 3, 2, 40, 1, 9, 2, 150, 4]}).plot().get_suptitle()
            'Candidates by their predictions of 7 events'
        """
        from streambayes.report.plots.ranking import draw_ranking

        if not self._has_run:
            raise UsageError("The replay has nothing to plot yet. Call run first.")
        if top < 1:
            raise UsageError(f"top is {top}, but it takes a number of candidates from 1 up.")
        return draw_ranking(self.leaderboard()[: len(self.backtest.candidates)].to_pylist(), top)

    def _title(self) -> str:
        given = {"models": self._models, **self._arguments, "forecast": self._forecast}
        held = self.backtest.delay.held
        given["delay"] = format_duration(held) if held.value else None
        return format_call(type(self).__name__, given | {"alert": self.backtest.alert})

    @property
    def _has_run(self) -> bool:
        """A job, such as that of `sb.backtest`, feeds the backtest without calling `run`."""
        return self._run_was_called or self.counts.read > 0

    def _describe(self, *, in_full: bool) -> Description:
        from streambayes.report.objects.results import describe_ranking

        size = len(self.backtest.candidates)
        if not self._has_run:
            return Description(
                self._title(), [f"{size:,} candidate{'s' * (size > 1)}, not yet run."]
            )
        board = leaderboard.build_leaderboard(self.backtest)
        return describe_ranking(self._title(), self.counts, board, size)

    def _with_levels_of(self, data: Any) -> Backtest:
        """Build the backtest anew if the data's types declare the levels of some features."""
        old = self.backtest
        declared = (declared_levels(data, each.arguments) for each in old.candidates)
        if not (levels := {name: found for each in declared for name, found in each.items()}):
            return old
        arguments = self._arguments | {"levels": levels | dict(self._arguments.get("levels") or {})}
        candidates = expand_candidates(self._models, arguments, old.alert)
        return Backtest(candidates, old.delay, old.intervals, old.alert)


def _parse_delay(time: TimeSpec, delay: Span | None, forecast: Span | None) -> Delay:
    held = parse_duration(opt.delay, delay or 0)
    if held.has_unit and held.value and not time.column:
        raise UsageError(f"{opt.delay} needs {opt.time}, or else a plain number of events.")
    if not time.column and held.value % 1:
        raise UsageError(f"{opt.delay} is {delay}, but without {opt.time} it counts whole events.")
    if forecast is None:
        return Delay(held)
    if not time.column:
        raise UsageError(f"In a replay {opt.forecast} needs {opt.time}, the column of event times.")
    if not (horizon := parse_duration(opt.forecast, forecast)).value:
        raise UsageError(f"{opt.forecast} is 0, but it must be longer than that.")
    return Delay(held, horizon, time.zone_name(horizon.has_unit))
