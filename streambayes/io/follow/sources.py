"""The protocol of a live source, and the table that picks a source for each path.

To add a source:

1. Write a module with a function `open_x(paths, context) -> list[Source]`. It gets the paths that
   have its scheme, and a `SourceContext`. `pipe.py` is the shortest one to follow.
2. Add its scheme to `SOURCES`.

`run` and `serve` then read it, and `--state` resumes it. docs/reference/sources.md has an example.
"""

import hashlib
import logging
import os
import pkgutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, ClassVar, Self

from streambayes.errors import DataError, UsageError
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.files import file_size
from streambayes.io.read.options import ReadRequest
from streambayes.spelling import opt

SOURCES = {
    "file": "streambayes.io.follow.files:open_files",
    "pipe": "streambayes.io.follow.pipe:open_pipes",
    "kafka": "streambayes.io.kafka.source:open_topics",
    "postgresql": "streambayes.io.databases.source:open_databases",
    "postgres": "streambayes.io.databases.source:open_databases",
}
"""The function that opens each kind of source, by URL scheme. It is imported only when needed."""
_LOCAL = ("file", "pipe")
"""The kinds that are chosen by what is at a path, and have no URL."""
CURSOR_VERSION = 1


@dataclass(frozen=True)
class Source:
    """One stream of chunks, which may be read on a thread of its own."""

    name: str
    """How the log and the metrics call it. It must hold no credential."""
    chunks: Iterator[Chunk]
    """The rows after the stored cursors, read lazily, as a generator does.

    Each chunk's `cursors` say where to resume once it has been applied. They are JSON values under
    keys that begin with the source's scheme, and are stored atomically with the posteriors. A
    source that cannot resume gives `cursors={}`. A failure is a DataError that names the source.
    """
    reports_backlog: bool = False
    """Whether the chunks set `source_id` to `name`, and fill in `split_id` and `backlog`.

    The watermark then waits for the source's slowest split, and at first for its first chunk.
    """


@dataclass(frozen=True)
class SourceContext:
    """What a command asks of its sources."""

    request: ReadRequest
    """The columns to read, and how to parse them."""
    cursors: Mapping[str, Any] = field(default_factory=dict)
    """The stored cursors of all sources, or none on a first run."""
    follow: bool = False
    """Whether to keep watching input that is complete for now, such as files."""
    endless: bool = False
    """Whether to wait for more of a stream, and to outlast its faults, as a server does."""
    stop: threading.Event = field(default_factory=threading.Event)
    """When this is set, a source must end soon, even if it is waiting."""
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The user's settings for a source's client, by scheme, as `--kafka` gives them."""
    store_cursors: Callable[[Mapping[str, Any]], None] = lambda _: None
    """Stores cursors before any row is read. A source may call it only while it is being opened."""
    is_whole_input: bool = True
    """Whether all paths are of this kind, so that no other source can have a missing column."""
    sql: str | None = None
    """The query that each database is asked."""
    required_ids: Sequence[str] = ()
    """The ids by which a state knows the rows that come again, if their source has no cursor."""
    at_exit: Callable[[Callable[[], None]], object] = lambda _: None
    """Registers a function to call on the main thread when the command ends, however it ends."""


def open_sources(paths: Sequence[str], context: SourceContext) -> list[Source]:
    """Open the sources for these paths and URLs, in the order of `SOURCES`."""
    groups: dict[str, list[str]] = {}
    for path in dict.fromkeys(map(os.fspath, paths)):
        groups.setdefault(_select_kind(path), []).append(path)
    for kind, settings in context.settings.items():
        if settings and kind not in groups:
            raise UsageError(
                f"{opt[kind]} gives settings for a {kind}:// source, but there is none."
            )
    context = replace(context, is_whole_input=len(groups) == 1)
    kinds = [kind for kind in SOURCES if kind in groups]
    return [s for kind in kinds for s in pkgutil.resolve_name(SOURCES[kind])(groups[kind], context)]


def is_source_url(path: str) -> bool:
    """Return whether the path is a URL with a scheme from `SOURCES`.

    >>> is_source_url("kafka://localhost:9092/events"), is_source_url("kafka")
    (True, False)
    """
    return path.lower().startswith(tuple(f"{kind}://" for kind in SOURCES if kind not in _LOCAL))


def _select_kind(path: str) -> str:
    if is_source_url(path):
        return path.partition("://")[0].lower()
    exists = os.path.exists(path)  # noqa: PTH110
    is_pipe = path == "-" or (exists and file_size(path) is None and not Path(path).is_dir())
    return "pipe" if is_pipe else "file"


class Cursor:
    """A base for dataclasses that are stored as a source's cursors.

    They are a stored format, described in docs/project/state-format.md: fields may be added, with a
    default, but never renamed or changed.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    def from_json(cls, key: str, stored: Mapping[str, Any]) -> Self:
        """Read the cursor that is stored under `key`. Lists become tuples."""
        if stored.get("version") != CURSOR_VERSION:
            raise DataError(
                f"The stored position {key} has format {stored.get('version')}, but this version "
                f"of streambayes reads format {CURSOR_VERSION}. Upgrade it."
            )
        known = {name: stored[name] for name in cls.__dataclass_fields__ if name in stored}
        return cls(**{name: tuple(v) if isinstance(v, list) else v for name, v in known.items()})

    @classmethod
    def load_all(cls, prefix: str, stored: Mapping[str, Any]) -> dict[str, Self]:
        """Read the cursors whose keys begin with `prefix`."""
        return {key: cls.from_json(key, stored[key]) for key in stored if key.startswith(prefix)}

    def to_json(self) -> dict[str, Any]:
        """Return the cursor as JSON, without the fields that are empty, as they are by default."""
        return {"version": CURSOR_VERSION} | {
            each.name: value
            for each in fields(self)
            if (value := getattr(self, each.name))
            or (value != each.default and each.default_factory is MISSING)
        }


def digest(data: bytes) -> str:
    """Return the short fingerprint by which a cursor recognises bytes that were read."""
    return hashlib.sha256(data).hexdigest()[:16]


def log_warning(message: object) -> None:
    """Tell the user of input that is lost or cannot be read."""
    logging.getLogger("streambayes").warning("%s", message)
