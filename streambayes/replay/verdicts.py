"""Replays the log of some experiments, to find when each verdict would have come."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes import signatures
from streambayes.engine import BadRow, BadRowError
from streambayes.engine.results.blocks import with_nulls
from streambayes.errors import DataError, UsageError
from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.design.design import Design
from streambayes.experiments.experiments import Experiments
from streambayes.experiments.results.results import ExperimentResults
from streambayes.experiments.results.tables import sort_rows
from streambayes.experiments.state import ExperimentState
from streambayes.experiments.totals.columns import UNITS, WAITING
from streambayes.experiments.validator import RowValidator
from streambayes.io.arrays import Positions, from_numpy
from streambayes.io.columns.numbers import Floats
from streambayes.io.read.chunks import Chunk
from streambayes.keywords import check_types, typed_as
from streambayes.replay.log import ReplayTarget, replay_log

_DEFAULT_EVERY = 1000
"""The rows between looks, where neither times nor `every` say when those were."""

_Moment = tuple[float, float, float]
"""The time, the units and the lift at a look."""


class VerdictReplay(ReplayTarget):
    """Runs experiments, and notes the look at which each verdict and each mismatch came."""

    def __init__(self, **options: Any) -> None:
        if options.get("exposures") is not None or options.get("final"):
            raise UsageError(
                "A replay takes one log of exposures and events, and looks at it many times. For "
                "exposures or final, use ab."
            )
        if options.get("time") is None and options.get("every") is None:
            options["every"] = _DEFAULT_EVERY
        self.design = Design.of(**check_types(Experiments.__init__, options))
        self._validator = RowValidator(self.design)
        self._state = ExperimentState(self.design, observer=self._record_moments)
        self._verdicts: dict[tuple[int, int], _Moment] = {}
        """By metric and arm."""
        self._mismatches: dict[int, _Moment] = {}
        """By the control's arm."""

    def columns(self, names: Sequence[str]) -> list[str]:
        return self._validator.columns(names)

    def feed(self, chunk: Chunk, *, skip_bad: bool) -> list[BadRow]:
        rows = self._validator.validate(chunk.batch, 0, None, live=self.design.live)
        if rows.counts.rejected and not skip_bad:
            raise BadRowError(next(rows.bad_rows))
        self.counts += self._state.add(rows)
        if self.design.live:
            self._state.look()
        return list(rows.bad_rows)

    def result(self) -> pa.Table:
        """Take the last look, and return a row for each comparison."""
        state, clock = self._state, self._validator.clock_at(self._state.schedule.clock)
        state.look()
        if not len(final := ExperimentResults(state, self.counts, clock).snapshot()):
            raise DataError(f"No row can be used, so there is no verdict: {self.counts}.")
        looks = state.current_look()
        metrics, entries = np.indices((len(self.design.metrics), len(looks))).reshape(2, -1)
        order, columns = sort_rows(state, looks.arm[entries], metrics)
        metrics, entries = metrics[order], entries[order]
        controls = looks.controls[looks.group[entries]]
        moments = [
            self._mismatches.get(control) or self._verdicts.get((metric, arm), (np.nan,) * 3)
            for metric, arm, control in zip(metrics, *looks.arm[[entries, controls]], strict=True)
        ]
        times, units, lifts = np.array(moments).T
        columns["verdict"] = final["verdict"]
        if self.design.time:
            columns["time"] = clock.column(times)
        columns |= {"units": _to_counts(units), **with_nulls({"lift": lifts})}
        columns["final_units"] = _to_counts(looks.totals[[entries, controls], UNITS].sum(axis=0))
        columns |= {"final_lift": final["lift"], "reason": final["reason"]}
        return pa.Table.from_pydict(columns).filter(from_numpy(entries != controls))

    def _record_moments(
        self, state: ExperimentState, looks: LookBatch, reached: Mapping[int, Positions]
    ) -> None:
        for metric, comparisons in reached.items():
            test = looks.tests[metric]
            for i, entry in zip(comparisons, looks.treated[comparisons], strict=True):
                moment = looks.time[entry], looks.units[metric][i], test.lift[i]
                self._verdicts[metric, looks.arm[entry]] = moment
        found, units = state.mismatches(looks), looks.totals[:, UNITS] + looks.totals[:, WAITING]
        of_experiment = looks.sum_overall(units)[looks.family[looks.controls]]
        # Of the many looks here, the one that found a mismatch is known by its units.
        seen = np.where(found.in_segment, np.bincount(looks.group, units), of_experiment)
        for group in np.flatnonzero(found.is_found & (seen >= found.units)):
            entry = looks.controls[group]
            moment = looks.time[entry], found.units[group], np.nan
            self._mismatches.setdefault(looks.arm[entry], moment)


@typed_as(signatures.replay_verdicts)
def replay_verdicts(
    data: Any, *, variant: str, control: Any, metric: str | Sequence[str], **options: Any
) -> pa.Table:
    """Replay the log of some experiments, and say when each verdict would have come.

    Without `time` or `every`, there is a look after each 1,000 rows.

    Args:
        data: A path, a glob, or anything that `Engine.update` takes.
        variant: The column that says who got what.
        control: The variant that the others are compared with.
        metric: What to compare.
        **options: The other arguments of `Experiments`.

    Returns:
        A row for each comparison, with its verdict, the time, the units and the lift when that
        came, and the units and the lift at the end.

    Example:
        >>> days = {"arm": ["old", "new"] * 3, "day": [1, 1, 2, 2, 3, 3], "sales": [400, 480] * 3}
        >>> how = {"variant": "arm", "control": "old", "metric": "sales", "trials": "9000"}
        >>> replay_verdicts(days, time="day", **how).select(["verdict", "time"]).to_pylist()
        [{'verdict': 'better', 'time': 2.0}]
    """
    replay = VerdictReplay(variant=variant, control=control, metric=metric, **options)
    replay_log(data, replay, options, replay.design.key_columns)
    return replay.result()


def _to_counts(counts: Floats) -> pa.Array:
    return from_numpy(np.nan_to_num(counts).astype(np.int64), ~np.isnan(counts))
