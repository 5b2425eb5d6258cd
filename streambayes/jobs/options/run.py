"""The options of `run`, which `serve` has too: those of each model, and those that all share.

A command reads its input once, and feeds it to any number of models.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streambayes.errors import UsageError
from streambayes.options import EngineOptions, Syntax, options_of, section
from streambayes.spelling import opt

_model, _result, _reading = section("The model"), section("The result"), section("Reading")


@dataclass(frozen=True, kw_only=True)
class ResultOptions:
    """What a model's snapshot holds and where it goes. A stored state can give these too."""

    out: str | None = _result(
        "PATH",
        "A .parquet, .arrow, .csv or .jsonl file.",
        shown_default="a table on a terminal, CSV in a pipe",
        is_output=True,
    )
    level: float | None = _result("P", "The credible interval's probability.", shown_default="0.95")
    interval: str | None = _result(
        "central|hpd", "Equal tails, or the shortest.", shown_default="central"
    )
    above: float | None = _result("X", "Add p_above: the probability that the parameter exceeds X.")
    parameter: Sequence[str] = _result(
        "A,B", "Give only these parameters.", Syntax.NAMES, default=()
    )
    sort: str | None = _result(
        "COLUMN",
        "Order the keys by an estimate, largest first, or by a key column, rising. "
        "Add :asc or :desc to choose.",
    )
    top: int | None = _result(
        "N", "Give only the first N keys, by --sort or else the largest mean."
    )
    plot: str | None = _result(
        "FILE", "Draw the intervals, or the forecasts, in a .png, .svg or .pdf.", is_output=True
    )
    forecasts: str | None = _result(
        "PATH", "Write a row for each key and step ahead, or with - print them.", is_output=True
    )
    ahead: str | None = _result(
        "D", "How far --forecasts and --plot look.", Syntax.DURATION, "as far as --forecast"
    )
    prior_out: str | None = _result("PATH", "Write the prior that pooling learns.", is_output=True)
    groups: str | None = _result(
        "PATH", "Write the estimates of the groups of --pool-by, at each depth.", is_output=True
    )
    changes: str | None = _result(
        "PATH", "Write a row for each change that changepoint finds.", is_output=True
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions(ResultOptions, EngineOptions):
    """The options that each model has for itself."""

    name: str | None = _model("NAME", "What requests, rules and a stored state know it by.")
    incremental: bool = _model(None, "A row's counts are all new, and not running totals.")
    old_windows: str | None = _result(
        "PATH", "Write the windows that fall out of --keep-windows.", is_output=True
    )
    scores: str | None = _result(
        "PATH", "Write each row's prediction, log score and tail probability.", is_output=True
    )
    alert: float | None = _result(
        "P", "Alert on about this share of ordinary rows, and give only their scores."
    )
    incidents: str | None = _result(
        "PATH", "Write a row for each stretch of alerts, with its start and end.", is_output=True
    )
    inputs: Mapping[str, str] | None = None
    """The columns of any further inputs that a user's model has. Only a Python call gives them."""

    @property
    def is_scored(self) -> bool:
        """Whether each event is predicted before it is learned."""
        return self.scores is not None or self.alert is not None

    @property
    def outputs(self) -> list[str | None]:
        """The path of each output, or None where it was not asked for."""
        options = options_of(type(self)).values()
        return [getattr(self, option.name) for option in options if option.is_output]


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """How files are read, by every command that reads events."""

    rejects: str | None = _reading(
        "PATH", "Set bad rows aside here, each with its reason, and go on."
    )
    format: str | None = _reading("NAME", "parquet, arrow, csv, tsv, jsonl, xlsx, nginx or logfmt.")
    pattern: str | None = _reading(
        "REGEX", "Read lines of text, with a column for each named group."
    )
    sheet: str | None = _reading("NAME", "The sheet of a workbook.")
    delimiter: str | None = _reading("C", "The character between cells, or tab.")
    decimal: str | None = _reading(".|,", "The decimal mark in text.")
    encoding: str | None = _reading("NAME", "That of text which is not UTF-8 or UTF-16.")
    skip: int | None = _reading("N", "The number of lines above the header.")
    missing_words: Sequence[str] = _reading(
        "A,B",
        "More spellings of a missing value, beside NA, null and so on.",
        Syntax.NAMES,
        default=(),
    )
    keep_totals: bool = _reading(None, "Read a CSV row as data though it sums up others.")


@dataclass(frozen=True, kw_only=True)
class SharedOptions(ReadingOptions):
    """The options that all models of a command share."""

    files: Sequence[str] | None = _reading(
        "FILE…",
        "Files, globs and folders, - for standard input, kafka://HOST:PORT/TOPIC, or "
        "postgresql://HOST/DATABASE.",
        positional=True,
    )
    sql: str | None = _reading("QUERY", "The SELECT whose rows are read from a database.")
    config: str | None = _reading(
        "FILE", "These options in TOML, for any number of models in one pass."
    )
    state: str | None = _reading(
        "DIR", "Checkpoint there, and resume from there, counting nothing twice."
    )
    keep_checkpoints: int | None = _reading(
        "N", "How many older checkpoints to keep, for `rewind`.", shown_default="100"
    )
    max_kept: int | None = _reading(
        "SIZE", "The disk that older checkpoints may take.", Syntax.SIZE, "10GiB"
    )
    follow: bool = _reading(None, "Go on reading as the files grow and rotate.")
    kafka: Mapping[str, str] | None = _reading(
        "NAME=VALUE",
        "A setting of the Kafka client, or schema.registry.url for Avro and Protobuf. Repeatable.",
        Syntax.PROPERTIES,
        repeatable=True,
    )
    verbose: bool = _model(None, "Say which kernel each model runs on, on standard error.")
    every: str | None = _result(
        "N|5s", "Give the keys that changed after so many rows, or so much time."
    )


def direct_printing(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return options' values such that printed alerts, forecasts or groups replace the snapshot."""
    if "-" in (values.get("forecasts"), values.get("groups")):
        values = {"out": os.devnull, **values}
    if "incidents" in values and "alert" not in values:
        raise UsageError(
            f"{opt.incidents} lists stretches of alerts. Give their rate: {opt.alert(0.001)}."
        )
    if "alert" not in values or "scores" in values or "incidents" in values:
        return dict(values)
    return {"scores": "-", "out": os.devnull, **values}


RUN_OPTIONS = options_of(ModelOptions, SharedOptions)
