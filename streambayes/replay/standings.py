"""The leaderboard, and the same measures by key."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from streambayes.engine.columns import unclashed
from streambayes.engine.key_types import narrowed
from streambayes.engine.ordering import sort_order
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.io.numerals import Floats
from streambayes.replay.contest import Contest
from streambayes.replay.tally import MEASURES

_OWN = ("model", "log_score", "mean_log_score", "gap", *MEASURES, "reason")
_IMPOSSIBLE = "has no log score, since it gave an outcome a probability of 0"
_UNBOUNDED = (
    "has no {}, since a prediction was too vague for a float to hold, as one from a key's first "
    "events or after a silence can be. A firmer --prior bounds it"
)


def ranked(contest: Contest) -> list[int]:
    """The candidates that finished, best first."""
    scores = contest.tally.log_scores
    return sorted((i for team in contest.live for i in team.members), key=lambda i: (-scores[i], i))


def hindrance(contest: Contest) -> str:
    """Why events were left out."""
    name, count = contest.candidates[contest.unable.argmax()].name, contest.unable.max()
    if not count:
        return "they lack an input of some candidate"
    is_all = count >= contest.counts.used - contest.tally.n
    return f"{name} could not yet predict" + ("" if is_all else f" {count:,} of them")


def leaderboard(contest: Contest) -> pa.Table:
    tally, order = contest.tally, ranked(contest)
    teams = {place: team for team in contest.teams for place in team.members}
    failed = [place for place in sorted(teams) if place not in order]
    scores = tally.log_scores[order] if tally.n else np.full(len(order), np.nan)
    with np.errstate(invalid="ignore"):
        numbers = {
            "log_score": scores,
            "mean_log_score": scores / max(tally.n, 1),
            "gap": scores[0] - scores,
            "gap_se": np.array([np.nan, *(tally.gap_error(order[0], i) for i in order[1:])]),
        }
    for name in MEASURES:
        numbers[name] = tally.mean(name)[order] if name in tally.by_key else scores * np.nan
    numbers["events_per_second"] = np.array([teams[place].speed for place in order]).round()
    blanks, places = np.full(len(failed), np.nan), order + failed
    numbers = {name: np.append(values, blanks) for name, values in numbers.items()}
    has_finished = np.arange(len(places)) < len(order)
    columns = {
        "model": from_texts(contest.candidates[place].name for place in places),
        "n": from_numpy(np.full(len(places), tally.n), has_finished),
        "left_out": from_numpy(np.full(len(places), contest.counts.used - tally.n), has_finished),
        **_with_nulls(numbers),
        "failure": from_texts(teams[place].failure for place in places),
        "reason": _reasons(numbers),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def by_key(contest: Contest) -> pa.Table:
    """A row for each key and candidate. `gap` is to the best on that key."""
    tally, order = contest.tally, np.array(ranked(contest))
    ids = np.flatnonzero(tally.key_counts).astype(np.int32)
    keys = contest.keys.values(ids)
    rank = sort_order(keys) if keys else np.arange(len(ids))
    ids, of_row = ids[rank], from_numpy(rank.repeat(len(order)))
    counts, scores = tally.key_counts[ids], tally.by_key["log_score"][order][:, ids]
    with np.errstate(invalid="ignore"):
        numbers = {"log_score": scores, "mean_log_score": scores / counts}
        numbers["gap"] = scores.max(0) - scores
    for name in MEASURES:
        has_it = name in tally.by_key
        numbers[name] = tally.mean(name, by_key=True)[order][:, ids] if has_it else scores * np.nan
    numbers = {name: values.T.ravel() for name, values in numbers.items()}
    names = from_texts(candidate.name for candidate in contest.candidates)
    taken = (narrowed(key.take(of_row)) for key in keys)
    columns = {
        **dict(zip(unclashed(contest.by, _OWN), taken, strict=True)),
        "model": names.take(from_numpy(np.tile(order, len(ids)))),
        "n": from_numpy(counts.repeat(len(order)).astype(np.int64)),
        **_with_nulls(numbers),
        "reason": _reasons(numbers),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _with_nulls(columns: Mapping[str, Floats]) -> dict[str, pa.Array]:
    return {name: from_numpy(values, np.isfinite(values)) for name, values in columns.items()}


def _reasons(columns: Mapping[str, Floats]) -> pa.Array:
    """For each row, why a measure is infinite, and so null. Each follows the candidate's name."""
    texts = [
        _IMPOSSIBLE,
        *map(_UNBOUNDED.format, ("median_error or interval_score", "interval_score")),
    ]
    is_infinite = np.isinf(
        [columns[name] for name in ("log_score", "median_error", "interval_score")]
    )
    return from_texts(texts).take(from_numpy(is_infinite.argmax(0), is_infinite.max(0)))
