"""Runs one pass of a log through all the candidates, and adds up their scores."""

from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.engine import BadRow, BadRowError, Counts
from streambayes.engine.alerts.incidents import INCIDENT_COLUMNS, Incidents
from streambayes.engine.feeding import SourceRow
from streambayes.engine.keys.hashing import Ids
from streambayes.engine.keys.index import KeyIndex
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.results.scores import Scores, add_row_sources, build_scores_table, densities
from streambayes.engine.time.clock import Clock
from streambayes.errors import UsageError
from streambayes.io.arrays import Mask, Positions, from_numpy, text_scalar
from streambayes.io.columns import key_text
from streambayes.io.columns.numbers import Floats
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.read.chunks import Chunk, slice_chunk
from streambayes.io.read.projection import Projection
from streambayes.models.core.model import Model
from streambayes.replay.log import ReplayTarget
from streambayes.replay.ranking.baselines import Baselines
from streambayes.replay.ranking.candidates import Candidate, explain_incomparable
from streambayes.replay.ranking.delay import Delay
from streambayes.replay.ranking.group import BoundedExecutor, CandidateGroup, RoutedBatch
from streambayes.replay.ranking.score_totals import ScoreTotals
from streambayes.spelling import opt

_SCORES_AT_ONCE = 2**19
"""Over all candidates, so that many of them take no more memory than a few."""
_MOST_PENDING, _WORTH_OVERLAPPING = 2, 2**12
"""So many batches may wait for their scores, if the last one has at least so many."""
_RESULTS = ("counts", "by", "totals", "clock", "unpredicted")


