"""The header of a CSV log, for later generations that lack it.

A writer that keeps its file open does not know that the file was truncated, and a logger that
rotates by itself knows nothing of headers.
"""

import csv
from collections.abc import Iterable
from typing import Any

from streambayes.io.formats.csv_layout import starts_as_number
from streambayes.io.live.marks import FileMark


class Headers:
    """The latest header of each log, as its delimiter and then its names."""

    def __init__(self, marks: Iterable[FileMark]) -> None:
        self._latest: dict[str, list[str]] = {}
        for mark in sorted(marks, key=lambda mark: mark.modified):
            self.note(mark)

    def note(self, mark: FileMark) -> None:
        if header := mark.reader.get("header"):
            self._latest[mark.origin] = header

    def inherited(self, log: str, head: bytes) -> dict[str, Any]:
        """What a parser needs for a new file that begins with `head`, if that has no header.

        Its first line must be a row of the right width, with a number or a date in it.
        """
        if not (header := self._latest.get(log)):
            return {}
        delimiter, *names = header
        lines = head.decode(errors="replace").replace("\0", "").split("\n")[:-1]
        try:
            rows = list(csv.reader(lines, delimiter=delimiter))
        except csv.Error:
            return {}
        if not rows or len(rows[0]) != len(names) or not any(map(starts_as_number, rows[0])):
            return {}
        known = {name.casefold() for name in names}
        for row in rows:
            if 2 * len(known & {cell.strip().casefold() for cell in row}) > len(known):
                return {}
        return {"format": "csv", "header": header, "inherited": True}
