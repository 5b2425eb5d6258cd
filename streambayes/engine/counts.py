"""What became of each row."""

from dataclasses import dataclass

from streambayes.errors import DataError
from streambayes.io.counts import Counts

__all__ = ["BadRow", "BadRowError", "Counts", "ExcessRow", "NoRoomRow"]


@dataclass(frozen=True)
class BadRow:
    """A row that no model may see. `position` counts from 0 in what was passed to `update`."""

    position: int
    column: str
    value: str
    reason: str


class NoRoomRow(BadRow):
    """A sound row that a live engine turned away at its limit on keys or memory."""


class ExcessRow(NoRoomRow):
    """A row of a batch with more new categories than there is memory for."""


class BadRowError(DataError):
    """The first bad row of an update that therefore changed nothing."""

    can_be_set_aside = True

    def __init__(self, row: BadRow) -> None:
        super().__init__(row)
        self.row = row

    def __str__(self) -> str:
        return f"Row {self.row.position}, counting from 0: {self.row.reason}"
