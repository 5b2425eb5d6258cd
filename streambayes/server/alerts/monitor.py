"""Evaluates a server's rules on a thread of its own, within a share of one core."""

import heapq
import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from streambayes.alerting.alerts import Alert, Moment, RuleState, finite
from streambayes.alerting.checks import check_rules
from streambayes.alerting.evaluator import Evaluator
from streambayes.alerting.rules import Rule
from streambayes.engine import Engine
from streambayes.errors import StreambayesError, UsageError
from streambayes.server.alerts.backlog import BacklogWatch
from streambayes.server.alerts.notices import Notice
from streambayes.server.alerts.notifier import Notifier
from streambayes.server.alerts.storage import FILE_NAME, StoredRule, read_alerts
from streambayes.server.models import ServedModel
from streambayes.server.query.feed import OutputFeed

if TYPE_CHECKING:
    from streambayes.experiments.experiments import Experiments
    from streambayes.server.context import ServerContext

LOOK_SECONDS = 0.25
"""The shortest time between looks, unless keys are waiting and no events are coming."""
_CORE_SHARE = 0.1
_QUIET_SECONDS = 1.0


def check_served_rules(rules: Sequence[Rule], models: Mapping[str, object]) -> list[Rule]:
    """Return the rules as `AlertMonitor.set_rules` takes them, or raise UsageError.

    It changes nothing. `models` has each operator by its name, in the order of their numbers.
    """
    for rule in rules:
        if rule.silent and not rule.silent.has_unit:
            raise UsageError(
                f"The rule {rule.name!r}: a server times a silence by the wall clock, so give "
                'silent a unit, as in "90s" or "10m".'
            )
    return check_rules(rules, models)


