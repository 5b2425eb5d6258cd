"""The names of a result's own columns, which no key column may take."""

from collections.abc import Sequence

OWN_COLUMNS = ("parameter", "n", "mean", "sd", "lower", "upper", "log_evidence", "p_above")
_ADDED_COLUMNS = ("snapshot", "window_start", "window_end", "n_effective")


def avoid_clashes(names: Sequence[str], also: Sequence[str] = ()) -> list[str]:
    """Return key names, with `_key` added to any that a snapshot uses, or that are in `also`.

    >>> avoid_clashes(["carrier", "Mean", "n", "n_key"])
    ['carrier', 'Mean_key', 'n_key_key', 'n_key']
    """
    own = (*OWN_COLUMNS, *_ADDED_COLUMNS, *also)
    taken = {*own, *(name.casefold() for name in names)}
    result = []
    for name in names:
        if name.casefold() in own:
            while name.casefold() in taken:
                name += "_key"
            taken.add(name.casefold())
        result.append(name)
    return result
