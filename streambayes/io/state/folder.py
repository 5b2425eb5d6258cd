"""Writes a state folder, so that a crash at any moment leaves one that can be read.

A checkpoint replaces first one copy and then the other, and only then are older journals removed.
So at all times either copy alone, with the journals, holds every acknowledged event.
"""

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from streambayes.errors import StreambayesError, UsageError
from streambayes.io.atomic import sync, sync_folder
from streambayes.io.state.checkpoint import Checkpoint, write_checkpoint
from streambayes.io.state.journal import Journal

COPIES = ("checkpoint.arrow", "checkpoint-spare.arrow")
_DRAFT = "checkpoint.draft"


def journal_paths(folder: Path) -> dict[int, Path]:
    found = (re.fullmatch(r"journal-(\d+)", name) for name in os.listdir(folder))  # noqa: PTH208
    return dict(sorted((int(match[1]), folder / match[0]) for match in found if match))


class Folder:
    """Made by `locked`. Its methods raise OSError if the disk fails them."""

    def __init__(self, path: Path) -> None:
        self.path, self._locked = path, path.stat()
        self.generation = max(journal_paths(path), default=0)
        """The highest that has been used."""

    def new_journal(self) -> Journal:
        """One that starts where the next checkpoint will end."""
        self._require_locked()
        journal = Journal(self.path / f"journal-{self.generation + 1}", self.generation + 1)
        self.generation += 1
        sync_folder(self.path)
        return journal

    def write(self, checkpoint: Checkpoint, journal: Journal | None = None) -> Checkpoint:
        """Without a `journal` to go on in, the checkpoint is all that the folder holds."""
        if journal is None:
            self.generation += 1
        checkpoint = replace(
            checkpoint,
            generation=journal.generation if journal else self.generation,
            has_journal=journal is not None,
            revision=os.urandom(8).hex(),
        )
        first, spare = (self.path / name for name in COPIES)
        self._replace(first, lambda file: write_checkpoint(checkpoint, file))
        with first.open("rb") as written:
            self._replace(spare, lambda file: shutil.copyfileobj(written, file, 2**22))
        for generation, path in journal_paths(self.path).items():
            if generation < checkpoint.generation:
                path.unlink()
        return checkpoint

    @property
    def checkpoint_bytes(self) -> int:
        return (self.path / COPIES[0]).stat().st_size

    def _require_locked(self) -> None:
        """A new folder at the same path may belong to another process."""
        if not os.path.samestat(self._locked, self.path.stat()):
            raise OSError(errno.ESTALE, "its folder has been replaced by another")

    def _replace(self, path: Path, write: Callable[[BinaryIO], None]) -> None:
        self._require_locked()
        draft = self.path / _DRAFT
        try:
            with open(draft, "wb", opener=_private) as file:
                write(file)
                file.flush()
                sync(file.fileno())
            draft.replace(path)
            sync_folder(self.path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def locked(name: str | os.PathLike[str]) -> Iterator[Folder]:
    """The folder, made if need be, for this process alone. The lock ends with the process.

    The folder itself is locked, because its file `lock` may be deleted. That file is locked too,
    because NFS shares only the locks of files between machines.
    """
    path = Path(name)
    with ExitStack() as stack:
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            sync_folder(path.resolve().parent)
            for each, flags in ((path, os.O_RDONLY), (path / "lock", os.O_RDWR | os.O_CREAT)):
                stack.callback(os.close, descriptor := os.open(each, flags, 0o600))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreambayesError(
                f"The state in {path} is in use by another process. Stop that one, or choose "
                "another folder. `streambayes show` can read a state that is in use."
            ) from None
        except OSError as error:
            cause = "it is a file, not a folder" if path.is_file() else error.strerror
            raise UsageError(f"Cannot keep the state in {path}: {cause}.") from None
        yield Folder(path)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
