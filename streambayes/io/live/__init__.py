"""Sources that go on from where they were left: files, pipes and Kafka."""

import os
import re
import threading
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from streambayes.errors import DataError, StreambayesError, UsageError
from streambayes.io.chunks import Chunk, notice, split
from streambayes.io.live.messages import in_bytes
from streambayes.io.options import ReadOptions, Request, format_of
from streambayes.io.paths import expand, present
from streambayes.io.pipes import Stopped
from streambayes.io.sources import TYPED_READERS, name_of, read_file, size_of

__all__ = ["arrivals", "in_bytes", "is_kafka", "is_pipe", "source_ids"]

FILES = "files"
"""The id of the source that reads all files."""


def arrivals(
    paths: Sequence[str],
    columns: Callable[[Sequence[str]], list[str]],
    options: ReadOptions,
    *,
    whole_rows: bool = False,
    dictionary: Sequence[str] = (),
    marks: Mapping[str, Any] | None = None,
    follow: bool = False,
    stop: threading.Event | None = None,
    kafka: Mapping[str, str] | None = None,
    endless: bool = False,
    on_start: Callable[[Mapping[str, Any]], None] = lambda _: None,
) -> list[Iterator[Chunk]]:
    """Independent iterators: one for all files, one for each pipe, one for each Kafka topic.

    Every chunk has marks. Merged in order and given back as `marks`, they make a later call go on
    after that chunk. `follow` keeps watching the files, `endless` keeps Kafka waiting for more,
    and `stop` ends all. `kafka` holds the client's settings. The rest is as in `sources.read`.

    `on_start` is called before this returns, with any marks that must be stored at once: those
    that say when a path was first named.
    """
    stop, marks = stop or threading.Event(), marks or {}
    request = Request(columns, options, whole_rows, dictionary, ())
    files, pipes, topics = _by_kind(paths)
    if kafka and not topics:
        raise UsageError("--kafka gives settings for a kafka:// source, but there is none.")
    sources: list[Iterator[Chunk]] = []
    if files:
        from streambayes.io.live.files import Files
        from streambayes.io.parts import with_parts

        has_read = any(isinstance(mark, Mapping) and mark.get("rows") for mark in marks.values())
        own = with_parts(files, request, all_input=not (follow or has_read or pipes or topics))
        try:
            for path in files:
                # A followed file may come later.
                present(path, lambda _: None) if follow else expand([path])
        except OSError as error:
            raise DataError(f"{error.filename}: {error.strerror}.") from None
        if follow and not has_read:
            for path in filter(os.path.isfile, files):
                _check_columns(path, own)
        lenient = replace(own, lenient=follow)
        source = Files(FILES, files, lenient, marks, stop, follow=follow)
        if first_marks := source.begin():
            on_start(first_marks)
        sources.append(source.chunks())
    sources += [_piped(pipe, replace(request, lenient=endless), stop) for pipe in pipes]
    if topics:
        from streambayes.io.live.kafka import topics_at

        sources += topics_at(topics, kafka or {}, request, marks, stop, endless=endless)
    return sources


def source_ids(paths: Sequence[str], *, pipes: bool) -> list[str]:
    """A name for each iterator of `arrivals`, with or without pipes, which report no backlog."""
    files, piped, topics = _by_kind(paths)
    return [FILES] * bool(files) + piped * pipes + topics


def _by_kind(paths: Sequence[str]) -> tuple[list[str], list[str], list[str]]:
    given = list(dict.fromkeys(map(os.fspath, paths)))
    topics, pipes = list(filter(is_kafka, given)), list(filter(is_pipe, given))
    return [path for path in given if path not in topics and path not in pipes], pipes, topics


def is_kafka(path: str) -> bool:
    return path.lower().startswith("kafka://")


def is_pipe(path: str) -> bool:
    """Whether it can be read only once, and so has no position."""
    exists = os.path.exists(path)  # noqa: PTH110
    return path == "-" or (exists and size_of(path) is None and not Path(path).is_dir())


def _check_columns(path: str, request: Request) -> None:
    """A misspelt column is better told at the start than by every row of a table being broken."""
    format = request.options.format or format_of(path)
    if format in (None, "jsonl"):
        return
    with suppress(DataError, OSError):
        with Path(path).open("rb") as file:
            has_rows = re.search(rb"\n.*\d.*\n", file.read(1 << 16))
        if has_rows or format in TYPED_READERS:
            with closing(read_file(path, size_of(path), request)) as chunks:
                next(chunks, None)


def _piped(path: str, request: Request, stop: threading.Event) -> Generator[Chunk, None, None]:
    try:
        with closing(read_file(path, None, request, stop)) as chunks:
            for chunk in (each for whole in chunks for each in split(whole)):
                yield replace(chunk, marks={})
    except Stopped:
        return
    except StreambayesError as error:
        if not request.lenient:
            raise
        # Nothing shows where the next message of a damaged stream begins.
        yield replace(notice(name_of(path), error), marks={}, gaps=[str(error)])
