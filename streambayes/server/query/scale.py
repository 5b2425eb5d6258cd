"""Shows the parameters of a model of logarithms on the data's own scale first."""

import math
from dataclasses import dataclass
from typing import Any

from streambayes.io.columns.names import require_column
from streambayes.models.core.wrapper import Wrapper
from streambayes.server.query.views import QueryView

MEDIAN = "median"
_LARGEST_LOG = 700


@dataclass(frozen=True)
class ShownParameter:
    """A parameter as the dashboard offers it. It is the model's `source`, or exp of that."""

    name: str
    label: str
    source: str

    @property
    def is_median(self) -> bool:
        return self.name != self.source

    def convert(self, row: dict[str, Any]) -> dict[str, Any]:
        """Return a snapshot's row of the source as one of this parameter."""
        named = row | {"parameter": self.name}
        if not self.is_median:
            return named
        return named | {c: _exp(row[c]) for c in ("mean", "lower", "upper")} | {"sd": None}

    def convert_cdf(self, cdf: dict[str, Any] | None) -> dict[str, Any] | None:
        """Return the result of `marginal_cdf` for the source as that of this parameter."""
        if not (cdf and self.is_median):
            return cdf
        edges = list(map(_exp, cdf["edges"]))
        return None if None in edges else cdf | {"edges": edges}


def list_shown(view: QueryView) -> list[ShownParameter]:
    """Return a model's parameters, with the median before any that describe logarithms."""
    model = view.engine.spec.prior
    while isinstance(model, Wrapper):
        model = model.inner
    logs, shown = model.log_parameters, []
    for name in view.parameters:
        if name in logs[:1]:
            shown.append(ShownParameter(MEDIAN, MEDIAN, name))
        if not (logs and name == MEDIAN):
            shown.append(ShownParameter(name, f"{name} of log" if name in logs else name, name))
    return shown


def choose_shown(view: QueryView, wanted: str | None) -> ShownParameter | None:
    """Return the parameter of this name, or else one that stays the default as categories come."""
    shown = {each.name: each for each in list_shown(view)}
    if wanted is not None:
        return shown[require_column(wanted[:200], list(shown), "parameter")]
    labels = view.engine.state.open_labels
    oldest = labels.names[0] if labels and labels.names else ""
    return shown.get(oldest) or next(iter(shown.values()), None)


def _exp(value: float | None) -> float | None:
    return None if value is None or value > _LARGEST_LOG else math.exp(value)
