"""Writes and reads a state folder, so that a crash at any moment leaves one that can be read.

A checkpoint replaces first one copy and then the other, and only then are older journals removed.
So at all times either copy alone, with the journals, holds every acknowledged event.
"""

import errno
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, TypeVar

from streambayes.errors import DataError, StreambayesError, UsageError
from streambayes.io.checkpoint.format import (
    Checkpoint,
    CorruptionError,
    read_all,
    read_checkpoint,
    write_checkpoint,
)
from streambayes.io.checkpoint.journal import JournalEntry, JournalReader, JournalWriter
from streambayes.io.checkpoint.older import OLDER, OlderCheckpoints, Retention
from streambayes.io.write import atomic

CHECKPOINT_FILES = ("checkpoint.arrow", "checkpoint-spare.arrow")
_DRAFT = "checkpoint.draft"
K = TypeVar("K")


class StateFolder:
    """A state folder that this process has locked. Its methods raise OSError if the disk fails.

    `generation` is the highest number that a checkpoint or a journal has been given. `retention`
    bounds the `older` checkpoints.
    """

    def __init__(self, path: Path, retention: Retention | None = None) -> None:
        self.path, self._locked_status = path, path.stat()
        self.older = OlderCheckpoints(path, retention)
        self.generation = max(list_journals(path), default=0)

    @contextmanager
    def read(self) -> Iterator["StateReader | None"]:
        """Open what the folder holds, as `read_state` does, and number new checkpoints after it."""
        with read_state(self.path) as reader:
            if reader:
                self.generation = max(self.generation, reader.checkpoint.generation)
            yield reader

    def new_journal(self) -> JournalWriter:
        """Create the journal that starts where the next checkpoint will end."""
        self._require_locked()
        with self.older.yielding_room():
            number = self.generation + 1
            journal = JournalWriter(self.path / f"journal-{number}", number)
        self.generation += 1
        atomic.sync_folder(self.path)
        return journal

    def write(
        self,
        checkpoint: Checkpoint,
        journal: JournalWriter | None = None,
        taken: float | None = None,
    ) -> Checkpoint:
        """Write both copies of a checkpoint, remove older journals, and return it as written.

        `journal` is the one that continues from it. Without one, the checkpoint is the whole state.
        `taken` is when the state was copied, in seconds since 1970, if that was not just now.
        """
        taken = taken or time.time()
        if journal is None:
            self.generation += 1
        checkpoint = replace(
            checkpoint,
            generation=journal.generation if journal else self.generation,
            has_journal=journal is not None,
            revision=os.urandom(8).hex(),
        )
        first, spare = (self.path / name for name in CHECKPOINT_FILES)
        self._require_locked()
        # The one that is replaced may be from a command or a version that kept none.
        self.older.keep(first, size := checkpoint.nbytes)
        with self.older.yielding_room():
            with self._replace(first) as file:
                write_checkpoint(checkpoint, file)
                file.flush()
                os.utime(file.fileno(), (taken, taken))
            with first.open("rb") as written, self._replace(spare) as file:
                shutil.copyfileobj(written, file, 2**22)
        for generation, path in list_journals(self.path).items():
            if generation < checkpoint.generation:
                path.unlink()
        self.older.keep(first, size)
        return checkpoint

    @property
    def checkpoint_bytes(self) -> int:
        return (self.path / CHECKPOINT_FILES[0]).stat().st_size

    def _require_locked(self) -> None:
        """Raise if the path now leads to a new folder, which may belong to another process."""
        if not os.path.samestat(self._locked_status, self.path.stat()):
            raise OSError(errno.ESTALE, "its folder has been replaced by another")

    def _replace(self, path: Path) -> AbstractContextManager[BinaryIO]:
        self._require_locked()
        return atomic.replace_atomically(path, self.path / _DRAFT, 0o600)


@contextmanager
def lock_state_folder(
    name: str | os.PathLike[str], retention: Retention | None = None
) -> Iterator[StateFolder]:
    """Create a state folder if need be, and lock it. The lock ends with the block or the process.

    The folder itself is locked, because its file `lock` may be deleted. That file is locked too,
    because NFS shares only the locks of files between machines.
    """
    path = Path(name)
    with ExitStack() as stack:
        try:
            path.mkdir(0o700, parents=True, exist_ok=True)
            atomic.sync_folder(path.resolve().parent)
            for each, flags in ((path, os.O_RDONLY), (path / "lock", os.O_RDWR | os.O_CREAT)):
                stack.callback(os.close, descriptor := os.open(each, flags, 0o600))
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StreambayesError(
                f"The state in {path} is in use by another process. Stop that one, or choose "
                "another folder. `streambayes show` and `backup` can read a state that is in use, "
                "and a server takes POST /drop and /rewind."
            ) from None
        except OSError as error:
            cause = "it is a file, not a folder" if path.is_file() else error.strerror
            raise UsageError(f"Cannot keep the state in {path}: {cause}.") from None
        yield StateFolder(path, retention)


