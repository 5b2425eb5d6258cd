"""`streambayes serve`: jobs with listeners, which run until they are told to stop."""

import gc
import os
import stat
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from streambayes.cli.reload import Reloader, ServerConfig, count_printed, serve_model
from streambayes.errors import UsageError
from streambayes.io.net.addresses import TOKEN_VARIABLE, Address
from streambayes.io.write.appending import FileAppender, is_appendable
from streambayes.jobs.job import JobSetting
from streambayes.jobs.options import values
from streambayes.jobs.options.config import ServerSettings
from streambayes.jobs.options.network import NOT_SERVED, ServerOptions
from streambayes.jobs.options.run import ModelOptions, SharedOptions
from streambayes.jobs.options.values import read_text_file
from streambayes.jobs.runtime import inputs
from streambayes.jobs.runtime.runner import JobRunner, build_jobs
from streambayes.jobs.runtime.signals import Hangups
from streambayes.jobs.runtime.state import StateStore, choose_retention, open_state
from streambayes.server.access import ADMIN_TOKEN_VARIABLE, Access
from streambayes.server.alerts.monitor import check_served_rules
from streambayes.server.context import ServerContext
from streambayes.server.ingest.rejects import RejectLog
from streambayes.server.limits import Limits
from streambayes.server.outputs import Publisher
from streambayes.server.runtime import Server
from streambayes.server.transport import check_addresses
from streambayes.spelling import opt

_DEFAULT_LISTENER, _DEFAULT_HTTP = "tcp://127.0.0.1:7410", "127.0.0.1:7411"
_CHECKPOINT_SECONDS = 10.0

Options = tuple[SharedOptions, ServerSettings, Sequence[ModelOptions]]


def serve(given: Options, reread: Callable[[], Options], hangups: Hangups) -> None:
    """Run a server. On a SIGHUP it goes on with the options that `reread` gives."""
    options, server, models, paths, addresses, access = config = _check_config(*given)
    has_http = any(address.scheme == "http" for address in addresses)
    setting = JobSetting(options, is_served=True, has_http=has_http)
    period, limits = values.parse_period(options.every), _choose_limits(server)
    with open_state(options.state, choose_retention(options)) as store:
        jobs = build_jobs(models, setting, store)
        inputs.require_one_printer(sum(map(count_printed, jobs)))
        runner = JobRunner(jobs, setting, store, _open_rejects(options, store))
        context = ServerContext(
            runner.coordinator,
            [serve_model(job, runner) for job in jobs],
            runner.log,
            access,
            limits,
            inputs.read_options(options),
            runner.key_columns,
            push_seconds=period[1] or 1.0,
        )
        # A model that a reload replaces must be free to go.
        del jobs
        rules = check_served_rules(server.rules, {m.name: m.operator for m in context.models})
        if store:
            context.history.open(store.folder.path, runner.log)
        sources = runner.open_sources(paths) if paths else []
        interval = server.checkpoint_every or _CHECKPOINT_SECONDS
        with runner.running(interval, context) as (writers, outputs), ExitStack() as stopping:
            if has_http:
                stopping.callback(context.history.save)
            context.alerts.start(context, rules, options.state)
            stopping.callback(context.alerts.finish)
            publisher = Publisher(context, outputs, period, runner.stop)
            stopping.callback(publisher.finish)
            stopping.callback((running := Server(context, runner.stop)).drain)
            reloader = Reloader(
                lambda: _check_config(*reread()), config, runner, context, writers, publisher
            )
            context.reload = reloader.reload
            _announce(context, options.state, [running.listen(each).url for each in addresses])
            for source in sources:
                running.add_source(source.name, source.chunks)
            stopping.enter_context(reloader.reloading_on(hangups))
            # A collection of all that has been imported would stop ingest for a tenth of a second.
            gc.freeze()
            running.wait()


def _check_config(
    options: SharedOptions, server: ServerSettings, models: Sequence[ModelOptions]
) -> ServerConfig:
    """Check all that can be checked without a model, and read the token."""
    for name, instead in NOT_SERVED.items():
        if any(getattr(each, name, None) is not None for each in models):
            raise UsageError(f"A server takes no {opt[name]}. Use {instead}.")
    if options.sql is not None:
        raise UsageError(
            "A server reads no database, since it cannot follow a query. Load the rows with "
            "`streambayes run … --state DIR --id COLUMN`, and then serve that state."
        )
    events = options.files or (["-"] if not server.listen and _is_piped() else [])
    needs_files = events or (options.follow and not inputs.list_exposures(models))
    files = inputs.expand_inputs(events, follow=options.follow) if needs_files else []
    paths, files = inputs.add_exposures(events, files, models, follow=options.follow)
    inputs.check_outputs(paths, files, options, models)
    access = _load_access(server)
    writes = options.every or any(m.out for m in models)
    addresses = _choose_addresses(server, events, writes=writes)
    check_addresses(addresses, access)
    return ServerConfig(options, server, models, paths, addresses, access)


def _open_rejects(options: SharedOptions, store: StateStore | None) -> RejectLog:
    path = options.rejects or (store and str(store.folder.path / "rejects.jsonl"))
    if path and not is_appendable(path):
        raise UsageError("A server adds to its rejects, so they go in a .jsonl, .csv or .tsv file.")
    return RejectLog(FileAppender(path) if path else None)


def _is_piped() -> bool:
    with suppress(OSError, ValueError):
        return sys.stdin is not None and stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode)
    return False


def _choose_addresses(
    server: ServerOptions, paths: Sequence[str], *, writes: object
) -> list[Address]:
    """Return the addresses to listen on. One that reads sources and `writes` may have none."""
    listen, http = server.listen or [], server.http
    if not (listen or http or (paths and writes)):
        listen, http = [] if paths else [_DEFAULT_LISTENER], _DEFAULT_HTTP
    pages = [Address.parse(http.rpartition("://")[2], "http")] if http else []
    return [*map(Address.parse, listen), *pages]


def _load_access(server: ServerOptions) -> Access:
    token = _read_token(server.token_file, TOKEN_VARIABLE)
    admin_token = _read_token(server.admin_token_file, ADMIN_TOKEN_VARIABLE)
    return Access(token, server.tls_cert, server.tls_key, server.tls_client_ca, admin_token)


def _read_token(file: str | None, variable: str) -> str | None:
    token = (os.environ.get(variable) or None) if file is None else read_text_file(file)
    return token and token.strip()


def _choose_limits(server: ServerOptions) -> Limits:
    given: dict[str, Any] = {
        "message_bytes": server.max_message,
        "connections": server.max_connections,
        "idle_seconds": server.max_idle,
    }
    return Limits(**{name: value for name, value in given.items() if value is not None})


def _announce(context: ServerContext, state: str | None, urls: Sequence[str]) -> None:
    """Log where the state is kept and the server's addresses, which tells that it is ready."""
    log = context.log
    if state is None:
        log("Nothing is kept: without --state, all that is learned ends with this process.")
    else:
        held = max(each.counts.read for each in context.coordinator.vitals)
        log(f"The state is kept in {state}" + (f", which has {held:,} rows." if held else "."))
    for url in urls:
        log(f"The dashboard is at {url}/" if url.startswith("http") else f"Listening on {url}")
