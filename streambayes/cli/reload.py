"""Changes the models and rules of a running server to those that its config names now."""

import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import NamedTuple, cast

from streambayes.alerting.rules import Rule
from streambayes.errors import StreambayesError, UnavailableError, UsageError
from streambayes.io.net.addresses import Address
from streambayes.io.read.completion import complete_chunk
from streambayes.io.read.options import ReadRequest
from streambayes.io.write.atomic import translate_write_errors
from streambayes.jobs.job import OperatorJob
from streambayes.jobs.options.config import ServerSettings
from streambayes.jobs.options.run import ModelOptions, SharedOptions
from streambayes.jobs.runtime import inputs
from streambayes.jobs.runtime.building import describe_kept_split, match_jobs, naming_in_errors
from streambayes.jobs.runtime.matching import (
    Matching,
    StoredModels,
    describe_matching,
    is_removed,
    mark_removed,
    number_of,
)
from streambayes.jobs.runtime.runner import JobRunner
from streambayes.jobs.runtime.signals import Hangups
from streambayes.jobs.runtime.state import count_rows
from streambayes.jobs.writers import Writers
from streambayes.server.access import Access
from streambayes.server.alerts.monitor import check_served_rules
from streambayes.server.context import ServerContext
from streambayes.server.models import ServedModel
from streambayes.server.outputs import Publisher
from streambayes.server.query.views import ViewCache
from streambayes.spelling import opt

_RELOADED = ("token_file", "admin_token_file", "rules")
"""The options outside the models that a reload may change."""


class ServerConfig(NamedTuple):
    """All that a server's command line, config and token file say, once it has been checked."""

    shared: SharedOptions
    server: ServerSettings
    models: Sequence[ModelOptions]
    paths: Sequence[str]
    """The sources, with the exposures first."""
    addresses: Sequence[Address]
    access: Access


@dataclass(frozen=True)
class ReloadPlan:
    """A config that has been checked against the running server, and the jobs that it calls for."""

    config: ServerConfig
    matching: Matching
    rules: Sequence[Rule]


