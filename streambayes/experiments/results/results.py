"""`ExperimentResults`, a copy of some experiments for any thread to read or store."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.display import Description, Displayable, format_call
from streambayes.engine.time.clock import Clock
from streambayes.engine.validate.duplicates import SeenIds
from streambayes.errors import UsageError, unknown_name
from streambayes.experiments.decisions import validity
from streambayes.experiments.decisions.looks import LookBatch
from streambayes.experiments.design.design import Design
from streambayes.experiments.design.lift_prior import LiftPrior
from streambayes.experiments.results.decisions import name_units
from streambayes.experiments.results.reasons import explain_invalid
from streambayes.experiments.results.tables import build_history, build_snapshot
from streambayes.experiments.state import ExperimentState
from streambayes.experiments.totals import running_totals
from streambayes.experiments.totals.columns import CROSSED
from streambayes.io.arrays import Positions
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.counts import Counts
from streambayes.report.pages.document import DataSource
from streambayes.report.pages.experiments import (
    ExperimentReport,
    make_experiment_page,
    render_experiments,
)
from streambayes.report.pages.markup import HtmlNode
from streambayes.report.pages.section import Labels
from streambayes.spelling import opt


@dataclass(frozen=True, repr=False)
class ExperimentResults(Displayable):
    """The experiments as they stood at one moment.

    Unless they are live, no more rows are expected, so the results are those of a final look.
    """

    state: ExperimentState
    counts: Counts
    clock: Clock
    manifest: Mapping[str, Any] | None = None
    """That of a checkpoint, if the state holds its units and so can be stored."""
    seen_ids: SeenIds | None = None

    @property
    def design(self) -> Design:
        """The options of the experiments."""
        return self.state.design

    @property
    def crossed(self) -> int:
        """How many units were seen in two variants."""
        return int(self.state.tables["totals"].values[:, CROSSED].sum())

    def snapshot(self, *, shapes: bool = False) -> pa.Table:
        """Return a row for each group, metric and variant. `shapes` adds the `PLOT_COLUMNS`."""
        return build_snapshot(*self._last_look, self.clock, shapes=shapes)

    def interim_snapshot(self, experiments: Positions) -> pa.Table:
        """Return the rows of some experiments, while more rows are expected."""
        state = self.state if self.design.keeps_verdicts else self._look_on_copy(final=False)[0]
        return build_snapshot(state, state.current_look(experiments), self.clock, shapes=False)

    def history(self) -> pa.Table:
        """Return the lifts at earlier looks, and now."""
        return build_history(*self._last_look, self.clock)

    def learn_prior(self) -> dict[str, LiftPrior]:
        """Fit a prior on the lift of each metric, to the comparisons of the valid groups."""
        state, looks = self._last_look
        invalid = list(explain_invalid(state, looks))
        is_segment = looks.view[looks.treated] == len(self.design.breakdowns) - 1
        valid = np.flatnonzero(~np.isin(looks.treated, invalid) & is_segment)
        return {
            metric.name: LiftPrior.learned(metric.name, *test[valid].log_ratio())
            for metric, test in zip(self.design.metrics, looks.tests, strict=True)
        }

    def report(self, source: DataSource | None = None) -> str:
        """Return the page of `--report`, which says that the rows came from `source`."""
        report = self._gather_report(*self._last_look)
        return render_experiments(report, self.counts, source or DataSource())

    def section(self, group: int) -> list[HtmlNode]:
        """Return the page's part on the experiment that has this group. Empty if none has."""
        state = self.state if self.design.live else self._last_look[0]
        layout = state.arms.layout
        if not len(experiment := layout.experiment[1:][layout.group[1:] == group][:1]):
            return []
        looks = state.current_look(experiment, final=not self.design.live)
        return list(make_experiment_page(self._gather_report(state, looks)))

    def stored(self) -> StoredState:
        """Return the experiments as a part of a checkpoint."""
        assert self.manifest, "Only what `freeze` gives holds the units."
        ids = self.seen_ids.to_arrow() if self.seen_ids else {}
        return StoredState(self.manifest, self.state.to_arrow() | ids)

    def describe(self, title: str) -> Description:
        """Return what printing shows: the counts, the decisions and the first lifts."""
        from streambayes.report.objects.results import describe_decisions

        return describe_decisions(title, self.counts, self.snapshot(shapes=True))

    def _title(self) -> str:
        return format_call(type(self).__name__, self.design.arguments())

    def _describe(self, *, in_full: bool) -> Description:
        return self.describe(self._title())

    @cached_property
    def _last_look(self) -> tuple[ExperimentState, LookBatch]:
        if self.design.live:
            return self.state, self.state.current_look()
        state, looks = self._look_on_copy(final=True)
        as_one = np.zeros(len(looks), np.int64)
        if running_totals.seem_misdeclared(self.design, looks.totals, as_one).any():
            raise UsageError(running_totals.explain_misdeclaration(self.design))
        if len(looks):
            _check_variant_options(state, looks)
        return state, looks

    def _look_on_copy(self, *, final: bool) -> tuple[ExperimentState, LookBatch]:
        """Decide on a copy of the state, since what this look finds is not kept."""
        state = self.state.copy()
        state.decide(looks := state.current_look(final=final))
        return state, looks

    def _gather_report(self, state: ExperimentState, looks: LookBatch) -> ExperimentReport:
        design, notes = self.design, {}
        for metric in design.metrics:
            words = [metric.role, *["lower is better"] * (metric.sign < 0)]
            if covariate := metric.covariate:
                earlier = " before the exposure" * covariate.is_before
                words.append(f"adjusted for {covariate.column}{earlier}")
            notes[metric.name] = ", ".join(words)
        return ExperimentReport(
            build_snapshot(state, looks, self.clock, shapes=True),
            build_history(state, looks, self.clock),
            Labels(name_units(design), notes),
            design.arguments() | {"alpha": design.alpha, "level": design.level},
        )


def _check_variant_options(state: ExperimentState, looks: LookBatch) -> None:
    """Raise for a fault that every experiment has, since it more likely lies in the options."""
    design, names = state.design, list(state.arms.labels)
    if validity.has_unplanned_variant(looks).all():
        name = names[looks.label[~(looks.is_stray | looks.is_planned)].max()]
        raise UsageError(
            f"{design.variant} has the variant {name!r}, which is not among those of {opt.split} "
            f"({', '.join(design.planned)}). Add it, or leave it out with {opt.where}."
        )
    is_mismatch = design.planned and state.mismatches(looks).is_found.any()
    if validity.lacks_control(looks).all() and not is_mismatch:
        error = unknown_name("variant", design.control_label, names[1:])
        raise UsageError(f"No row has the control in {design.variant}. {error}")
