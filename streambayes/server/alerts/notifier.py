"""Tells each webhook what is firing, once that is on disk."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from streambayes.alerting.alerts import Alert, RuleState
from streambayes.alerting.webhooks import Webhook
from streambayes.server.alerts.notices import Labels, Notice, annotate_alert, label_alert
from streambayes.server.alerts.outbox import Outbox
from streambayes.server.alerts.storage import FILE_NAME, encode_alerts, write_alerts

_REFRESH_SECONDS = 30.0
"""How often the summaries of firing alerts are brought up to date, and pending ones stored."""
_PARTING_SECONDS = 1.0


class Notifier:
    """Keeps an `Outbox` for each webhook, and the file of alerts if there is a state `folder`.

    It is only told what is firing now. Whatever else a webhook was told of, in this process or an
    earlier one, is resolved there: so a changed or removed rule needs no care of its own.
    `stored` has the notices of the earlier process, by the name of their webhook.
    """

    def __init__(
        self, folder: Path | None, stored: dict[str, list[Notice]], log: Callable[[str], None]
    ) -> None:
        self._folder, self._stored, self._log = folder, stored, log
        self._lock, self._outboxes = threading.Condition(), dict[str, Outbox]()
        self.counts: Counter[str] = Counter()
        """The notices that were "delivered" and "dropped", and the requests that "failed"."""
        self._described: dict[Alert, tuple[Labels, Mapping[str, str]]] = {}
        self._refresh_at, self._written, self._cannot_write = 0.0, b"", False

    @property
    def trouble(self) -> str | None:
        """Why alerts are not being delivered, if some are not."""
        return next(filter(None, [each.trouble for each in list(self._outboxes.values())]), None)

    @property
    def waiting(self) -> int:
        """How many notices are due, over all webhooks."""
        return sum(each.waiting for each in list(self._outboxes.values()))

    def invalidate(self) -> None:
        """Have the next `publish` describe and store everything anew."""
        self._refresh_at = 0.0

    def publish(
        self,
        states: Sequence[RuleState],
        titles: Mapping[str, str],
        changed: Sequence[tuple[RuleState, Alert]],
    ) -> None:
        """Bring the file and the webhooks up to date. `titles` are those of the models, by name.

        `changed` has the alerts that have just fired or resolved.
        """
        if is_due := time.monotonic() >= self._refresh_at:
            self._described, self._refresh_at = {}, time.monotonic() + _REFRESH_SECONDS
        elif not (changed or any(each.is_dirty for each in self._outboxes.values())):
            return
        firing, now = self._list_firing(states, titles), time.time()
        resolved = {
            label_alert(state, alert): annotate_alert(
                state, state.summarise_end(alert), titles[str(state.rule.model)]
            )
            for state, alert in changed
            if state.rule.webhook and alert.key not in state.alerts
        }
        webhooks = {each.name: each for state in states for each in state.rule.webhook}
        with self._lock:
            self._open_outboxes(webhooks)
            for name, outbox in list(self._outboxes.items()):
                outbox.update(firing[name], resolved, now)
                outbox.is_dirty = False
                if is_due and name not in webhooks and outbox.has_expired(now):
                    self.counts["dropped"] += outbox.waiting
                    self._outboxes.pop(name).close()
            self._write(states)

    def close(self, states: Sequence[RuleState]) -> None:
        """Give the receivers that are working a moment to take what is due, and stop."""
        outboxes = self._outboxes.values()
        with self._lock:
            self._lock.wait_for(
                lambda: all(each.trouble or not each.waiting for each in outboxes), _PARTING_SECONDS
            )
            for outbox in outboxes:
                outbox.close()
            self._write(states)

    def _list_firing(
        self, states: Sequence[RuleState], titles: Mapping[str, str]
    ) -> dict[str, dict[Labels, tuple[float, Mapping[str, str]]]]:
        """Return, by webhook, the start and the annotations of each alert that is firing."""
        firing: dict[str, dict[Labels, tuple[float, Mapping[str, str]]]] = defaultdict(dict)
        earlier, self._described = self._described, {}
        for state in (each for each in states if each.rule.webhook):
            title, own = titles.get(str(state.rule.model), "gone"), {}
            for alert in state.alerts.values():
                if alert.fired is not None:
                    labels, annotations = self._described[alert] = earlier.get(alert) or (
                        label_alert(state, alert),
                        annotate_alert(state, state.summarise(alert), title),
                    )
                    own[labels] = alert.fired, annotations
            for webhook in state.rule.webhook:
                firing[webhook.name] |= own
        return firing

    def _open_outboxes(self, webhooks: Mapping[str, Webhook]) -> None:
        for name in [*webhooks, *(self._stored.keys() - webhooks.keys())]:
            notices, webhook = self._stored.pop(name, []), webhooks.get(name) or Webhook.named(name)
            if webhook is None:
                self._log(
                    f"No rule has the webhook {name} any longer, and its URL was not stored. So "
                    "its alerts cannot be resolved, and end at the time that they were sent with."
                )
            elif name in self._outboxes:
                self._outboxes[name].webhook = webhook
            else:
                self._outboxes[name] = Outbox(webhook, notices, self._lock, self.counts, self._log)

    def _write(self, states: Sequence[RuleState]) -> None:
        """Store the alerts. If that fails they are still sent, since a page matters more."""
        if self._folder is None or not (states or (self._folder / FILE_NAME).exists()):
            return
        notices = {name: each.notices for name, each in self._outboxes.items() if each.notices}
        if (contents := encode_alerts(states, notices)) == self._written:
            return
        try:
            write_alerts(self._folder, contents)
            self._written, self._cannot_write = contents, False
        except OSError as error:
            if not self._cannot_write:
                path = self._folder / FILE_NAME
                self._log(f"Cannot write {path}: {error.strerror}. Alerts are still being sent.")
            self._cannot_write = True
