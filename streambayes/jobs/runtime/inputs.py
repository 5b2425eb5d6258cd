"""Finds a command's input files, and checks that it never reads what it writes.

This runs before JAX is imported, so that a wrong path is reported at once.
"""

import glob
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, lru_cache
from pathlib import Path, PurePath

from streambayes.errors import UsageError
from streambayes.io.databases.urls import is_database_url, parse_database_url
from streambayes.io.follow.sources import is_source_url
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.files import display_name
from streambayes.io.read.options import ReadOptions
from streambayes.io.read.paths import expand_paths, is_data_name, list_files
from streambayes.io.read.projection import mark_exposures
from streambayes.io.storage.urls import redact
from streambayes.io.write.atomic import is_device
from streambayes.io.write.sinks import is_terminal_output
from streambayes.jobs.options.run import ModelOptions, ReadingOptions, SharedOptions
from streambayes.jobs.options.values import given_values
from streambayes.options import options_of
from streambayes.report.pages.document import DataSource
from streambayes.spelling import opt


def read_options(options: ReadingOptions) -> ReadOptions:
    """Return the command's options for reading files, as the readers take them."""
    return ReadOptions(
        options.format,
        options.delimiter,
        options.decimal,
        options.encoding,
        options.skip,
        tuple(options.missing_words),
        options.keep_totals,
        options.pattern,
        options.sheet,
    )


def describe_source(
    options: SharedOptions, exposures: Sequence[str] = (), *, is_served: bool = False
) -> DataSource:
    """Say for a report what a command reads, and how, but for Kafka's settings: they are secret."""
    paths = [*exposures, *(options.files or ([] if is_served else ["-"]))]
    names = [parse_database_url(p).name if is_database_url(p) else display_name(p) for p in paths]
    exposed = {"exposures": names[: len(exposures)]} if exposures else {}
    names += ["events sent to the server"] * is_served
    names += [f"the state in {options.state}"] * bool(options.state)
    reading = given_values(options, [*options_of(ReadingOptions), "sql"])
    return DataSource(names, reading | exposed)


def paths_or_pipe(paths: Sequence[str] | None) -> list[str]:
    """Return the paths or, if there are none, standard input unless that is a terminal."""
    return list(paths or ([] if sys.stdin is None or sys.stdin.isatty() else ["-"]))


def resolve_inputs(
    options: SharedOptions, models: Sequence[ModelOptions]
) -> tuple[list[str], list[str]]:
    """Check a run's inputs and outputs. Returns its paths, and the files that they stand for."""
    paths = paths_or_pipe(options.files)
    files = expand_inputs(paths, follow=options.follow)
    paths, files = add_exposures(paths, files, models, follow=options.follow)
    _check_standard_output(options, models)
    check_outputs(paths, files, options, models)
    return paths, files


def add_exposures(
    paths: Sequence[str], files: Sequence[str], models: Sequence[ModelOptions], *, follow: bool
) -> tuple[list[str], list[str]]:
    """Put the paths of `--exposures` before those of the events, and likewise their files."""
    if not (exposures := list_exposures(models)):
        return list(paths), list(files)
    own = expand_inputs(exposures, follow=follow)
    local = (path for path in files if not is_source_url(path))
    listed = (file for path in local for file in list_files(path, lambda _: None))
    for file in filter(_match_files_of(exposures), listed):
        raise UsageError(
            f"{file} is also in {opt.exposures}. Give as input only the files of events."
        )
    return [*exposures, *paths], [*own, *files]


def list_exposures(models: Sequence[ModelOptions]) -> list[str]:
    """Return the paths of `--exposures`. All who share the input must agree on them."""
    given = {tuple(getattr(each, "exposures", None) or ()) for each in models}
    if len(given) > 1:
        raise UsageError(
            "One pass gives all its rows to every model and experiment, so all need the same "
            f"{opt.exposures}. Run the others in a pass of their own."
        )
    paths = [path for each in given for path in each]
    if any(path == "-" or is_source_url(path) for path in paths):
        raise UsageError(
            f"{opt.exposures} takes files. Give a stream of exposures as input beside the events: "
            "its rows are exposures because they name a variant."
        )
    return paths


