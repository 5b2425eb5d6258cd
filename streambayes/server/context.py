"""What every listener is given, and what it must do in return."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from streambayes.io.chunks import Chunk
from streambayes.io.options import ReadOptions
from streambayes.io.wanted import unseen_warning
from streambayes.server.access import Access
from streambayes.server.hub import Hub
from streambayes.server.limits import Limits
from streambayes.server.readings import Readings

GAP_SECONDS = 900.0
"""For how long lost input fails the health check. After that it is a warning."""
_LIMIT_SECONDS = 900.0
"""For how long a row that was turned away for lack of room is a warning."""


@dataclass
class SourceStatus:
    """The condition of one source: all files, a pipe or a topic."""

    behind: int | None = None
    """The bytes or messages not yet read."""
    has_ended: bool = False
    failure: str | None = None
    unreadable: Sequence[str] = ()
    """A message for each part that cannot be read at present."""
    gaps: int = 0
    """How often input was found to be lost since the server started."""
    last_gap: str | None = None
    last_gap_time: float = 0.0

    def update(self, chunk: Chunk) -> None:
        self.behind = chunk.behind
        if chunk.unreadable is not None:
            self.unreadable = chunk.unreadable
        if chunk.gaps:
            self.last_gap, self.last_gap_time = chunk.gaps[-1], time.time()
            self.gaps += len(chunk.gaps)

    @property
    def trouble(self) -> str | None:
        recent_gap = self.last_gap if time.time() - self.last_gap_time < GAP_SECONDS else None
        return self.failure or next(iter(self.unreadable), recent_gap)


@dataclass(frozen=True)
class Context:
    hub: Hub
    readings: Readings
    titles: Sequence[str]
    """One for each model, such as "arr_delay by carrier, normal model"."""
    report: Callable[[str], None]
    """Writes a line of the operator's log."""
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)
    options: ReadOptions = field(default_factory=ReadOptions)
    keys: Sequence[str] = ()
    """The key columns of all models, whose numbers JSON must keep as they are written."""
    every: float = 1.0
    """The seconds between one push of changes and the next."""
    sources: dict[str, SourceStatus] = field(default_factory=dict)
    output_failures: list[str] = field(default_factory=list)
    connections: Counter[str] = field(default_factory=Counter)
    """Those that are open, by scheme."""
    refusals: Counter[str] = field(default_factory=Counter)
    """The connections, requests and batches that were turned away, by scheme."""

    @property
    def trouble(self) -> str | None:
        failures = (status.trouble for status in list(self.sources.values()))
        return self.hub.trouble or next(
            filter(None, [self.hub.set_aside.trouble, *failures, *self.output_failures]), None
        )

    @property
    def warnings(self) -> list[str]:
        """What an operator should look into, though it does not fail the health check."""
        gaps = [each.last_gap for each in list(self.sources.values()) if each.last_gap]
        unseen = [unseen_warning(*each) for each in self.hub.columns.unseen.items()]
        limit = self.hub.last_limit
        recent = [limit[1]] if limit and time.time() - limit[0] < _LIMIT_SECONDS else []
        return [*gaps, *unseen, *recent]


class Listener(Protocol):
    """Serves from when it is made."""

    @property
    def url(self) -> str:
        """With the port that was chosen, where any would do."""

    def drain(self, deadline: float) -> None:
        """Accept no one, apply and answer what has arrived, and close, by this `time.monotonic`."""
