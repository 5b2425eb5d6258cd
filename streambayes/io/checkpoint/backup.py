"""Copies a state folder as of one moment, while a server may be writing to it.

A plain copy is not safe then: a checkpoint may replace the journal between the copies of the two.
"""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from streambayes.errors import UsageError
from streambayes.io.checkpoint.folder import CHECKPOINT_FILES, StateFolder, StateReader
from streambayes.io.checkpoint.older import OLDER
from streambayes.io.write import atomic

_NOT_COPIED = shutil.ignore_patterns(
    *CHECKPOINT_FILES,
    OLDER,
    "lock",
    "*journal-*",
    "*.sqlite-*",
    "*.draft",
    ".streambayes-*.tmp",
)


def back_up(reader: StateReader, target: Path) -> None:
    """Make a new folder, whole or not at all, with a state and the other files of its folder.

    The checkpoint and each batch of the journal are checked against their checksums on the way.
    """
    place = target.resolve()
    if place.exists() and not (place.is_dir() and not any(place.iterdir())):
        raise UsageError(f"{target} exists already. Name a new folder, or an empty one.")
    if place.is_relative_to(reader.folder.resolve()):
        raise UsageError(f"{target} is inside the state. Name a folder elsewhere.")
    place.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(".tmp", ".streambayes-", place.parent))
    try:
        # After the state was opened, so that the logs have all the rows that it has passed.
        _copy_others(reader.folder, draft, reader.notes.append)
        folder = StateFolder(draft)
        if reader.has_batches():
            with closing(folder.new_journal()) as journal:
                for entry in reader.entries():
                    journal.append(entry)
                journal.commit(journal.end)
                folder.write(reader.checkpoint, journal)
        else:
            # This raises if a journal is missing.
            list(reader.entries())
            folder.write(reader.checkpoint)
        draft.replace(place)
        atomic.sync_folder(place.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy_others(source: Path, target: Path, report: Callable[[str], None]) -> None:
    """Copy a folder's other files, such as its rejects. Any may be replaced or go meanwhile."""
    names: Sequence[str] = os.listdir(source)  # noqa: PTH208
    for name in set(names) - _NOT_COPIED(source, list(names)):
        with suppress(FileNotFoundError):
            if (source / name).is_dir():
                (target / name).mkdir(0o700)
                _copy_others(source / name, target / name, report)
            elif name.endswith(".sqlite"):
                _copy_database(source / name, target / name, report)
            elif (source / name).is_file():
                _copy_file(source / name, target / name)
    atomic.sync_folder(target)


def _copy_database(source: Path, target: Path, report: Callable[[str], None]) -> None:
    """Copy a SQLite file between two of its transactions. The state is worth having without it."""
    try:
        with (
            closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=rw", uri=True)) as database,
            closing(sqlite3.connect(target)) as copy,
        ):
            database.backup(copy)
    except sqlite3.Error as error:
        target.unlink(missing_ok=True)
        report(f"{source} cannot be copied ({error}), and is left out.")


def _copy_file(source: Path, target: Path) -> None:
    with source.open("rb") as file, target.open("wb") as copy:
        if source.suffix == ".jsonl":
            # A server may be in the middle of writing the last line.
            copy.writelines(line for line in file if line.endswith(b"\n"))
        else:
            shutil.copyfileobj(file, copy)
        copy.flush()
        atomic.sync_file(copy.fileno())