class Backtest(ReplayTarget):
    """Feeds each batch to every group of candidates, and scores them on the events all predicted.

    Other threads compute a batch's scores while the next is read, so the totals are whole only
    after `flush`. Where candidates differ in their keys, results by key go by the first that has
    any. Without `intervals`, only log scores are computed. In the totals, any baselines come after
    the candidates.
    """

    def __init__(
        self,
        candidates: list[Candidate],
        delay: Delay,
        intervals: SnapshotOptions | None,
        alert: float | None,
    ) -> None:
        self.candidates, self.delay = candidates, delay
        self.intervals, self.alert = intervals, alert
        kinds: dict[Hashable, list[int]] = {}
        for place, candidate in enumerate(candidates):
            kinds.setdefault(candidate.kind, []).append(place)
        shared = candidates, delay, intervals, alert, BoundedExecutor()
        self.groups = [CandidateGroup(members, *shared) for members in kinds.values()]
        self.by = next((each.spec.by for each in candidates if each.spec.by), [])
        others = sorted({tuple(each.spec.by) for each in candidates} - {(), tuple(self.by)})
        options = candidates[0].spec.time.options
        self._keyings = [
            (KeyIndex(by), ColumnSelector(keys=by, numbers=(), time_options=options))
            for by in (self.by, *others)
        ]
        """Each way in which candidates key the events. Standard errors are clustered by each."""
        # A lone group cannot fail, so its keys need not be looked up a second time.
        self._group_keys = self.groups[0].keys if len(self.groups) == 1 else None
        self.keys = self._group_keys or self._keyings[0][0]
        self._baselines = _choose_baselines(candidates, delay) if intervals else None
        self.names = [candidate.name for candidate in candidates]
        """Those of the candidates, and then of the baselines."""
        self.names += self._baselines.names if self._baselines else []
        self.totals = ScoreTotals(len(self.names), len(self._keyings))
        self.clock = Clock()
        self.unpredicted = np.zeros(len(self.names), np.int64)
        """How many events each could not predict."""
        self.write_scores: Callable[[pa.Table], None] | None = None
        """Takes the scores of each event."""
        self._pending: deque[ScoredBatch] = deque()

    @property
    def running(self) -> list[CandidateGroup]:
        """The groups that have not failed."""
        return [group for group in self.groups if group.failure is None]

    @property
    def ranking(self) -> list[int]:
        """The places of the candidates that have not failed, with the best first."""
        scores = self.totals.log_scores
        return sorted((i for g in self.running for i in g.members), key=lambda i: (-scores[i], i))

    @property
    def baselines(self) -> list[int]:
        """The places of the baselines."""
        return list(range(len(self.candidates), len(self.names)))

    @property
    def label_columns(self) -> list[str]:
        """The columns that some candidate reads as categories."""
        return [column for group in self.groups for column in group.selector.labels]

    def columns(self, names: Sequence[str]) -> list[str]:
        return Projection(*(group.selector.columns for group in self.groups))(names)

    @property
    def scored_priors(self) -> list[Model]:
        return [each.spec.prior for each in self.candidates]

    def feed(self, chunk: Chunk, *, skip_bad: bool) -> list[BadRow]:
        """Take the next rows. A row is bad only if no candidate takes it."""
        if not self.counts.used:
            self.by = self._keyings[0][1].key_names(chunk.batch.schema.names)
        bad_rows, size = [], _SCORES_AT_ONCE // len(self.candidates)
        for start in range(0, max(len(chunk.batch), 1), size):
            piece = slice_chunk(chunk, start, start + size)
            routed = {group: group.route(piece.batch) for group in self.running}
            stops, bad = self._handle_rejections(piece, routed)
            bad_rows += [replace(row, position=row.position + start) for row in bad]
            if bad_rows and not skip_bad:
                self.flush()
                raise BadRowError(bad_rows[0])
            pending = {group: group.score(routed[group], stops[group]) for group in routed}
            batch = ScoredBatch(piece, self.counts.read + 1, routed, stops, self.running, pending)
            self.counts, self.clock = self.counts + batch.counts, batch.lead.clock
            self._pending.append(batch)
            is_large = len(piece.batch) * len(self.candidates) >= _WORTH_OVERLAPPING
            self.flush(_MOST_PENDING * is_large)
        return bad_rows

    def flush(self, leave: int = 0) -> None:
        """Wait for the scores of all but the last `leave` batches, and add them to the totals."""
        while len(self._pending) > leave:
            batch = self._pending.popleft()
            for group, routed in batch.routed.items():
                group.mark_alerts(routed, batch.scores[group])
            if self.write_scores and any(len(each.positions) for each in batch.routed.values()):
                keys = self._keyings[0][1].apply(batch.chunk.batch).keys
                self.write_scores(
                    batch.to_table(self.names, self.by, keys, only_alerts=bool(self.alert))
                )
            self._add_scores(batch)

    def list_incidents(self) -> pa.Table:
        """Return each candidate's incidents. A key column is null for one that does not have it."""
        if self.alert is None:
            raise UsageError("Incidents are stretches of alerts. Give the replay an `alert` rate.")
        self.flush()
        tables = {}
        for group in self.groups:
            by, clock = group.spec.by, self.clock if group.spec.time.column else None
            for place, alerts in zip(group.members, group.alerts, strict=True):
                alerts.free_idle(self.clock.watermark)
                parts = alerts.list_incidents(with_open=True)
                table = Incidents.concat(by, parts).to_table(by, clock)
                models = pa.repeat(text_scalar(self.candidates[place].name), len(table))
                tables[place] = table.add_column(0, "model", models)
        joined = pa.concat_tables(map(tables.get, sorted(tables)), promote_options="permissive")
        names = [name for name in joined.column_names if name not in INCIDENT_COLUMNS]
        return joined.select([*names, *INCIDENT_COLUMNS])

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the results, and not the candidates' states, since a replay runs only once."""
        self.flush()
        ids = np.asarray(self.keys.slots, np.int32)
        return {
            "arguments": (self.candidates, self.delay, self.intervals, self.alert),
            "results": {name: getattr(self, name) for name in _RESULTS},
            "groups": [group.export_results() for group in self.groups],
            "keys": (self.keys.values(ids), len(ids)),
        }

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        Backtest.__init__(self, *state["arguments"])
        vars(self).update(state["results"])
        for group, results in zip(self.groups, state["groups"], strict=True):
            group.import_results(results)
        if self.counts.used:
            self.keys.assign(*state["keys"])

    def _handle_rejections(
        self, chunk: Chunk, routed: dict[CandidateGroup, RoutedBatch]
    ) -> tuple[dict[CandidateGroup, int], list[BadRow]]:
        """Fail each group that rejects a row which another takes. Return stops, and bad rows."""
        stops, bad = dict.fromkeys(routed, len(chunk.batch)), []
        rejected = {group: each.bad_rows for group, each in routed.items()}
        for position in sorted({position for each in rejected.values() for position in each}):
            rejecting = [group for group in self.running if position in rejected[group]]
            if len(rejecting) == len(self.running):
                bad.append(rejected[rejecting[0]][position])
                continue
            for group in rejecting:
                group.failure = SourceRow.locate(chunk, rejected[group][position]).reason
                stops[group] = position
        return stops, bad

    def _add_scores(self, batch: "ScoredBatch") -> None:
        common, unpredicted = batch.find_predicted()
        self.unpredicted[list(unpredicted)] += list(unpredicted.values())
        naive_errors = self._score_baselines(batch)
        for place, errors in naive_errors.items():
            common[batch.lead.positions[is_unknown := np.isnan(errors)]] = False
            self.unpredicted[place] += np.count_nonzero(is_unknown)
        if not common.any():
            return
        chunk, lead, is_whole = batch.chunk, batch.lead, common.all()
        positions = lead.positions if is_whole else np.flatnonzero(common)
        scores: dict[int, Scores] = {}
        for group in batch.running:
            events = slice(None) if is_whole else common[batch.routed[group].positions]
            for place, each in zip(group.members, batch.scores[group], strict=True):
                scores[place] = {name: values[events] for name, values in each.items()}
        self._require_same_kind(chunk, positions, scores)
        for place, errors in naive_errors.items():
            scored = errors[common[lead.positions]]
            scores[place] = {"log_score": np.zeros(len(scored)), "median_error": scored}
        if self._group_keys:
            keys = [lead.events.slots[events]]
        else:
            keys = [_assign_keys(*keying, chunk, positions) for keying in self._keyings]
        times = lead.batch.times
        self.totals.add(
            keys,
            lambda at: times.values[positions[at]] if times else positions[at] + batch.first_row,
            scores,
        )

    def _score_baselines(self, batch: "ScoredBatch") -> dict[int, Floats]:
        """Return each baseline's absolute error on each of the lead's events, by its place."""
        lead, times = batch.lead, batch.lead.batch.times
        if not (self._baselines and times and len(lead.positions)):
            return {}
        keys, values = lead.events.slots, lead.events.inputs[0]
        if not self._group_keys:
            keys = _assign_keys(*self._keyings[0], batch.chunk, lead.positions)
        forecasts = self._baselines.predict(keys, times.values[lead.positions], values)
        return dict(zip(self.baselines, np.abs(values - np.array(forecasts)), strict=True))

    def _require_same_kind(
        self, chunk: Chunk, positions: Positions, scores: dict[int, Scores]
    ) -> None:
        """Check models that give a probability to some outcomes, and a density to others."""
        if not any("densities" in each for each in scores.values()):
            return
        running = [self.candidates[place] for place in scores]
        pairs = zip(running, scores.values(), strict=True)
        by_candidate = (each.get("densities", densities(c.spec.prior)) for c, each in pairs)
        dimensions = np.column_stack(np.broadcast_arrays(*by_candidate))
        for event in np.flatnonzero(np.ptp(dimensions, axis=1))[:1]:
            kinds = dimensions[event]
            why = explain_incomparable(running[kinds.argmax()], running[kinds.argmin()])
            raise UsageError(f"At row {chunk.row_numbers(positions)[event]}, {why}")


