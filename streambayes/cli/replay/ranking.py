"""Candidates in a pass, and where their results go."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, BinaryIO

import pyarrow as pa

from streambayes.cli import values
from streambayes.cli.ab.options import require_page
from streambayes.cli.engines import allow_own_models
from streambayes.cli.inputs import read_options
from streambayes.cli.levels import levels_for
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.replay.job import ReplayJob
from streambayes.cli.replay.options import Choices
from streambayes.cli.replay.settling import Options, alternatives
from streambayes.cli.writers import Write, Writers
from streambayes.errors import DataError, UsageError
from streambayes.io.atomic import write_errors
from streambayes.io.escaping import printable
from streambayes.replay.ranking import Replay
from streambayes.replay.standings import hindrance
from streambayes.replay.winner import config_of
from streambayes.replay.wording import failures, outcome

OUTPUTS = ("out", "scores", "by_key", "winner", "report")
ARGUMENTS = (
    *Choices.__annotations__,
    "slide",
    *("value", "where", "trials", "exposure", "censored", "categories", "noise_cov", "levels"),
    *("no_intercept", "max_keys", "seed", "time", "timezone", "time_format", "as_of", "max_ahead"),
    *("pool", "pool_by", "device", "max_memory"),
)
OWN = ("delay", "level", "alert", "log_score_only")
_LONG_SECONDS = 60
_HOW_TO_READ = ("delimiter", "decimal", "encoding", "skip", "missing_words")


class RankingJob(ReplayJob):
    def __init__(
        self,
        given: Options,
        tables: list[Options],
        options: ModelOptions,
        files: list[str],
        shared: PassOptions,
    ) -> None:
        self._given = given
        if "alert" in given and "scores" not in given:
            raise UsageError("--alert chooses among the scores. Say where they go: --scores PATH.")
        if "scores" in given and "log_score_only" in given:
            raise UsageError("--scores has intervals, which --log-score-only leaves out.")
        require_page(given.get("report"))
        common, owns = _arguments(given), list(map(_arguments, tables))
        common |= {"time_format": options.time_format} if options.time_format else {}
        names = common.pop("model", [])
        models = [
            {"model": m} | own for own in owns or [{}] for m in own.pop("model", names) or [None]
        ]
        for each in (common, *models):
            allow_own_models(ModelOptions(each.get("model"), segment=str(each.get("segment"))))
        features = [
            f for each in (common, *models) for some in each.get("features", ()) for f in some
        ]
        stated = {c: v for each in (common, *models) for c, v in each.pop("levels", {}).items()}
        seeking: Any = {"features": list(dict.fromkeys(features)), "levels": stated}
        sought = replace(options, as_of=given.get("as_of"), **seeking)
        levels = levels_for(sought, files, read_options(shared))
        own = {name: given[name] for name in OWN if name in given}
        self._replay = replay = Replay(models, levels=levels, **own, **common)
        by = [key for each in replay.contest.candidates for key in each.gate.by]
        super().__init__(replay.contest, replay.leaderboard, options, by)
        self.labels = replay.contest.label_columns
        self.scored = [each.gate.prior for each in replay.contest.candidates]
        self._by_key: Write | None = None
        self._files: list[tuple[str, BinaryIO, Callable[[], str]]] = []

    def open(self, writers: Writers) -> None:
        super().open(writers)
        given = self._given
        if "scores" in given:
            self._replay.contest.write = writers.open(given["scores"])
        self._by_key = writers.open(given["by_key"]) if "by_key" in given else None
        for name, text in (("winner", self._config), ("report", self._replay.report)):
            if name in given:
                self._files.append((given[name], writers.open_whole(given[name]), text))

    def finish(self) -> pa.Table:
        board, counts = self._replay.leaderboard(), self._replay.counts
        rows = board.to_pylist()
        if not rows[0]["n"]:
            raise DataError(
                f"No event can be scored, since {hindrance(self._replay.contest)}. A default prior "
                f"needs a few events for each key: give a --prior, or fewer keys. {counts}."
                if counts.used
                else f"No row can be used: {counts}."
            )
        if self._by_key:
            self._by_key(self._replay.by_key())
        for path, file, text in self._files:
            with write_errors(path):
                file.write(text().encode(errors="backslashreplace"))
        notes = failures(rows)
        if "winner" in self._given and (where := self._replay.winner.get("where")):
            notes.append(
                f'{self._given["winner"]} keeps the filter --where "{where}", so run and serve '
                "will use only the rows that pass it. If it only chose the rows to test on, "
                "delete it there."
            )
        if left := rows[0]["left_out"]:
            events = "1 event is" if left == 1 else f"{left:,} events are"
            notes.append(f"{events} left out for all, since {hindrance(self._replay.contest)}.")
        speeds = [row["events_per_second"] for row in rows if row["coverage"] is not None]
        if sum(counts.used / (speed or 1) for speed in speeds) > _LONG_SECONDS:
            notes.append("For a quicker ranking without intervals, add --log-score-only.")
        self._notes = list(map(printable, notes + [outcome(rows)] * (len(rows) > 1)))
        return board

    def _config(self) -> str:
        how = {name: self._given[name] for name in _HOW_TO_READ if name in self._given}
        return config_of(self._replay.winner | how)


def _arguments(options: Options) -> dict[str, Any]:
    """As `Replay` takes them."""
    found = {name: v for name, v in options.items() if name in (*ARGUMENTS, "name")}
    for name in found.keys() & Choices.__annotations__.keys():
        found[name] = alternatives(name, found[name])
    readers: dict[str, Callable[[Any], Any]] = {
        "categories": values.words,
        "noise_cov": lambda given: values.numbers("--noise-cov", given),
        "levels": values.levels,
        "max_memory": lambda given: values.size("--max-memory", given),
    }
    found |= {name: read(found[name]) for name, read in readers.items() if name in found}
    if found.pop("no_intercept", False):
        found["intercept"] = False
    return found
