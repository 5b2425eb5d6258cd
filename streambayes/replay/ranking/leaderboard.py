"""Builds the results of a backtest: the leaderboard, the same by key, and the data of its page."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.engine.keys.key_types import narrow_offsets
from streambayes.engine.keys.ordering import sort_order
from streambayes.engine.results.blocks import with_nulls
from streambayes.engine.results.columns import avoid_clashes
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.io.columns.numbers import Floats
from streambayes.replay.ranking.backtest import Backtest
from streambayes.replay.ranking.score_totals import MEASURES
from streambayes.report.formats import format_duration, format_setting
from streambayes.report.pages.replay import ReplayReport, ScoreBreakdown

_RELATIVE = "relative_error"
"""A median's error over that of the best baseline."""
_RESERVED_NAMES = ("model", "log_score", "mean_log_score", "gap", *MEASURES, _RELATIVE, "reason")
_UNBOUNDED = (
    "has no {}, since a prediction was too vague for a float to hold, as one from a key's first "
    "events or after a silence can be. A firmer prior bounds it"
)
_WHY_INFINITE = {
    "log_score": "has no log score, since it gave an outcome a probability of 0",
    "median_error": _UNBOUNDED.format("median_error or interval_score"),
    "interval_score": _UNBOUNDED.format("interval_score"),
}
"""Why a measure is null, in words that follow the candidate's name."""


def build_leaderboard(backtest: Backtest) -> pa.Table:
    """Build a row for each candidate: the best first, then any that failed, then baselines."""
    totals, ranking = backtest.totals, backtest.ranking
    groups = {place: group for group in backtest.groups for place in group.members}
    places = ranking + [place for place in sorted(groups) if place not in ranking]
    scores = totals.log_scores[ranking] if totals.n else np.full(len(ranking), np.nan)
    with np.errstate(invalid="ignore"):
        numbers = {
            "log_score": scores,
            "mean_log_score": scores / max(totals.n, 1),
            "gap": scores[0] - scores,
            "gap_se": np.array([np.nan, *(totals.gap_error(ranking[0], i) for i in ranking[1:])]),
            **{name: totals.by_key.mean(name)[ranking] for name in MEASURES},
            "events_per_second": np.array([groups[place].speed for place in ranking]).round(),
        }
    blanks = np.full(len(places) - len(ranking), np.nan)
    numbers = {name: np.append(values, blanks) for name, values in numbers.items()}
    has_finished = np.arange(len(places)) < len(ranking)
    columns = {
        "model": from_texts(backtest.candidates[place].name for place in places),
        "n": from_numpy(np.full(len(places), totals.n), has_finished),
        "left_out": from_numpy(np.full(len(places), backtest.counts.used - totals.n), has_finished),
        **with_nulls(numbers),
        "failure": from_texts(groups[place].failure for place in places),
        "reason": _explain_infinities(numbers),
    }
    return _add_baselines(pa.Table.from_pydict(columns), backtest)


def _add_baselines(board: pa.Table, backtest: Backtest) -> pa.Table:
    """Add a row for each baseline, which has only errors, and the column `relative_error`."""
    if not (places := backtest.baselines):
        return board
    errors = backtest.totals.by_key.mean("median_error")[places]
    rows = {
        "model": from_texts(backtest.names[place] for place in places),
        **{name: pa.repeat(board[name][0], len(places)) for name in ("n", "left_out")},
        **with_nulls({"median_error": errors}),
    }
    board = pa.concat_tables([board, pa.table(rows)], promote_options="default")
    with np.errstate(all="ignore"):
        (relative,) = with_nulls({"": board["median_error"].to_numpy() / errors.min()}).values()
    return board.add_column(board.column_names.index("median_error") + 1, _RELATIVE, relative)


