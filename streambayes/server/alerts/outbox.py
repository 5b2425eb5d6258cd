"""Delivers alerts to one webhook, on a thread of its own, and tries again until they arrive."""

import base64
import http.client
import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from urllib.parse import unquote_to_bytes, urlsplit

from streambayes.alerting.webhooks import Webhook
from streambayes.server.alerts.notices import VALID_SECONDS, Labels, Notice

RESEND_SECONDS = 60.0
MOST_ENDED = 20_000
"""The most resolved alerts that wait for a receiver."""
_BATCH = 200
_WITHDRAWN = "The rule was changed or removed, so this alert has ended."
_TIMEOUT_SECONDS = 10.0
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.25, 10.0


class DeliveryError(Exception):
    """A receiver did not accept a request. The message holds no part of its URL."""


class Outbox:
    """What one webhook must still be told. It is told that an alert fires before that it resolved.

    Hold `lock` to `update` and then store the `notices`, so that none is sent before it is stored.
    `counts` gains the notices that were "delivered" and "dropped", and the requests that "failed".
    """

    def __init__(
        self,
        webhook: Webhook,
        notices: Sequence[Notice],
        lock: threading.Condition,
        counts: Counter[str],
        log: Callable[[str], None],
    ) -> None:
        self.webhook, self._lock, self._counts, self._log = webhook, lock, counts, log
        self._firing = {each.labels: each for each in notices if each.ends is None}
        self._ended = dict.fromkeys(each for each in notices if each.ends is not None)
        self._unsent = dict.fromkeys(self._firing.values())
        """The firing notices that are due. Like `_ended`, it is a set in the order of arrival."""
        self.trouble: str | None = None
        self.is_dirty = False
        """Whether deliveries have changed the notices since they were last stored."""
        self._has_dropped, self._closed = False, threading.Event()
        threading.Thread(target=self._run, name="streambayes-webhook", daemon=True).start()

    @property
    def notices(self) -> list[Notice]:
        """Those that have ended and are not yet delivered, and then all that are firing."""
        return [*self._ended, *self._firing.values()]

    @property
    def waiting(self) -> int:
        """How many notices are due."""
        return len(self._ended) + len(self._unsent)

    def has_expired(self, now: float) -> bool:
        """Tell whether the receiver has by now ended every alert, whether it was told to or not."""
        return all(each.ends and now > each.ends + VALID_SECONDS for each in self.notices)

    def update(
        self,
        firing: Mapping[Labels, tuple[float, Mapping[str, str]]],
        resolved: Mapping[Labels, Mapping[str, str]],
        now: float,
    ) -> None:
        """Say what is firing, with its start and its annotations. All else has resolved.

        `resolved` has the final annotations of the alerts that their own rule has just ended.
        """
        for labels in [each for each in self._firing if each not in firing]:
            (notice := self._firing.pop(labels)).ends = now
            withdrawn = {**notice.annotations, "summary": _WITHDRAWN}
            notice.final_annotations = resolved.get(labels, withdrawn)
            self._unsent.pop(notice, None)
            self._ended[notice] = None
        for labels, (starts, annotations) in firing.items():
            if labels not in self._firing:
                self._firing[labels] = Notice(labels, annotations, starts)
                self._unsent[self._firing[labels]] = None
            self._firing[labels].annotations = annotations
        if (excess := len(self._ended) - MOST_ENDED) > 0:
            # The receiver ends by itself any of these that it has heard of.
            self._ended = dict.fromkeys(islice(self._ended, excess, None))
            self._counts["dropped"] += excess
            if not self._has_dropped:
                self._log(
                    f"Over {MOST_ENDED:,} resolved alerts are waiting for {self.webhook.name}, so "
                    "the oldest are dropped."
                )
            self._has_dropped = True
        self._lock.notify_all()

    def close(self) -> None:
        """Make the thread end. A request that is under way is not waited for."""
        self._closed.set()
        with self._lock:
            self._lock.notify_all()

    def _run(self) -> None:
        pause, resend_at = 0.0, time.monotonic() + RESEND_SECONDS
        while not self._closed.wait(pause):
            with self._lock:
                if (now := time.monotonic()) >= resend_at:
                    self._unsent |= dict.fromkeys(self._firing.values())
                    resend_at = now + RESEND_SECONDS
                if not (batch := list(islice(self._due(), _BATCH))):
                    self._lock.wait(resend_at - now)
                    continue
            try:
                items = [each.encode(time.time(), is_resolved=ended) for each, ended in batch]
                post(self.webhook, json.dumps(items).encode())
            except DeliveryError as error:
                self._note_failure(error)
                pause = min(max(2 * pause, _FIRST_RETRY_SECONDS), _LAST_RETRY_SECONDS)
            else:
                self._note_delivery(batch)
                pause = 0.0

    def _due(self) -> Iterator[tuple[Notice, bool]]:
        """Yield notices, each with whether to send it as resolved. What is firing comes first.

        A notice waits for any earlier one with the same labels, whose end would else resolve it.
        """
        earliest = {each.labels: each for each in reversed(self._ended)}
        yield from ((each, False) for each in self._unsent if each.labels not in earliest)
        for notice in sorted(earliest.values(), key=lambda each: each.labels not in self._firing):
            yield notice, notice.is_announced

    def _note_delivery(self, batch: Sequence[tuple[Notice, bool]]) -> None:
        with self._lock:
            for notice, is_resolved in batch:
                self.is_dirty |= is_resolved or not notice.is_announced
                notice.is_announced = True
                (self._ended if is_resolved else self._unsent).pop(notice, None)
            self._counts["delivered"] += len(batch)
            had_trouble, self.trouble, self._has_dropped = self.trouble, None, False
            self._lock.notify_all()
        if had_trouble:
            self._log(f"Alerts are reaching {self.webhook.name} again.")

    def _note_failure(self, error: DeliveryError) -> None:
        trouble = f"Alerts cannot be delivered to {self.webhook.name}: {error}."
        with self._lock:
            self._counts["failed"] += 1
            had_trouble, self.trouble = self.trouble, trouble
            self._lock.notify_all()
        if not had_trouble:
            self._log(f"{trouble} They will be sent again.")


def post(webhook: Webhook, body: bytes) -> None:
    """Post JSON, or raise DeliveryError. No redirect is followed, since it would lose the body."""
    url = urlsplit(webhook.url)
    login, _, host = url.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "streambayes"}
    if login:
        pair = unquote_to_bytes(login if ":" in login else f"{login}:")
        headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    target = (url.path or "/") + (url.query and f"?{url.query}")
    try:
        with closing(kind(host, timeout=_TIMEOUT_SECONDS)) as connection:
            connection.request("POST", target, body, headers)
            # Only the status is read, since a reply may quote the request.
            with connection.getresponse() as reply:
                status = reply.status
    except OSError as error:
        reason = "it does not answer" if isinstance(error, TimeoutError) else error.strerror
        raise DeliveryError((reason or "it closed the connection").rstrip(".")) from None
    except (http.client.HTTPException, ValueError):
        raise DeliveryError("it does not speak HTTP") from None
    if not 200 <= status < 300:
        advice = ". Alertmanager's path is /api/v2/alerts" * (status in (404, 405, 410))
        raise DeliveryError(f"it answers with status {status}{advice}")
