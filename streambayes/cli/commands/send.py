"""`streambayes send`: sends files to a server, and accounts for their rows."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace

from streambayes.client.endpoint import Endpoint
from streambayes.client.files import FileSender, RateLimiter, describe_inputs
from streambayes.client.outbox import DEFAULT_PATIENCE, DeliveryReport, LostRowsError, SendSettings
from streambayes.errors import StreambayesError, UsageError
from streambayes.io.columns.times.durations import parse_duration
from streambayes.io.counts import Counts
from streambayes.io.databases.urls import is_database_url
from streambayes.io.read.paths import expand_paths
from streambayes.io.storage.urls import redact, scheme_of
from streambayes.io.write.rejects import open_rejects
from streambayes.jobs.messages import print_message
from streambayes.jobs.options.network import ClientOptions, SendOptions
from streambayes.jobs.options.values import read_text_file
from streambayes.jobs.runtime.inputs import paths_or_pipe, read_options
from streambayes.progress import ProgressBar
from streambayes.spelling import opt

_RATE_LIMITED_DEPTH = 50
"""Half a second of batches, which is then all that reaches a returning server at once."""


def send(options: SendOptions) -> None:
    """Send the files. If the server loses rows that it had not yet stored, send them again."""
    *paths, url = options.places
    if "://" not in url or scheme_of(url) in ("s3", "gs"):
        raise UsageError("The last argument is the server, such as tcp://127.0.0.1:7410.")
    if any(map(is_database_url, options.places)):
        raise UsageError(
            "send reads no database. Pipe the rows in: psql --csv -c QUERY URL | streambayes send …"
        )
    progress = ProgressBar()

    def notify(line: str) -> None:
        progress.hide()
        print_message(line)

    settings = build_send_settings(url, options, notify)
    limiter = None if options.rate is None else RateLimiter(options.rate)
    settings = replace(settings, max_pending=_RATE_LIMITED_DEPTH) if limiter else settings
    files = expand_paths(paths_or_pipe(paths))
    rejects = redact(options.rejects or "")
    if rejects and os.path.realpath(rejects) in map(os.path.realpath, files):
        raise UsageError(f"Cannot write {rejects}: it is also an input. Choose another name.")
    sources = describe_inputs(files, read_options(options), options.name)
    while True:
        sender = FileSender(settings, limiter, None, progress.advance)
        try:
            with ExitStack() as stack:
                stack.callback(progress.hide)
                if options.rejects:
                    sender.rejects = stack.enter_context(open_rejects(options.rejects))
                sender.send(sources)
        except LostRowsError as error:
            if any(source.is_pipe for source in sources):
                raise LostRowsError(f"{error} A pipe cannot be read again.") from None
            print_message(f"{error} Sending them again.")
        except StreambayesError:
            if any(counts.read for counts in sender.report.counts):
                _print_summary(sender)
            raise
        else:
            return _print_summary(sender)


def build_send_settings(
    url: str, options: ClientOptions, notify: Callable[[str], None]
) -> SendSettings:
    """Return how to reach the server at `url`. `notify` is told when it is away."""
    token = None if options.token_file is None else read_text_file(options.token_file)
    endpoint = Endpoint.parse(url, token, options.tls_ca, options.tls_cert, options.tls_key)
    patience = parse_duration(opt.patience, options.patience or DEFAULT_PATIENCE).value
    return SendSettings(endpoint, patience, notify)


def print_delivery(report: DeliveryReport, unsent: Counts) -> None:
    """Print what the server made of the rows, with the counts of those that were never sent."""
    for reason in report.reasons:
        print_message(f"The server set aside {reason}")
    for number, counts in enumerate(models := report.counts or [Counts()]):
        print_message(f"model {number}: " * (len(models) > 1) + str(counts + unsent))


def _print_summary(sender: FileSender) -> None:
    if not sender.is_durable:
        print_message(
            "The server runs without --state, so it keeps these rows only until it stops."
        )
    print_delivery(sender.report, Counts(rejected=sender.broken, duplicate=sender.skipped))
