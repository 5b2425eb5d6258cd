"""Where all ways in meet. Batches are applied one at a time, to every model or to none."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from streambayes.engine.backlog import Backlog
from streambayes.engine.counts import NoRoomRow
from streambayes.engine.saving import checkpoint_of, conclude
from streambayes.engine.subject import Storable, Subject, begin, columns_for
from streambayes.errors import DataError, LimitError, StreambayesError, UnavailableError, UsageError
from streambayes.io.chunks import Chunk
from streambayes.io.state.checkpoint import Checkpoint
from streambayes.io.state.folder import Folder
from streambayes.io.state.positions import Positions, Producer, Stamp, Unit
from streambayes.server.deliveries import Receipt, bad_rows_of, entry_of, first_reasons
from streambayes.server.keeper import Keeper
from streambayes.server.set_aside import SetAside
from streambayes.server.turns import Turns

_RETRY_SECONDS = 0.1
_STOPPING = "The server is stopping. Send it again when it is back."


class Hub:
    """Any thread may call any method. A call waits its turn, which is what slows a producer."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        positions: Positions,
        set_aside: SetAside,
        report: Callable[[str], None],
    ) -> None:
        self.subjects, self.set_aside = subjects, set_aside
        self._positions, self._report = positions, report
        self.columns = columns_for(subjects, report=report, is_live=True)
        self.keeper: Keeper | None = None
        self.syncs = [set_aside.sync]
        """What must be on disk before the state that comes of it."""
        self.version = 0
        """Rises with each batch, and whenever else a snapshot may have changed."""
        self.vitals = [subject.vitals for subject in subjects]
        """As of the last batch, so that reading them never waits."""
        self.last_batch: float | None = None
        """When it was applied, in seconds since 1970."""
        self.refused = 0
        """The batches that were refused whole."""
        self.last_limit: tuple[float, str] | None = None
        """When rows were last turned away for lack of room, and why."""
        self._backlog = Backlog.of(subjects, (), endless=True)
        self._turns = Turns()
        self._is_closed = False
        self._quiet_until = 0.0

    @property
    def trouble(self) -> str | None:
        """Why no batch is taken at present."""
        if self._is_closed:
            return _STOPPING
        return self.keeper.trouble if self.keeper else None

    @property
    def marks(self) -> dict[str, object]:
        with self._turns:
            return dict(self._positions.marks)

    def keep_in(self, folder: Folder, interval: float) -> None:
        self.keeper = Keeper(
            folder,
            self._capture,
            interval=interval,
            before_commit=self._sync,
            report=self._report,
        )

    def await_sources(self, sources: Sequence[str]) -> None:
        """Hold the watermarks until each of these sources has said whether it has a backlog."""
        with self._turns:
            self._backlog = Backlog.of(self.subjects, sources, endless=True)

    def give_up_on(self, source: str) -> None:
        """A source has failed, so its backlog is to hold back no later batch."""
        with self._turns:
            self._backlog = self._backlog.without(source)

    def position(self, producer: str, unit: Unit) -> Producer:
        """What a producer has sent, once all of that is durable."""
        with self._turn(patient=False):
            known, durable = self._positions.producer(producer, unit), self._durable()
        durable.result()
        return known

    def push(
        self, chunks: Sequence[Chunk], stamp: Stamp | None = None, *, awaited: bool = True
    ) -> Receipt:
        """Apply a client's batch. If this raises, its message is for the client, and none of it is.

        A client that awaits no acknowledgement is held up, not refused, while the disk is full.
        """
        while True:
            with self._turn(patient=not awaited):
                try:
                    return self._apply(chunks, stamp, awaited=awaited, is_pushed=True)
                except UnavailableError as error:
                    self._mention(str(error))
                    if awaited:
                        raise
                except StreambayesError:
                    self.refused += 1
                    raise
            time.sleep(_RETRY_SECONDS)

    def pull(self, chunk: Chunk) -> None:
        """Apply a source's chunk. There is no one to refuse it to, so all else is set aside."""
        unfit = None
        while True:
            with self._turn(patient=True):
                try:
                    self._apply([chunk], None, awaited=False, is_pushed=False, unfit=unfit)
                    return
                except UnavailableError as error:
                    self._mention(str(error))
                except (DataError, UsageError) as error:
                    if unfit or isinstance(error, LimitError):
                        raise
                    self._mention(
                        f"{chunk.source}: {(unfit := str(error))} Its rows are set aside."
                    )
                    continue
            time.sleep(_RETRY_SECONDS)

    def freeze(self, model: int) -> tuple[int, Storable]:
        """The version, and a copy of a model at it."""
        with self._turns.first():
            return self.version, self.subjects[model].freeze()

    def touch(self) -> None:
        """Say that a model has changed by other means than a batch."""
        with self._turns:
            self.version += 1

    def wall_time(self) -> float:
        """A time on the wall clock such that all batches that came before it have been applied."""
        with self._turns.first():
            return time.time()

    def close(self) -> None:
        """Refuse all further batches."""
        with self._turns:
            self._is_closed = True

    def _mention(self, fault: str) -> None:
        """Log what the keeper has not, but at most once a minute."""
        if not self.trouble and time.monotonic() >= self._quiet_until:
            self._report(fault)
            self._quiet_until = time.monotonic() + 60

    @contextmanager
    def _turn(self, *, patient: bool) -> Iterator[None]:
        while True:
            with self._turns:
                if not (trouble := self.trouble):
                    yield
                    return
            if self._is_closed or not patient:
                raise UnavailableError(trouble)
            time.sleep(_RETRY_SECONDS)

    def _apply(
        self,
        chunks: Sequence[Chunk],
        stamp: Stamp | None,
        *,
        awaited: bool,
        is_pushed: bool,
        unfit: str | None = None,
    ) -> Receipt:
        columns = self.columns if self.keeper else None
        chunks, entry = entry_of(chunks, stamp, self._positions, columns, is_unfit=bool(unfit))
        with self._explained(), ExitStack() as stack:
            step = self._backlog.step(None if is_pushed else chunks[0])
            entry = replace(entry, holds=step.during, releases=step.after)
            adds = begin(self.subjects, stack)
            if bad := bad_rows_of(adds, chunks, entry, unfit, is_pushed=is_pushed):
                self.set_aside.keep(bad, entry.now, is_pushed=is_pushed)
            if self.keeper:
                self.keeper.record(entry, awaited=awaited)
        self._backlog = step.backlog
        conclude(entry, self.subjects, self._positions)
        if row := next((r for _, rows in bad for r in rows if isinstance(r, NoRoomRow)), None):
            self.last_limit = entry.now, f"Rows are being turned away at a limit: {row.reason}"
            self._mention(self.last_limit[1])
        # The version first, so that whoever sees the new counts finds that it has risen.
        self.version, self.last_batch = (
            self.version + 1,
            entry.now if entry.rows else self.last_batch,
        )
        before, self.vitals = self.vitals, [subject.vitals for subject in self.subjects]
        counts = [new.counts - old.counts for old, new in zip(before, self.vitals, strict=True)]
        return Receipt(counts, first_reasons(bad), self._durable(awaited=awaited))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """No client is shown the inside of the server."""
        try:
            yield
        except StreambayesError:
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                why = self.keeper.suffer(error) if self.keeper else f"{error.strerror}."
                raise UnavailableError(f"{why} This batch was not kept.") from None
            self._report(f"A batch could not be applied: {type(error).__name__}: {error}")
            raise DataError("The batch cannot be used. The server's log says why.") from None

    def _sync(self) -> None:
        for sync in self.syncs:
            sync()

    def _durable(self, *, awaited: bool = True) -> Future[None]:
        return self.keeper.durable() if self.keeper and awaited else _DONE

    def _capture(self, meanwhile: Callable[[], None]) -> Callable[[], Checkpoint]:
        with self._turns.first():
            frozen = [subject.freeze() for subject in self.subjects]
            positions = self._positions.copy()
            meanwhile()
        return lambda: checkpoint_of(frozen, positions)


_DONE: Future[None] = Future()
_DONE.set_result(None)