@dataclass(frozen=True)
class ScoredBatch:
    """Some rows of the log, with the events that each group took and the scores to come.

    A group that fails counts up to its stop, so that no later row changes an earlier one.
    """

    chunk: Chunk
    first_row: int
    routed: dict[CandidateGroup, RoutedBatch]
    stops: dict[CandidateGroup, int]
    running: list[CandidateGroup]
    """The groups that have not failed by the end of these rows."""
    pending: dict[CandidateGroup, Callable[[], list[Scores]]]
    """For each group, a function that waits for the scores of its members."""

    @property
    def lead(self) -> RoutedBatch:
        """The events of the first group that is still running."""
        return self.routed[self.running[0]]

    @cached_property
    def scores(self) -> dict[CandidateGroup, list[Scores]]:
        """The scores of each group's members. This waits for them."""
        return {group: wait() for group, wait in self.pending.items()}

    @property
    def counts(self) -> Counts:
        """What became of the rows. One is missing only if it is so for every candidate."""
        if not (counts := self.lead.batch.counts).missing:
            return counts
        is_used = np.zeros(len(self.chunk.batch), bool)
        for group, each in self.routed.items():
            is_used[each.positions[: each.count_before(self.stops[group])]] = True
        others = int(np.count_nonzero(is_used)) - counts.used
        return replace(counts, used=counts.used + others, missing=counts.missing - others)

    def find_predicted(self) -> tuple[Mask, dict[int, int]]:
        """Find the rows that all candidates predicted, and count the events that each did not."""
        common = np.ones(rows := len(self.chunk.batch), bool)
        unpredicted: dict[int, int] = {}
        for group, members in self.scores.items():
            unknown = [np.isnan(each["log_score"]) for each in members]
            unpredicted |= dict(zip(group.members, map(np.count_nonzero, unknown), strict=True))
            known = ~reduce(np.logical_or, unknown)
            if len(known) < rows:
                by_row = np.arange(rows) >= self.stops[group]
                by_row[self.routed[group].positions[: len(known)]] = known
                known = by_row
            common &= known
        return common, unpredicted

    def to_table(
        self, names: Sequence[str], by: list[str], keys: list[pa.Array], *, only_alerts: bool
    ) -> pa.Table:
        """Return the scores in the order of the events, and for each in that of the candidates."""
        tables = {}
        for group, events in self.routed.items():
            about = group.spec.prior, by, events.clock, events.batch._replace(keys=keys)
            for place, each in zip(group.members, self.scores[group], strict=True):
                positions = events.positions[: len(each["log_score"])]
                table = build_scores_table(
                    *about, positions, each, first_row=0, only_alerts=only_alerts
                )
                models = pa.repeat(text_scalar(names[place]), len(table))
                tables[place] = table.add_column(0, "model", models)
        ordered = [tables[place] for place in sorted(tables)]
        if len({tuple(table.column_names) for table in ordered}) > 1:
            raise UsageError(
                f"Categories and numbers cannot share {opt.scores}. Replay each on its own."
            )
        return add_row_sources(pa.concat_tables(ordered).sort_by("row"), self.chunk, 0)


def _choose_baselines(candidates: Sequence[Candidate], delay: Delay) -> Baselines | None:
    """Return the baselines of a replay with a horizon, if its outcomes are plain numbers."""
    priors, value = [each.spec.prior for each in candidates], candidates[0].spec.prior.inputs[0]
    is_censored = any("censored" in each.spec.terms for each in candidates)
    if not delay.horizon or value.shape or value.labels is not None or is_censored:
        return None
    return Baselines((length for prior in priors for length in prior.season_lengths()), delay)


def _assign_keys(index: KeyIndex, selector: ColumnSelector, chunk: Chunk, rows: Positions) -> Ids:
    keys = selector.apply(chunk.batch).keys
    if len(rows) < len(chunk.batch):
        keys = [key_text.decode_keys(key).take(from_numpy(rows)) for key in keys]
    return index.assign(keys, len(rows))
