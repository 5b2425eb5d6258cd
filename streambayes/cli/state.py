"""The folder of `--state`, from when a command opens it to its last checkpoint."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from streambayes.cli import values
from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions
from streambayes.engine.recipe import rebuilt_arguments
from streambayes.engine.saving import checkpoint_of, recover
from streambayes.engine.subject import Subject
from streambayes.errors import UsageError
from streambayes.io.atomic import write_errors
from streambayes.io.live import named
from streambayes.io.state.contents import Contents, contents_of
from streambayes.io.state.folder import Folder, locked
from streambayes.io.state.positions import Positions


class State:
    def __init__(self, folder: Folder, reading: ExitStack) -> None:
        self.folder, self._reading = folder, reading
        self.contents: Contents | None = reading.enter_context(contents_of(folder.path))
        """What was stored, until `resume`."""
        self.positions = Positions()
        if self.contents:
            folder.generation = max(folder.generation, self.contents.checkpoint.generation)

    def completed(self, models: Sequence[ModelOptions]) -> list[ModelOptions]:
        """With what earlier runs found in their files: levels, and the order of day and month."""
        if any(options.as_of is not None for options in models):
            raise UsageError("--as-of leaves out later rows, which --state would never read again.")
        parts = self.contents.checkpoint.parts if self.contents else ()
        stored: list[Mapping[str, Any]] = [
            p.manifest.get("arguments", {}) if p.manifest["counts"]["used"] else {} for p in parts
        ]
        return [*map(_completed, models, stored), *models[len(stored) :]]

    def resume(self, subjects: Sequence[Subject]) -> None:
        with self._reading:
            if self.contents and _is_false_start(self.contents, subjects):
                tell(f"{self.folder.path} used no row under its old options, so it starts anew.")
                marks = Positions.of(self.contents.checkpoint.positions).marks
                self.positions.mark({k: marks[k] for k in marks if k.startswith(named.PREFIX)})
            elif contents := self.contents:
                self.positions, self.contents = recover(subjects, contents), None
                for note in contents.notes:
                    tell(note)

    def save(self, subjects: Sequence[Subject]) -> None:
        with write_errors(f"the state in {self.folder.path}"):
            self.folder.write(checkpoint_of([each.freeze() for each in subjects], self.positions))


def _is_false_start(contents: Contents, subjects: Sequence[Subject]) -> bool:
    """As after a misspelt column or a forgotten option. Its files are then read again."""
    stored = [part.manifest for part in contents.checkpoint.parts]
    if contents.has_batches() or any(each["counts"]["used"] for each in stored):
        return False
    given = [subject.freeze().stored().manifest.get("arguments") for subject in subjects]
    return given != [each.get("arguments") for each in stored]


def _completed(options: ModelOptions, stored: Mapping[str, Any]) -> ModelOptions:
    found = rebuilt_arguments({name: stored.get(name) for name in ("levels", "time_format")}, {})
    changes: dict[str, Any] = {}
    if options.features:
        stated = {name: each for name, each in values.levels(options.levels).items() if each}
        changes["levels"] = (found["levels"] or {}) | stated
    if options.time and found["time_format"] in ("day-first", "month-first"):
        changes["time_format"] = options.time_format or found["time_format"]
    return replace(options, **changes)


@contextmanager
def open_state(path: str | None) -> Iterator[State | None]:
    if path is None:
        yield None
        return
    with locked(path) as folder, ExitStack() as reading:
        yield State(folder, reading)
