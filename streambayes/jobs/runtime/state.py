"""The folder of `--state`, from when a command opens it to its last checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from streambayes.engine import Counts, Engine
from streambayes.engine.arguments import needs_user_code
from streambayes.engine.operators import Operator
from streambayes.engine.recovery import checkpoint_of, list_parts, name_of, recover
from streambayes.errors import UsageError
from streambayes.io.checkpoint.folder import StateFolder, StateReader, lock_state_folder
from streambayes.io.checkpoint.format import StoredState
from streambayes.io.checkpoint.older import Retention
from streambayes.io.checkpoint.positions import SourcePositions
from streambayes.io.checkpoint.removed import RemovedModels
from streambayes.io.follow.cursors import PATH_PREFIX
from streambayes.io.write.atomic import require_local, translate_write_errors
from streambayes.jobs.job import JobSetting, OperatorJob
from streambayes.jobs.messages import report_note
from streambayes.jobs.options.run import ModelOptions, SharedOptions
from streambayes.jobs.runtime.building import describe_kept_split, match_jobs
from streambayes.jobs.runtime.matching import (
    Matching,
    MismatchError,
    StoredModels,
    describe_matching,
    is_removed,
    mark_removed,
    number_of,
)
from streambayes.spelling import opt


class StateStore:
    """The locked state folder of a command. It restores the operators, and saves them."""

    def __init__(self, folder: StateFolder, open_files: ExitStack) -> None:
        self.folder, self._open_files = folder, open_files
        self.contents: StateReader | None = open_files.enter_context(folder.read())
        """What was stored, until `resume`."""
        self.positions = SourcePositions()
        self.removed = RemovedModels(folder.path)

    def resume_jobs(self, models: Sequence[ModelOptions], setting: JobSetting) -> list[OperatorJob]:
        """Return a job for each model, each with its stored state. Those left out are set aside."""
        if any(options.as_of is not None for options in models):
            raise UsageError(
                f"{opt.as_of} leaves out later rows, which {opt.state} would never read again."
            )
        contents = self.contents
        running = list_parts(contents.checkpoint) if contents else []
        removed = self.removed.read(list(map(number_of, running)), report_note)
        has_journal = bool(contents and contents.has_batches())
        stored = StoredModels(running, removed, self.removed.list_numbers(), has_journal)
        try:
            matching = match_jobs(models, setting, stored)
        except MismatchError as error:
            raise UsageError(f"{self.folder.path}: {error}") from None
        jobs = [match.job for match in matching.matches]
        was_rewound = contents and "rewinds" in contents.checkpoint.positions
        if contents and not was_rewound and _is_false_start(stored, jobs):
            self._start_anew(contents)
        else:
            self._resume_matches(matching, stored)
        return jobs

    def resume(self, operators: Sequence[Operator | None]) -> None:
        """Restore an operator for each stored part, and the positions, replaying any journal."""
        with self._open_files:
            if contents := self.contents:
                self.positions, self.contents = recover(operators, contents), None
                for note in contents.notes:
                    report_note(note)

    def require_all_ids(self, operators: Sequence[Operator]) -> None:
        """Raise UsageError if ids were forgotten, as only ids keep a query from counting twice."""
        for operator in operators:
            seen = getattr(operator.freeze(), "seen_ids", None)
            if seen and seen.forgotten:
                raise UsageError(
                    f"{self.folder.path} has forgotten {seen.forgotten:,} ids of {seen.name}, as a "
                    "live job does, so it could count a query's rows again. Use a new state."
                )

    def save(self, operators: Sequence[Operator]) -> None:
        """Write a checkpoint, which then is all that the folder holds."""
        with translate_write_errors(f"the state in {self.folder.path}"):
            self.folder.write(checkpoint_of([each.freeze() for each in operators], self.positions))
        self.release_removed(operators)

    def release_removed(self, operators: Sequence[Operator]) -> None:
        """Delete the removed copies of models that the checkpoint on disk has."""
        with translate_write_errors(f"the state in {self.folder.path}"):
            self.removed.release([each.tag.number for each in operators if each.tag])

    def _start_anew(self, contents: StateReader) -> None:
        """Keep nothing but the times at which paths were first named."""
        with self._open_files:
            report_note(f"{self.folder.path} used no row under its old options, so it starts anew.")
            cursors = SourcePositions.from_json(contents.checkpoint.positions).cursors
            self.positions.update_cursors(
                {k: cursors[k] for k in cursors if k.startswith(PATH_PREFIX)}
            )

    def _resume_matches(self, matching: Matching, stored: StoredModels) -> None:
        """Replay the journal under the models that wrote it, and then give each job its state."""
        operators: dict[int, Operator] = {
            match.tag.number: match.job.operator for match in matching.matches if match.part
        }
        if stored.has_journal:
            operators |= {number_of(part): _build_like(part) for part in matching.left_out}
        self.resume([operators.get(number_of(part)) for part in stored.running])
        rows = {}
        for part in stored.running:
            operator = operators.get(number_of(part))
            counts = operator.vitals.counts if operator else Counts(**part.manifest["counts"])
            rows[number_of(part)] = _count_new(counts)
        for match in matching.matches:
            if match.part and is_removed(match.part):
                match.job.operator.resume(match.part)
        for part in matching.left_out:
            latest = operators[number_of(part)].freeze().stored() if stored.has_journal else part
            self.removed.keep(mark_removed(latest, rows))
        splits = [note for match in matching.matches for note in describe_kept_split(match.job)]
        for line in (*describe_matching(matching, rows, str(self.folder.path)), *splits):
            report_note(line)


def count_rows(jobs: Sequence[OperatorJob]) -> dict[int, int]:
    """Return how many rows each job's state has had, by its number."""
    return {job.tag.number: _count_new(job.operator.counts) for job in jobs}


