"""The interface between the runner and each of the jobs that it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pyarrow as pa

from streambayes.engine import BadRow, Counts
from streambayes.engine.names import ModelTag
from streambayes.engine.operators import Operator
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.engine.time.spec import TimeSpec
from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.read.chunks import Chunk
from streambayes.jobs.options.run import ModelOptions, SharedOptions
from streambayes.jobs.writers import ResultWriter, Writers
from streambayes.progress import ProgressBar
from streambayes.server.outputs import Output

if TYPE_CHECKING:
    from streambayes.models.core.model import Model
    from streambayes.server.context import ServerContext


class RowConsumer(Protocol):
    """What a job's rows go to. It picks its columns, and counts what became of the rows."""

    @property
    def counts(self) -> Counts: ...

    def columns(self, names: Sequence[str]) -> list[str]: ...

    def account(self, counts: Counts) -> None: ...


class CountingOperator(Operator, RowConsumer, Protocol):
    """A consumer that can also be stored and served."""


@dataclass(frozen=True)
class JobSetting:
    """What a job needs to know of the command that it will run in."""

    shared: SharedOptions
    files: Sequence[str] = ()
    """The input, if a job may look through it first. Endless input has none."""
    is_served: bool = False
    has_http: bool = False
    is_call: bool = False
    """Whether it runs in a Python call, which prints no result and leaves signals alone."""
    bar: ProgressBar | None = None
    """A call's progress bar, which also covers the scans before the run."""

    @property
    def is_endless(self) -> bool:
        return self.is_served or self.shared.follow


class JobResult(NamedTuple):
    """The table that is still to be written when a job ends, if any, and notes for the user."""

    table: pa.Table | None
    notes: Sequence[str] = ()


class Job(ABC):
    """One consumer of the input, with its outputs. `str` gives its title.

    The constructor checks all that can be checked before a row is read. The runner then calls
    `open`, has the rows fed, and calls `finish` and `write_result`.
    """

    options: ModelOptions
    operator: RowConsumer
    key_columns: Sequence[str]
    label_columns: Sequence[str] = ()
    """The columns, other than keys, whose values are names and not numbers."""
    depends_on_order: bool
    is_live: bool = False
    """Whether it must take rows as they come, and so cannot wait for them to be sorted."""
    is_streaming: bool = False
    """Whether it writes its main result along the way, and not only at the end."""
    scored_priors: Sequence["Model"] = ()
    """The priors under which it scores each event, which is slow enough to show progress for."""
    snapshot_options = SnapshotOptions()
    """The level and kind of interval that a server gives its readers by default."""
    outputs: Sequence[Output] = ()
    """What `open` returned."""
    syncs: Sequence[Callable[[], None]] = ()
    """After `open`, each puts on disk results that wait in the operator, and are in no state."""
    _out: ResultWriter

    @property
    def prints(self) -> bool:
        """Whether its main result goes to standard output."""
        return self.options.out in (None, "-")

    @property
    def selector(self) -> ColumnSelector | None:
        """What parses all the rows that it is fed, if one selector does."""
        return None

    @abstractmethod
    def open(self, writers: Writers, server: "ServerContext | None") -> list[Output]:
        """Open all of its files, and return the outputs to write while rows come."""

    @abstractmethod
    def feed(self, chunk: Chunk, *, skip_bad: bool, hold: float | None = None) -> list[BadRow]:
        """Take a chunk, and return its bad and late rows. Without `skip_bad`, a bad row raises.

        `hold` is an event time that the watermark may not pass.
        """

    def probe(self, chunk: Chunk) -> None:
        """Take the usable rows of a chunk, only to count them. The run must end afterwards."""
        self.feed(chunk, skip_bad=True)

    @abstractmethod
    def finish(self, counts: Counts) -> JobResult:
        """Write its other files, and return the main result. `counts` are those of this run."""

    def write_result(self, table: pa.Table) -> None:
        """Write the table that `finish` returned."""
        self._out.write(table, last=True)


class OperatorJob(Job):
    """A job that can keep a state and be served, as a replay cannot.

    A run gives it rows through `feed`, while a server gives them straight to the `operator`.
    """

    operator: CountingOperator
    given: ModelOptions
    """The options as the user gave them, by which a reload tells that they have not changed."""
    timing: TimeSpec
    """How it reads times, and its durations."""

    @property
    def tag(self) -> ModelTag:
        """Its name and its number."""
        return self.operator.tag or ModelTag(0)

    @property
    @abstractmethod
    def arguments(self) -> Mapping[str, Any]:
        """The operator's arguments, as a checkpoint has them."""

    def probe(self, chunk: Chunk) -> None:
        # Not through `feed`, which may write results.
        with self.operator.transaction() as add:
            add(chunk.batch, skip_bad=True, now=None)
