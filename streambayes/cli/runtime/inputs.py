"""Finds a command's input files, and checks that it never reads what it writes.

This runs before JAX is imported, so that a wrong path is reported at once.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatch
from pathlib import PurePath

from streambayes.cli.options.run import ModelOptions, ReadingOptions, SharedOptions
from streambayes.errors import UsageError
from streambayes.io.follow.sources import is_source_url
from streambayes.io.read.options import ReadOptions
from streambayes.io.read.paths import expand_paths, is_data_name
from streambayes.io.write.atomic import is_device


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
    )


def paths_or_pipe(paths: Sequence[str] | None) -> list[str]:
    """Return the paths or, if there are none, standard input unless that is a terminal."""
    return list(paths or ([] if sys.stdin is None or sys.stdin.isatty() else ["-"]))


def resolve_inputs(
    options: SharedOptions, models: Sequence[ModelOptions]
) -> tuple[list[str], list[str]]:
    """Check a run's inputs and outputs. Returns its paths, and the files that they stand for."""
    paths = paths_or_pipe(options.files)
    files = expand_inputs(paths, follow=options.follow)
    _check_standard_output(options, models)
    check_outputs(paths, files, options, models)
    return paths, files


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
    taken = {os.path.realpath(file): "an input" for file in (*files, options.config) if file}
    for path in filter(None, [options.state, *outputs]):
        if path == "-" or is_device(path):
            continue
        if what := taken.get(os.path.realpath(path)):
            raise UsageError(f"Cannot write {path}: it is also {what}. Choose another name.")
        taken[os.path.realpath(path)] = "another output"
        if (options.state or options.follow) and (source := _find_source_of(path, paths)):
            raise UsageError(f"Cannot write {path}: it would be read as part of {source}.")


def require_one_printer(count: int) -> None:
    """Raise UsageError if more than one result would go to standard output."""
    if count > 1:
        raise UsageError("Only one result can go to standard output. Give the others a file.")


def _check_standard_output(options: SharedOptions, models: Sequence[ModelOptions]) -> None:
    piped = [m.out for m in models if m.out == "-" or (m.out is None and not sys.stdout.isatty())]
    others = [path for m in models for path in (m.changes, m.prior_out, m.scores, m.incidents)]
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
