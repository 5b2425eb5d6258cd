"""Every option of an experiment, declared once for `ab`, `serve` and TOML."""

from dataclasses import dataclass
from typing import Annotated

from streambayes.cli.declaring import panel
from streambayes.cli.options import OUT_DEFAULT, OUT_HELP, ModelOptions, Text
from streambayes.errors import UsageError

Texts = list[str] | None

SHARED = ("time", "timezone", "time_format", "max_ahead")
"""Those that mean to an experiment just what they mean to a model."""

_design, _row = panel("Experiments: the design"), panel("Experiments: what a row is")
_metric, _verdict = panel("Experiments: metrics"), panel("Experiments: the result")


@dataclass(frozen=True)
class OwnOptions:
    """Those that no model takes."""

    variant: Annotated[Text, _design("COL", "The column that says who got what.")] = None
    control: Annotated[Text, _design("NAME", "The variant to compare the others with.")] = None
    experiment: Annotated[Text, _design("COL", "The column that tells experiments apart.")] = None
    split: Annotated[
        Text,
        _design(
            "A=90,B=10",
            "The planned shares, or `any` for no test of them.",
            show_default="even",
        ),
    ] = None

    unit: Annotated[Text, _row("COL", "What was randomised, which may have many rows.")] = None
    row_per_unit: Annotated[bool, _row(None, "Each unit has one row.", "--row-per-unit")] = False
    missing: Annotated[Text, _row("zero|skip", "What a blank means in such a row.")] = None
    count: Annotated[Text, _row("EXPR", "A row holds the mean of this many units.")] = None
    variance: Annotated[Texts, _row("EXPR", "With --count: each metric's variance, in turn.")] = (
        None
    )
    cumulative: Annotated[
        bool, _row(None, "A summary includes the earlier ones.", "--cumulative")
    ] = False

    metric: Annotated[
        Texts,
        _metric(
            "EXPR",
            "What to compare: a column, COL:any, a ratio as clicks/views, or SQL. Repeatable.",
            "--metric",
            "--mean",
        ),
    ] = None
    guardrail: Annotated[
        Texts, _metric("EXPR", "A metric whose fall vetoes a win (rise, if lower is better).")
    ] = None
    lower_is_better: Annotated[Texts, _metric("METRIC", "A metric that should fall.")] = None
    covariate: Annotated[
        Texts, _metric("[METRIC=]EXPR", "A value from before the experiment, to reduce variance.")
    ] = None

    alpha: Annotated[
        float | None, _verdict("P", "The error rate of an experiment.", show_default="0.05")
    ] = None
    fdr: Annotated[
        bool, _verdict(None, "Hold the false discovery rate over all to --alpha instead.", "--fdr")
    ] = False
    margin: Annotated[float | None, _verdict("X", "A lift within ±X is equivalent, as 0.02.")] = (
        None
    )
    guardrail_margin: Annotated[
        float | None, _verdict("X", "A win waits until no guardrail can be worse by more than X.")
    ] = None
    lift_prior: Annotated[
        Text, _verdict("FILE|SD=X", "The lifts to expect: from --learn-prior, or mean=0,sd=0.05.")
    ] = None
    learn_prior: Annotated[
        Text, _verdict("FILE", "Write the spread of lifts among these experiments, as JSON.")
    ] = None
    weights: Annotated[
        bool,
        _verdict(None, "Add each variant's share of traffic by Thompson sampling.", "--weights"),
    ] = False
    report: Annotated[Text, _verdict("FILE.html", "Write one page, with charts.")] = None


@dataclass(frozen=True)
class Reworded:
    """Those that a model takes too, as `ab --help` explains them."""

    by: Annotated[Text, _design("A,B", "Columns of segments, each with its own result.")] = None
    where: Annotated[Text, _design("EXPR", "Use only the rows that pass this SQL filter.")] = None
    trials: Annotated[Text, _row("EXPR", "A row holds the conversions of this many units.")] = None
    incremental: Annotated[
        bool, _row(None, "A row's counts are all new, and not running totals.", "--incremental")
    ] = False
    level: Annotated[
        float | None, _verdict("P", "The probability from lower to upper.", show_default="0.95")
    ] = None
    out: Annotated[Text, _verdict("PATH", OUT_HELP, show_default=OUT_DEFAULT)] = None
    every: Annotated[
        Text, _verdict("N|1d", "The order is real: look after so many rows, or so much time.")
    ] = None


@dataclass(frozen=True)
class AbOptions(OwnOptions, ModelOptions):
    """One set of experiments in a pass or a server. It takes the place of a model."""

    def __post_init__(self) -> None:
        require_page(self.report)

    @property
    def asks_of_experiments(self) -> bool:
        return bool(self.report or self.learn_prior or self.weights)

    @property
    def outputs(self) -> tuple[Text, ...]:
        return (*super().outputs, self.report, self.learn_prior)


def require_page(report: Text) -> None:
    if report is not None and not report.lower().endswith((".html", ".htm")):
        raise UsageError(f"--report is {report}, but it takes a name ending in .html.")
