"""Checking the names that a user gives to the entries of a vector."""

from collections import Counter
from typing import Any

import numpy as np

from streambayes.errors import UsageError


def checked_names(setting: str, given: Any) -> tuple[str, ...]:
    """One or more distinct strings, in a stated order."""
    ordered = np.iterable(given) and not isinstance(given, str | set | frozenset)
    names = tuple(given) if ordered else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(f"{setting} is {given!r}, but must be a list of one or more names.")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UsageError(f"{setting} has {repeated[0]!r} more than once. List each once.")
    return tuple(map(str, names))
