"""Listings of the folders in which the generations of a log may lie."""

import bisect
import os
from collections.abc import Iterator
from contextlib import suppress

from streambayes.io.live.rotation import aliases, folder_of, name_of

_MOST_FOLDERS = 200
"""How many folders below a log, or beside its own, are searched."""


class Folder:
    """The entries of one folder, by inode and by the start of their names."""

    def __init__(self, path: str) -> None:
        self._prefix = os.path.join(path, "")  # noqa: PTH118
        entries = []
        with suppress(OSError), os.scandir(path) as listing:
            entries = list(listing)
        self.inodes = {entry.inode(): entry.path for entry in entries}
        self.paths = sorted(entry.path for entry in entries)
        self.subfolders = [entry.path for entry in entries if _is_visible_folder(entry)]

    def like(self, log: str) -> list[str]:
        """The paths that begin with the stem of the log's name and a separator."""
        stem = self._prefix + os.path.splitext(name_of(log))[0]  # noqa: PTH122
        bounds = ((stem + mark, stem + chr(ord(mark) + 1)) for mark in "-._~")
        places = ([bisect.bisect_left(self.paths, each) for each in pair] for pair in bounds)
        return [path for first, end in places for path in self.paths[first:end]]

    def has(self, name: str) -> bool:
        place = bisect.bisect_left(self.paths, self._prefix + name)
        return self.paths[place : place + 1] == [self._prefix + name]


class Folders(dict[str, Folder]):
    """A cache that lists each folder once, for one look at the disk."""

    def __missing__(self, path: str) -> Folder:
        return self.setdefault(path, Folder(path))

    def near(self, log: str, *, siblings: bool = False) -> Iterator[tuple[Folder, str]]:
        """The log's folder, two levels below it, and the `siblings` of its folder.

        Each comes with the name under which the log is rotated there. A folder that has a file of
        that name is left out, since the generations in it are that file's.
        """
        for alias in aliases(log):
            home = folder_of(alias)
            yield self[home], alias
            below = self[home].subfolders[:_MOST_FOLDERS]
            below += [path for each in below for path in self[each].subfolders][:_MOST_FOLDERS]
            beside = self[folder_of(home)].subfolders[:_MOST_FOLDERS] if siblings else []
            for path in (*below, *beside):
                if path != home and not self[path].has(name_of(alias)):
                    yield self[path], alias


def _is_visible_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return not entry.name.startswith(".") and entry.is_dir()
    except OSError:
        return False
