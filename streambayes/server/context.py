"""What the threads of a running server share, and its health."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from streambayes.engine.names import find_model
from streambayes.io.checkpoint.positions import SequenceUnit
from streambayes.io.checkpoint.removed import RemovedModels
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.options import ReadOptions
from streambayes.io.read.projection import describe_unseen
from streambayes.server.access import Access
from streambayes.server.alerts.monitor import AlertMonitor
from streambayes.server.ingest.coordinator import IngestCoordinator
from streambayes.server.limits import Limits
from streambayes.server.models import ServedModel
from streambayes.server.query.history import History

GAP_SECONDS = 900.0
"""For how long lost input fails the health check. After that it is a warning."""
_LIMIT_SECONDS = 900.0
"""For how long a row that was turned away for lack of room is a warning."""


@dataclass
class SourceStatus:
    """The condition of one source: all files, a pipe or a topic. GET /status shows its fields."""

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
        """Take in what a chunk says about its source."""
        self.behind = chunk.behind
        if chunk.unreadable is not None:
            self.unreadable = chunk.unreadable
        if chunk.gaps:
            self.last_gap, self.last_gap_time = chunk.gaps[-1], time.time()
            self.gaps += len(chunk.gaps)

    @property
    def trouble(self) -> str | None:
        """Why this source fails the health check, if it does."""
        recent_gap = self.last_gap if time.time() - self.last_gap_time < GAP_SECONDS else None
        return self.failure or next(iter(self.unreadable), recent_gap)


@dataclass
class ServerContext:
    """The parts and settings of a server, as each listener and output is given them."""

    coordinator: IngestCoordinator
    models: list[ServedModel]
    """One for each of the coordinator's operators, in their order. A reload changes the list."""
    log: Callable[[str], None]
    """Writes a line of the server's log."""
    access: Access = field(default_factory=Access)
    limits: Limits = field(default_factory=Limits)
    read_options: ReadOptions = field(default_factory=ReadOptions)
    key_columns: Sequence[str] = ()
    """The key columns of all models, whose numbers JSON must keep as they are written."""
    push_seconds: float = 1.0
    """The seconds between one push of changes and the next."""
    sources: dict[str, SourceStatus] = field(default_factory=dict)
    alerts: AlertMonitor = field(default_factory=AlertMonitor)
    output_failures: list[str] = field(default_factory=list)
    connections: Counter[str] = field(default_factory=Counter)
    """How many connections are open, by scheme."""
    refusals: Counter[str] = field(default_factory=Counter)
    """The connections, requests and batches that were turned away, by scheme."""
    reload: Callable[[], list[str]] | None = None
    """Rereads the config, and returns what changed. It raises StreambayesError to refuse."""
    reload_failure: str | None = None
    """Why the last reload was refused, unless one has succeeded since."""
    changing: threading.Lock = field(default_factory=threading.Lock)
    """Held by a reload, a drop or a rewind, so that none works from what another has outdated."""

    def __post_init__(self) -> None:
        self.coordinator.rejects.list_models = lambda: [each.name for each in self.models]

    @cached_property
    def history(self) -> History:
        """What the dashboard remembers of the models."""
        return History(self.models, self.coordinator.rejects)

    @cached_property
    def removed(self) -> RemovedModels:
        """The states of the models that were taken out of the config."""
        checkpointer = self.coordinator.checkpointer
        return RemovedModels(checkpointer.folder.path if checkpointer else None)

    @property
    def is_durable(self) -> bool:
        """Whether the server keeps its state on disk."""
        return self.coordinator.checkpointer is not None

    def model(self, wanted: str | int | None = None) -> ServedModel:
        """Return the model with this name or number, or else the first."""
        models = list(self.models)
        return models[find_model([each.name for each in models], wanted)]

    def describe_producer(self, name: str, unit: SequenceUnit) -> dict[str, object]:
        """Return what a named producer is told when it starts: where to resume, and the terms."""
        record = self.coordinator.position(name, unit)
        terms = {"durable": self.is_durable, "max_message": self.limits.message_bytes}
        return {"next": record.next, "note": record.note, **terms}

    @property
    def trouble(self) -> str | None:
        """Why the server fails its health check, if it does."""
        parts: list[Any] = [self.coordinator, self.coordinator.rejects, *self.sources.values()]
        return next(filter(None, [*(part.trouble for part in parts), *self.output_failures]), None)

    @property
    def warnings(self) -> list[str]:
        """What is worth looking into, though it does not fail the health check."""
        gaps = [each.last_gap for each in list(self.sources.values()) if each.last_gap]
        unseen = [describe_unseen(*each) for each in self.coordinator.columns.unseen.items()]
        limit = self.coordinator.last_limit
        recent = [limit[1]] if limit and time.time() - limit[0] < _LIMIT_SECONDS else []
        return [*filter(None, [self.reload_failure, self.alerts.trouble]), *gaps, *unseen, *recent]
