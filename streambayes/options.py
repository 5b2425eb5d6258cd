"""The options of a model, declared once for Python, the command line, TOML and replay.

An option is a dataclass field. Its name is the keyword in Python, the key in TOML and, with
hyphens, the flag. Its `Option` says how the command line shows it and reads it. The options that
only commands have are declared in the same way, in `jobs/options/`.

To give a model a new option, add a field to the model's class, and one of the same name to
`ModelSettings`. Nothing else lists them.

This module imports nothing slow, so that `--help` does not wait for JAX.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from streambayes.errors import flag

DEFAULT_MODEL = "mean"


class Syntax(Enum):
    """How an option's value is written. `jobs/options/values.py` has the parser of each."""

    PLAIN = auto()
    """As the field's type says: a switch, a number, a text, or a repeatable option."""
    MODEL = auto()
    """A name in the catalogue, or the user's own prior as `module:attribute`."""
    LABEL = auto()
    """One value of a column. In TOML, `true` and `false` are labels too."""
    DURATION = auto()
    """A span of event time: `90s` for timestamps, and otherwise a plain number."""
    DURATIONS = auto()
    """Such spans between commas or pluses: `1d,7d`. In a replay, commas separate alternatives."""
    SECONDS = auto()
    """A span of wall-clock time, which needs a unit: `30s`."""
    SIZE = auto()
    """A number of bytes: `64MiB`."""
    ARRAY = auto()
    """A number, or nested lists of numbers: `[[1,0],[0,1]]`."""
    NUMBERS = auto()
    """Numbers between commas: `0.5,0.99`."""
    NAMES = auto()
    """Names between commas: `EWR,JFK`."""
    COLUMNS = auto()
    """Columns or SQL expressions between commas: `origin,lower(dest)`."""
    EXPRESSIONS = auto()
    """One expression or several. The engine splits them, if the model takes a vector."""
    ASSIGNMENTS = auto()
    """Numbers by name: `a=2,b=20`."""
    LEVELS = auto()
    """Names by column, repeatable: `origin=EWR,JFK`."""
    PROPERTIES = auto()
    """Text by name, repeatable: `security.protocol=SSL`."""
    SHARES = auto()
    """The shares of an experiment's variants: `old=90,new=10`, or `any`."""
    BY_METRIC = auto()
    """Text by metric, repeatable: `revenue=p99.9`."""
    LIFT_PRIOR = auto()
    """Assignments, or the name of a JSON file."""
    PAGE = auto()
    """The name of an HTML file."""


@dataclass(frozen=True)
class Option:
    """How an option is shown and read."""

    section: str | None
    """Its heading in `--help`."""
    metavar: str | None
    """What stands for its value in `--help`. A switch has none."""
    help: str
    syntax: Syntax = Syntax.PLAIN
    shown_default: str | None = None
    """What applies if it is not given, in the words of `--help`."""
    grid: bool = False
    """Whether a replay takes several values of it, and makes a candidate of each."""
    is_output: bool = False
    """Whether it names a file to write, which must not be an input or another output."""
    repeatable: bool = False
    """Whether it may be given many times, to be parsed together. A plain list always may."""
    aliases: tuple[str, ...] = ()
    positional: bool = False

    # `options_of` fills in these from the field.
    name: str = ""
    type: Any = None
    default: Any = None

    @property
    def key(self) -> str:
        """Its name on the command line and in TOML: `no_NAME` for a switch that starts on."""
        return f"no_{self.name}" if self.default is True else self.name

    def from_key(self, value: Any) -> Any:
        """Return the field's value, given the value of its `key`."""
        return not value if self.default is True else value

    @property
    def flag(self) -> str:
        return flag(self.key)

    @property
    def flags(self) -> tuple[str, ...]:
        """Every spelling. A switch that may also be left unsaid has its negation after a slash."""
        negation = f"/--no-{self.flag[2:]}" if self.type == bool | None else ""
        return self.flag + negation, *self.aliases

    @property
    def is_list(self) -> bool:
        """Whether one value is a list of numbers, names or columns."""
        return self.syntax in (Syntax.NUMBERS, Syntax.NAMES, Syntax.COLUMNS, Syntax.EXPRESSIONS)

    @property
    def is_continuous(self) -> bool:
        """Whether its value is a real number, or an array of them."""
        return self.syntax is Syntax.ARRAY or self.type in (float, float | None)