class AlertMonitor:
    """The rules of a running server, and their alerts. It has none until it is started."""

    def __init__(self) -> None:
        self._context: ServerContext
        self._states: list[RuleState] = []
        self._evaluators: dict[str, Evaluator] = {}
        """By the name of their model."""
        self._notifier = Notifier(None, {}, lambda _: None)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="streambayes-alerts", daemon=True)
        self._failures: dict[str, str] = {}
        self._backlogs: dict[str, BacklogWatch] = {}
        self._changes_read = WeakKeyDictionary[OutputFeed, int]()
        self._versions_read: dict[str, object] = {}

    def start(self, context: "ServerContext", rules: Sequence[Rule], folder: str | None) -> None:
        """Begin to evaluate checked rules, going on from the alerts in the state `folder`."""
        self._context, path = context, Path(folder) if folder else None
        stored, notices = self._read(path, has_rules=bool(rules)) if path else ({}, {})
        self._notifier = Notifier(path, notices, context.log)
        self._swap(rules, stored)
        self._thread.start()

    def set_rules(self, rules: Sequence[Rule]) -> None:
        """Replace the rules by others from `check_served_rules`, once their models are in place.

        A rule keeps its alerts if its name and its model's name stay. They are evaluated again,
        and all others are resolved. Do not hold the lock of the server's state meanwhile.
        """
        with self._lock:
            self._swap(rules, {state.rule.name: StoredRule.of(state) for state in self._states})

    def finish(self) -> None:
        """Stop the thread, take a last look and store the alerts. Those that fire go on firing."""
        self._stop.set()
        self._thread.join()
        self.look()
        self._notifier.close(self._states)

    @property
    def trouble(self) -> str | None:
        """Why rules are not being evaluated or alerts not delivered, if that is so."""
        return next(iter(list(self._failures.values())), self._notifier.trouble)

    @property
    def deliveries(self) -> Mapping[str, int]:
        """The notices "delivered", "dropped" and "waiting", and the requests that "failed"."""
        return Counter({**self._notifier.counts, "waiting": self._notifier.waiting})

    def describe(self, limit: int) -> dict[str, Any]:
        """Return the reply to GET /alerts, with at most `limit` alerts. It waits for nothing."""
        rules, listed = [], list[tuple[RuleState, Alert]]()
        for state in self._states:
            rule, alerts = state.rule, list(state.alerts.values())
            firing = sum(alert.fired is not None for alert in alerts)
            counts = {"pending": len(alerts) - firing, "firing": firing, "cut": state.excess}
            rules.append(
                {"name": rule.name, "model": rule.model, "condition": state.condition, **counts}
            )
            listed += [(state, alert) for alert in alerts]
        newest = heapq.nlargest(limit, listed, lambda each: (each[1].fired or 0, each[1].began[0]))
        alerts_shown = [_describe_alert(*each) for each in newest]
        return {"rules": rules, "alerts": alerts_shown, "trouble": self.trouble}

    def look(self) -> None:
        """Evaluate each model's rules once, and publish what has changed."""
        with self._lock:
            models, changed = {each.name: each for each in list(self._context.models)}, []
            for name, evaluator in self._evaluators.items():
                with self._reporting(f"The rules of model {name} cannot be evaluated"):
                    # A reload may have removed the model, and not yet its rules.
                    if name in models and (now := self._look_at(models[name], evaluator)):
                        changed += [(s, each) for s in evaluator.states for each in s.advance(now)]
            titles = {name: model.title for name, model in models.items()}
            with self._reporting("Alerts cannot be sent"):
                self._notifier.publish(self._states, titles, changed)

    @contextmanager
    def _reporting(self, what: str) -> Iterator[None]:
        """Make an error in the block the `trouble`, since the thread must outlast it."""
        try:
            yield
            self._failures.pop(what, None)
        except Exception as error:
            failure = f"{what}: {error if isinstance(error, StreambayesError) else repr(error)}"
            if what not in self._failures:
                self._context.log(failure)
            self._failures[what] = failure

    def _run(self) -> None:
        # The median leaves out the few looks that compile, which would else delay a page.
        pause, costs = 0.0, deque([0.0] * 5, maxlen=5)
        while not self._stop.wait(pause):
            used = time.thread_time()
            self.look()
            costs.append(time.thread_time() - used)
            cost, last_batch = statistics.median(costs), self._context.coordinator.last_batch
            is_quiet = time.time() - (last_batch or 0) > _QUIET_SECONDS
            if is_quiet and any(each.is_behind for each in self._evaluators.values()):
                pause = cost / 2
            else:
                pause = max(cost / _CORE_SHARE - cost, LOOK_SECONDS)

    def _swap(self, rules: Sequence[Rule], earlier: Mapping[str, StoredRule]) -> None:
        states = list(map(RuleState, rules))
        for state in states:
            if (old := earlier.get(state.rule.name)) and old.model == state.rule.model:
                state.inherit(old.alerts, old.condition)
        self._evaluators = {
            name: Evaluator([s for s in states if s.rule.model == name], self._evaluators.get(name))
            for name in dict.fromkeys(str(rule.model) for rule in rules)
        }
        self._states, self._failures, self._versions_read = states, {}, {}
        self._notifier.invalidate()

    def _read(
        self, folder: Path, *, has_rules: bool
    ) -> tuple[dict[str, StoredRule], dict[str, list[Notice]]]:
        try:
            return read_alerts(folder)
        except FileNotFoundError:
            if has_rules and self._context.coordinator.vitals[0].counts.read:
                self._context.log(f"{folder} has no {FILE_NAME}, so alerts start afresh.")
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            self._context.log(f"Cannot read {folder / FILE_NAME}: {reason}. Alerts start afresh.")
        return {}, {}

    def _look_at(self, model: ServedModel, evaluator: Evaluator) -> Moment | None:
        """Evaluate a model's rules and return the time, unless it is catching up with a backlog."""
        operator, backlog = model.operator, self._backlogs.setdefault(model.name, BacklogWatch())
        # The copy comes first, since a source's first batch may arrive while it is being made.
        view = model.view().engine if isinstance(operator, Engine) else None
        clock, wall = view.clock if view else operator.vitals.clock, time.time()
        had_waited = backlog.has_waited
        if backlog.is_catching_up(clock, list(self._context.sources.values()), wall):
            if backlog.has_waited and not had_waited:
                self._context.log(
                    f"The rules of model {model.name} wait while it catches up with old events."
                )
            evaluator.pass_over()
            return None
        if view is None:
            version = operator, self._context.coordinator.version
            if self._versions_read.get(model.name) != version:
                results = cast("Experiments", operator).look().snapshot()
                evaluator.look_at_experiments(results, Moment(wall))
                self._versions_read[model.name] = version
            return Moment(wall)
        now = Moment(wall, finite(clock.at(wall).now), bool(clock.dated))
        first, items = model.feed.since(self._changes_read.get(model.feed, 0))
        changes = [backlog.drop_old(each.table) for each in items if each.event == "changepoints"]
        evaluator.look_at_engine(view, operator, now, changes, is_thorough=False)
        self._changes_read[model.feed] = first + len(items)
        return now


def _describe_alert(state: RuleState, alert: Alert) -> dict[str, Any]:
    return {
        "rule": state.rule.name,
        "model": state.rule.model,
        "key": alert.values,
        "state": "pending" if alert.fired is None else "firing",
        "since": alert.began.wall if alert.fired is None else alert.fired,
        "summary": state.summarise(alert),
        "parameter": state.rule.parameter,
        "mean": alert.finding.mean,
        "probability": alert.finding.probability,
    }
