"""Expands paths, globs and folders to a list of data files and tables."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath
from urllib.parse import unquote

from streambayes.errors import UsageError
from streambayes.io.read.frames import Frame
from streambayes.io.read.remote_paths import list_url
from streambayes.io.read.table_logs import (
    LOG_FOLDERS,
    filter_committed,
    find_named_version,
    find_table,
)
from streambayes.io.storage.objects import RemoteObject
from streambayes.io.storage.urls import is_remote, is_web, redact, require_distinct_names
from streambayes.io.tables.table import Table

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_NOT_DATA = re.compile(
    r"[._].*|~\$.*|.*\.(md|pdf|crc)|.*_\$folder\$|(readme|licen[cs]e)(\.txt)?|thumbs\.db",
    re.IGNORECASE,
)


def is_data_name(name: str) -> bool:
    """Whether an entry of a folder or an archive is data, and not a marker or a document."""
    return not _NOT_DATA.fullmatch(name) or (name.startswith("_") and "=" in name)


def expand_paths(paths: Sequence[str]) -> list[str]:
    """Return every file and table that the paths stand for, in order. Standard input stays "-".

    A remote file is a `RemoteObject`, and a table a `Table`. Given again, each stands for itself.
    """
    files: list[str] = []
    require_distinct_names(map(os.fspath, paths))
    for path in map(os.fspath, paths):
        if path == "-":
            files.append(path)
            continue
        entries = _resolve(path)
        if not entries:
            raise UsageError(_describe_missing(path))
        found = [file for entry in entries for file in _walk(entry, ())]
        if not found:
            raise UsageError(f"There are no data files in {path}.")
        files += dict.fromkeys(found)
    if not files:
        raise UsageError("There is no input. Name a file, a folder, or '-' for standard input.")
    if not (files := filter_committed(files)):
        raise UsageError(f"Spark's stream has committed no file in {', '.join(map(str, paths))}.")
    # A table may be named both by itself and by a folder above it.
    places = (os.path.realpath(f.root) if isinstance(f, Table) else i for i, f in enumerate(files))
    return list(dict(zip(places, files, strict=True)).values())


def list_files(path: str, on_error: Callable[[OSError], None]) -> list[str]:
    """Return the files and tables that a path stands for at this moment, which may be none."""
    return filter_committed(file for entry in _resolve(path) for file in _walk(entry, (), on_error))


def _resolve(path: str) -> list[str]:
    """Return the files, folders and tables that a path or a glob names."""
    if isinstance(path, RemoteObject | Table | Frame):
        return [path]
    if is_remote(path):
        return list_url(path, is_data_name)
    if re.match(r"\w{2,}://", path):
        raise UsageError(
            f"{redact(path)} is a URL that cannot be read here. If its scheme is spelled as you "
            "meant, download it first, or pipe it in and name '-'."
        )
    # A file whose name holds * or [ is meant as it stands.
    return [find_named_version(path) or path] if os.path.lexists(path) else _glob(path)


def _glob(pattern: str) -> list[str]:
    """Match a pattern. Markers and hidden folders match only if the pattern names them."""
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    named, is_open = set(PurePath(pattern).parts), PurePath(pattern).name.startswith("*")

    @cache
    def prefix_of(folder: str) -> str | None:
        """Return how the paths in a folder begin, or None if it is hidden."""
        parts = PurePath(folder).parts
        is_shown = all(p in named or not p.startswith("_") or is_data_name(p) for p in parts)
        return str(PurePath(folder, "x"))[:-1] if is_shown else None

    # Path.glob takes no absolute pattern, and a Path for each match would take most of the time.
    found = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    return [
        prefix + name
        for folder, name in (os.path.split(match.rstrip("/") or match) for match in found)
        if (prefix := prefix_of(folder)) is not None and (is_data_name(name) or not is_open)
    ]


def _walk(
    path: str, ancestors: tuple[Path, ...], on_error: Callable[[OSError], None] | None = None
) -> Iterator[str]:
    """Yield a file, or the files and tables in a folder. `ancestors` guard against cyclic links."""
    if isinstance(path, RemoteObject | Table | Frame) or not os.path.isdir(path):  # noqa: PTH112
        yield path
    elif (real := (folder := Path(path)).resolve()) not in ancestors:
        try:
            with os.scandir(folder) as listing:
                entries = sorted((entry.name, entry.is_dir()) for entry in listing)
        except OSError as error:
            if on_error is None:
                raise
            on_error(error)
            return
        if any(name in LOG_FOLDERS for name, _ in entries) and (table := find_table(path)):
            yield table
            return
        # Making a Path of each entry would take most of the time of a look at a large folder.
        prefix = str(folder / "x")[:-1]
        for name, is_folder in entries:
            if is_data_name(name):
                entry = prefix + name
                yield from _walk(entry, (*ancestors, real), on_error) if is_folder else [entry]


def _describe_missing(path: str) -> str:
    import difflib

    if is_web(path):
        return f"There is no file {redact(path)}." + " A web server has no globs." * ("*" in path)
    if re.search(r"[*?[]", path):
        return f"No file matches {redact(path)}."
    if is_remote(path):
        return f"There is no object or folder of data {redact(path)}."
    folder = Path(path).parent
    names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
    near = difflib.get_close_matches(Path(path).name, names, n=1)
    return f"There is no file {path}." + (f" Did you mean {folder / near[0]}?" if near else "")


def parse_partitions(path: str) -> dict[str, str | None]:
    """Return the Hive partitions in a path.

    >>> parse_partitions("logs/city=New%20York/day=__HIVE_DEFAULT_PARTITION__/part-0.parquet")
    {'city': 'New York', 'day': None}
    """
    if "=" not in path:
        return {}
    pairs = (part.partition("=") for part in PurePath(path).parts[:-1])
    return {
        unquote(name): None if value == _NULL_PARTITION else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }
