"""Adds up a replay's scores by key and by period, in memory that does not grow with the rows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from streambayes.engine.keys.hashing import Ids
from streambayes.engine.native import loops
from streambayes.engine.results.scores import Scores
from streambayes.io.arrays import Positions
from streambayes.io.columns.numbers import Floats

MEASURES = ("coverage", "interval_score", "brier", "median_error")
"""What is averaged besides the log score, over the events that have it."""
_QUANTILES = np.linspace(0, 1, 21)
_MOST_PERIODS = 512
_FEWEST_CLUSTERS = 16
_UNCOUNTED = np.zeros(0)


class KeyTotals:
    """The sums of each candidate's scores by key, with a row for each candidate."""

    def __init__(self, candidates: int) -> None:
        self.counts: Floats = np.zeros(0)
        self.sums: dict[str, Floats] = {"log_score": np.zeros((candidates, 0))}
        """By name. Under `n_NAME` is how many events are in the sum of a measure."""

    def add(self, keys: Ids, scores: Mapping[int, Scores], measures: Sequence[str]) -> None:
        """Add the log scores of some events, and those of these measures that they have."""
        if (lacking := int(keys.max()) + 1 - len(self.counts)) > 0:
            more = (0, lacking + len(self.counts) // 2)
            self.counts = np.pad(self.counts, more)
            self.sums = {name: np.pad(sums, ((0, 0), more)) for name, sums in self.sums.items()}
        counts, log_scores = self.counts, self.sums["log_score"]
        for place, each in scores.items():
            _add_by_key(keys, each["log_score"], log_scores[place], counts)
            counts = _UNCOUNTED
            for name in each.keys() & measures:
                if name not in self.sums:
                    self.sums |= {n: np.zeros_like(log_scores) for n in (name, f"n_{name}")}
                _add_by_key(keys, each[name], self.sums[name][place], self.sums[f"n_{name}"][place])

    def mean(self, name: str, *, by_key: bool = False) -> Floats:
        """Average one of the `MEASURES`. It is NaN for a candidate that lacks it."""
        blank = np.zeros_like(self.sums["log_score"])
        sums, counts = self.sums.get(name, blank), self.sums.get(f"n_{name}", blank)
        with np.errstate(invalid="ignore"):
            return np.asarray(sums / counts if by_key else sums.sum(1) / counts.sum(1))


class ScoreTotals:
    """The sums of a whole replay. An array's row for a candidate that has failed means nothing.

    There are sums by key for each of `keyings` ways to key the events. Only the first has the
    `MEASURES`, and the others serve the standard errors.
    """

    def __init__(self, candidates: int, keyings: int = 1) -> None:
        self.n = 0
        self._keyings = [KeyTotals(candidates) for _ in range(keyings)]
        self.by_key = self._keyings[0]
        self._period = 1
        """The events in each period. It doubles as they come, so batches have no say in it."""
        self._by_period = np.zeros((candidates, _MOST_PERIODS))
        self._period_ends = np.zeros(_MOST_PERIODS)
        self._products = np.zeros((candidates, candidates))
        self.calibration = np.zeros((candidates, len(_QUANTILES)))
        """How many outcomes fell below each of the `_QUANTILES` of their predictive."""

    def add(
        self, keys: Sequence[Ids], times: Callable[[Positions], Any], scores: Mapping[int, Scores]
    ) -> None:
        """Add some events, given their keys under each keying, and their scores by candidate.

        `times` gives the times of some of the events, or else the numbers of their rows.
        """
        events = len(keys[0])
        while self.n + events > self._period * _MOST_PERIODS:
            self._double_period()
        logs = _stack_log_scores(scores, len(self._products), events)
        first, last = self.n // self._period, (self.n + events - 1) // self._period
        starts = np.maximum(np.arange(first, last + 1) * self._period - self.n, 0)
        self._period_ends[first : last + 1] = times(np.append(starts[1:], events) - 1)
        with np.errstate(invalid="ignore"):
            for totals, ids in zip(self._keyings, keys, strict=True):
                totals.add(ids, scores, MEASURES if totals is self.by_key else ())
            for place, each in scores.items():
                if "below" in each:
                    self.calibration[place] += _count_below_quantiles(each)
            self._by_period[:, first : last + 1] += np.add.reduceat(logs, starts, axis=1)
            self._products += np.einsum("ie,je->ij", logs, logs)
        self.n += events

    @property
    def log_scores(self) -> Floats:
        """Each candidate's total log score."""
        return np.asarray(self.by_key.sums["log_score"].sum(1))

    def periods(self) -> tuple[Floats, Floats, Floats]:
        """Return the events in each period, the time of its last, and the log scores in it."""
        counts = np.diff(np.arange(0, self.n, self._period), append=self.n).astype(np.float64)
        return counts, self._period_ends[: len(counts)], self._by_period[:, : len(counts)]

    def gap_error(self, best: int, other: int) -> float:
        """Return the standard error of the difference of two candidates' log scores.

        The variance is two-way clustered: by key, plus by period, minus the unclustered variance.
        It is never less than either of the first two.
        """
        counts, _, sums = self.periods()
        starts = np.arange(0, len(counts), max(len(counts) // _FEWEST_CLUSTERS, 1))
        if len(starts) < 2:
            return np.nan
        keyed, products = [(k.sums["log_score"], k.counts) for k in self._keyings], self._products
        with np.errstate(invalid="ignore"):
            gaps = sums[best] - sums[other]
            by_period = _clustered_variance(*np.add.reduceat([gaps, counts], starts, axis=1))
            by_key = max(_clustered_variance(logs[best] - logs[other], n) for logs, n in keyed)
            squares = products[best, best] + products[other, other] - 2 * products[best, other]
            unclustered = max(squares - gaps.sum() ** 2 / self.n, 0)
            return float(np.sqrt(np.max([by_period, by_key, by_period + by_key - unclustered])))

    def _double_period(self) -> None:
        """Merge the periods in pairs."""
        filled, half = -(-self.n // self._period), _MOST_PERIODS // 2
        self._period_ends[filled:] = self._period_ends[filled - 1]
        self._period_ends[:half] = self._period_ends[1::2].copy()
        pairs = self._by_period[:, ::2] + self._by_period[:, 1::2]
        self._by_period, self._period = np.pad(pairs, ((0, 0), (0, half))), 2 * self._period


def share_below(scores: Scores, probability: float) -> Floats:
    """Say how much of each outcome lies below a quantile. One that straddles it counts in part."""
    below, upto = scores["below"], scores["upto"]
    with np.errstate(all="ignore"):
        return np.clip((probability - below) / np.maximum(upto - below, 1e-300), 0, 1)


def _add_by_key(keys: Ids, values: Floats, sums: Floats, counts: Floats) -> None:
    """Add in the order of the events, so that batches have no say in the rounding. Skip NaN."""
    given = (loops.read_only(each) for each in (keys, values))
    loops.run(_add_by_key_loop, len(keys), *given, sums, counts)


def _add_by_key_loop(keys: Ids, values: Floats, sums: Floats, counts: Floats) -> None:
    for event in range(len(keys)):
        if values[event] == values[event]:
            key = np.uint32(keys[event])
            sums[key] += values[event]
            if len(counts):
                counts[key] += 1


def _stack_log_scores(scores: Mapping[int, Scores], candidates: int, events: int) -> Floats:
    """Stack the candidates' log scores, with 0 for one that has failed."""
    rows = [scores[p]["log_score"] if p in scores else np.zeros(events) for p in range(candidates)]
    return np.stack(rows) if candidates > 1 else rows[0][None]


def _clustered_variance(sums: Floats, counts: Floats) -> float:
    """Return the variance of the total of independent clusters. One cluster says nothing."""
    if (clusters := np.count_nonzero(counts)) < 2:
        return 0.0
    residuals = sums - counts * (sums.sum() / counts.sum())
    return float((residuals**2).sum() * clusters / (clusters - 1))


def _count_below_quantiles(scores: Scores) -> Floats:
    if np.array_equal(below := scores["below"], scores["upto"]):
        bins = np.minimum((below * (len(_QUANTILES) - 1)).astype(np.int64), len(_QUANTILES) - 2)
        return np.cumsum(np.bincount(bins + 1, minlength=len(_QUANTILES)), dtype=np.float64)
    inner = [np.nansum(share_below(scores, quantile)) for quantile in _QUANTILES[1:-1]]
    return np.array([0, *inner, np.count_nonzero(~np.isnan(below))])
