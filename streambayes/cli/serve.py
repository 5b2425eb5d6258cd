"""From the options of `serve` to a running server."""

import gc
import os
import stat
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from streambayes.cli import inputs, values
from streambayes.cli.ab.options import AbOptions
from streambayes.cli.ab.served import ServedExperiments
from streambayes.cli.engines import with_defaults
from streambayes.cli.messages import tell
from streambayes.cli.named_files import text_of
from streambayes.cli.options import ModelOptions, PassOptions
from streambayes.cli.served_job import ServedJob
from streambayes.cli.server_options import NOT_SERVED, ServerOptions
from streambayes.cli.state import State, open_state
from streambayes.cli.stopping import finishing_on_signals
from streambayes.errors import UsageError, flag
from streambayes.io.appending import Appender, is_appendable
from streambayes.io.atomic import write_errors
from streambayes.io.chunks import Chunk, no_rows
from streambayes.io.live import arrivals, source_ids
from streambayes.io.state.positions import Positions
from streambayes.server.access import TOKEN_VARIABLE, Access, Address
from streambayes.server.context import Context
from streambayes.server.hub import Hub
from streambayes.server.limits import Limits
from streambayes.server.outputs import Output, Publisher
from streambayes.server.readings import Readings
from streambayes.server.service import Service, check_addresses
from streambayes.server.set_aside import SetAside

AnyJob = ServedJob | ServedExperiments

_USUAL_LISTENER, _USUAL_HTTP = "tcp://127.0.0.1:7410", "127.0.0.1:7411"
_CHECKPOINT_SECONDS = 10.0


def serve(options: PassOptions, server: ServerOptions, models: Sequence[ModelOptions]) -> None:
    for name, instead in NOT_SERVED.items():
        if any(getattr(each, name, None) is not None for each in models):
            raise UsageError(f"A server takes no {flag(name)}. Use {instead}.")
    paths = options.files or (["-"] if not server.listen and _is_piped() else [])
    files = inputs.files_of(paths, follow=options.follow) if paths or options.follow else []
    inputs.check_outputs(paths, files, options, models)
    access, limits = _access(server), _limits(server)
    addresses = _addresses(server, paths, writes=options.every or any(m.out for m in models))
    check_addresses(addresses, access)
    interval = values.seconds("--checkpoint-every", server.checkpoint_every) or _CHECKPOINT_SECONDS
    rows, seconds = values.period(options.every)
    stop = threading.Event()
    with open_state(options.state) as state, ExitStack() as stack:
        models = with_defaults(state.completed(models) if state else models, options.state)
        has_http = any(address.scheme == "http" for address in addresses)
        jobs: list[AnyJob] = [
            ServedExperiments(each, options)
            if isinstance(each, AbOptions)
            else ServedJob(each, n, options, has_http=has_http)
            for n, each in enumerate(models)
        ]
        inputs.require_one_printer(sum(job.prints for job in jobs))
        if state:
            state.resume([job.engine for job in jobs])
        hub = _hub(jobs, state, options)
        context = Context(
            hub,
            Readings(hub, [job.report for job in jobs]),
            list(map(str, jobs)),
            _log,
            access,
            limits,
            inputs.read_options(options),
            keys=[key for job in jobs for key in job.by],
            every=seconds or 1.0,
        )
        service, before = Service(context, stop), [each.counts for each in hub.vitals]
        sources = _sources(paths, options, context, stop) if paths else []
        outputs = [job.output(stack, service.listeners) for job in jobs]
        hub.syncs += [o.scores for o in outputs if isinstance(o, Output) and o.scores]
        stack.enter_context(finishing_on_signals(stop))
        with ExitStack() as running:
            if state:
                running.enter_context(write_errors(f"the state in {options.state}"))
                hub.keep_in(state.folder, interval)
                assert hub.keeper
                running.callback(hub.keeper.close)
            running.callback(Publisher(context, outputs, rows, seconds, stop.set).finish)
            running.callback(service.drain)
            _announce(context, options.state, [service.listen(each).url for each in addresses])
            for name, chunks in sources:
                service.pull(name, chunks)
            # A collection of all that has been imported would stop ingest for a tenth of a second.
            gc.freeze()
            service.wait()
        for job, earlier in zip(jobs, before, strict=True):
            job.finish()
            _log(f"{job}: " * (len(jobs) > 1) + str(job.engine.counts - earlier))


def _log(line: str) -> None:
    # A server outlives the reader of its log.
    with suppress(OSError):
        tell(line)


def _is_piped() -> bool:
    with suppress(OSError, ValueError):
        return sys.stdin is not None and stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode)
    return False


def _addresses(server: ServerOptions, paths: Sequence[str], *, writes: object) -> list[Address]:
    listen, http = server.listen or [], server.http
    if not (listen or http or (paths and writes)):
        listen, http = [] if paths else [_USUAL_LISTENER], _USUAL_HTTP
    pages = [Address.of(http.rpartition("://")[2], "http")] if http else []
    return [*map(Address.of, listen), *pages]


def _access(server: ServerOptions) -> Access:
    file = server.token_file
    token = (os.environ.get(TOKEN_VARIABLE) or None) if file is None else text_of(file)
    return Access(token and token.strip(), server.tls_cert, server.tls_key, server.tls_client_ca)


def _limits(server: ServerOptions) -> Limits:
    given: dict[str, Any] = {
        "message_bytes": values.size("--max-message", server.max_message),
        "connections": server.max_connections,
        "idle_seconds": values.seconds("--max-idle", server.max_idle),
    }
    return Limits(**{name: value for name, value in given.items() if value is not None})


def _hub(jobs: Sequence[AnyJob], state: State | None, options: PassOptions) -> Hub:
    rejects = options.rejects or (state and str(state.folder.path / "rejects.jsonl"))
    if rejects and not is_appendable(rejects):
        raise UsageError("A server adds to its rejects, so they go in a .jsonl, .csv or .tsv file.")
    set_aside = SetAside(Appender(rejects) if rejects else None)
    positions = state.positions if state else Positions()
    return Hub([job.engine for job in jobs], positions, set_aside, _log)


def _sources(
    paths: Sequence[str],
    options: PassOptions,
    context: Context,
    stop: threading.Event,
) -> list[tuple[str, Iterator[Chunk]]]:
    sources = arrivals(
        paths,
        context.hub.columns,
        context.options,
        whole_rows=True,
        dictionary=context.keys,
        marks=context.hub.marks,
        follow=options.follow,
        stop=stop,
        kafka=values.settings("--kafka", options.kafka),
        endless=True,
        # They are in the first checkpoint, which is written before the server says it is ready.
        on_start=lambda marks: context.hub.pull(Chunk("", no_rows(), marks=marks)),
    )
    context.hub.await_sources(source_ids(paths, pipes=False))
    return list(zip(source_ids(paths, pipes=True), sources, strict=True))


def _announce(context: Context, state: str | None, urls: Sequence[str]) -> None:
    if state is None:
        _log("Nothing is kept: without --state, all that is learned ends with this process.")
    else:
        held = context.hub.vitals[0].counts.read
        _log(f"The state is kept in {state}" + (f", which has {held:,} rows." if held else "."))
    for url in urls:
        _log(f"The dashboard is at {url}/" if url.startswith("http") else f"Listening on {url}")
