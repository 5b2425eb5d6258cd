"""The options of experiments, for `ab`, `serve` and TOML, and those of `plan`."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass
from typing import Any

from streambayes.jobs.options.binding import reword
from streambayes.jobs.options.run import RUN_OPTIONS, ModelOptions, SharedOptions
from streambayes.options import ClockOptions, Syntax, options_of, section

DESIGN, _ROW, _RESULT = (f"Experiments: {s}" for s in ("the design", "what a row is", "the result"))
_design, _row, _result = section(DESIGN), section(_ROW), section(_RESULT)
_metric, _plan = section("Experiments: metrics"), section(None)


@dataclass(frozen=True, kw_only=True)
class DesignOptions:
    """The options of experiments that no model takes."""

    variant: str | None = _design("COL", "The column that says who got what.")
    control: str | None = _design("NAME", "The variant to compare the others with.", Syntax.LABEL)
    experiment: Sequence[str] | None = _design(
        "COL", "The column that tells experiments apart.", Syntax.COLUMNS
    )
    split: str | Sequence[float] | Mapping[str, float] | None = _design(
        "A=90,B=10",
        "The planned shares, with more phases as '; A=50,B=50 from TIME'. Or `any`, if they may "
        "change freely.",
        Syntax.SHARES,
        "even",
    )
    exposures: Sequence[str] | None = _design(
        "FILE", "Who got what, and when. The other files then hold events. Repeatable."
    )
    within: str | None = _design(
        "D", "Events count for this long after a unit's first exposure.", Syntax.DURATION
    )
    before: str | None = _design(
        "D", "This span before the exposure gives each metric's covariate.", Syntax.DURATION
    )

    unit: str | None = _row("COL", "What was randomised, which may have many rows.")
    row_per_unit: bool = _row(None, "Each unit has one row.")
    missing: str | None = _row("zero|skip", "What a blank means in such a row.")
    count: str | None = _row("EXPR", "A row holds the mean of this many units.")
    variance: Sequence[str] | None = _row("EXPR", "With --count: each metric's variance, in turn.")
    cumulative: bool = _row(None, "A summary includes the earlier ones.")

    metric: Sequence[str] | None = _metric(
        "EXPR",
        "A goal: a column, COL:any, COL:mean, COL:p90, a ratio as clicks/views, or SQL. Name it "
        "with AS. Repeatable.",
        aliases=("--mean",),
    )
    secondary: Sequence[str] | None = _metric(
        "EXPR", "A metric that is only reported, and takes no power from the goals."
    )
    guardrail: Sequence[str] | None = _metric(
        "EXPR", "A metric whose fall vetoes a win (rise, if lower is better)."
    )
    lower_is_better: Sequence[str] | None = _metric("METRIC", "A metric that should fall.")
    covariate: Sequence[str] | None = _metric(
        "[METRIC=]EXPR",
        "A value from before the experiment, to reduce variance.",
        Syntax.BY_METRIC,
        repeatable=True,
    )
    cap: Sequence[str] | None = _metric(
        "METRIC=X",
        "The most that a unit counts for: a number, or a percentile as p99.9.",
        Syntax.BY_METRIC,
        repeatable=True,
    )

    alpha: float | None = _result("P", "The error rate of an experiment.", shown_default="0.05")
    fdr: bool = _result(None, "Hold the false discovery rate over all to --alpha instead.")
    max_units: int | None = _result("N", "End the test at N units, which makes it more powerful.")
    final: bool = _result(None, "The test is over: analyse it once, as a fixed-horizon test.")
    margin: float | None = _result("X", "A lift within ±X is equivalent, as 0.02.")
    guardrail_margin: float | None = _result(
        "X", "A win waits until no guardrail can be worse by more than X."
    )
    lift_prior: Mapping[str, Any] | None = _result(
        "FILE|SD=X",
        "The lifts to expect: from --learn-prior, or mean=0,sd=0.05.",
        Syntax.LIFT_PRIOR,
    )
    learn_prior: str | None = _result(
        "FILE", "Write the spread of lifts among these experiments, as JSON.", is_output=True
    )
    weights: bool = _result(None, "Add each variant's share of traffic by Thompson sampling.")
    report: str | None = _result(
        "FILE.html", "Write one page, with charts.", Syntax.PAGE, is_output=True
    )


@dataclass(frozen=True, kw_only=True)
class ExperimentOptions(DesignOptions, ModelOptions):
    """The options of one set of experiments, which takes the place of a model in a command."""


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The arguments of `sb.plan` that `ab` does not have in the same sense."""

    baseline: float = _plan(
        "X", "The control's conversion rate or, with --sd, its mean.", default=MISSING
    )
    lift: float = _plan("X", "The true lift, as a fraction: 0.05 is 5% more.", default=MISSING)
    sd: float | None = _plan("X", "A mean's standard deviation among units.")
    split: str | None = _plan("90,10", "The shares, the control's first.", shown_default="even")
    variants: int | None = _plan("N", "With the control.", shown_default="2")
    metrics: int | None = _plan("N", "With the guardrails.", shown_default="1")
    power: Sequence[float] | None = _plan(
        "P", "The chance of a verdict. Repeatable.", shown_default="0.5 to 0.95"
    )


AB_OPTIONS = {
    **options_of(DesignOptions, ClockOptions, SharedOptions),
    **reword(
        RUN_OPTIONS["by"], section=DESIGN, help="Columns of segments, each with its own result."
    ),
    **reword(RUN_OPTIONS["where"], section=DESIGN),
    **reword(RUN_OPTIONS["id"], section=_ROW),
    **reword(
        RUN_OPTIONS["trials"], section=_ROW, help="A row holds the conversions of this many units."
    ),
    **reword(RUN_OPTIONS["incremental"], section=_ROW),
    **reword(RUN_OPTIONS["level"], section=_RESULT, help="The probability from lower to upper."),
    **reword(RUN_OPTIONS["out"], section=_RESULT),
    **reword(
        RUN_OPTIONS["every"],
        section=_RESULT,
        metavar="N|1d",
        help="The order is real: look after so many rows, or so much time.",
    ),
}
del AB_OPTIONS["verbose"]  # An experiment has no kernel to tell of.
PLAN_OPTIONS = {
    **options_of(PlanOptions),
    **reword(AB_OPTIONS["alpha"], section=None),
    **reword(AB_OPTIONS["out"], section=None),
}
