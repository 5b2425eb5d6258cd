"""The older checkpoints of a state folder, which a rewind goes back to.

A checkpoint is kept by a hard link in `older/`, so keeping one writes no data. Its name is the time
at which the state was copied. Past the bounds they are thinned, so that the gap between two of them
grows with their age.
"""

import errno
import logging
import math
import os
import re
import shutil
import time
from bisect import insort
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from streambayes.errors import DataError, UsageError
from streambayes.io.checkpoint.format import (
    Checkpoint,
    CorruptionError,
    read_all,
    read_checkpoint,
    read_manifests,
    write_checkpoint,
)
from streambayes.io.columns.times.durations import parse_duration
from streambayes.io.counts import Counts
from streambayes.io.limits import MIB
from streambayes.io.write import atomic
from streambayes.spelling import opt

OLDER = "older"
KEPT_SECONDS = 30 * 86400
"""A checkpoint goes this long after the next one has replaced it."""

_RECENT_SECONDS = 600
"""Added to every age, so that the last minutes do not take most of the checkpoints."""
_LIVE_COPIES, _LIVE_BYTES = 7, 512 * MIB
"""The room that is left free: for three checkpoints, and for a journal at its longest."""
_LISTING_SECONDS = 5
"""In a flood, listing the folder for each checkpoint would take as long as writing a small one."""
_BEFORE_REWIND = "-before-rewind"
_RETURNED = ".returned"
_NAME = re.compile(rf"\d{{8}}T\d{{6}}\.\d{{6}}Z({_BEFORE_REWIND})?\.arrow")


@dataclass(frozen=True)
class Retention:
    """The most older checkpoints, and their most bytes. The current one counts for neither."""

    count: int = 100
    bytes: int = 10 * 2**30

    def __post_init__(self) -> None:
        if self.count < 0:
            raise UsageError(f"{opt.keep_checkpoints} is {self.count}. To keep none, give 0.")


class KeptCheckpoint(NamedTuple):
    """A file in `older/`. It holds all that had arrived by `time`, in seconds since 1970."""

    time: float
    is_before_rewind: bool
    path: Path
    bytes: int

    def read(self) -> Checkpoint:
        """Read the file, or raise DataError."""
        try:
            with self.path.open("rb") as file:
                return read_checkpoint(read_all(file))
        except CorruptionError as damage:
            raise DataError(f"{self.path} {damage}. Choose another time.") from None
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}. Try again.") from None


class OlderCheckpoints:
    """Keeps and thins the older checkpoints of a folder that this process has locked.

    Without a `retention`, it keeps to what it finds: none if the folder has none, and otherwise as
    many as the default or as there are.
    """

    def __init__(self, folder: Path, retention: Retention | None) -> None:
        self._folder, self._has_warned = folder, False
        if retention is None:
            kept = list_kept(folder)
            count = max(Retention.count, len(kept) - 1) if kept else 0
            retention = Retention(count, max(Retention.bytes, _count_bytes(kept[:-1])))
        self._retention, self._listed_at = retention, -math.inf
        self._kept: list[KeptCheckpoint] = []

    def keep(self, checkpoint: Path, live_bytes: int) -> None:
        """Keep a checkpoint's file if it is there, and thin the others.

        `live_bytes` is the size of the state, for which room is left. A failure costs only older
        checkpoints, so it is logged and not raised.
        """
        try:
            if time.monotonic() - self._listed_at > _LISTING_SECONDS:
                self._kept, self._listed_at = list_kept(self._folder), time.monotonic()
                self._thin_returned()
            if self._retention.count and checkpoint.exists():
                link = self._path_for((status := checkpoint.stat()).st_mtime)
                with suppress(FileExistsError):
                    link.hardlink_to(checkpoint)
                    insort(self._kept, KeptCheckpoint(_time_of(link), False, link, status.st_size))
            self._thin(live_bytes)
        except OSError as error:
            if not self._has_warned:
                note = "Cannot keep older checkpoints in %s: %s."
                logging.getLogger("streambayes.notes").warning(note, self._folder, error.strerror)
            self._has_warned = True

    def keep_before_rewind(self, checkpoint: Checkpoint) -> float:
        """Write the state that a rewind is about to replace, and return its time."""
        path = self._path_for(time.time(), _BEFORE_REWIND)
        with atomic.replace_atomically(path, path.with_name("rewind.draft"), 0o600) as file:
            write_checkpoint(checkpoint, file)
        atomic.sync_folder(self._folder)
        self._listed_at = -math.inf
        return _time_of(path)

    @contextmanager
    def yielding_room(self) -> Iterator[None]:
        """Give up half of the older checkpoints if the block finds the disk or a quota full."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                self._kept = kept = list_kept(self._folder)
                _remove_until(kept, len(kept), _count_bytes(kept[:-1]) // 2)
            raise

    def _thin(self, live_bytes: int) -> None:
        kept, count, most_bytes = self._kept, self._retention.count, self._retention.bytes
        while kept and (not count or (kept[1:] and kept[1].time < time.time() - KEPT_SECONDS)):
            kept.pop(0).path.unlink(missing_ok=True)
        spare = shutil.disk_usage(self._folder).free - _LIVE_COPIES * live_bytes - _LIVE_BYTES
        _remove_until(kept, count, min(most_bytes, _count_bytes(kept[:-1]) + spare))

    def _thin_returned(self) -> None:
        """Delete the copies of models that were back before the oldest checkpoint."""
        for path in (self._folder / OLDER).glob(f"*{_RETURNED}"):
            if not (self._retention.count and self._kept and self._kept[0].path < path):
                path.unlink(missing_ok=True)

    def _path_for(self, seconds: float, label: str = "") -> Path:
        (self._folder / OLDER).mkdir(0o700, exist_ok=True)
        return self._folder / OLDER / f"{_spell_time(seconds)}{label}.arrow"


def keep_returned(path: Path) -> None:
    """Move the file of a removed model that is back to `older/`, or delete it if that is empty.

    The checkpoints from while the model was away lack it, so a rewind to one needs this file.
    """
    if list_kept(path.parent):
        path.replace(path.parent / OLDER / f"{_spell_time(time.time())}-{path.stem}{_RETURNED}")
    else:
        path.unlink()


def list_returned(folder: Path, stem: str) -> list[Path]:
    """Return what `keep_returned` has kept of the files with this stem, oldest first."""
    return sorted((folder / OLDER).glob(f"*-{stem}{_RETURNED}"))


def list_kept(folder: Path) -> list[KeptCheckpoint]:
    """Return a folder's kept checkpoints, oldest first. A server may be thinning them meanwhile."""
    kept = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder / OLDER) as entries:
        for entry in entries:
            with suppress(FileNotFoundError, ValueError):
                if name := _NAME.fullmatch(entry.name):
                    path, size = Path(entry.path), entry.stat().st_size
                    kept.append(KeptCheckpoint(_time_of(path), bool(name[1]), path, size))
    return sorted(kept)


