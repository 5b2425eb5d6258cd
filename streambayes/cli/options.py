"""Every option of `run` and `serve`, declared once for the command line and for TOML."""

from dataclasses import dataclass
from typing import Annotated

import typer

from streambayes.cli.declaring import panel


def model_names() -> list[str]:
    from streambayes.models.entry import descriptions

    return list(descriptions())


_model, _time = panel("The model"), panel("Time")
_result, _reading = panel("The result"), panel("Reading")

Text = str | None
OUT_HELP = "A .parquet, .arrow, .csv or .jsonl file."
OUT_DEFAULT = "a table on a terminal, CSV in a pipe"


@dataclass(frozen=True)
class ModelOptions:
    """Those that each model of a pass has for itself."""

    model: Annotated[
        Text,
        _model(
            "NAME",
            "One of `streambayes models`, or your own prior as module:attribute.",
            "--model",
            autocompletion=model_names,
        ),
    ] = None
    value: Annotated[
        Text, _model("EXPR", "What to estimate from: a column or a SQL expression.")
    ] = None
    by: Annotated[
        Text, _model("A,B", "Key columns or expressions. Each key gets its own posterior.")
    ] = None
    where: Annotated[Text, _model("EXPR", "Use only the rows that pass this SQL filter.")] = None
    prior: Annotated[Text, _model("A=2,B=20", "The prior, in its textbook parameters.")] = None
    pool: Annotated[
        bool | None,
        _model(
            None,
            "Learn the prior from all keys, so that each borrows strength from the rest.",
            "--pool/--no-pool",
            show_default=False,
        ),
    ] = None
    pool_by: Annotated[Text, _model("A,B", "Pool among the keys that agree in these columns.")] = (
        None
    )
    trials: Annotated[Text, _model("EXPR", "The number of tries in a row, for binomial.")] = None
    exposure: Annotated[Text, _model("EXPR", "The span that a row covers, for poisson.")] = None
    incremental: Annotated[
        bool, _model(None, "A row's counts are all new, and not running totals.", "--incremental")
    ] = False
    censored: Annotated[
        Text, _model("EXPR", "True where a wait had not yet ended, for exponential.")
    ] = None
    categories: Annotated[
        Text, _model("A,B,C", "The labels, for categorical.", show_default="those seen")
    ] = None
    noise_sd: Annotated[float | None, _model("S", "The sd of one value, if it is known.")] = None
    noise_cov: Annotated[
        Text, _model("MATRIX", "The covariance of one event, if it is known, row by row.")
    ] = None
    known: Annotated[Text, _model("SHAPE=2", "Parameters of the likelihood that are known.")] = None
    components: Annotated[int | None, _model("K", "The number of bells, for mixture.")] = None
    features: Annotated[Text, _model("A,B", "A regression's columns or expressions.")] = None
    levels: Annotated[
        list[str] | None,
        _model(
            "COL=A,B,C",
            "A text feature's levels, baseline first, or COL alone for those seen. Repeatable.",
        ),
    ] = None
    no_intercept: Annotated[
        bool, _model(None, "Leave out a regression's intercept.", "--no-intercept")
    ] = False
    max_keys: Annotated[
        int | None, _model("N", "Refuse more keys than this.", show_default="100,000,000")
    ] = None
    max_memory: Annotated[
        Text,
        _model("SIZE", "The memory for keys, as 8GiB.", show_default="3/4 of the machine's"),
    ] = None
    seed: Annotated[
        int | None, _model("N", "For a model that draws random numbers.", show_default="0")
    ] = None
    device: Annotated[Text, _model("cpu|gpu", "Where to compute.", show_default="cpu")] = None

    time: Annotated[Text, _time("EXPR", "When each event happened: a timestamp or a number.")] = (
        None
    )
    timezone: Annotated[
        Text, _time("ZONE", "That of times which name none, as Europe/Paris.", show_default="UTC")
    ] = None
    time_format: Annotated[
        Text,
        _time(
            "FORMAT",
            "As %d/%m/%Y; day-first or month-first; s, ms, us or ns since 1970; or number.",
        ),
    ] = None
    as_of: Annotated[
        Text, _time("TIME", "Give the posteriors at this time.", show_default="the latest event's")
    ] = None
    max_ahead: Annotated[
        Text, _time("D", "A time further in the future is a bad row.", show_default="1h")
    ] = None
    half_life: Annotated[
        Text, _time("D", "Halve an event's weight this often, as 90s, 10m or 7d.")
    ] = None
    window: Annotated[Text, _time("D", "Give a posterior for each window of this length.")] = None
    slide: Annotated[Text, _time("D", "Start a window this often, so that they overlap.")] = None
    lateness: Annotated[
        Text, _time("D", "On a pipe, give each window once the clock is this far past its end.")
    ] = None
    keep_windows: Annotated[
        int | None,
        _time("N", "Without --lateness, the windows that a live job keeps.", show_default="400"),
    ] = None
    expire: Annotated[Text, _time("D", "Forget a key that has been idle for longer.")] = None
    step: Annotated[
        Text, _time("D", "The span that a drift or a slope is per.", show_default="1d, or 1")
    ] = None
    drift_sd: Annotated[
        Text, _time("S", "How far a state wanders in a step.", show_default="learned")
    ] = None
    season: Annotated[Text, _time("D", "The period of a pattern, for level and trend.")] = None
    forecast: Annotated[Text, _time("D", "Add the value this far ahead, for level and trend.")] = (
        None
    )
    segment: Annotated[
        Text, _time("NAME", "The model between changes, for changepoint.", show_default="normal")
    ] = None

    out: Annotated[Text, _result("PATH", OUT_HELP, show_default=OUT_DEFAULT)] = None
    level: Annotated[
        float | None, _result("P", "The credible interval's probability.", show_default="0.95")
    ] = None
    interval: Annotated[
        Text, _result("central|hpd", "Equal tails, or the shortest.", show_default="central")
    ] = None
    above: Annotated[
        float | None, _result("X", "Add p_above: the probability that the parameter exceeds X.")
    ] = None
    parameter: Annotated[Text, _result("A,B", "Give only these parameters.")] = None
    sort: Annotated[
        Text,
        _result(
            "COLUMN",
            "Order the keys by an estimate, largest first, or by a key column, rising. "
            "Add :asc or :desc to choose.",
        ),
    ] = None
    top: Annotated[
        int | None, _result("N", "Give only the first N keys, by --sort or else the largest mean.")
    ] = None
    plot: Annotated[
        Text, _result("FILE", "Draw the intervals, by key or over time, in a .png, .svg or .pdf.")
    ] = None
    prior_out: Annotated[Text, _result("PATH", "Write the prior that pooling learns.")] = None
    changes: Annotated[
        Text, _result("PATH", "Write a row for each change that changepoint finds.")
    ] = None
    old_windows: Annotated[
        Text, _result("PATH", "Write the windows that fall out of --keep-windows.")
    ] = None
    scores: Annotated[
        Text, _result("PATH", "Write each row's prediction, log score and tail probability.")
    ] = None
    alert: Annotated[
        float | None, _result("P", "Keep only the scores with a tail probability up to P.")
    ] = None

    @property
    def outputs(self) -> tuple[Text, ...]:
        return self.out, self.plot, self.changes, self.prior_out, self.scores, self.old_windows