def mark_exposure_chunks(chunks: Iterator[Chunk], paths: Sequence[str]) -> Iterator[Chunk]:
    """Mark the chunks that come from these paths, or from a file that was rotated from one."""
    is_named = _match_files_of(paths)

    def mark(chunk: Chunk) -> Chunk:
        # The split of a log's every generation is the log's own path.
        is_marked = is_named(chunk.split_id or chunk.source)
        return replace(chunk, batch=mark_exposures(chunk.batch)) if is_marked else chunk

    return map(mark, chunks)


def _match_files_of(paths: Sequence[str]) -> Callable[[str], bool]:
    """Return a test of whether some paths take in a file, or the archive that it is a member of."""
    listed = {Path(file).resolve() for path in paths for file in list_files(path, lambda _: None)}
    paths = [*map(os.path.expanduser, map(redact, paths))]
    patterns = [*paths, *map(glob.escape, paths)]

    @lru_cache
    def matches(file: str) -> bool:
        real = Path(file).resolve()
        is_listed = not listed.isdisjoint([real, *real.parents])
        return is_listed or _find_source_of(file, patterns) is not None

    return matches


def expand_inputs(paths: Sequence[str], *, follow: bool) -> list[str]:
    """Expand globs and folders. URLs stay as they are, and so do paths to follow."""
    urls = list(filter(is_source_url, paths))
    if follow and paths:
        return list(paths)
    others = [path for path in paths if path not in urls]
    return [*(expand_paths(others) if others or not urls else ()), *urls]


def check_outputs(
    paths: Sequence[str],
    files: Sequence[str],
    options: SharedOptions,
    models: Sequence[ModelOptions],
) -> None:
    """Raise UsageError if an output is also an input or another output, or would be read."""
    outputs = [options.rejects, *(path for m in models for path in m.outputs)]
    inputs = map(display_name, filter(None, [*files, options.config]))
    taken = dict.fromkeys(_resolve_links(inputs), "an input")
    paths = list(map(redact, paths))
    for path in map(redact, filter(None, [options.state, *outputs])):
        if path == "-" or is_device(path):
            continue
        if what := taken.get(os.path.realpath(path)):
            raise UsageError(f"Cannot write {path}: it is also {what}. Choose another name.")
        taken[os.path.realpath(path)] = "another output"
        if (options.state or options.follow) and (source := _find_source_of(path, paths)):
            raise UsageError(f"Cannot write {path}: it would be read as part of {source}.")


def _resolve_links(files: Iterable[str]) -> Iterator[str]:
    """Yield the real paths. Each folder is resolved once, since it may hold many of the files."""
    resolve = cache(os.path.realpath)
    for file in files:
        folder, name = os.path.split(file)
        is_plain = name not in ("", ".", "..") and not os.path.islink(file)  # noqa: PTH114
        yield os.path.join(resolve(folder), name) if is_plain else resolve(file)  # noqa: PTH118


def require_one_printer(count: int) -> None:
    """Raise UsageError if more than one result would go to standard output."""
    if count > 1:
        raise UsageError("Only one result can go to standard output. Give the others a file.")


def _check_standard_output(options: SharedOptions, models: Sequence[ModelOptions]) -> None:
    piped = [m.out for m in models if m.out == "-" or (m.out is None and not is_terminal_output())]
    others = [path for m in models for path in (m.changes, m.prior_out, m.scores, m.incidents)]
    others += [path for m in models for path in (m.forecasts, m.groups)]
    require_one_printer(len(piped) + [options.rejects, *others].count("-"))


def _find_source_of(output: str, paths: Iterable[str]) -> str | None:
    """Return the folder or glob among `paths` that would take in this output, if any."""
    parts = PurePath(os.path.realpath(output)).parts
    for path in paths:
        pattern = PurePath(os.path.realpath(path)).parts
        inside = len(pattern) <= len(parts) and all(map(fnmatch, parts, pattern))
        if inside and all(map(is_data_name, parts[len(pattern) :])):
            return path
    return None
