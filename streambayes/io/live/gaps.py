"""Messages about the rows of a log that were lost, or may have been, before they could be read."""

from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

from streambayes.io.live.generations import Found, Log
from streambayes.io.live.marks import FileMark

_ADVICE = "If rotation moves files to a distant folder, name that folder too."
_MOST_MISSING = 9
"""With more numbers missing than this, they are no series, but process ids, say."""


def unfinished_file(mark: FileMark) -> str:
    return (
        f"{mark.path}: it was deleted, moved or truncated after {mark.rows:,} rows had been read, "
        f"and its other rows are lost. {_ADVICE}"
    )


def replaced_log(mark: FileMark) -> str:
    time = datetime.fromtimestamp(mark.modified // 10**9, UTC).isoformat()
    return (
        f"{mark.origin}: the file that was last seen at this path is gone, so any rows that were "
        f"added to it after {time} have not been read. An export that is replaced whole has none. "
        f"{_ADVICE}"
    )


def after_absence(
    log: Log, found: Found, moved: Sequence[str], kept: int, listed: Container[str]
) -> Iterator[str]:
    """The gaps in a log that was rotated while it was not watched.

    `moved` has the new path of the file that was being read, if that was found, and `kept` counts
    the generations that were read before and still exist. `listed` files are read in any case.
    """
    for file in (file for file in found.doubtful if file.path not in listed):
        yield (
            f"{log.path}: {file.path} may be a rotated part of it or another log, and is not "
            "read. If it is a part, name it too."
        )
    if (blank := log.blank) and not found.doubtful and _has_lost_blank(log, blank, found, kept):
        yield replaced_log(blank)
    new = {*moved, *(file.path for file, _ in found.unread if moved or file.path not in listed)}
    for scheme in sorted({name.scheme for file, name in found.all if file.path in new}):
        series = {
            name.number: file.path in new
            for file, name in found.all
            if name.scheme == scheme and name.number is not None
        }
        if missing := _missing_numbers(series):
            yield (
                f"{log.path}: of the files that it was rotated to while it was not being read, "
                f"number {', '.join(map(str, missing))} is missing, and its rows are lost."
            )


def _missing_numbers(is_new: dict[int, bool]) -> list[int]:
    """The newest generation is number 1, unless older ones have the lower numbers.

    >>> _missing_numbers({2: True, 4: True, 5: False}), _missing_numbers({3: False, 4: True})
    ([1, 3], [])
    """
    new = [number for number in is_new if is_new[number]]
    if not new:
        return []
    first = min(new) if min(is_new) < min(new) else 1
    missing = (number for number in range(first, max(new)) if number not in is_new)
    found = list(islice(missing, _MOST_MISSING + 1))
    return found if len(found) <= _MOST_MISSING else []


def _has_lost_blank(log: Log, blank: FileMark, found: Found, kept: int) -> bool:
    """Whether a file of which nothing was read is gone. It has no content to be known by."""
    if any(file.status.st_ino == blank.inode for file, _ in found.all):
        return False
    status = log.file.status if log.file else None
    is_replaced = status is None or status.st_ino != blank.inode
    if not found.unread:
        return is_replaced or bool(status and status.st_size < blank.stored)
    if is_replaced and not any(name.is_compressed for _, name in found.unread):
        return True
    # Rotation deletes the oldest first, so nothing is missing while an older one is left.
    had_older = bool(log.older) or any(mark.size for mark in log.marks)
    return had_older and not kept and len(found.all) == len(found.unread)
