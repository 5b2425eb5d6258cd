"""The options of the commands that work on stored states, such as `show` and `rewind`."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass

from streambayes.jobs.options.binding import reword, select
from streambayes.jobs.options.experiments import ExperimentOptions
from streambayes.jobs.options.run import ResultOptions
from streambayes.options import options_of, section

_option = section(None)


@dataclass(frozen=True, kw_only=True)
class StoredOptions(ExperimentOptions):
    """The options of all these commands. Each takes some of them."""

    folder: str = _option("DIR", "A folder of --state.", positional=True, default="")
    folders: Sequence[str] = _option("DIR…", "Folders of --state.", positional=True, default=())
    names: Sequence[str] = _option(
        "EXPERIMENT…", "Those to end, if the state has --experiment.", positional=True, default=()
    )
    state: str | None = _option("DIR", "Store the result there, instead of giving it.")
    number: str | None = _option("NAME|N", "Which of several models: its name, or its number.")
    at: str | None = _option("TIME", "Give an older checkpoint: the last at or before this time.")
    target: str = _option("NEW", "The folder to make.", positional=True, default="")
    keys: Sequence[str] = _option(
        "COLUMN=VALUE…",
        "The keys to drop. Name a column again for more of its values.",
        positional=True,
        default=(),
    )
    only: str | None = _option(
        "NAME", "One model, by name or number.", shown_default="all that have those columns"
    )
    to: str | None = _option(
        "TIME", "When the bad rows began to arrive: 2024-03-08T14:00Z, or 90m for so long ago."
    )
    until: str | None = _option(
        "TIME", "When they ended. Later rows are read again.", shown_default="all are skipped"
    )
    reread: bool = _option(None, "Skip nothing, and read all later rows again.")
    undo: bool = _option(None, "Take back the last rewind.")


_ALL = options_of(StoredOptions)
# A state names its model, but a checkpoint never imports any of the user's code.
_OWN_CODE = {
    **reword(
        _ALL["model"],
        metavar="MODULE:NAME",
        help="Your own model, if the state was made with one.",
        shown_default=None,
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

_FOLDER = reword(_ALL["folder"], default=MISSING)

REPAIR_OPTIONS = _FOLDER | _OWN_CODE
SHOW_OPTIONS = REPAIR_OPTIONS | _SHOWING | select(_ALL, "at", "learn_prior", "weights", "report")
MERGE_OPTIONS = reword(_ALL["folders"], default=MISSING) | select(_ALL, "state") | _SHOWING
DELETE_OPTIONS = reword(_ALL["folder"], default=MISSING) | reword(
    _ALL["folder"], name="name", default=MISSING, metavar="MODEL", help="Its name or number."
)
ARCHIVE_OPTIONS = {
    **REPAIR_OPTIONS,
    **select(_ALL, "names"),
    **reword(_ALL["number"], help="Which of several sets of experiments, by name or number."),
}
DROP_OPTIONS = REPAIR_OPTIONS | reword(_ALL["keys"], default=MISSING) | select(_ALL, "only")
REWIND_OPTIONS = REPAIR_OPTIONS | select(_ALL, "to", "until", "reread", "undo")
CHECKPOINTS_OPTIONS = _FOLDER
BACKUP_OPTIONS = _FOLDER | reword(_ALL["target"], default=MISSING)