def section(title: str | None, *, grid: bool = False) -> Callable[..., Any]:
    """Return a function that declares fields as options under one heading of `--help`.

    The function takes the fields of `Option` from `metavar` on, and a `default`. That is False for
    a switch and otherwise None, unless it is given. A required option has `dataclasses.MISSING`.
    `grid` applies to all of the section's options but its switches, unless one says otherwise.
    """

    def declare(metavar: str | None, *args: Any, **more: Any) -> Any:
        is_switch = metavar is None
        default = more.pop("default", False if is_switch else None)
        more.setdefault("grid", grid and not is_switch)
        option = Option(title, metavar, *args, **more)
        return dataclasses.field(default=default, metadata={"option": option})

    return declare


def options_of(*groups: type) -> dict[str, Option]:
    """Return the options of some dataclasses by name. Of two with one name, the later counts."""
    return {
        field.name: dataclasses.replace(
            field.metadata["option"], name=field.name, type=field.type, default=field.default
        )
        for group in groups
        for field in dataclasses.fields(group)
        if "option" in field.metadata
    }


_setting = section("The model's settings", grid=True)
_model, _time = section("The model"), section("Time")


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """Options that go to the field of the same name in a named model's class.

    A model that has no such field refuses the option. Its other fields are its `prior`, so a new
    setting must not take the name of any model's prior parameter. The default belongs in the
    model's class, and `shown_default` repeats it for `--help`.
    """

    categories: Sequence[str] | None = _setting(
        "A,B,C", "The labels, for categorical.", Syntax.NAMES, "those seen", grid=False
    )
    quantiles: Sequence[float] | None = _setting(
        "P,P", "Which to give, for quantiles.", Syntax.NUMBERS, "0.5,0.9,0.99", grid=False
    )
    noise_sd: float | None = _setting("S", "The sd of one value, if it is known.")
    noise_cov: Sequence[Sequence[float]] | None = _setting(
        "MATRIX",
        "The covariance of one event, if it is known, row by row.",
        Syntax.ARRAY,
        grid=False,
    )
    known: Mapping[str, float] | None = _setting(
        "SHAPE=2", "Parameters of the likelihood that are known.", Syntax.ASSIGNMENTS
    )
    """Each goes to a field of its own, such as `known_shape`."""
    components: int | None = _setting("K", "The number of bells, for mixture.")
    intercept: bool = _setting(None, "Leave out a regression's intercept.", default=True)
    step: str | None = _setting(
        "D",
        "The span that a rate, drift or slope is per. An autoregression learns its own.",
        Syntax.DURATION,
        "1d, or 1",
    )
    drift_sd: float | Sequence[float] | None = _setting(
        "S", "How far a state wanders in a step.", Syntax.ARRAY, "learned"
    )
    season: str | Sequence[str] | None = _setting(
        "D", "The period of a pattern, as 1d or 1y, or several: 1d+7d.", Syntax.DURATIONS
    )
    forecast: str | None = _setting(
        "D", "How far ahead to forecast, for a model that can.", Syntax.DURATION, grid=False
    )
    segment: str | None = _setting(
        "NAME", "The model between changes, for changepoint.", Syntax.MODEL, "normal"
    )


@dataclass(frozen=True, kw_only=True)
class ClockOptions:
    """How event times are read. They mean the same to a model and to an experiment."""

    time: str | None = _time("EXPR", "When each event happened: a timestamp or a number.")
    timezone: str | None = _time(
        "ZONE", "For seasons, and times that name none, as Europe/Paris.", shown_default="UTC"
    )
    time_format: str | None = _time(
        "FORMAT", "As %d/%m/%Y; day-first or month-first; s, ms, us or ns since 1970; or number."
    )
    max_ahead: str | None = _time(
        "D", "A time further in the future is a bad row.", Syntax.DURATION, "1h"
    )


