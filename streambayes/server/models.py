"""The models that a server runs, each with its name and with what its readers share."""

from dataclasses import dataclass, field

from streambayes.engine import Engine
from streambayes.engine.operators import Operator
from streambayes.errors import UsageError
from streambayes.server.query.feed import OutputFeed
from streambayes.server.query.views import QueryView, ViewCache


@dataclass(frozen=True, eq=False)
class ServedModel:
    """One model, or one set of experiments, in a running server."""

    name: str
    title: str
    """What it estimates, such as "arr_delay by carrier, normal model"."""
    operator: Operator
    views: ViewCache
    feed: OutputFeed = field(default_factory=OutputFeed)

    def view(self) -> QueryView:
        """Return a copy of the engine that holds every batch that was applied before this call."""
        if not isinstance(self.operator, Engine):
            raise UsageError(
                f"Model {self.name} has no snapshot. Its results are at GET /experiments."
            )
        return self.views.current()
