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
from pathlib import Path, PurePath
from urllib.parse import unquote

from streambayes.errors import DataError, UsageError
from streambayes.io.read.frames import Frame
from streambayes.io.storage.objects import RemoteObject, StorageError
from streambayes.io.tables.table import Table
from streambayes.spelling import opt

ICEBERG_METADATA = re.compile(
    r"(^|/)metadata/(v|(?=\d+-))(?P<number>\d+)(-[-\da-f]{36})?(\.gz)?\.metadata\.json(\.gz)?$"
)
_MARKERS = {
    "Delta": re.compile(r"(^|/)_delta_log(/|$)"),
    "Hudi": re.compile(r"(^|/)\.hoodie(/|$)"),
    "Iceberg": ICEBERG_METADATA,
}
"""What shows each format. A table that has the logs of several is read by the first."""
LOG_FOLDERS = ("_delta_log", ".hoodie", "metadata")
STREAM_LOG = "_spark_metadata"
TABLE_SUFFIXES = (".parquet", ".orc", ".avro")


def find_table(folder: str) -> Table | None:
    """Return the table that a local folder is, if it is one."""
    kind = _detect_table_format(Path(folder))
    return name_table(str(PurePath(folder)), kind) if kind else None


def find_named_version(file: str) -> Table | None:
    """Return the table as a file of Iceberg's metadata describes it, if the file is one."""
    match = ICEBERG_METADATA.search(file)
    return Table(file, "Iceberg", file[: match.start()] or ".") if match else None


def find_table_roots(files: Iterable[str]) -> dict[str, str]:
    """Return the folder and the format of each table that has a part of its log among the files."""
    files = list(files)
    return {
        file[: match.start()]: kind
        for kind, marker in reversed(_MARKERS.items())
        for file in files
        if (match := marker.search(file))
    }


def name_table(root: str, kind: str) -> Table:
    """Return the table in a folder, or raise UsageError if its format cannot be read."""
    if kind == "Hudi":
        raise path_into_table_error(root, kind)
    return Table(root, kind, root)


def path_into_table_error(root: str, kind: str) -> UsageError:
    advice = (
        "Export its rows to another folder and read that, as in Spark with "
        'spark.read.format("hudi").load(TABLE).write.parquet(FOLDER).'
        if kind == "Hudi"
        else f"Name that folder itself, and choose rows with {opt.where}."
    )
    return UsageError(
        f"{root} is {_with_article(kind)} table, whose files include deleted and uncommitted "
        f"rows. {advice}"
    )


def may_have_log(file: str) -> bool:
    """Whether a file is named like those that a table or a Spark stream writes."""
    return file.endswith(TABLE_SUFFIXES) or file.rpartition("/")[2].startswith("part-")


def is_committed(name: str, committed: frozenset[str] | None) -> bool:
    """Whether a file counts, given the names that its Spark stream has committed, if it has one."""
    return committed is None or name in committed or not name.startswith("part-")


def filter_committed(files: Iterable[str]) -> list[str]:
    """Return the files, without the local ones that a Spark stream has not committed.

    Raises UsageError for a local data file of a Delta, Iceberg or Hudi table, at any depth.
    """
    # Cached for this call only, since a followed folder changes between calls.
    detect_format, list_committed = cache(_detect_table_format), cache(_list_committed)

    @cache
    def committed_in(folder: str, is_columnar: bool) -> frozenset[str] | None:
        real = Path(folder).resolve()
        for root in (real, *real.parents):
            if root.name == "_delta_log":
                return None
            if is_columnar and (kind := detect_format(root)):
                raise path_into_table_error(str(root), kind)
            if (names := list_committed(root)) is not None:
                return names
        return None

    def counts(file: str) -> bool:
        folder, name = os.path.split(file)
        return is_committed(name, committed_in(folder, name.endswith(TABLE_SUFFIXES)))

    return [
        file for file in files if isinstance(file, RemoteObject | Table | Frame) or counts(file)
    ]


def require_no_log(members: Sequence[str]) -> None:
    """Raise an error if the members of an archive include a table's log."""
    for kind in find_table_roots(members).values():
        raise UsageError(
            f"it holds {_with_article(kind)} table, whose files include deleted and uncommitted "
            "rows. Unpack it first."
        )
    if any(STREAM_LOG in member.split("/") for member in members):
        raise UsageError(
            "it holds a Spark stream's output, where uncommitted files may lie. Unpack it first."
        )


def _with_article(kind: str) -> str:
    return f"{'an' if kind == 'Iceberg' else 'a'} {kind}"


def _detect_table_format(root: Path) -> str | None:
    entries: list[str] = []
    for name in LOG_FOLDERS:
        with suppress(OSError), os.scandir(root / name) as listing:
            # Only Iceberg's folder has a name that is too common to go by.
            entries += (
                [f"{name}/{entry.name}" for entry in listing] if name == "metadata" else [name]
            )
    return find_table_roots(entries).get("")


def _list_committed(root: Path) -> frozenset[str] | None:
    """Return the names of the files that a Spark stream has committed, or None without a stream."""
    try:
        logs = list((root / STREAM_LOG).iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError:
        if os.path.isdir(root / STREAM_LOG):  # noqa: PTH112
            raise DataError(f"{root / STREAM_LOG}: Permission denied.") from None
        return None
    return read_stream_log(logs)


def read_stream_log(files: Iterable[Path | RemoteObject]) -> frozenset[str]:
    """Return the names of the files that a Spark stream has committed, from the files of its log.

    The log has a file for each micro-batch, and one called N.compact covers all up to N. It gives
    absolute paths, but the names alone are unique, and still hold after the folder is moved.
    """
    logs = {file: PurePath(file) for file in files if PurePath(file).stem.isdecimal()}
    first = max((int(log.stem) for log in logs.values() if log.suffix == ".compact"), default=0)
    names: set[str] = set()
    for file, log in logs.items():
        if int(log.stem) < first or log.suffix not in ("", ".compact"):
            continue
        try:
            names |= _read_log(
                file, file.stat().st_ctime_ns if isinstance(file, Path) else file.tag
            )
        except StorageError:
            raise
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise DataError(
                f"{file}: Spark's list of committed files cannot be read ({error})."
            ) from None
    return frozenset(names)


@lru_cache(maxsize=64)
def _read_log(log: Path | RemoteObject, _version: int | str) -> frozenset[str]:
    """Return the names that one file of the log adds. `_version` only keys the cache."""
    version, *lines = log.read_bytes().splitlines()
    if version != b"v1":
        raise ValueError("its version is not v1")
    entries = (entry for entry in map(json.loads, lines) if entry["action"] == "add")
    return frozenset(unquote(entry["path"].rpartition("/")[2]) for entry in entries)