@dataclass(frozen=True, kw_only=True)
class RetentionOptions:
    """Which events count at a given time: forgetting, windows and expiry."""

    as_of: str | None = _time(
        "TIME", "Give the posteriors at this time.", shown_default="the latest event's"
    )
    half_life: str | None = _time(
        "D", "Halve an event's weight this often, as 90s, 10m or 7d.", Syntax.DURATION, grid=True
    )
    window: str | None = _time(
        "D", "Give a posterior for each window of this length.", Syntax.DURATION, grid=True
    )
    slide: str | None = _time(
        "D", "Start a window this often, so that they overlap.", Syntax.DURATION
    )
    lateness: str | None = _time(
        "D",
        "On a pipe, give each window once the clock is this far past its end.",
        Syntax.DURATION,
    )
    keep_windows: int | None = _time(
        "N", "Without --lateness, the windows that a live job keeps.", shown_default="400"
    )
    expire: str | None = _time(
        "D", "Forget a key that has been idle for longer.", Syntax.DURATION, grid=True
    )


@dataclass(frozen=True, kw_only=True)
class CoreOptions:
    """Which model runs, on which columns and rows, and within which limits."""

    model: str | None = _model(
        "NAME",
        "One of `streambayes models`, or your own prior or NumPyro model as module:attribute.",
        Syntax.MODEL,
        shown_default=DEFAULT_MODEL,
        grid=True,
    )
    value: str | Sequence[str] | None = _model(
        "EXPR", "What to estimate from: a column or a SQL expression.", Syntax.EXPRESSIONS
    )
    by: Sequence[str] = _model(
        "A,B",
        "Key columns or expressions. Each key gets its own posterior.",
        Syntax.COLUMNS,
        default=(),
        grid=True,
    )
    where: str | None = _model("EXPR", "Use only the rows that pass this SQL filter.")
    id: str | None = _model("COL", "A row whose id was seen before counts as a duplicate.")
    cluster: str | None = _model(
        "EXPR", "Rows that share this, such as a user or a day, are not independent.", grid=True
    )
    prior: Mapping[str, Any] | None = _model(
        "A=2,B=20", "The prior, in its textbook parameters.", Syntax.ASSIGNMENTS, grid=True
    )
    pool: bool | None = _model(
        None,
        "Learn the prior from all keys, so that each borrows strength from the rest.",
        default=None,
    )
    pool_by: Sequence[str] | None = _model(
        "A,B", "Pool within nested groups, the widest first: country,region.", Syntax.COLUMNS
    )
    trials: str | None = _model("EXPR", "The number of tries in a row, for binomial.")
    exposure: str | None = _model("EXPR", "The span that a row covers, for poisson.")
    censored: str | None = _model(
        "EXPR", "True where a wait had not yet ended, for exponential, weibull and rayleigh."
    )
    features: str | Sequence[str] | None = _model(
        "A,B", "A regression's columns or expressions.", Syntax.EXPRESSIONS, grid=True
    )
    levels: Mapping[str, Sequence[str]] | None = _model(
        "COL=A,B,C",
        "A text feature's levels, baseline first, or COL alone for those seen. Repeatable.",
        Syntax.LEVELS,
        repeatable=True,
    )
    max_keys: int | None = _model("N", "Refuse more keys than this.", shown_default="100,000,000")
    max_memory: int | None = _model(
        "SIZE", "The memory for keys, as 8GiB.", Syntax.SIZE, "3/4 of the machine's"
    )
    seed: int | None = _model("N", "For a model that draws random numbers.", shown_default="0")
    device: str | None = _model("cpu|gpu", "Where to compute.", shown_default="cpu")


@dataclass(frozen=True, kw_only=True)
class EngineOptions(RetentionOptions, ClockOptions, ModelSettings, CoreOptions):
    """Every option that is an argument of `Engine`."""


ENGINE_OPTIONS = options_of(EngineOptions)
SETTINGS = options_of(ModelSettings)
DURATION_SETTINGS = tuple(
    name for name, each in SETTINGS.items() if each.syntax in (Syntax.DURATION, Syntax.DURATIONS)
)
"""The settings that a model gets as a number, in the unit of the engine's clock."""


def model_fields(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings among an engine's arguments, named as the fields of a model's class.

    >>> model_fields({"value": "x", "noise_sd": 2, "known": {"Mean": 0}, "intercept": True})
    {'known_mean': 0, 'noise_sd': 2}
    """
    given = {
        name: value
        for name, value in arguments.items()
        if name in SETTINGS and value is not None and value is not SETTINGS[name].default
    }
    known = given.pop("known", {})
    return {f"known_{name.casefold()}": value for name, value in known.items()} | given
