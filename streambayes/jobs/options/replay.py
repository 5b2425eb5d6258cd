"""The options of `replay`. It has those of `run`, `ab` and `send`, and takes many values of some.

The options that are declared with `grid=True` span the grid of candidates. The value of each is a
list of alternatives.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from streambayes.errors import UsageError
from streambayes.io.columns.names import split_list
from streambayes.jobs.options.binding import reword, select
from streambayes.jobs.options.config import (
    SHARED_OPTIONS,
    TOP_OPTIONS,
    ConfigFile,
    check_table,
    check_value,
    naming_file,
)
from streambayes.jobs.options.experiments import AB_OPTIONS, DESIGN, DesignOptions
from streambayes.jobs.options.network import ClientOptions, ServerOptions
from streambayes.jobs.options.run import RUN_OPTIONS, ModelOptions, ReadingOptions
from streambayes.jobs.options.values import Values, command_line_type, parse_array, parse_value
from streambayes.options import ENGINE_OPTIONS, Option, Syntax, options_of, section
from streambayes.spelling import opt

_time, _result = section("Time"), section("The result")
_design, _sending = section(DESIGN), section("Sending")


@dataclass(frozen=True, kw_only=True)
class ReplayOptions:
    """The options that only `replay` has."""

    delay: str | None = _time(
        "D", "Hold each outcome back for a time, or so many events.", Syntax.DURATION
    )
    by_key: str | None = _result("PATH", "Write a row for each key and candidate.", is_output=True)
    winner: str | None = _result("FILE.toml", "Write the best, for run and serve.", is_output=True)
    log_score_only: bool = _result(None, "Leave out intervals, which take most of the time.")
    thompson: bool = _design(
        None, "Evaluate Thompson sampling over --variant, with --metric as the reward."
    )
    to: str | None = _sending("URL", "Play the log into this server, and time it.")
    speed: str | None = _sending(
        "X|max", "Times the log's own pace.", shown_default="1, or without --time max"
    )


def _has_own_commas(option: Option) -> bool:
    return option.is_list or option.syntax is Syntax.ASSIGNMENTS


def _as_grid_option(option: Option) -> Option:
    """Return an option as one that takes alternatives."""
    return replace(
        option,
        section="Candidates: repeat an option for more, with none for without",
        metavar=option.metavar if _has_own_commas(option) else f"{option.metavar},{option.metavar}",
        repeatable=True,
    )


CANDIDATE_OPTIONS = {
    name: option
    for name, option in ENGINE_OPTIONS.items()
    # A replay scores a whole log, and all its candidates at one horizon.
    if name not in ("lateness", "keep_windows", "forecast")
}
EXPERIMENT_OPTIONS = {
    name: option
    for name, option in options_of(DesignOptions).items()
    if name not in ("learn_prior", "weights", "report", "exposures", "final")
} | select(AB_OPTIONS, "incremental")
INPUT_OPTIONS = select(RUN_OPTIONS, "files", "sql", "config", "kafka", "verbose") | options_of(
    ReadingOptions
)
REPLAY_OPTIONS = {
    **{name: _as_grid_option(option) for name, option in CANDIDATE_OPTIONS.items() if option.grid},
    **{name: option for name, option in CANDIDATE_OPTIONS.items() if not option.grid},
    **select(RUN_OPTIONS, "out", "scores", "alert", "incidents"),
    **reword(
        ENGINE_OPTIONS["forecast"],
        section="Time",
        help="Predict each event from what was known this long before, beside a naive baseline.",
    ),
    **reword(RUN_OPTIONS["level"], help="The predictive interval's probability."),
    **reword(AB_OPTIONS["report"], section="The result"),
    **EXPERIMENT_OPTIONS,
    **reword(
        AB_OPTIONS["every"],
        section=DESIGN,
        help="Look, or update the policy or the rules, this often.",
    ),
    **INPUT_OPTIONS,
    **options_of(ClientOptions, ReplayOptions),
}
NOT_REPLAYED = ("slide", "pool", "pool_by")
"""The options that a replay refuses with a reason."""

_IGNORED = ("state", "follow", *options_of(ServerOptions))
"""A file that is written for `serve` too may have these."""
_OWN = options_of(ReplayOptions)
_IN_FILES = TOP_OPTIONS | _OWN


def asks_for_rules(given: Values, file: ConfigFile) -> bool:
    """Tell whether to replay a file's rules: it has some, and no option asks for another replay."""
    others = {*_OWN, "forecast", "scores", "incidents", "report", "variant"}
    return bool(file.rules) and not others & _drop_switches_left_off(given).keys()