class StateReader:
    """The newest sound checkpoint of a state folder, and the journal entries that follow it.

    `notes` tell the user of damage that could be worked around. `replayed` counts the entries that
    have been read. If `accept_loss` is set, a damaged journal ends the entries and sets `has_lost`,
    instead of raising DataError.
    """

    def __init__(
        self, folder: Path, copies: Mapping[str, BinaryIO], journals: Mapping[int, JournalReader]
    ) -> None:
        self.folder, self._journals = folder, journals
        self.notes: list[str] = []
        self.replayed = 0
        self.accept_loss = self.has_lost = False
        self.checkpoint = self._read_newest(copies)

    def go_back(self, older: Checkpoint) -> None:
        """Give an older checkpoint in place of the newest, and no journal."""
        self.checkpoint, self._journals = replace(older, has_journal=False), {}

    def has_batches(self) -> bool:
        """Return whether any journal may hold a batch."""
        return any(not journal.is_empty for journal in self._journals.values())

    def entries(self) -> Iterator[JournalEntry]:
        """Yield the entries of the journals that follow the checkpoint, in order."""
        generation, follows = self.checkpoint.generation, self.checkpoint.has_journal
        try:
            while follows:
                if generation not in self._journals:
                    raise CorruptionError("is missing")
                reader = self._journals[generation]
                for entry in reader:
                    self.replayed += 1
                    yield entry
                generation, follows = generation + 1, reader.is_continued
            later = [n for n, each in self._journals.items() if each.has_acknowledged]
            if later and later[-1] >= generation:
                generation = later[-1]
                raise CorruptionError("follows a checkpoint that is damaged or missing")
        except CorruptionError as damage:
            what = f"{self.folder / f'journal-{generation}'} {damage}"
            if not self.accept_loss:
                raise DataError(
                    f"{what}, so events that came after the last sound checkpoint and the "
                    f"{self.replayed:,} batches that follow it are lost. Restore the folder from a "
                    f"backup or, to go on without them, run: streambayes repair {self.folder}"
                ) from None
            self.has_lost = True
            self.notes.append(f"{what}. What it held from there on is left out.")

    def _read_newest(self, copies: Mapping[str, BinaryIO]) -> Checkpoint:
        sound, faults = [], []
        for name in CHECKPOINT_FILES:
            try:
                if name not in copies:
                    raise CorruptionError("is missing")
                sound.append(read_checkpoint(read_all(copies[name])))
            except CorruptionError as damage:
                faults.append(f"{self.folder / name} {damage}")
            except OSError as error:
                faults.append(f"{self.folder / name} cannot be read ({error.strerror})")
        if not sound:
            raise DataError(
                f"The state is damaged: {' and '.join(faults)}. All that it had learned is lost, "
                f"unless you restore the folder from a backup, or copy a file of {OLDER}/ over "
                f"{CHECKPOINT_FILES[0]} and run `streambayes repair`. To start afresh, remove the "
                "folder."
            )
        self.notes += [f"{fault}. Its other copy is used instead." for fault in faults]
        return max(sound, key=lambda checkpoint: checkpoint.generation)


@contextmanager
def read_state(name: str | os.PathLike[str]) -> Iterator[StateReader | None]:
    """Open a state folder without locking it. Yields None if no state was ever stored there.

    A server may be writing to the folder meanwhile.
    """
    folder = Path(name)
    while True:
        with ExitStack() as stack:
            try:
                listed = list_journals(folder) if folder.is_dir() else {}
                copies = _open_existing(stack, {name: folder / name for name in CHECKPOINT_FILES})
                # The newest first, since a server marks a journal as continued before it
                # acknowledges anything in the next.
                files = reversed(_open_existing(stack, listed).items())
                journals = dict(reversed([(n, JournalReader(file, n)) for n, file in files]))
                if folder.is_dir() and listed != list_journals(folder):
                    continue
            except OSError as error:
                raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None
            yield StateReader(folder, copies, journals) if copies or journals else None
            return


def list_journals(folder: Path) -> dict[int, Path]:
    """Return the paths of a folder's journals, by ascending generation."""
    found = (re.fullmatch(r"journal-(\d+)", name) for name in os.listdir(folder))  # noqa: PTH208
    return dict(sorted((int(match[1]), folder / match[0]) for match in found if match))


def merge_logs(folders: Mapping[str, Mapping[int, int]], into: Path) -> None:
    """Join the JSON logs that servers keep in their folders: changes, old windows and rejects.

    Each log in `into` gets the lines of all `folders`, which may include `into` itself. For each
    folder, the number that each of its models has in `into` is given. Other models are left out.
    """
    logs = {}
    for folder, numbers in folders.items():
        for path in Path(folder).glob("*.jsonl"):
            if not (own := re.fullmatch(r"(changes|windows)-(\d+)", path.stem)):
                logs[path] = path.name
            elif int(own[2]) in numbers:
                logs[path] = f"{own[1]}-{numbers[int(own[2])]}.jsonl"
    for name in sorted(set(logs.values())):
        target = str(into / name)
        with atomic.open_atomic(target) as merged, atomic.translate_write_errors(target):
            for path in (path for path in logs if logs[path] == name):
                with path.open("rb") as log:
                    # A server may be in the middle of writing the last line.
                    merged.writelines(line for line in log if line.endswith(b"\n"))


def _open_existing(stack: ExitStack, paths: Mapping[K, Path]) -> dict[K, BinaryIO]:
    files: dict[K, BinaryIO] = {}
    for key, path in paths.items():
        with suppress(FileNotFoundError, NotADirectoryError):
            files[key] = stack.enter_context(path.open("rb"))
    return files
