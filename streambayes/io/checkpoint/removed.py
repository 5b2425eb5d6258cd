"""Keeps the states of models that were taken out of a config, each in a file of its own.

`removed-N.arrow` is a checkpoint of one part. It is written before the first checkpoint that lacks
the model, and moves to `older/` after the first that has it again. A crash may so leave a model in
both, and then the checkpoint's counts.
"""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from streambayes.errors import DataError
from streambayes.io.checkpoint.format import (
    Checkpoint,
    StoredState,
    read_checkpoint,
    write_checkpoint,
)
from streambayes.io.checkpoint.older import keep_returned, list_returned
from streambayes.io.write import atomic

_OWN_FILE = re.compile(r"(?:removed|changes|windows)-(\d+)\.(?:arrow|jsonl)")


class RemovedModels:
    """The removed models of a state folder, by number. Without a folder they are kept in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._in_memory: dict[int, StoredState] = {}

    def read(self, running: Collection[int], report: Callable[[str], None]) -> list[StoredState]:
        """Return all but those whose numbers are `running`. A damaged file is reported."""
        parts = [part for number, part in self._in_memory.items() if number not in running]
        for path, number in self._list_files().items():
            if path.suffix == ".arrow" and number not in running:
                try:
                    parts.append(_read_part(path))
                except DataError as error:
                    report(f"{error}, so the removed model in it cannot come back.")
        return parts

    def read_at(self, number: int, seconds: float) -> StoredState | None:
        """Return a model's state at its last removal before a time, even if it is back since."""
        assert self._folder
        stem = f"removed-{number}"
        paths = [*list_returned(self._folder, stem), *self._folder.glob(f"{stem}.arrow")]
        try:
            parts = map(_read_part, reversed(paths))
            return next((p for p in parts if p.manifest["removed"]["time"] <= seconds), None)
        except DataError as error:
            raise DataError(f"{error}. Choose another time, or delete that file.") from None

    def list_numbers(self) -> set[int]:
        """Return the numbers that a new model may not take, since they have a state or a log."""
        return {*self._in_memory, *self._list_files().values()}

    def keep(self, part: StoredState) -> None:
        """Store a part that has a `number`, whole or not at all."""
        number = part.manifest["number"]
        if self._folder is None:
            self._in_memory[number] = part
            return
        path = self._folder / f"removed-{number}.arrow"
        with (
            atomic.translate_write_errors(str(path)),
            atomic.replace_atomically(path, self._folder / "removed.draft", 0o600) as file,
        ):
            write_checkpoint(Checkpoint([part], {}), file)

    def release(self, numbers: Collection[int]) -> None:
        """Give up the copies of these models, once a checkpoint on disk has them."""
        self._in_memory = {n: part for n, part in self._in_memory.items() if n not in numbers}
        for path, number in self._list_files().items():
            if path.suffix == ".arrow" and number in numbers:
                with suppress(FileNotFoundError):
                    keep_returned(path)

    def delete(self, number: int) -> list[Path]:
        """Delete a model's logs and then its state, and return their paths."""
        paths = [path for path, own in self._list_files().items() if own == number]
        for path in sorted(paths, key=lambda path: path.suffix == ".arrow"):
            with atomic.translate_write_errors(str(path)):
                path.unlink()
        return paths

    def _list_files(self) -> dict[Path, int]:
        paths = sorted(self._folder.iterdir()) if self._folder else []
        return {path: int(found[1]) for path in paths if (found := _OWN_FILE.fullmatch(path.name))}


def _read_part(path: Path) -> StoredState:
    try:
        return read_checkpoint(pa.py_buffer(path.read_bytes())).parts[0]
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror})") from None
    except DataError as damage:
        raise DataError(f"{path} {damage}") from None
