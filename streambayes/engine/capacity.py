"""How many keys and categories an engine has room for, by their number and by their memory."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streambayes.engine import limits
from streambayes.engine.table import label_room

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
    """An engine's limits. A slot is a key, or with windows one pane of a key."""

    max_keys: int
    max_memory: int
    row_bytes: int
    """The size of one summary, without the categories that the data bring."""
    device_bytes: float
    """What the summaries may take of a GPU."""
    is_live: bool

    def most_slots(self, labels: int, key_bytes: int) -> int:
        """With this many categories, beside keys whose text takes `key_bytes`."""
        row = self.row_bytes + (8 * label_room(labels) if labels else 0)
        copies = _LIVE_COPIES if self.is_live else _COPIES
        slot = copies * (row + _BYTES_BESIDE_A_COPY) + labels * _BYTES_A_SNAPSHOT_ROW
        return int(min((self.max_memory - 2 * key_bytes) / slot, self.device_bytes / row))

    def most_labels(self, slots: int, key_bytes: int) -> int:
        most = limits.CATEGORIES
        while most and self.most_slots(most, key_bytes) < slots:
            most //= 2
        return most

    @property
    def memory_advice(self) -> str:
        card = f", or {_spelled(self.device_bytes)} of the GPU's" * (self.device_bytes < 2**60)
        return (
            f"would take more than {_spelled(self.max_memory)} of memory{card}. If the machine has "
            "more, raise --max-memory."
        )


def _spelled(size: float) -> str:
    return f"{size / 2**30:.3g} GiB" if size >= 1000 * 2**20 else f"{size / 2**20:.3g} MiB"


def default_memory() -> int:
    """The default of `max_memory`: a share of what the machine, or its cgroup, lets us have."""
    return int(_DEFAULT_SHARE * _available_memory())


@cache
def _available_memory() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_cgroup_limits()])


def _cgroup_limits() -> list[int]:
    """Those of this process's cgroup and of each one above it, in versions 2 and 1."""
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