def build_by_key(backtest: Backtest) -> pa.Table:
    """Build a row for each key and candidate, whose `gap` is to the best on that key."""
    totals, finished = backtest.totals.by_key, len(backtest.ranking)
    ranking = np.array(backtest.ranking + backtest.baselines)
    ids = np.flatnonzero(totals.counts).astype(np.int32)
    keys = backtest.keys.values(ids)
    order = sort_order(keys) if keys else np.arange(len(ids))
    ids, key_of_row = ids[order], from_numpy(order.repeat(len(ranking)))
    counts, scores = totals.counts[ids], totals.sums["log_score"][ranking][:, ids]
    scores[finished:] = np.nan
    with np.errstate(all="ignore"):
        numbers = {"log_score": scores, "mean_log_score": scores / counts}
        numbers["gap"] = scores[:finished].max(0) - scores
        numbers |= {name: totals.mean(name, by_key=True)[ranking][:, ids] for name in MEASURES}
        if backtest.baselines:
            numbers[_RELATIVE] = (errors := numbers["median_error"]) / errors[finished:].min(0)
    numbers = {name: values.T.ravel() for name, values in numbers.items()}
    names = from_texts(backtest.names)
    repeated = (narrow_offsets(key.take(key_of_row)) for key in keys)
    columns = {
        **dict(zip(avoid_clashes(backtest.by, _RESERVED_NAMES), repeated, strict=True)),
        "model": names.take(from_numpy(np.tile(ranking, len(ids)))),
        "n": from_numpy(counts.repeat(len(ranking)).astype(np.int64)),
        **with_nulls(numbers),
        "reason": _explain_infinities(numbers),
    }
    return pa.Table.from_pydict(columns)


def gather_report(backtest: Backtest) -> ReplayReport:
    """Gather what the page of `--report` shows."""
    ranking, by_key = backtest.ranking, backtest.totals.by_key
    ids = np.flatnonzero(by_key.counts).astype(np.int32)
    counts, ends, log_scores = backtest.totals.periods()
    rows = build_leaderboard(backtest).to_pylist()
    return ReplayReport(
        leaderboard=rows[: len(backtest.candidates)],
        baselines=rows[len(backtest.candidates) :],
        method=_describe_method(backtest),
        keys=pa.Table.from_arrays(backtest.keys.values(ids), backtest.by),
        by_key=ScoreBreakdown(by_key.counts[ids], by_key.sums["log_score"][ranking][:, ids]),
        by_period=ScoreBreakdown(counts, log_scores[ranking]),
        period_ends=ends,
        clock=backtest.clock,
        time_name=backtest.candidates[0].spec.time.column or "row",
        calibration=backtest.totals.calibration[ranking],
        options=_list_options(backtest),
    )


def explain_left_out(backtest: Backtest) -> str:
    """Say why some events count for no candidate, in words that follow "since"."""
    worst = backtest.unpredicted.argmax()
    if not (count := backtest.unpredicted[worst]):
        return "they lack an input of some candidate"
    some = f" {count:,} of them" if count < backtest.counts.used - backtest.totals.n else ""
    return f"{backtest.names[worst]} could not yet predict{some}"


def _describe_method(backtest: Backtest) -> str:
    value, n = backtest.candidates[0].arguments.get("value", "the value"), backtest.totals.n
    text = f"Each event's {value if isinstance(value, str) else ', '.join(value)} was predicted "
    if horizon := backtest.delay.horizon:
        text += f"from what was known {format_duration(horizon)} before it."
    else:
        text += "before it was learned from."
    text += f" All candidates are scored on the same {n:,} events"
    left = backtest.counts.used - n
    text += f"; {left:,} are left out, since {explain_left_out(backtest)}." if left else "."
    if backtest.delay.held.value:
        unit = " events" * (backtest.clock.dated is None)
        text += f" Outcomes were held back for {format_duration(backtest.delay.held)}{unit}."
    if backtest.intervals:
        text += f" Intervals are at {100 * backtest.intervals.level:g}%."
    return text


def _list_options(backtest: Backtest) -> dict[str, Any]:
    """List the options that all candidates share, then the replay's, then each candidate's own."""
    candidates = backtest.candidates
    options = {
        name: value
        for name, value in candidates[0].arguments.items()
        if len({format_setting(each.arguments.get(name)) for each in candidates}) == 1
    }
    owns = [{n: v for n, v in each.arguments.items() if n not in options} for each in candidates]
    options["delay"] = format_duration(backtest.delay.held)
    if backtest.delay.horizon:
        options["forecast"] = format_duration(backtest.delay.horizon)
    options |= (
        {"level": backtest.intervals.level} if backtest.intervals else {"log_score_only": True}
    )
    options |= {"alert": backtest.alert} if backtest.alert else {}
    for number, (candidate, own) in enumerate(zip(candidates, owns, strict=True), 1):
        options[f"candidate {number}"] = f"{candidate.name}: {format_setting(own)}".rstrip(": ")
    return options


def _explain_infinities(numbers: Mapping[str, Floats]) -> pa.Array:
    is_infinite = np.isinf([numbers[name] for name in _WHY_INFINITE])
    reasons = from_texts(_WHY_INFINITE.values())
    return reasons.take(from_numpy(is_infinite.argmax(0), is_infinite.max(0)))
