"""Tables whose log says which of their files count: Delta, Iceberg, Hudi and Spark's file sink.

Such a folder also holds files that were replaced, deleted or never committed, so reading every
file in it would count rows twice.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from urllib.parse import unquote

from streambayes.errors import DataError, UsageError

_MARKERS = {
    "Delta": re.compile(r"(^|/)_delta_log(/|$)"),
    "Hudi": re.compile(r"(^|/)\.hoodie(/|$)"),
    "Iceberg": re.compile(r"(^|/)metadata/(v\d+|\d+-[-\da-f]{36})(\.gz)?\.metadata\.json(\.gz)?$"),
}
_LOG_FOLDERS = ("_delta_log", ".hoodie", "metadata")
_STREAM_LOG = "_spark_metadata"
_TABLE_SUFFIXES = (".parquet", ".orc", ".avro")


def filter_committed(files: Iterable[str]) -> list[str]:
    """Return the files, without those that a Spark stream has not committed.

    Raises UsageError for a data file of a Delta, Iceberg or Hudi table, at any depth.
    """
    # Cached for this call only, since a followed folder changes between calls.
    require_no_table, list_committed = cache(_require_no_table), cache(_list_committed)

    @cache
    def committed_in(folder: str, is_columnar: bool) -> frozenset[str] | None:
        real = Path(folder).resolve()
        for root in (real, *real.parents):
            if root.name == "_delta_log":
                return None
            if is_columnar:
                require_no_table(root)
            if (names := list_committed(root)) is not None:
                return names
        return None

    kept = []
    for file in files:
        folder, name = os.path.split(file)
        names = committed_in(folder, name.endswith(_TABLE_SUFFIXES))
        if names is None or name in names or not name.startswith("part-"):
            kept.append(file)
    return kept


def require_no_log(members: Sequence[str]) -> None:
    """Raise an error if the members of an archive include a table's log."""
    if kind := _detect_table_format(members):
        raise UsageError(_describe_refusal("it holds", kind))
    if any(_STREAM_LOG in member.split("/") for member in members):
        raise UsageError(
            "it holds a Spark stream's output, where uncommitted files may lie. Unpack it first."
        )


def _detect_table_format(entries: Sequence[str]) -> str | None:
    return next(
        (kind for kind, marker in _MARKERS.items() if any(map(marker.search, entries))), None
    )


def _require_no_table(root: Path) -> None:
    entries: list[str] = []
    for name in _LOG_FOLDERS:
        with suppress(OSError), os.scandir(root / name) as listing:
            # Only Iceberg's folder has a name that is too common to go by.
            entries += (
                [f"{name}/{entry.name}" for entry in listing] if name == "metadata" else [name]
            )
    if kind := _detect_table_format(entries):
        raise UsageError(_describe_refusal(f"{root} is", kind))


def _describe_refusal(subject: str, kind: str) -> str:
    return (
        f"{subject} {'an' if kind == 'Iceberg' else 'a'} {kind} table, whose files include deleted "
        "and uncommitted rows. Export its rows to another folder and read that, as in Spark with "
        f'spark.read.format("{kind.lower()}").load(TABLE).write.parquet(FOLDER).'
    )


def _list_committed(root: Path) -> frozenset[str] | None:
    """Return the names of the files that a Spark stream has committed, or None if `root` has none.

    The log has a file for each micro-batch, and one called N.compact covers all up to N. It gives
    absolute paths, but the names alone are unique, and still hold after the folder is moved.
    """
    try:
        logs = [log for log in (root / _STREAM_LOG).iterdir() if log.stem.isdecimal()]
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        if os.path.isdir(root / _STREAM_LOG):  # noqa: PTH112
            raise DataError(f"{root / _STREAM_LOG}: Permission denied.") from None
        return None
    first = max((int(log.stem) for log in logs if log.suffix == ".compact"), default=0)
    batches = [log for log in logs if int(log.stem) >= first and log.suffix in ("", ".compact")]
    names: set[str] = set()
    for log in batches:
        try:
            names |= _read_log(log, log.stat().st_ctime_ns)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise DataError(
                f"{log}: Spark's list of committed files cannot be read ({error})."
            ) from None
    return frozenset(names)


@lru_cache(maxsize=64)
def _read_log(log: Path, _changed: int) -> frozenset[str]:
    """Return the names that one file of the log adds. `_changed` only keys the cache."""
    version, *lines = log.read_bytes().splitlines()
    if version != b"v1":
        raise ValueError("its version is not v1")
    entries = (entry for entry in map(json.loads, lines) if entry["action"] == "add")
    return frozenset(unquote(entry["path"].rpartition("/")[2]) for entry in entries)