def as_run_options(given: Values) -> Values:
    """Return the command line's options as `run` would have them, each with one value."""
    values = dict(given)
    for name, option in CANDIDATE_OPTIONS.items():
        if name in given and option.grid and (kind := command_line_type(option)) != list[str]:
            is_one_list = option.syntax is Syntax.DURATIONS and len(given[name]) == 1
            if not is_one_list and len(_parse_alternatives(option, given[name])) > 1:
                raise UsageError(
                    f"{opt[option.name]} has several values, but a replay of rules takes one. To "
                    "rank them, use a file without [[alerts]]."
                )
            values[name] = check_value(opt[option.name], option, _as_toml(given[name][0], kind))
    return values


def _as_toml(text: str, kind: type) -> Any:
    """Return a number as a number if it is one of that kind. `check_value` refuses any other."""
    with suppress(ValueError):
        return kind(text)
    return text


def resolve_replay_options(given: Values, file: ConfigFile) -> tuple[Values, list[Values]]:
    """Return the values that hold for all candidates, and those of each table of `[[models]]`.

    The command line's options come before both. The values are not yet parsed.
    """
    top, tables = _check_options(file)
    shared = _drop_switches_left_off(top) | _drop_switches_left_off(given)
    return shared, [{n: v for n, v in table.items() if n not in given} for table in tables]


def parse_candidate_options(values: Values) -> Values:
    """Return those of the values that make candidates, as `Replay` takes them.

    >>> parse_candidate_options({"half_life": ["1h,1d", "none"], "by": ["a,b", "none"], "top": 1})
    {'half_life': ['1h', '1d', None], 'by': [['a', 'b'], []]}
    """
    parsed = {}
    for name, value in values.items():
        if option := CANDIDATE_OPTIONS.get(name):
            parsed[name] = (_parse_alternatives if option.grid else parse_value)(option, value)
    return parsed


def _parse_alternatives(option: Option, entries: list[Any]) -> list[Any]:
    return [
        _parse_alternative(option, each)
        for entry in entries
        for each in (
            split_list(entry) if isinstance(entry, str) and not _has_own_commas(option) else [entry]
        )
    ]


def _parse_alternative(option: Option, given: Any) -> Any:
    """Parse one value of a grid. It is text even where `run` takes a number."""
    if given is None or (isinstance(given, str) and given.strip().lower() == "none"):
        return [] if option.is_list else None
    if option.is_continuous:
        return parse_array(opt[option.name], given)
    if option.type in (int, int | None) and isinstance(given, str):
        if not given.isdecimal():
            raise UsageError(
                f"{opt[option.name]} has {given!r}, but it takes whole numbers, as 2,3."
            )
        return int(given)
    value = parse_value(option, given)
    return split_list(value) if option.is_list and isinstance(value, str) else value


def _drop_switches_left_off(values: Values) -> Values:
    """A switch that is off, as `pool = false` is, suits every kind of replay."""
    options = _IN_FILES | REPLAY_OPTIONS
    return {name: v for name, v in values.items() if v is not options[name].from_key(False)}


def _check_options(file: ConfigFile) -> tuple[Values, list[Values]]:
    top, tables = dict(file.top), file.tables
    with naming_file(file.path):
        if experiments := tables["experiments"]:
            if tables["models"] or len(experiments) > 1:
                raise UsageError("A replay takes [[models]], or one table of [[experiments]].")
            top |= experiments[0]
        shared = check_table(top, _IN_FILES, check=_check_grid_value)
        above = SHARED_OPTIONS | _OWN | select(AB_OPTIONS, "report")
        models = [
            ({"name": str(table.pop("name"))} if "name" in table else {})
            | check_table(table, options_of(ModelOptions), above, _check_grid_value)
            for table in tables["models"]
        ]
    return {name: value for name, value in shared.items() if name not in _IGNORED}, models


def _check_grid_value(key: str, option: Option, value: Any) -> Any:
    """Check a TOML value, and for an option of the grid return the list of its alternatives."""
    if not option.grid:
        return check_value(key, option, value)
    has_alternatives = isinstance(value, list)
    # A list that `run` takes as one value is one here too.
    if has_alternatives and (option.is_list or option.syntax is Syntax.ARRAY):
        whole = list if option.is_list else list | str
        has_alternatives = any(isinstance(each, whole) for each in value)
    return [
        each if isinstance(each, str) else check_value(key, option, each)
        for each in (value if has_alternatives else [value])
    ]
