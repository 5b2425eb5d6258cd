"""Turns evidence into verdicts, each of which stays once it is reached."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.design.design import Design
from streambayes.experiments.totals.undo_table import UndoTable
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns.numbers import Floats

CONTINUE, BETTER, WORSE, EQUIVALENT, VETOED, INCONCLUSIVE = range(6)
"""The verdicts, as a checkpoint holds them."""
VERDICT, AT_UNITS, AT_LOG_E, CLEARED, AT_LIFT, AT_LOWER, AT_UPPER = range(7)
_COLUMNS = {
    **dict.fromkeys(("verdict", "units", "log_e", "cleared"), 0.0),
    **dict.fromkeys(("lift", "lift_lower", "lift_upper"), np.nan),
}
"""Those of each metric. A guardrail is cleared once it is shown to be no worse than its margin."""


def list_columns(design: Design) -> dict[str, float]:
    """Name the columns of the table of verdicts, with their values in a new arm."""
    metrics = range(len(design.metrics))
    return {f"{name}_{i}": blank for i in metrics for name, blank in _COLUMNS.items()}


def list_strengths(design: Design) -> dict[str, float]:
    """Name the columns of the table of strengths, one for each view, with their first values."""
    views = (f"strength_{view}" for view in range(len(design.breakdowns) - 1))
    return dict.fromkeys([*views, "strength"], np.nan)


@dataclass(frozen=True)
class VerdictTracker:
    """Reads and updates the verdicts in two tables of an `ExperimentState`."""

    design: Design
    table: UndoTable
    """For each arm and metric, the first verdict, with the numbers of the look that reached it."""
    strengths: UndoTable
    """For `fdr`, the log of e-value × alpha, by experiment and view. Infinite after a verdict."""

    def read(self, metric: int, arms: Positions) -> Floats:
        """Return a metric's columns for some arms."""
        return self.table.values[arms, len(_COLUMNS) * metric : len(_COLUMNS) * (metric + 1)]

    def update(self, looks: LookBatch, invalid: Mask) -> dict[int, Positions]:
        """Reach verdicts at some looks. Return, by metric, the comparisons that got a new one.

        With `fdr` there must be just one look, which holds all the `fdr_candidates`.
        """
        if not len(looks.treated):
            return {}
        design, metrics, arms = self.design, self.design.metrics, looks.arm[looks.treated]
        views = looks.view[looks.treated]
        equivalent = [self._is_equivalent(looks, i) for i in range(len(metrics))]
        gains = [m.sign * test.difference > 0 for m, test in zip(metrics, looks.tests, strict=True)]
        cleared = {
            i: self._clear_guardrail(looks, i)
            for i, m in enumerate(metrics)
            if m.role == "guardrail"
        }
        waits, penalty = np.zeros(len(arms), bool), np.zeros(len(arms))
        for each in cleared.values() if design.guardrail_margin else ():
            waits |= ~each
        if design.fdr:
            self._update_strengths(looks, equivalent, [waits & gain for gain in gains], invalid)
            penalty = np.where(invalid, np.inf, self.log_fdr_penalties()[views])
        has_ended = looks.units_left[looks.family[looks.treated]] == 0
        harmed, new = np.zeros(len(arms), bool), {}
        # The guardrails are the last metrics, and are decided first so that they can veto.
        for i, metric in reversed(list(enumerate(metrics))):
            direction = np.where(gains[i], BETTER, WORSE)
            is_shown = looks.log_evidence[i] >= looks.log_needed[i] + penalty
            verdicts = np.where(is_shown, direction, CONTINUE)
            verdicts[equivalent[i]] = EQUIVALENT
            if metric.role == "goal":
                verdicts[(verdicts == BETTER) & harmed] = VETOED
                verdicts[(verdicts == BETTER) & waits] = CONTINUE
            is_last = has_ended & (looks.final | ~looks.is_out_of_step[i])
            verdicts[(verdicts == CONTINUE) & is_last] = INCONCLUSIVE
            fields = verdicts, looks.units[i], looks.log_evidence[i]
            new[i], decided = self._keep_first(arms, len(_COLUMNS) * i + VERDICT, *fields)
            self._keep_lifts(looks, i, new[i])
            if i in cleared:
                harmed |= decided & (self.read(i, arms)[:, VERDICT] == WORSE) & ~cleared[i]
            if design.fdr and metric.role != "secondary":
                found = np.isin(self.read(i, arms)[:, VERDICT], (BETTER, WORSE, VETOED))
                found &= ~invalid
                self.strengths.values[looks.experiment[looks.treated[found]], views[found]] = np.inf
        return new

    def find_contradicted(
        self, looks: LookBatch, metric: int, lower: Floats, upper: Floats
    ) -> Mask:
        """Find the entries whose present interval, which is given, contradicts their verdict.

        It does if the estimate has changed sides, or if it allows no effect and none as large as
        the verdict's own interval did.
        """
        held, difference = self.read(metric, looks.arm), np.zeros(len(looks))
        difference[looks.treated] = looks.tests[metric].difference
        direction = np.select([held[:, VERDICT] == v for v in (BETTER, VETOED, WORSE)], [1, 1, -1])
        is_apart = (upper < held[:, AT_LOWER]) | (lower > held[:, AT_UPPER])
        has_turned = direction * self.design.metrics[metric].sign * difference <= 0
        return np.asarray((direction != 0) & (has_turned | (is_apart & (lower < 0) & (upper > 0))))

    def end(self, arms: Positions) -> None:
        """Make each open verdict of some arms inconclusive."""
        for metric in range(len(self.design.metrics)):
            column = len(_COLUMNS) * metric + VERDICT
            self._keep_first(arms, column, np.full(len(arms), INCONCLUSIVE))

    def fdr_candidates(self) -> Positions:
        """List the experiments that may get a verdict through what other experiments show."""
        strengths = self.strengths.values
        return np.flatnonzero(((strengths >= 0) & (strengths < np.inf)).any(axis=1))

    def log_fdr_penalties(self, more: int = 0) -> Floats:
        """Return each view's log(K/k), which e-BH adds to what is needed, with `more` found.

        Of K experiments, e-BH takes the most k whose e-values all reach K/k times the usual.
        """
        penalties = []
        for strengths in self.strengths.values.T:
            count = max(int(np.count_nonzero(~np.isnan(strengths))), 1)
            strong = -np.sort(-strengths[strengths >= 0])
            ranks = np.arange(1, len(strong) + 1)
            taken = int(ranks[strong >= np.log(count / ranks)].max(initial=0))
            penalties.append(np.log(count / min(max(taken + more, 1), count)))
        return np.array(penalties)

    def _is_equivalent(self, looks: LookBatch, metric: int) -> Mask:
        if (margin := self.design.margin) is None:
            return np.zeros(len(looks.treated), bool)
        test = looks.tests[metric]
        weaker = np.minimum(test.log_evidence(-margin), test.log_evidence(margin))
        return (np.abs(test.lift) < margin) & (weaker >= looks.log_needed[metric])

    def _clear_guardrail(self, looks: LookBatch, metric: int) -> Mask:
        """Clear a guardrail where it is safe. Return whether it was clear by each look."""
        arms, test = looks.arm[looks.treated], looks.tests[metric]
        safe, sign = np.zeros(len(arms), bool), self.design.metrics[metric].sign
        if margin := self.design.guardrail_margin:
            is_shown = test.log_evidence(-sign * margin) >= looks.log_needed[metric]
            safe = (sign * test.lift > -margin) & is_shown
        return self._keep_first(arms, len(_COLUMNS) * metric + CLEARED, safe)[1]

    def _keep_lifts(self, looks: LookBatch, metric: int, reached: Positions) -> None:
        """Record the lift and its interval for some comparisons that have just had a verdict."""
        if len(reached):
            test, first = looks.tests[metric][reached], len(_COLUMNS) * metric + AT_LIFT
            lifts = np.column_stack([test.lift, *test.interval(looks.log_needed[metric][reached])])
            self.table.values[looks.arm[looks.treated[reached]], first : first + 3] = lifts

    def _keep_first(
        self, arms: Positions, column: int, *fields: NDArray[Any]
    ) -> tuple[Positions, Mask]:
        """Write fields from `column` on, at each arm's first look where the first is not 0.

        An arm that has a value there keeps it. Returns the comparisons that were written, and
        whether each comparison's arm had a value by that look.
        """
        before = self.table.values[arms, column] != 0
        due = np.flatnonzero((fields[0] != 0) & ~before)
        if not len(due):
            return due, before
        written, places = np.unique(arms[due], return_index=True)
        first = due[places]
        self.table.save(written)
        rows = np.column_stack([field[first] for field in fields])
        self.table.values[written, column : column + len(fields)] = rows
        near = np.minimum(np.searchsorted(written, arms), len(written) - 1)
        return first, before | ((written[near] == arms) & (np.arange(len(arms)) >= first[near]))

    def _update_strengths(
        self, looks: LookBatch, equivalent: list[Mask], waits: list[Mask], invalid: Mask
    ) -> None:
        """Set each experiment's e-value: its largest that can give a verdict, over their number."""
        arms, experiments = looks.arm[looks.treated], looks.experiment[looks.treated]
        self.strengths.save(experiments)
        strengths = self.strengths.values
        strengths[experiments] = -np.inf
        for i, metric in enumerate(self.design.metrics):
            verdicts = self.read(i, arms)[:, VERDICT]
            is_open, must_wait = verdicts == CONTINUE, waits[i] & (metric.role == "goal")
            strength = np.where(is_open, looks.log_evidence[i] - looks.log_needed[i], np.inf)
            barred = (is_open & (equivalent[i] | must_wait)) | invalid
            barred |= np.isin(verdicts, (EQUIVALENT, INCONCLUSIVE))
            barred |= metric.role == "secondary"
            np.maximum.at(
                strengths,
                (experiments, looks.view[looks.treated]),
                np.where(barred, -np.inf, strength),
            )
