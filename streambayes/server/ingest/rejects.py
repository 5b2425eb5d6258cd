"""Keeps the rows that a server could not use."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streambayes.errors import DataError, LimitError, UnavailableError
from streambayes.io.write.appending import FileAppender
from streambayes.io.write.rejects import RejectWriter
from streambayes.server.ingest.batches import Rejection, quote_reasons
from streambayes.server.limits import MAX_REJECTS_BYTES

_RECENT_ROWS = 200
_RECENT_CHARACTERS = 1000


class RejectLog:
    """Appends rejected rows to a file, if there is one, and keeps the latest for the dashboard."""

    def __init__(self, file: FileAppender | None) -> None:
        self._file = file
        self._gathered: list[pa.Table] = []
        self._writer = RejectWriter(self._gathered.append)
        self.trouble: str | None = None
        self.recent: Sequence[dict[str, Any]] = ()
        """Oldest first, each with `source`, `row`, `reason`, `record` and the `time` it came."""

    def write(self, rejections: Sequence[Rejection], now: float, *, is_pushed: bool) -> None:
        """Write the bad and broken rows of a batch. If this raises, undo the batch."""
        if is_pushed and self._file and self._file.size > MAX_REJECTS_BYTES:
            raise LimitError(
                f"The server's file of rejects is past {MAX_REJECTS_BYTES >> 30} GiB, so it "
                f"takes no bad row until that is moved away. {quote_reasons(rejections)[0]}"
            )
        self._gathered.clear()
        for chunk, rows in rejections:
            positions = np.array([row.position for row in rows], np.int64)
            self._writer.add(chunk, positions, [row.reason for row in rows])
            self._writer.add_broken(chunk)
        if not self._gathered:
            return
        table = pa.concat_tables(self._gathered)
        self._gathered.clear()
        if self._file:
            try:
                self._file.write(table)
            except (OSError, DataError) as error:
                cause = error.strerror if isinstance(error, OSError) else "It has other columns"
                self.trouble = f"The server cannot write its file of rejects: {cause}."
                raise UnavailableError(f"{self.trouble} This batch has bad rows.") from None
        self.trouble = None
        recent = deque(self.recent, _RECENT_ROWS)
        for row in table.slice(max(len(table) - _RECENT_ROWS, 0)).to_pylist():
            recent.append(row | {"record": row["record"][:_RECENT_CHARACTERS], "time": now})
        self.recent = tuple(recent)

    def sync(self) -> None:
        if self._file:
            self._file.sync()
