"""One pass of a log through all the candidates, a chunk at a time."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from streambayes.engine import BadRow, BadRowError, Counts
from streambayes.engine.clock import Clock
from streambayes.engine.describing import Report
from streambayes.engine.hashing import Ids
from streambayes.engine.keys import Keys
from streambayes.engine.scores import Scores, densities
from streambayes.engine.subject import columns_for
from streambayes.errors import UsageError
from streambayes.io import key_text
from streambayes.io.arrays import Positions, from_numpy
from streambayes.io.chunks import Chunk, part
from streambayes.io.durations import Duration
from streambayes.io.selection import Selection
from streambayes.replay.candidates import Candidate, unlike
from streambayes.replay.crew import Crew
from streambayes.replay.gate import Entered
from streambayes.replay.heat import Heat
from streambayes.replay.tally import Tally
from streambayes.replay.team import Team

_SCORES_AT_ONCE = 2**19
"""Over all candidates, so that many of them take no more memory than a few."""
_OVERLAPPING, _WORTH_OVERLAPPING = 2, 2**12
"""So many pieces may wait for their scores, if the last has so many."""


class Contest:
    """Where candidates differ in their keys, results by key go by the first that has any.

    Results are whole once `settle` has followed the last `feed`.
    """

    def __init__(
        self,
        candidates: list[Candidate],
        delay: Duration,
        report: Report | None,
        alert: float | None,
    ) -> None:
        self.candidates, self.report, self.delay, self._alert = candidates, report, delay, alert
        kinds: dict[Hashable, list[int]] = {}
        for place, candidate in enumerate(candidates):
            kinds.setdefault(candidate.gate.kind, []).append(place)
        crew = Crew()
        self.teams = [Team(members, candidates, delay, report, crew) for members in kinds.values()]
        self.by = next((each.gate.by for each in candidates if each.gate.by), [])
        # A lone team cannot fail, so its keys need not be looked up a second time.
        self._lent = self.teams[0].gate.keys if len(self.teams) == 1 else None
        options = candidates[0].gate.timing.options
        keying = partial(Selection, numbers=(), time_options=options)
        self.keys, self._keying = self._lent or Keys(self.by), keying(keys=self.by)
        self.unable = np.zeros(len(candidates), np.int64)
        """How many events each candidate could not predict."""
        others = sorted({tuple(each.gate.by) for each in candidates} - {(), tuple(self.by)})
        self._other_keys = [(Keys(by), keying(keys=by)) for by in others]
        self.tally, self.counts, self.clock = Tally(len(candidates), len(others)), Counts(), Clock()
        self.write: Callable[[pa.Table], None] | None = None
        """Takes the scores of each event."""
        self._unsettled: deque[Heat] = deque()

    @property
    def live(self) -> list[Team]:
        return [team for team in self.teams if team.failure is None]

    @property
    def label_columns(self) -> list[str]:
        return [column for team in self.teams for column in team.gate.label_columns]

    def columns(self, names: Sequence[str]) -> list[str]:
        return columns_for([team.gate for team in self.teams])(names)

    def account(self, counts: Counts) -> None:
        self.counts += counts

    def feed(self, chunk: Chunk, *, skip_bad: bool) -> list[BadRow]:
        """A row that no candidate takes is a bad row. One that only some take fails the others."""
        if not self.counts.used:
            self.by = self._keying.key_names(chunk.batch.schema.names)
        refused, size = [], _SCORES_AT_ONCE // len(self.candidates)
        for start in range(0, max(len(chunk.batch), 1), size):
            piece = part(chunk, start, start + size)
            entries = {team: team.gate.enter(piece.batch) for team in self.live}
            stops, bad = self._judge(piece, entries)
            refused += [replace(row, position=row.position + start) for row in bad]
            if refused and not skip_bad:
                self.settle()
                raise BadRowError(refused[0])
            coming = {team: team.score(entries[team], stops[team]) for team in entries}
            heat = Heat(piece, self.counts.read + 1, entries, stops, self.live, coming)
            self.counts, self.clock = self.counts + heat.counts, heat.lead.events.clock
            self._unsettled.append(heat)
            is_large = len(piece.batch) * len(self.candidates) >= _WORTH_OVERLAPPING
            self.settle(_OVERLAPPING * is_large)
        return refused

    def settle(self, left: int = 0) -> None:
        """Count all but the last few pieces, whose scores other threads have been working out."""
        while len(self._unsettled) > left:
            heat = self._unsettled.popleft()
            if self.write and any(len(each.positions) for each in heat.entries.values()):
                names = [candidate.name for candidate in self.candidates]
                keys = self._keying.apply(heat.chunk.batch).keys
                self.write(heat.table(names, self.by, keys, self._alert))
            self._count(heat)

    def _judge(
        self, chunk: Chunk, entries: dict[Team, Entered]
    ) -> tuple[dict[Team, int], list[BadRow]]:
        """Where each team stops, and the bad rows."""
        stops, bad = dict.fromkeys(entries, len(chunk.batch)), []
        refusals = {team: {r.position: r for r in each.refused} for team, each in entries.items()}
        for position in sorted({position for each in refusals.values() for position in each}):
            refusing = [team for team in self.live if position in refusals[team]]
            if len(refusing) == len(self.live):
                bad.append(refusals[refusing[0]][position])
                continue
            for team in refusing:
                team.failure = f"{chunk.place_of(position)}: {refusals[team][position].reason}"
                stops[team] = position
        return stops, bad

    def _count(self, heat: Heat) -> None:
        common, unable = heat.predicted()
        self.unable[list(unable)] += list(unable.values())
        chunk, lead, is_whole = heat.chunk, heat.lead, common.all()
        if not common.any():
            return
        positions = lead.positions if is_whole else np.flatnonzero(common)
        kept: dict[int, Scores] = {}
        for team in heat.live:
            own = slice(None) if is_whole else common[heat.entries[team].positions]
            for place, each in zip(team.members, heat.scores[team], strict=True):
                kept[place] = {name: values[own] for name, values in each.items()}
        self._require_like(chunk, positions, kept)
        if self._lent:
            ids = lead.events.slots[own]
        else:
            ids = _ids(self.keys, self._keying, chunk, positions)
        for way, keying in enumerate(self._other_keys):
            self.tally.add_by_other_keys(way, _ids(*keying, chunk, positions), kept)
        times = lead.batch.times
        self.tally.add(
            ids,
            lambda at: times.values[positions[at]] if times else positions[at] + heat.first_row,
            kept,
        )

    def _require_like(self, chunk: Chunk, positions: Positions, kept: dict[int, Scores]) -> None:
        """For models that give a probability to some outcomes and a density to others."""
        if not any("densities" in each for each in kept.values()):
            return
        some = [self.candidates[place] for place in kept]
        kinds = np.broadcast_arrays(
            *(
                s.get("densities", densities(c.gate.prior))
                for c, s in zip(some, kept.values(), strict=True)
            )
        )
        for event in np.flatnonzero(np.ptp(kinds, axis=0))[:1]:
            own = [kind[event] for kind in kinds]
            pair = some[np.argmax(own)], some[np.argmin(own)]
            raise UsageError(f"At row {chunk.row_numbers(positions)[event]}, {unlike(*pair)}")


def _ids(index: Keys, selection: Selection, chunk: Chunk, positions: Positions) -> Ids:
    keys = selection.apply(chunk.batch).keys
    if len(positions) < len(chunk.batch):
        keys = [key_text.decoded(key).take(from_numpy(positions)) for key in keys]
    return index.assign(keys, len(positions))