@dataclass(frozen=True)
class PassOptions:
    """Those that all models of a pass share."""

    files: Annotated[
        list[str] | None,
        typer.Argument(
            help="Files, globs and folders, - for standard input, or kafka://HOST:PORT/TOPIC.",
            metavar="FILE…",
        ),
    ] = None
    config: Annotated[
        Text, _reading("FILE", "These options in TOML, for any number of models in one pass.")
    ] = None
    state: Annotated[
        Text, _reading("DIR", "Checkpoint there, and resume from there, counting nothing twice.")
    ] = None
    follow: Annotated[
        bool, _reading(None, "Go on reading as the files grow and rotate.", "--follow")
    ] = False
    kafka: Annotated[
        list[str] | None, _reading("NAME=VALUE", "A setting of the Kafka client. Repeatable.")
    ] = None
    every: Annotated[
        Text, _result("N|5s", "Give the keys that changed after so many rows, or so much time.")
    ] = None
    rejects: Annotated[
        Text, _reading("PATH", "Set bad rows aside here, each with its reason, and go on.")
    ] = None
    format: Annotated[Text, _reading("NAME", "parquet, arrow, csv, tsv or jsonl.")] = None
    delimiter: Annotated[Text, _reading("C", "The character between cells, or tab.")] = None
    decimal: Annotated[Text, _reading(".|,", "The decimal mark in text.")] = None
    encoding: Annotated[Text, _reading("NAME", "That of text which is not UTF-8 or UTF-16.")] = None
    skip: Annotated[int | None, _reading("N", "The number of lines above the header.")] = None
    missing_words: Annotated[
        Text, _reading("A,B", "More spellings of a missing value, beside NA, null and so on.")
    ] = None
    keep_totals: Annotated[
        bool, _reading(None, "Read a CSV row as data though it sums up others.", "--keep-totals")
    ] = False
