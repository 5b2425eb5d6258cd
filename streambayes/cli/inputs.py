"""What a pass or a server reads, and that it never reads what it writes."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import PurePath

from streambayes.cli import values
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.errors import UsageError
from streambayes.io.atomic import is_device
from streambayes.io.live import is_kafka
from streambayes.io.options import ReadOptions
from streambayes.io.paths import expand, is_data


def read_options(options: PassOptions) -> ReadOptions:
    missing = tuple(values.words(options.missing_words))
    return ReadOptions(
        options.format,
        options.delimiter,
        options.decimal,
        options.encoding,
        options.skip,
        missing,
        options.keep_totals,
    )


def with_filters(options: PassOptions, filters: Iterable[str | None]) -> PassOptions:
    """A filter that names a total, as `sex = 'Total'` does, decides which totals are kept."""
    texts = (text for where in filters for text in re.findall("'[^']*'", where or ""))
    keeps = options.keep_totals or any("total" in text.lower() for text in texts)
    return replace(options, keep_totals=keeps)


def paths_or_pipe(paths: Sequence[str] | None) -> list[str]:
    """Without any, standard input, unless that is a terminal."""
    return list(paths or ([] if sys.stdin is None or sys.stdin.isatty() else ["-"]))


def checked_inputs(
    options: PassOptions, models: Sequence[ModelOptions]
) -> tuple[list[str], list[str]]:
    """A pass's paths as given, and the files that they stand for."""
    paths = paths_or_pipe(options.files)
    files = files_of(paths, follow=options.follow)
    _check_standard_output(options, models)
    check_outputs(paths, files, options, models)
    return paths, files


def files_of(paths: Sequence[str], *, follow: bool) -> list[str]:
    """Topics stay as they are, as does a path to follow, which need not exist yet."""
    topics = list(filter(is_kafka, paths))
    if follow and paths:
        return list(paths)
    others = [path for path in paths if path not in topics]
    return [*(expand(others) if others or not topics else ()), *topics]


def check_outputs(
    paths: Sequence[str], files: Sequence[str], options: PassOptions, models: Sequence[ModelOptions]
) -> None:
    """No output may take the place of an input or of another output, or be read later."""
    outputs = [options.rejects, *(path for m in models for path in m.outputs)]
    taken = {os.path.realpath(file): "an input" for file in (*files, options.config) if file}
    for path in filter(None, [options.state, *outputs]):
        if path == "-" or is_device(path):
            continue
        if what := taken.get(os.path.realpath(path)):
            raise UsageError(f"Cannot write {path}: it is also {what}. Choose another name.")
        taken[os.path.realpath(path)] = "another output"
        if (options.state or options.follow) and (source := _holding(path, paths)):
            raise UsageError(f"Cannot write {path}: it would be read as part of {source}.")


def require_one_printer(count: int) -> None:
    if count > 1:
        raise UsageError("Only one result can go to standard output. Give the others a file.")


def _check_standard_output(options: PassOptions, models: Sequence[ModelOptions]) -> None:
    piped = [m.out for m in models if m.out == "-" or (m.out is None and not sys.stdout.isatty())]
    others = [path for m in models for path in (m.changes, m.prior_out, m.scores)]
    require_one_printer(len(piped) + [options.rejects, *others].count("-"))


def _holding(output: str, paths: Iterable[str]) -> str | None:
    """The folder or glob among `paths` that takes in this output."""
    parts = PurePath(os.path.realpath(output)).parts
    for path in paths:
        pattern = PurePath(os.path.realpath(path)).parts
        inside = len(pattern) <= len(parts) and all(map(fnmatch, parts, pattern))
        if inside and all(map(is_data, parts[len(pattern) :])):
            return path
    return None
