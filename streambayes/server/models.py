"""The models that a server runs, each with its name and with what its readers share."""

from collections.abc import Sequence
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


def find_model(names: Sequence[str], wanted: str | int | None) -> int:
    """Return the position of the model with this name or number. None stands for the first.

    >>> find_model(["errors", "latency"], "latency"), find_model(["errors", "latency"], "0")
    (1, 0)
    """
    text, numbers = str(wanted or 0), list(map(str, range(len(names))))
    for known in (names, numbers):
        if text in known:
            return known.index(text)
    raise UsageError(
        f"There is no model {text[:60]!r}. The models are numbered 0 to {len(names) - 1}"
        + ("." if list(names) == numbers else f", and are named {', '.join(names)}.")
    )
