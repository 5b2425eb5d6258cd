"""Where batches from all clients and sources meet."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

from streambayes.engine.operators import Operator, Storable, Vitals, begin_transactions
from streambayes.engine.recovery import apply_entry_metadata
from streambayes.engine.time.backlog import Backlog, Holds
from streambayes.engine.validate.bad_rows import NoRoomRow
from streambayes.errors import DataError, LimitError, StreambayesError, UnavailableError, UsageError
from streambayes.io.checkpoint.positions import ProducerRecord, SequenceId, SequenceUnit
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.projection import Projection
from streambayes.server.durability.checkpointer import Checkpointer
from streambayes.server.ingest.batches import Batch, Delivery, Receipt, reject_all
from streambayes.server.ingest.gathering import DeliveryQueue
from streambayes.server.ingest.rejects import RejectLog
from streambayes.server.query.throttle import ReadThrottle
from streambayes.server.state import LiveState

_RETRY_SECONDS = 0.1
_LOG_SECONDS = 60
_STOPPING = "The server is stopping. Send it again when it is back."
_DONE: Future[None] = Future()
_DONE.set_result(None)


class IngestCoordinator:
    """Applies batches to the operators one at a time, and has each made durable. Thread-safe.

    A call waits its turn for the state's lock, which is what slows a producer that is too fast.
    Whichever call has the lock also applies the small batches that are waiting, as one.
    The three ways in differ in what a bad batch does: `push` refuses it to its client, `pull` logs
    it as rejects, and `feed` leaves that to the caller.

    Args:
        state: The operators and the positions in their input.
        columns: The columns that are read from every batch.
        log: Takes a line for the server's log.
        rejects: Where `push` and `pull` put bad rows. By default only the latest are kept.
    """

    def __init__(
        self,
        state: LiveState,
        columns: Projection,
        log: Callable[[str], None],
        rejects: RejectLog | None = None,
    ) -> None:
        self.state, self.operators, self.columns, self._log = state, state.operators, columns, log
        self.rejects = rejects or RejectLog(None)
        self.rejects.list_models = lambda: list(map(str, range(len(self.operators))))
        state.output_syncs.append(self.rejects.sync)
        self.checkpointer: Checkpointer | None = None
        """Set before the first batch, if the state is to be kept on disk as it changes."""
        self.version = 0
        """Rises with each batch, and whenever else a snapshot may have changed."""
        self.last_batch: float | None = None
        """When rows were last applied, in seconds since 1970."""
        self.throttle = ReadThrottle(lambda: self.last_batch)
        """Slows heavy readers while batches are coming."""
        self.refused = 0
        """How many batches were refused whole."""
        self.last_limit: tuple[float, str] | None = None
        """When rows were last turned away for lack of room, and why."""
        self._backlog = Backlog.of(self.operators, (), endless=True)
        self._queue = DeliveryQueue()
        self._complete: Callable[[Chunk], Chunk] = lambda chunk: chunk
        self._is_closed = False
        self._quiet_until = 0.0

    @cached_property
    def vitals_of(self) -> dict[Operator, Vitals]:
        """Those of each operator after the last `push` or `pull`, so that a reader never waits."""
        return self._read_vitals()

    @property
    def vitals(self) -> list[Vitals]:
        return list(self.vitals_of.values())

    @property
    def trouble(self) -> str | None:
        """Why no batch is taken at present, if none is."""
        if self._is_closed:
            return _STOPPING
        return self.checkpointer.trouble if self.checkpointer else None

    def push(
        self,
        chunks: Sequence[Chunk],
        sequence_id: SequenceId | None = None,
        *,
        awaited: bool = True,
    ) -> Receipt:
        """Apply a client's batch to every operator, or raise an error for the client and to none.

        While the disk is full, a client that awaits no acknowledgement is held up, not refused.
        """
        while True:
            (answer,) = self.push_all([Delivery(chunks, sequence_id, awaited)])
            if isinstance(answer, Receipt):
                return answer
            if awaited or self._is_closed or not isinstance(answer, UnavailableError):
                raise answer
            time.sleep(_RETRY_SECONDS)

    def push_all(self, deliveries: Sequence[Delivery]) -> list[Receipt | Exception]:
        """Apply clients' batches, and return the receipt or the error of each."""
        self._queue.extend(deliveries)
        answers = []
        for delivery in deliveries:
            while delivery.answer is None:
                with self.state.lock:
                    if delivery.answer is None:
                        self._answer(self._queue.take(delivery, self.state.positions))
            answers.append(delivery.answer)
        return answers

    def pull(self, chunk: Chunk) -> None:
        """Apply a source's chunk. If an operator refuses it, all its rows become rejects."""
        refusal = None
        while True:
            with self._admitted(wait=True):
                try:
                    self._apply([Delivery([chunk], None, False)], is_pushed=False, refusal=refusal)
                    return
                except UnavailableError as error:
                    self._log_sparingly(str(error))
                except (DataError, UsageError) as error:
                    if refusal or isinstance(error, LimitError):
                        raise
                    refusal = str(error)
                    self._log_sparingly(f"{chunk.source}: {refusal} Its rows are set aside.")
                    continue
            time.sleep(_RETRY_SECONDS)

    def feed(self, chunk: Chunk, update: Callable[[Chunk, Holds], None]) -> None:
        """Apply a source's chunk through `update`, which gives its rows to the operators.

        No checkpoint falls inside `update`, so it may take the chunk in parts and write results
        between them. There is no transaction: if it raises, no later checkpoint is written. The
        rows are not journalled, so any checkpointer must have `use_journal=False`.
        """
        with self.state.lock:
            try:
                step = self._backlog.step(chunk)
                update(chunk, step.during)
                entry = Batch([Delivery([chunk])], self.state.positions, None).entry
                entry = replace(entry, releases=step.after)
                self._backlog = step.backlog
                apply_entry_metadata(entry, self.operators, self.state.positions)
            except BaseException:
                if self.checkpointer:
                    self.checkpointer.cancel()
                raise
            if self.checkpointer:
                self.checkpointer.record(entry, awaited=False)

    def alter(self, change: Callable[[], None]) -> Future[None]:
        """Change an operator between two batches. The future is done once that is on disk.

        `change` does all or nothing. The journal holds only rows, so a checkpoint keeps the change,
        and no later batch is acknowledged before that checkpoint.
        """
        with self._admitted(wait=False):
            change()
            if self.checkpointer:
                self.checkpointer.record_gap()
            self.version += 1
            self.vitals_of = self._read_vitals()
            return self._durable()

    def replace_operators(
        self, operators: Sequence[Operator], complete: Callable[[Chunk], Chunk]
    ) -> None:
        """Go on with other operators. Call it only from the `change` of `alter`.

        `complete` gives a chunk that was parsed for the old ones the columns of the new.
        """
        self.operators[:], self._complete = operators, complete
        self.vitals_of = self._read_vitals()
        engines = Backlog.of(operators, (), endless=True).engines
        self._backlog = replace(self._backlog, engines=engines, times={})

    def expect_sources(self, sources: Sequence[str], *, endless: bool = True) -> None:
        """Hold the watermarks until each of these sources has said whether it has a backlog."""
        with self.state.lock:
            self._backlog = Backlog.of(self.operators, sources, endless=endless)

    def drop_source(self, source: str) -> None:
        """Stop holding the watermarks for a source that has failed."""
        with self.state.lock:
            self._backlog = self._backlog.without(source)

    def position(self, producer: str, unit: SequenceUnit) -> ProducerRecord:
        """Return what a producer has sent, once all of that is durable."""
        with self._admitted(wait=False):
            record, durable = self.state.positions.producer(producer, unit), self._durable()
        durable.result()
        return record

    def freeze(self, operator: Operator) -> tuple[int, Storable]:
        """Return the current version, and a copy of one operator at that version."""
        with self.state.lock.first():
            return self.version, operator.freeze()

    def invalidate_views(self) -> None:
        """Raise the version, because an operator has changed by other means than a batch."""
        with self.state.lock:
            self.version += 1

    def wall_time(self) -> float:
        """Return a wall-clock time such that all batches that came before it have been applied."""
        with self.state.lock.first():
            return time.time()

    def close(self) -> None:
        """Refuse all further batches."""
        with self.state.lock:
            self._is_closed = True

    @contextmanager
    def _admitted(self, *, wait: bool) -> Iterator[None]:
        """Hold the state's lock at a time when batches are taken, or raise UnavailableError."""
        while True:
            with self.state.lock:
                if not (trouble := self.trouble):
                    yield
                    return
            if self._is_closed or not wait:
                raise UnavailableError(trouble)
            time.sleep(_RETRY_SECONDS)

    def _answer(self, group: Sequence[Delivery]) -> None:
        """Apply deliveries as one batch. If that is refused, find the culprit by halving."""
        try:
            if trouble := self.trouble:
                raise UnavailableError(trouble)
            for delivery, receipt in zip(group, self._apply(group, is_pushed=True), strict=True):
                delivery.answer = receipt
        except Exception as error:
            if isinstance(error, StreambayesError) and not self.trouble and len(group) > 1:
                self._answer(group[: len(group) // 2])
                self._answer(group[len(group) // 2 :])
                return
            if isinstance(error, UnavailableError):
                self._log_sparingly(str(error))
            else:
                self.refused += 1
            for delivery in group:
                delivery.answer = error

    def _apply(
        self, deliveries: Sequence[Delivery], *, is_pushed: bool, refusal: str | None = None
    ) -> list[Receipt]:
        """Add a batch, write its rejects and journal it, in one transaction over all operators.

        With a `refusal`, the rows are not added, and are all rejected for that reason.
        """
        before, positions = self.vitals, self.state.positions
        for each in () if refusal else deliveries:
            each.chunks = list(map(self._complete, each.chunks))
        columns = self.columns if self.checkpointer else None
        batch = Batch(deliveries, positions, columns, is_refused=bool(refusal))
        awaited = any(each.awaited for each in deliveries)
        with self._hiding_internal_errors(), ExitStack() as stack:
            step = self._backlog.step(None if is_pushed else batch.chunks[0])
            entry = batch.entry = replace(batch.entry, holds=step.during, releases=step.after)
            adds = begin_transactions(self.operators, stack)
            if refusal:
                rejections = [reject_all(chunk, refusal) for chunk in batch.chunks]
            else:
                rejections = batch.add(adds, self.rejects.list_models(), is_pushed=is_pushed)
            if rejections and batch.is_gathered and not all(each.counts.used for each in before):
                raise DataError("One client's bad row may not settle how all others' are read.")
            if rejections:
                self.rejects.write(rejections, entry.now, is_pushed=is_pushed)
            if self.checkpointer:
                self.checkpointer.record(entry, awaited=awaited)
        self._backlog = step.backlog
        apply_entry_metadata(entry, self.operators, positions)
        bad_rows = (row for _, rows in rejections for row in rows)
        if row := next((row for row in bad_rows if isinstance(row, NoRoomRow)), None):
            self.last_limit = entry.now, f"Rows are being turned away at a limit: {row.reason}"
            self._log_sparingly(self.last_limit[1])
        # The version first, so that whoever sees the new counts finds that it has risen.
        self.version += 1
        self.last_batch = entry.now if batch.rows else self.last_batch
        self.vitals_of = self._read_vitals()
        counts = [new.counts - old.counts for old, new in zip(before, self.vitals, strict=True)]
        return batch.receipts(counts, rejections, self._durable(awaited=awaited))

    @contextmanager
    def _hiding_internal_errors(self) -> Iterator[None]:
        """Turn an unexpected error into one that a client may see, and log the original."""
        try:
            yield
        except StreambayesError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                why = self.checkpointer.suspend(error) if self.checkpointer else None
                why = why or f"{error.strerror}."
                raise UnavailableError(f"{why} This batch was not kept.") from None
            self._log(f"A batch could not be applied: {type(error).__name__}: {error}")
            raise DataError("The batch cannot be used. The server's log says why.") from None

    def _read_vitals(self) -> dict[Operator, Vitals]:
        return {operator: operator.vitals for operator in self.operators}

    def _log_sparingly(self, line: str) -> None:
        """Log at most once a minute, and not while the checkpointer has logged the cause."""
        if not self.trouble and time.monotonic() >= self._quiet_until:
            self._log(line)
            self._quiet_until = time.monotonic() + _LOG_SECONDS

    def _durable(self, *, awaited: bool = True) -> Future[None]:
        return self.checkpointer.durable() if self.checkpointer and awaited else _DONE
