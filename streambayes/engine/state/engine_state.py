"""What an engine has learned beside its keys, its clock and its summaries."""

from typing import NamedTuple

from streambayes.engine.state.changes import ChangePoints
from streambayes.engine.state.sample import EventSample
from streambayes.engine.validate.labels import Labels
from streambayes.io.counts import Counts


class EngineState(NamedTuple):
    """The counts, labels and change points of a pipeline, and what has become of its slots.

    It is immutable, so that a transaction takes it back by keeping the old one.
    """

    origins: frozenset[str]
    """Unique names of the engines whose events this one holds."""
    labels: Labels | None
    counts: Counts = Counts()
    changes: tuple[ChangePoints, ...] = ()
    """The change points that have been taken from the state table, and not yet handed over."""
    freed: int = 0
    """How many slots have been given up."""
    epoch: int = 0
    """Slots and key ids keep their meaning for as long as this stays the same."""
    slots_kept: int = 0
    """How many slots were live when that was last looked into."""
    sample: EventSample = EventSample()
    """Of this epoch's events, if the model's fit is checked. It is not stored."""
    rewrites: int = 0
    """How many drops and rewinds there have been since the engine was made. It is not stored."""

    @property
    def open_labels(self) -> Labels | None:
        """The labels, for a model that leaves them to the data."""
        return self.labels if self.labels and self.labels.is_open else None
