"""GET /metrics, in Prometheus's text format."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from streambayes.server.context import Context
from streambayes.server.http.status import lag_of

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
Samples = Iterable[tuple[Mapping[str, object], float | None]]
Family = tuple[str, str, Samples | float | None]


def metrics(context: Context, streams: int) -> bytes:
    families = [*_of_models(context), *_of_server(context, streams), *_of_state(context)]
    named = [(f"streambayes_{name}", meaning, samples) for name, meaning, samples in families]
    return "".join(map(_text, [*named, *_of_process()])).encode(errors="replace")


def _of_models(context: Context) -> Iterator[Family]:
    models, now = [({"model": n}, each) for n, each in enumerate(context.hub.vitals)], time.time()
    titles = [({"model": n, "title": title}, 1) for n, title in enumerate(context.titles)]
    yield "model_info", "What each model is.", titles
    rows = [
        ({**model, "outcome": outcome}, count)
        for model, vitals in models
        for outcome, count in vars(vitals.counts).items()
    ]
    yield "rows_total", "Rows read, by what became of them.", rows
    yield "keys", "Keys in memory.", [(model, vitals.keys) for model, vitals in models]
    lags = [(model, lag_of(vitals, now)) for model, vitals in models]
    yield "clock_lag_seconds", "The wall clock less the latest event time.", lags


def _of_server(context: Context, streams: int) -> Iterator[Family]:
    hub, sources = context.hub, list(context.sources.items())
    yield "healthy", "1 while /healthz answers 200.", int(not context.trouble)
    yield "last_batch_timestamp_seconds", "When rows last came.", hub.last_batch
    yield "refused_batches_total", "Batches that a model refused whole.", hub.refused
    backlog = [({"source": name}, status.behind) for name, status in sources]
    yield "source_backlog", "Bytes of a file, or messages of a topic, not yet read.", backlog
    failed = [({"source": name}, int(bool(status.failure))) for name, status in sources]
    yield "source_failed", "1 if a source has failed.", failed
    unreadable = [({"source": name}, len(status.unreadable)) for name, status in sources]
    yield "source_unreadable", "Files or topics that cannot be read at present.", unreadable
    gaps = [({"source": name}, status.gaps) for name, status in sources]
    yield "source_gaps_total", "Times that input was found to be lost.", gaps
    unseen = [({"field": name}, 1) for name in hub.columns.unseen]
    yield "field_unseen", "1 for a field that a model reads, and no input has had yet.", unseen
    schemes = sorted({"http", *list(context.connections), *list(context.refusals)})
    yield "connections", "Open ones.", [({"scheme": s}, context.connections[s]) for s in schemes]
    refusals = [({"scheme": scheme}, context.refusals[scheme]) for scheme in schemes]
    yield "refusals_total", "Connections, requests and batches turned away.", refusals
    yield "event_streams", "Readers of /changes.", streams


def _of_state(context: Context) -> Iterator[Family]:
    keeper = context.hub.keeper
    yield "durable", "1 if the server keeps its state on disk.", int(keeper is not None)
    if keeper:
        last = keeper.last
        yield "checkpoints_total", "Checkpoints written since the start.", last.count
        yield "checkpoint_age_seconds", "Since the last was captured.", time.time() - last.time
        yield "checkpoint_duration_seconds", "How long the last took to write.", last.seconds
        yield "checkpoint_size_bytes", "The size of the last checkpoint.", last.bytes
        yield "journal_size_bytes", "The size of the journal since then.", keeper.journal_bytes


def _of_process() -> Iterator[Family]:
    yield "process_cpu_seconds_total", "User and system time.", time.process_time()
    # Only Linux has this file.
    with suppress(FileNotFoundError):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        yield "process_resident_memory_bytes", "Memory in use.", pages * os.sysconf("SC_PAGE_SIZE")


def _text(family: Family) -> str:
    name, meaning, given = family
    samples = given if isinstance(given, Iterable) else [({}, given)]
    lines = [
        f"{name}{_labels(labels)} {value}\n"
        for labels, value in samples
        if value is not None and math.isfinite(value)
    ]
    kind = "counter" if name.endswith("_total") else "gauge"
    return "".join([f"# HELP {name} {meaning}\n# TYPE {name} {kind}\n", *lines]) if lines else ""


def _labels(labels: Mapping[str, object]) -> str:
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})
    pairs = [f'{name}="{str(value).translate(escapes)}"' for name, value in labels.items()]
    return f"{{{','.join(pairs)}}}" if pairs else ""
