"""Keeps the rows that a server could not use, and the reasons why it refused batches."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import DataError, LimitError, StreambayesError, UnavailableError
from streambayes.io.arrays import from_numpy, is_true
from streambayes.io.write.appending import FileAppender
from streambayes.io.write.rejects import RejectWriter
from streambayes.server.ingest.batches import Rejection, quote_reasons, reason_prefixes
from streambayes.server.limits import MAX_REJECTS_BYTES

_RECENT_ROWS = 200
_RECENT_REFUSALS = 50
_RECENT_CHARACTERS = 1000


class RejectLog:
    """Appends rejected rows to a file, if there is one, and keeps the latest for the dashboard."""

    def __init__(self, file: FileAppender | None) -> None:
        self._file = file
        self._gathered: list[pa.Table] = []
        self._writer = RejectWriter(self._gathered.append)
        self.trouble: str | None = None
        self.list_models: Callable[[], Sequence[str]] = lambda: ["0"]
        """Gives the names of the models, in the order of their operators."""
        self._lock = threading.Lock()
        self._rows: list[dict[str, Any]] = []
        self.refusals: list[dict[str, Any]] = []
        """Oldest first, each `reason` with its `count`, and its latest `source` and `time`."""
        self.refused = 0
        """How many batches were refused, for any of those reasons or an earlier one."""

    def latest(self, model: str | None = None) -> list[dict[str, Any]]:
        """Return the last rows that a model, or any, set aside. The newest is first.

        Each has `source`, `row`, `reason`, `record`, the `time` it came, and the `models` that
        count it.
        """
        rows = [row for row in reversed(self._rows) if model is None or model in row["models"]]
        return rows[:_RECENT_ROWS]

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
        latest = _last_rows(table, self.list_models(), now)
        with self._lock:
            self._rows = _trim([*self._rows, *latest])

    @contextmanager
    def noting_refusals(self, source: str) -> Iterator[None]:
        """Note any error of the block that refuses a client's batch for good."""
        try:
            yield
        except StreambayesError as error:
            if not isinstance(error, UnavailableError):
                self._note_refusal(source, str(error)[:_RECENT_CHARACTERS])
            raise

    def forget_after(self, moment: float) -> None:
        """Drop the latest rows and refusals that came after a time. The file keeps its rows."""
        with self._lock:
            self._rows = [row for row in self._rows if row["time"] <= moment]
            self.refused -= sum(each["count"] for each in self.refusals if each["time"] > moment)
            self.refusals = [each for each in self.refusals if each["time"] <= moment]

    def encode(self) -> dict[str, Any]:
        """Return all that is kept for the dashboard, in JSON's terms."""
        with self._lock:
            return {"rows": self._rows, "refusals": self.refusals, "refused": self.refused}

    def restore(self, stored: Mapping[str, Any]) -> None:
        """Take in what `encode` gave."""
        self._rows, self.refusals = stored["rows"], stored["refusals"]
        self.refused = stored["refused"]

    def sync(self) -> None:
        if self._file:
            self._file.sync()

    def _note_refusal(self, source: str, reason: str) -> None:
        with self._lock:
            count = 1 + sum(each["count"] for each in self.refusals if each["reason"] == reason)
            others = [each for each in self.refusals if each["reason"] != reason]
            new = {"reason": reason, "count": count, "source": source, "time": time.time()}
            self.refusals, self.refused = [*others, new][-_RECENT_REFUSALS:], self.refused + 1


def _last_rows(table: pa.Table, models: Sequence[str], now: float) -> list[dict[str, Any]]:
    """Return each model's last rejects. A reason names its model, or else holds for them all."""
    owners, reasons = np.full(len(table), len(models)), table["reason"].combine_chunks()
    for number, prefix in enumerate(reason_prefixes(models)):
        owners[is_true(pc.starts_with(reasons, prefix))] = number
    groups = [*([name] for name in models), list(models)]
    tails = [np.flatnonzero(owners == number)[-_RECENT_ROWS:] for number in range(len(groups))]
    kept = np.sort(np.concatenate(tails))
    return [
        row | {"record": row["record"][:_RECENT_CHARACTERS], "time": now, "models": groups[owner]}
        for row, owner in zip(table.take(from_numpy(kept)).to_pylist(), owners[kept], strict=True)
    ]


def _trim(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keep the last rows of each model, so that one with many does not push out another's."""
    counts, kept = Counter[tuple[str, ...]](), []
    for row in reversed(rows):
        counts[models := tuple(row["models"])] += 1
        if counts[models] <= _RECENT_ROWS:
            kept.append(row)
    return kept[::-1]
