"""The names that log rotation gives to the older generations of a log."""

import os
import re
from collections.abc import Container
from dataclasses import dataclass

from streambayes.io.options import format_of
from streambayes.io.sources import TYPED_READERS

_COMPRESSED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|lz4|xz|zip)$")
_STAMP = re.compile(r"[-._](\d[-._:\dT]*Z?)")
_DATE_DIGITS = 6


@dataclass(frozen=True)
class RotatedName:
    """A file name that is a log's name with a number or a date.

    `scheme` is the whole path with a # for each number, and without a compression suffix. The
    stamp `is_appended` in app.log.1, and is not in app.1.log.
    """

    scheme: str
    digits: str
    is_appended: bool
    is_compressed: bool

    @property
    def number(self) -> int | None:
        """Its place in a numbered series, or None if it is dated."""
        return int(self.digits) if len(self.digits) < _DATE_DIGITS else None


def rotated_name(path: str, log: str) -> RotatedName | None:
    """None unless rotation may give this name to a generation of the log.

    >>> rotated_name("old/app.2.log.gz", "app.log")
    RotatedName(scheme='old/app.#.log', digits='2', is_appended=False, is_compressed=True)
    >>> [rotated_name(name, "app.log") for name in ("app-errors.log", "app2.log", "app.log.bak")]
    [None, None, None]
    """
    plain = uncompressed(path)
    name, own = name_of(plain), name_of(log)
    stem, extension = os.path.splitext(own)  # noqa: PTH122
    if not name.startswith(stem):
        return None
    bare = name.removesuffix(extension)
    appended = name.startswith(own) and _STAMP.fullmatch(bare[len(own) :])
    # logback may put the compression suffix in the place of the extension.
    has_ending = bare != name or plain != path
    if not (found := appended or (has_ending and _STAMP.fullmatch(bare[len(stem) :]))):
        return None
    digits = re.sub(r"\D", "", found[1])
    return RotatedName(_scheme(path), digits, bool(appended), plain != path)


def generation_name(path: str, log: str) -> RotatedName | None:
    """As `rotated_name`, for a log that may be a link.

    Its target may be rotated, or it may move on to a file with a later date in its name.
    """
    own, *targets = aliases(log)
    for target in targets:
        digits = re.sub(r"\D", "", name_of(path))
        is_dated = len(digits) >= _DATE_DIGITS and re.search(r"20\d\d\D?[01]\d", name_of(target))
        if is_dated and _scheme(path) == _scheme(target) and folder_of(path) == folder_of(target):
            return RotatedName(_scheme(path), digits, False, uncompressed(path) != path)
    return next(filter(None, (rotated_name(path, each) for each in (own, *targets))), None)


def _scheme(path: str) -> str:
    return re.sub(r"\d+", "#", uncompressed(path))


def may_be_rotation(path: str, log: str) -> bool:
    """Whether the name suits a file that is known to hold the log's bytes, as app.log.old does."""
    return any(
        name_of(path).startswith(tuple(name_of(each) + mark for mark in "-._~"))
        or rotated_name(path, each)
        for each in aliases(log)
    )


def possible_originals(path: str) -> set[str]:
    """The names of the files of which this may be a copy, or the compressed form.

    >>> sorted(possible_originals("logs/app.1.log.gz"))
    ['app', 'app.1', 'app.1.log', 'app.1.log.log', 'app.log']
    """
    name, extension = name_of(path), os.path.splitext(uncompressed(path))[1]  # noqa: PTH122
    stems = [name[: cut.start()] for cut in re.finditer("[-._]", name)]
    return {*stems, *(stem + extension for stem in stems)} - {name}


def can_grow(path: str) -> bool:
    """Whether it may be a log. Tables and compressed files are written once."""
    return uncompressed(path) == path and format_of(path) not in TYPED_READERS


def is_current(path: str, listed: Container[str]) -> bool:
    """Whether the path may be that of a log that is still written to."""
    return can_grow(path) and not is_generation(path, listed)


def is_generation(path: str, listed: Container[str]) -> bool:
    """Whether the name is that of an old generation of a listed log."""
    folders = folder_of(path), folder_of(folder_of(path))
    logs = (f"{folder}{os.sep}{name}" for folder in folders for name in possible_originals(path))
    return any(log in listed and rotated_name(path, log) for log in logs)


def aliases(log: str) -> list[str]:
    """Its path and, if that is a link, the target. Kubernetes rotates the target."""
    return [log, os.path.realpath(log)] if os.path.islink(log) else [log]  # noqa: PTH114


def uncompressed(path: str) -> str:
    return _COMPRESSED.sub("", path)


def name_of(path: str) -> str:
    return path.rpartition(os.sep)[2]


def folder_of(path: str) -> str:
    return path.rpartition(os.sep)[0] or os.sep
