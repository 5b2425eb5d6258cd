"""Builds a command's jobs, with what the states that they go on from have settled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from streambayes.engine.arguments import decode_arguments, is_same_sql
from streambayes.engine.limits import default_memory
from streambayes.engine.names import check_names
from streambayes.errors import StreambayesError, UsageError
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.columns.names import split_list
from streambayes.io.read.projection import Projection
from streambayes.jobs.job import JobSetting, OperatorJob
from streambayes.jobs.model import ModelJob
from streambayes.jobs.options.experiments import ExperimentOptions
from streambayes.jobs.options.run import ModelOptions
from streambayes.jobs.runtime.matching import Matching, StoredModels, match_models, number_of
from streambayes.spelling import opt


def match_jobs(
    models: Sequence[ModelOptions],
    setting: JobSetting,
    stored: StoredModels,
    running: Sequence[OperatorJob] = (),
) -> Matching:
    """Build a job for each model, and find its state. No job is given that yet.

    A `running` job whose options have not changed is used as it is.
    """
    check_names([options.name for options in models])
    by_number = {job.tag.number: job for job in running}
    built: dict[tuple[int, str], OperatorJob] = {}

    def build(place: int, part: StoredState | None) -> OperatorJob:
        given = options = models[place]
        if part and (job := by_number.get(number_of(part))) and job.given == given:
            return job
        if options.model and options.max_memory is None:
            options = replace(options, max_memory=default_memory() // len(models))
        options = _complete_options(options, part) if part else options
        if (key := (place, repr(options))) not in built:
            built[key] = _build_job(options, setting)
            built[key].given = given
        return built[key]

    matching = match_models(models, stored, build)
    for match in matching.matches:
        if match.job not in running:
            match.job.operator.tag = match.tag
        if match.part is None and (running or not all(map(stored.is_blank, stored.running))):
            _check_added(match.job, stored.running)
    return matching


@contextmanager
def naming_in_errors(job: OperatorJob) -> Iterator[None]:
    """Add a model's name to the errors of a block."""
    try:
        yield
    except StreambayesError as error:
        raise UsageError(f"Model {job.tag.name}: {error}") from None


def describe_kept_split(job: OperatorJob) -> list[str]:
    """Return a note if a job runs under the split of a request, and not that of its options."""
    if not isinstance(job.given, ExperimentOptions):
        return []
    from streambayes.experiments.design.split import write_split

    assert isinstance(job.options, ExperimentOptions)
    given, current = write_split(job.given.split), write_split(job.options.split)
    note = (
        f"The split of model {job.tag.name} was changed from {given!r} to {current!r}, and stays "
        f"so. Give that as {opt.split} to be rid of this note."
    )
    return [note] * (given != current)


class _TrialEnded(Exception):
    """Undoes a transaction that went well."""


def _check_added(job: OperatorJob, others: Sequence[StoredState]) -> None:
    """Raise for a mistake by which a new model would refuse every batch, to the others too."""
    with naming_in_errors(job), suppress(_TrialEnded):
        for part in others:
            theirs, dated = part.manifest["arguments"], part.manifest["times"][0]
            clock = [theirs.get("time"), theirs.get("time_format")]
            if dated is not None and is_same_sql(
                clock, [job.options.time, job.options.time_format]
            ):
                job.timing.require_fit(dated)
        names = Projection(job.operator.columns).needed_names([])
        with job.operator.transaction() as add:
            add(pa.record_batch({name: pa.nulls(0) for name in names}), skip_bad=True, now=None)
            raise _TrialEnded


def _build_job(options: ModelOptions, setting: JobSetting) -> OperatorJob:
    if isinstance(options, ExperimentOptions):
        from streambayes.jobs.experiment import ExperimentJob

        return ExperimentJob(options, setting)
    return ModelJob(options, setting)


def _complete_options(options: ModelOptions, part: StoredState) -> ModelOptions:
    """Add what a state has settled: levels, the order of day and month, and a changed split."""
    manifest, changes = part.manifest, dict[str, Any]()
    stored = manifest["arguments"] if manifest["counts"]["used"] else {}
    found = decode_arguments({name: stored.get(name) for name in ("levels", "time_format")}, {})
    if options.features and found["levels"]:
        changes["levels"] = _merge_levels(options, found["levels"])
    if options.time and found["time_format"] in ("day-first", "month-first"):
        changes["time_format"] = options.time_format or found["time_format"]
    if isinstance(options, ExperimentOptions) and (replaced := manifest.get("replaced_splits")):
        from streambayes.experiments.design.split import write_split

        # A split that a request has changed outlasts a restart with the old options.
        if write_split(options.split) in replaced:
            changes["split"] = manifest["arguments"].get("split")
    return replace(options, **changes)


def _merge_levels(options: ModelOptions, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the levels that are stated, and the stored ones of the other features."""
    given = options.features or ()
    features = split_list(given) if isinstance(given, str) else given
    stated = {name: each for name, each in (options.levels or {}).items() if each}
    kept = {new: stored[old] for old in stored for new in features if is_same_sql(old, new)}
    return {n: v for n, v in kept.items() if not any(is_same_sql(n, s) for s in stated)} | stated
