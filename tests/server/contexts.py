"""A server's core without its listeners, for the tests of each."""

from contextlib import ExitStack, contextmanager

import pyarrow as pa

import streambayes as sb
from streambayes.engine.recovery import resume
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.io.checkpoint.folder import lock_state_folder
from streambayes.io.checkpoint.positions import SourcePositions
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.projection import Projection
from streambayes.io.write.appending import FileAppender
from streambayes.server.context import ServerContext
from streambayes.server.durability.checkpointer import Checkpointer
from streambayes.server.ingest.coordinator import IngestCoordinator
from streambayes.server.ingest.rejects import RejectLog
from streambayes.server.models import ServedModel
from streambayes.server.query.views import ViewCache
from streambayes.server.state import LiveState


def normal(**arguments):
    """Tests share this model, so that it is compiled once."""
    return sb.Engine("normal", **{"value": "x", "by": "k", "live": True} | arguments)


def chunk(**columns):
    return Chunk("test", pa.record_batch(columns))


@contextmanager
def context_of(*engines, state=None, interval=60, log=None, **settings):
    """`settings` are fields of the context, and the lines that it reports go to the list `log`."""
    engines, report = engines or [normal()], ([] if log is None else log).append
    with ExitStack() as stack:
        folder = state and stack.enter_context(lock_state_folder(state))
        positions = resume(engines, folder)[0] if folder else SourcePositions()
        rejects = state and FileAppender(str(state / "rejects.jsonl"))
        columns = Projection(*(each.columns for each in engines), report=report, is_live=True)
        live = LiveState(list(engines), positions)
        coordinator = IngestCoordinator(live, columns, report, RejectLog(rejects))
        if folder:
            coordinator.checkpointer = Checkpointer(folder, coordinator.state, interval, report)
            stack.callback(coordinator.checkpointer.close)
        stack.callback(coordinator.close)
        titles = [f"{e.prior.name} model" if hasattr(e, "prior") else "tests" for e in engines]
        models = [
            ServedModel(str(n), title, each, ViewCache(coordinator, each, SnapshotOptions()))
            for n, (title, each) in enumerate(zip(titles, engines, strict=True))
        ]
        yield ServerContext(coordinator, models, report, **settings)
