"""The options of `predict`."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass

from streambayes.jobs.options.binding import reword, select
from streambayes.jobs.options.run import ModelOptions, ReadingOptions
from streambayes.jobs.options.stored import SHOW_OPTIONS
from streambayes.options import options_of, section

_option = section(None)


@dataclass(frozen=True, kw_only=True)
class PredictOptions(ModelOptions, ReadingOptions):
    """The options of `predict`, which takes only some of those of a model."""

    folder: str = _option("DIR", "A folder of --state.", positional=True, default=MISSING)
    files: Sequence[str] | None = _option(
        "FILE…",
        "Rows with the keys and the model's inputs: files, globs, folders, or - for a pipe.",
        positional=True,
    )
    number: str | None = _option("N|NAME", "Which of several models, by its number or its name.")


_ALL = options_of(PredictOptions)
PREDICT_OPTIONS = {
    **select(_ALL, "folder", "files", "number"),
    **select(SHOW_OPTIONS, "model", "segment"),
    **select(_ALL, "out"),
    **reword(_ALL["level"], help="The probability of each prediction interval."),
    **select(_ALL, "interval"),
    **reword(_ALL["above"], help="Add p_above: the probability that the new value exceeds X."),
    **select(_ALL, *(name for name in options_of(ReadingOptions) if name != "rejects")),
}