class Reloader:
    """Reloads a server in two steps: `prepare`, which changes nothing, and `commit`.

    Args:
        read_config: Reads the options anew, and raises StreambayesError for a mistake in them.
        config: What it gave at the start.
        runner: The server's jobs.
        context: What the server's threads share.
        writers: Opens the outputs of new jobs.
        publisher: Writes the jobs' outputs.
    """

    def __init__(
        self,
        read_config: Callable[[], ServerConfig],
        config: ServerConfig,
        runner: JobRunner,
        context: ServerContext,
        writers: Writers,
        publisher: Publisher,
    ) -> None:
        self._read_config, self._config = read_config, config
        self._runner, self._context = runner, context
        self._writers, self._publisher = writers, publisher
        self._removed, self._lock = context.removed, context.changing

    def reload(self) -> list[str]:
        """Reread the config, and return a sentence for each change once all are on disk.

        Any thread may call this. It raises StreambayesError if it leaves the server as it was, and
        also if the disk fails after the change, which is then stored when the disk works again.
        """
        context = self._context
        with self._lock:
            try:
                changes, durable = self.commit(self.prepare())
            except Exception as error:
                is_known = isinstance(error, StreambayesError)
                why = str(error) if is_known else f"{type(error).__name__}: {error}"
                context.reload_failure = f"The reload was refused, and nothing has changed. {why}"
                context.log(context.reload_failure)
                raise error if is_known else UsageError(why) from None
            context.reload_failure = None
            for line in changes:
                context.log(line)
            durable.result()
            with suppress(OSError):
                self._removed.release([job.tag.number for job in self._jobs])
            if changes:
                # The server has frozen what it started with, which would keep a replaced model.
                gc.unfreeze()
                gc.collect()
                gc.freeze()
            context.log("Reloaded." if changes else "Reloaded, and nothing has changed.")
            return changes

    def prepare(self) -> ReloadPlan:
        """Read and check the config, and build the jobs that differ. It may raise to refuse."""
        config, jobs = self._read_config(), self._jobs
        _require_no_restart(self._config, config)
        freeze = self._runner.coordinator.freeze
        running = [freeze(job.operator)[1].stored() for job in jobs]
        removed = self._removed.read(list(map(number_of, running)), self._context.log)
        stored = StoredModels(running, removed, self._removed.list_numbers())
        matching = match_jobs(config.models, self._runner.setting, stored, jobs)
        inputs.require_one_printer(sum(count_printed(match.job) for match in matching.matches))
        operators = {match.tag.name: match.job.operator for match in matching.matches}
        return ReloadPlan(config, matching, check_served_rules(config.server.rules, operators))

    def commit(self, plan: ReloadPlan) -> tuple[list[str], Future[None]]:
        """Make the change between two batches: all of it or, if this raises, none.

        Returns what changed, and a future that is done once that is on disk.
        """
        context, changes = self._context, list[str]()
        if [match.job for match in plan.matching.matches] == self._jobs:
            durable = context.coordinator.alter(lambda: None)
        else:
            with self._publisher.paused():
                durable = context.coordinator.alter(lambda: changes.extend(self._swap(plan)))
        if list(plan.config.server.rules) != list(self._config.server.rules):
            changes.append("The alert rules have changed.")
        if changes:
            context.alerts.set_rules(plan.rules)
        if plan.config.access != context.access:
            changes.append("A token has changed.")
        context.access, self._config = plan.config.access, plan.config
        return changes, durable

    @contextmanager
    def reloading_on(self, hangups: Hangups) -> Iterator[None]:
        """Reload on each SIGHUP during a block, or stop if it came from a terminal that closed."""

        def watch() -> None:
            while hangups.wait():
                if hangups.is_terminal_closed:
                    self._runner.stop.set()
                    return
                with suppress(StreambayesError):
                    self.reload()

        thread = threading.Thread(target=watch, name="streambayes-reload", daemon=True)
        thread.start()
        try:
            yield
        finally:
            hangups.end()
            thread.join()

    @property
    def _jobs(self) -> list[OperatorJob]:
        return cast("list[OperatorJob]", self._runner.jobs)

    def _swap(self, plan: ReloadPlan) -> list[str]:
        """Hand the states to the new jobs, and put those in place. No batch comes meanwhile."""
        runner, context, matching = self._runner, self._context, plan.matching
        coordinator, old = runner.coordinator, {job.tag.number: job for job in self._jobs}
        jobs, rows = [match.job for match in matching.matches], count_rows(self._jobs)
        changes = describe_matching(matching, rows, runner.options.state)
        if any(old[number_of(part)].operator.counts.used for part in matching.discarded):
            raise UnavailableError("A model has just used its first row. Reload again.")
        # Scores and incidents that wait in an engine would be lost with it.
        with translate_write_errors("an output", UnavailableError):
            coordinator.state.sync_outputs()
        for job, part, tag, changed in matching.matches:
            if job in old.values():
                continue
            job.outputs = job.open(self._writers, context)
            if part:
                latest = part if is_removed(part) else old[tag.number].operator.freeze().stored()
                with naming_in_errors(job):
                    job.operator.resume(latest)
                if not (changed or is_removed(part)) and tag == old[tag.number].tag:
                    changes.append(f"Model {tag.name} keeps its state, under its new options.")
            elif not any(rows.values()):
                changes.append(f"Model {tag.name} is new.")
            changes += describe_kept_split(job)
        for part in matching.left_out:
            self._removed.keep(mark_removed(old[number_of(part)].operator.freeze().stored(), rows))

        # Nothing below can fail.
        served = {model.operator: model for model in context.models}
        models = [served.get(job.operator) or serve_model(job, runner) for job in jobs]
        runner.replace_jobs(jobs)
        request = ReadRequest(coordinator.columns, context.read_options, True, runner.key_columns)
        operators = [job.operator for job in jobs]
        coordinator.replace_operators(operators, partial(complete_chunk, request=request))
        context.models[:] = models
        return changes or ["The models have a new order."]


def serve_model(job: OperatorJob, runner: JobRunner) -> ServedModel:
    """Return a job's model as the server's readers find it."""
    views = ViewCache(runner.coordinator, job.operator, job.snapshot_options)
    return ServedModel(job.tag.name, str(job), job.operator, views)


def count_printed(job: OperatorJob) -> int:
    """Return how many of a served job's results go to standard output."""
    out, others = job.options.out, [job.options.scores, job.options.incidents]
    return (out == "-" or (out is None and job.is_streaming)) + others.count("-")


def _require_no_restart(old: ServerConfig, new: ServerConfig) -> None:
    """Raise if an option has changed that a server reads only when it starts."""
    changed = [
        "the input" if field.name == "files" else opt[field.name]
        for before, after in ((old.shared, new.shared), (old.server, new.server))
        for field in fields(before)
        if field.name not in _RELOADED and getattr(before, field.name) != getattr(after, field.name)
    ]
    derived = {
        opt.exposures: inputs.list_exposures(old.models) != inputs.list_exposures(new.models),
        "the addresses": old.addresses != new.addresses,
        "whether there is a token": (old.access.token is None) != (new.access.token is None),
    }
    if changed := changed or [what for what, differs in derived.items() if differs]:
        raise UsageError(
            f"A change of {' and '.join(changed)} needs a restart. Restart the server, or take "
            "that change back and reload."
        )