def _count_new(counts: Counts) -> int:
    """Count all rows but duplicates, which each run adds for the files that it passes over."""
    return counts.read - counts.duplicate


def _build_like(part: StoredState) -> Operator:
    """Return an operator to replay the journal for a model that the config no longer has."""
    manifest = part.manifest
    if any(needs_user_code(manifest["arguments"].get(name)) for name in ("model", "segment")):
        raise UsageError(
            f"The journal has events for model {name_of(part)}, which is your own code and is no "
            "longer given. Start once with that model, and then remove it."
        )
    if manifest["kind"] != "engine":
        from streambayes.experiments.experiments import Experiments

        return Experiments.like(part)
    if "alerts" in manifest:
        from streambayes.engine.scoring import ScoringEngine

        return ScoringEngine.like(part)
    return Engine.like(part)


def _is_false_start(stored: StoredModels, jobs: Sequence[OperatorJob]) -> bool:
    """Tell whether the state has used no row, and was made with other options.

    That happens after a misspelt column or a forgotten option. Its files are then read again.
    """
    if stored.removed or not all(map(stored.is_blank, stored.running)):
        return False
    before = [_stated(part.manifest["arguments"]) for part in stored.running]
    return [_stated(job.arguments) for job in jobs] != before


def _stated(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return stored arguments without those that say only what leaving them out would."""
    empty: tuple[Any, ...] = ([], {"fields": {}})
    pairs = (arguments or {}).items()
    return {n: v for n, v in pairs if v not in empty and (n, v) != ("intercept", True)}


def choose_retention(options: SharedOptions) -> Retention:
    """Return the bounds on older checkpoints that the options ask for."""
    given = {"count": options.keep_checkpoints, "bytes": options.max_kept}
    return Retention(**{name: value for name, value in given.items() if value is not None})


@contextmanager
def open_state(path: str | None, retention: Retention | None = None) -> Iterator[StateStore | None]:
    """Lock and open the folder of `--state`, or yield None if there is none."""
    if path is None:
        yield None
        return
    require_local(path, "a state is locked and synced, so its folder must be on a disk")
    with lock_state_folder(path, retention) as folder, ExitStack() as open_files:
        yield StateStore(folder, open_files)
