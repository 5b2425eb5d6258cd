"""The options of the commands that work on stored states: `show`, `merge`, `repair`, `archive`."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass

from streambayes.cli.options.binding import reword, select
from streambayes.cli.options.experiments import ExperimentOptions
from streambayes.cli.options.run import ResultOptions
from streambayes.options import options_of, section

_option = section(None)


@dataclass(frozen=True, kw_only=True)
class StoredOptions(ExperimentOptions):
    """The options of all four commands. Each takes some of them."""

    folder: str = _option("DIR", "A folder of --state.", positional=True, default="")
    folders: Sequence[str] = _option("DIR…", "Folders of --state.", positional=True, default=())
    names: Sequence[str] = _option(
        "EXPERIMENT…", "Those to end, if the state has --experiment.", positional=True, default=()
    )
    state: str | None = _option("DIR", "Store the result there, instead of giving it.")
    number: str | None = _option("NAME|N", "Which of several models: its name, or its number.")


_ALL = options_of(StoredOptions)
# A state names its model, but a checkpoint never imports any of the user's code.
_OWN_CODE = {
    **reword(
        _ALL["model"], metavar="MODULE:NAME", help="Your own model, if the state was made with one."
    ),
    **reword(
        _ALL["segment"],
        section=_ALL["model"].section,
        metavar="MODULE:NAME",
        help="Your own model between changes, if it was made with one.",
        shown_default=None,
    ),
}
_SHOWING = _OWN_CODE | select(_ALL, "number", "pool", "pool_by") | options_of(ResultOptions)

REPAIR_OPTIONS = reword(_ALL["folder"], default=MISSING) | _OWN_CODE
SHOW_OPTIONS = REPAIR_OPTIONS | _SHOWING | select(_ALL, "learn_prior", "weights", "report")
MERGE_OPTIONS = reword(_ALL["folders"], default=MISSING) | select(_ALL, "state") | _SHOWING
DELETE_OPTIONS = reword(_ALL["folder"], default=MISSING) | reword(
    _ALL["folder"], name="name", default=MISSING, metavar="MODEL", help="Its name or number."
)
ARCHIVE_OPTIONS = {
    **REPAIR_OPTIONS,
    **select(_ALL, "names"),
    **reword(_ALL["number"], help="Which of several sets of experiments, by name or number."),
}
