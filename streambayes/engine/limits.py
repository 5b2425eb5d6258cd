"""How much one engine may hold: the fixed limits, and those that follow from its memory."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streambayes.errors import LimitError
from streambayes.spelling import opt

KEYS = 100_000_000
"""The default of `max_keys`."""
MOST_KEYS = 500_000_000
"""The largest `max_keys`, since ids have 32 bits."""
IDS = 200_000_000
"""The event ids of finite input. Their text then stays within `KEY_BYTES`."""
LIVE_IDS = 8_000_000
"""The latest event ids that a live job is sure to remember. It keeps up to twice as many."""
ID_BYTES = 64
"""An event id counts towards those two limits once for every so many bytes, or part of them."""
CATEGORIES = 16_384
ENTRIES = 256
"""The features of a regression, indicators included, or the entries of another vector."""
WINDOW_BYTES = 16 * 2**30
"""The summaries of all sliding windows in one snapshot."""
KEY_BYTES = 16 * 2**30
"""The text of all keys."""
WINDOWS_PER_EVENT = 100_000
"""A window's length over its slide."""
SNAPSHOT_ROWS = 250_000_000
FORECAST_STEPS = 10_000
"""The steps ahead of one key, in a table of forecasts."""
EMPTY_WINDOWS = 50_000_000
"""The windows without events in one result, for a model that reports them."""

_DEFAULT_SHARE = 0.75
_COPIES, _LIVE_COPIES = 2, 6
"""Of a summary: a table has spare rows, and a live one is also copied to be stored and read."""
_BYTES_BESIDE_A_COPY = 40
"""A slot's key, its cells in the hash tables, and its times."""
_BYTES_A_SNAPSHOT_ROW = 100
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Capacity:
    """The keys and categories that an engine has room for. A slot is a key, or one of its panes."""

    max_keys: int
    max_memory: int
    row_bytes: int
    """The size of one summary, without the categories that the data bring."""
    device_bytes: float
    """What the summaries may take of a GPU."""
    is_live: bool

    def most_slots(self, labels: int, key_bytes: int) -> int:
        """Return how many slots fit with this many categories, beside `key_bytes` of key text."""
        row = self.row_bytes + 8 * label_room(labels)
        copies = _LIVE_COPIES if self.is_live else _COPIES
        slot = copies * (row + _BYTES_BESIDE_A_COPY) + labels * _BYTES_A_SNAPSHOT_ROW
        return int(min((self.max_memory - 2 * key_bytes) / slot, self.device_bytes / row))

    def most_labels(self, slots: int, key_bytes: int) -> int:
        """Return how many categories fit. In a live engine they must leave room for more keys."""
        most, slots = CATEGORIES, max(slots, 1) * (2 if self.is_live else 1)
        while most and self.most_slots(most, key_bytes) < slots:
            most //= 2
        return most

    @property
    def memory_advice(self) -> str:
        """The end of a message about something that does not fit."""
        card = f", or {format_size(self.device_bytes)} of the GPU's" * (self.device_bytes < 2**60)
        return (
            f"would take more than {format_size(self.max_memory)} of memory{card}. If the machine "
            f"has more, raise {opt.max_memory}."
        )


def label_room(labels: int) -> int:
    """Return the categories that a summary makes room for. Sizes are few, since each compiles."""
    return labels and max(8, 1 << (labels - 1).bit_length())


def require_key_bytes(size: int) -> None:
    if size > KEY_BYTES:
        raise LimitError(
            f"The text of the keys would take more than the limit of {KEY_BYTES >> 30} GiB. "
            "Use fewer keys or shorter ones."
        )


@cache
def default_memory() -> int:
    """Return the default of `max_memory`: a share of what the machine, or its cgroup, allows."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(_DEFAULT_SHARE * min([physical, *_read_cgroup_limits()]))


def _read_cgroup_limits() -> list[int]:
    """Read the limits of this process's cgroup and of each one above it, in versions 2 and 1."""
    found = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents) if name else ():
            # Without a limit the file is absent, or holds "max".
            with suppress(OSError, ValueError):
                found.append(int((_CGROUPS / controller / folder / str(name)).read_text()))
    return found


def format_size(size: float) -> str:
    return f"{size / 2**30:.3g} GiB" if size >= 1000 * 2**20 else f"{size / 2**20:.3g} MiB"
