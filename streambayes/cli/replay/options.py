"""The options of `replay`, beside those that it shares with `run`, `ab` and `send`."""

from dataclasses import dataclass
from typing import Annotated

from streambayes.cli.ab.options import OwnOptions
from streambayes.cli.declaring import panel
from streambayes.cli.options import ModelOptions, PassOptions, Text, model_names
from streambayes.cli.send_options import READING, SendOptions

Texts = list[str] | None

_choice, _result = panel("Candidates: each combination is one"), panel("The result")
_time, _design, _sending = panel("Time"), panel("Experiments: the design"), panel("Sending")


@dataclass(frozen=True)
class Choices:
    """Those of a model, as `replay` takes them: many times over."""

    model: Annotated[
        Texts, _choice("NAME", "A model. Repeatable.", "--model", autocompletion=model_names)
    ] = None
    prior: Annotated[Texts, _choice("A=2,B=20", "A prior, or none. Repeatable.")] = None
    by: Annotated[Texts, _choice("A,B", "Key columns, or none. Repeatable.")] = None
    features: Annotated[Texts, _choice("A,B", "A regression's inputs. Repeatable.")] = None
    known: Annotated[Texts, _choice("SHAPE=2", "Known parameters. Repeatable.")] = None
    half_life: Annotated[Texts, _choice("D,D", "Half-lives, as 1h,1d,7d,none.")] = None
    window: Annotated[Texts, _choice("D,D", "Lengths of a window that starts afresh.")] = None
    expire: Annotated[Texts, _choice("D,D", "How long an idle key is remembered.")] = None
    noise_sd: Annotated[Texts, _choice("S,S", "Known sds of one value.")] = None
    drift_sd: Annotated[
        Texts, _choice("S,S", "How far a state wanders in a step.", show_default="learned")
    ] = None
    step: Annotated[
        Texts, _choice("D,D", "The span that a drift or a slope is per.", show_default="1d, or 1")
    ] = None
    season: Annotated[Texts, _choice("D,D", "Periods of a pattern.")] = None
    segment: Annotated[
        Texts, _choice("NAME,NAME", "Models between changes.", show_default="normal")
    ] = None
    components: Annotated[Texts, _choice("K,K", "Numbers of bells, for mixture.")] = None


@dataclass(frozen=True)
class ReplayOptions:
    delay: Annotated[Text, _time("D", "Hold each outcome back for a time, or so many events.")] = (
        None
    )
    level: Annotated[
        float | None, _result("P", "The predictive interval's probability.", show_default="0.95")
    ] = None
    by_key: Annotated[Text, _result("PATH", "Write a row for each key and candidate.")] = None
    winner: Annotated[Text, _result("FILE.toml", "Write the best, for run and serve.")] = None
    report: Annotated[Text, _result("FILE.html", "Write one page, with charts.")] = None
    log_score_only: Annotated[
        bool, _result(None, "Leave out intervals, which take most of the time.", "--log-score-only")
    ] = False
    thompson: Annotated[
        bool,
        _design(
            None,
            "Evaluate Thompson sampling over --variant, with --metric as the reward.",
            "--thompson",
        ),
    ] = False
    every: Annotated[Text, _design("N|1d", "Look, or update the policy, this often.")] = None
    to: Annotated[Text, _sending("URL", "Play the log into this server, and time it.")] = None
    speed: Annotated[
        Text,
        _sending("X|max", "Times the log's own pace.", show_default="1, or without --time max"),
    ] = None


REFUSED = ("slide", "pool", "pool_by")
OF_RUN = [
    name
    for name in ModelOptions.__annotations__
    if name not in ("lateness", "forecast", "interval", "above", "parameter", "sort", "top")
    and name not in ("plot", "changes", "prior_out", "incremental", *REFUSED)
    and name not in ("keep_windows", "old_windows")
]
OF_AB = [name for name in OwnOptions.__annotations__ if name not in ("learn_prior", "weights")]
OF_AB += ["incremental"]
OF_SEND = ("patience", "token_file", "tls_ca", "tls_cert", "tls_key")
OF_PASS = ("files", "config", "kafka", *READING)
ALL = [*OF_RUN, *OF_AB, *OF_SEND, *OF_PASS, *ReplayOptions.__annotations__]
# `Choices` comes first for its place in the help, and again to take the place of a model's options.
DECLARATIONS = (Choices, ModelOptions, OwnOptions, PassOptions, SendOptions, Choices, ReplayOptions)