def require_kept(folder: Path) -> list[KeptCheckpoint]:
    """Return a folder's kept checkpoints, or raise UsageError if it has none."""
    if not (kept := list_kept(folder)):
        raise UsageError(
            f"There are no older checkpoints in {folder}. `serve` and `run` keep them in the "
            f"folder of {opt.state}, unless {opt.keep_checkpoints} is 0."
        )
    return kept


def find_kept(folder: Path, seconds: float) -> KeptCheckpoint:
    """Return the latest checkpoint that holds nothing from after this time."""
    kept = require_kept(folder)
    if earlier := [each for each in kept if each.time <= seconds]:
        return earlier[-1]
    raise UsageError(
        f"No checkpoint is as old as {format_time(seconds)}. The oldest is of "
        f"{format_time(kept[0].time)}."
    )


def describe_kept(folder: Path) -> list[dict[str, Any]]:
    """Return a row for each kept checkpoint, with the counts of its first model if it is sound."""
    rows = []
    for each in list_kept(folder):
        try:
            counts = Counts(**read_manifests(each.path)[0]["counts"])
        except FileNotFoundError:
            continue
        except (OSError, ValueError, LookupError, TypeError):
            about: dict[str, Any] = {"read": None, "used": None, "note": "damaged"}
        else:
            note = "before a rewind" if each.is_before_rewind else None
            about = {"read": counts.read, "used": counts.used, "note": note}
        rows.append({"time": format_time(each.time), "bytes": each.bytes, **about})
    return rows


def choose_least_needed(times: Sequence[float], now: float, spared: int | None = None) -> int:
    """Return which checkpoint would leave the narrowest gap, on a logarithmic scale of age.

    The newest is never chosen, and the one at the position `spared` only if no other is left.

    >>> choose_least_needed([0, 80_000, 80_100, 80_200, 86_000], now=86_400)
    2
    """
    ages = [KEPT_SECONDS, *(max(now - each, 0) for each in times)]
    logs = [math.log(age + _RECENT_SECONDS) for age in ages]
    return min(range(len(times) - 1), key=lambda n: (n == spared, logs[n] - logs[n + 2]))


def parse_time(option: str, given: str) -> float:
    """Return a past time, given with its zone or as how long ago it was, in seconds since 1970.

    >>> parse_time("--to", "1970-01-01 02:00+01:00"), round(time.time() - parse_time("--to", "2m"))
    (3600.0, 120)
    """
    text = given.strip().lower()
    with suppress(UsageError):
        if (span := parse_duration(option, text.removesuffix("ago"))).has_unit:
            return max(time.time() - span.value, 0)
    try:
        moment = datetime.fromisoformat(re.sub(r"\s*utc$", "z", text).upper())
    except ValueError:
        problem = "but it takes a time such as 2024-03-08T14:00Z, or how long ago, such as 90m"
    else:
        if moment.tzinfo is None:
            problem = "which names no time zone. End it with Z for UTC, or an offset such as +01:00"
        elif moment.timestamp() > time.time():
            problem = f"which is in the future. It is now {format_time(time.time())}"
        else:
            return max(moment.timestamp(), 0)
    raise UsageError(f"{option} is {given[:60]!r}, {problem}.")


def format_time(seconds: float) -> str:
    """Return a time in a form that `parse_time` reads back exactly."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def _remove_until(kept: list[KeptCheckpoint], count: int, most_bytes: int) -> None:
    """Remove checkpoints until all but the newest are within the bounds."""
    while len(kept) > 1 and (len(kept) - 1 > count or _count_bytes(kept[:-1]) > most_bytes):
        undo = max((n for n, each in enumerate(kept) if each.is_before_rewind), default=None)
        chosen = choose_least_needed([each.time for each in kept], time.time(), undo)
        kept.pop(chosen).path.unlink(missing_ok=True)


def _count_bytes(kept: Sequence[KeptCheckpoint]) -> int:
    return sum(each.bytes for each in kept)


def _spell_time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y%m%dT%H%M%S.%fZ}"


def _time_of(path: Path) -> float:
    return datetime.fromisoformat(path.stem.removesuffix(_BEFORE_REWIND)).timestamp()
