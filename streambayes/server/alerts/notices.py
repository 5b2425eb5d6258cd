"""An alert as Alertmanager's API v2 takes it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from streambayes.alerting.alerts import OVERFLOW, Alert, RuleState
from streambayes.report.formats import format_label
from streambayes.server.labels import label_names

VALID_SECONDS = 300.0
"""A firing alert ends at its receiver after this long, unless it is sent again."""
_LABEL_CHARACTERS = 256

Labels = tuple[tuple[str, str], ...]
"""Sorted pairs of a name and a value. They are all that tells two alerts apart at a receiver."""


@dataclass(eq=False)
class Notice:
    """One spell of firing, as one webhook is told of it. Times are seconds since 1970."""

    labels: Labels
    annotations: Mapping[str, str]
    starts: float
    ends: float | None = None
    is_announced: bool = False
    """Whether the receiver has accepted it as firing."""
    final_annotations: Mapping[str, str] | None = None
    """What replaces the annotations once it is sent as resolved."""

    def encode(self, now: float, *, is_resolved: bool) -> dict[str, Any]:
        """Return it as an item of the posted array."""
        # A receiver refuses an end before the start, as a clock that was set back would give.
        ends = max(self.ends if is_resolved and self.ends else now + VALID_SECONDS, self.starts)
        final = self.final_annotations if is_resolved else None
        return {
            "labels": dict(self.labels),
            "annotations": final or self.annotations,
            "startsAt": _format_time(self.starts),
            "endsAt": _format_time(ends),
        }


def label_alert(state: RuleState, alert: Alert) -> Labels:
    """Return an alert's labels: its rule, its model, the rule's own and a label for each column."""
    rule = state.rule
    labels = {"alertname": rule.name, "model": str(rule.model), **rule.labels}
    if alert.key == OVERFLOW:
        return tuple(sorted({**labels, "overflow": "true"}.items()))
    names = label_names([column for column, _ in alert.key], labels)
    for name, (_, text) in zip(names, alert.key, strict=True):
        # A receiver drops a label that is empty.
        value = text or format_label(text)
        if len(value) > _LABEL_CHARACTERS:
            digest = hashlib.sha256(value.encode()).hexdigest()[:16]
            value = f"{value[:_LABEL_CHARACTERS]}...{digest}"
        labels[name] = value
    return tuple(sorted(labels.items()))


def annotate_alert(state: RuleState, summary: str, title: str) -> dict[str, str]:
    """Return an alert's annotations. `title` says what its model estimates."""
    description = f"The rule is {state.condition}. The model is {title}."
    return {"summary": summary, "description": description, **state.rule.annotations}


def _format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
