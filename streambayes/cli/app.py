"""The list of commands, with the options and the help of each.

A command imports its module only when it runs, so that `--help` and completion are quick. It checks
its options and finds its files before it waits for JAX.
"""

import gc
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from streambayes.cli import jax_settings
from streambayes.cli.plain_line import parse_plain_line
from streambayes.cli.special_functions import defer_scipy_special
from streambayes.errors import StreambayesError, UsageError
from streambayes.jobs.messages import print_message, printing_notes, set_verbose
from streambayes.jobs.options.binding import Options
from streambayes.jobs.options.config import resolve_options
from streambayes.jobs.options.experiments import AB_OPTIONS, PLAN_OPTIONS
from streambayes.jobs.options.network import NOT_SERVED, SERVE_OPTIONS, SendOptions
from streambayes.jobs.options.predict import PREDICT_OPTIONS, PredictOptions
from streambayes.jobs.options.replay import NOT_REPLAYED, REPLAY_OPTIONS
from streambayes.jobs.options.run import RUN_OPTIONS, direct_printing
from streambayes.jobs.options.stored import (
    ARCHIVE_OPTIONS,
    BACKUP_OPTIONS,
    CHECKPOINTS_OPTIONS,
    DELETE_OPTIONS,
    DROP_OPTIONS,
    MERGE_OPTIONS,
    REPAIR_OPTIONS,
    REWIND_OPTIONS,
    SHOW_OPTIONS,
    StoredOptions,
)
from streambayes.jobs.options.values import Values, parse_options
from streambayes.options import options_of
from streambayes.spelling import as_command

_INTERRUPTED, _CLOSED_PIPE = 130, 141  # What a shell reports after SIGINT and SIGPIPE.

_PLAINLY_PARSED = "run", "ab"

Function = Callable[[Values], None]


class Command(NamedTuple):
    """A command's function, which gets the options that were given, by name and not yet parsed."""

    function: Function
    options: Options
    hidden: Collection[str]
    """Options that are not in the help but reach the function, so that it can say why not."""


COMMANDS: dict[str, Command] = {}


def run_command(arguments: Sequence[str]) -> int:
    """Run a command line. Its status is 0 if done, 1 for bad data or a failure, 2 for bad usage."""
    try:
        with as_command(), printing_notes():
            _parse_and_call(arguments)
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        return _CLOSED_PIPE
    except SystemExit as ending:
        is_pipe_closed = isinstance(ending.__context__, BrokenPipeError)
        return _CLOSED_PIPE if is_pipe_closed else int(ending.code or 0)
    except StreambayesError as error:
        print_message(f"Error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        print_message("Error: There is not enough memory. Use fewer keys, or a larger machine.")
        return 1
    return 0


def _parse_and_call(arguments: Sequence[str]) -> None:
    is_plain = bool(arguments) and arguments[0] in _PLAINLY_PARSED
    if is_plain and (given := parse_plain_line(COMMANDS[arguments[0]].options, arguments[1:])):
        COMMANDS[arguments[0]].function(given)
        return
    import typer

    from streambayes.cli.typer_app import app

    _resume_collecting()
    typer.main.get_command(app)(list(arguments), prog_name="streambayes")


def _resume_collecting() -> None:
    """Start the garbage collector that `main` stopped, and have it pass over what is imported."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def _command(options: Options, hidden: Collection[str] = ()) -> Callable[[Function], Function]:
    """Return a decorator that makes a function a command with these options."""

    def register(function: Function) -> Function:
        COMMANDS[function.__name__] = Command(function, options, hidden)
        return function

    return register


@_command(RUN_OPTIONS)
def run(given: Values) -> None:
    """Estimate a model for each key, from files of events.

    For example: streambayes run flights.csv --value arr_delay --by carrier --time time_hour
    """
    from streambayes.jobs.runtime.inputs import resolve_inputs

    shared, _, models = resolve_options(given, only="models")
    paths, files = resolve_inputs(shared, models)
    set_verbose(shared.verbose)
    jax_settings.configure_jax(options.device for options in models)
    from streambayes.jobs.job import JobSetting
    from streambayes.jobs.runtime.run import run

    defer_scipy_special()
    _resume_collecting()
    run(JobSetting(shared, files), models, paths)


@_command(SERVE_OPTIONS, hidden=NOT_SERVED)
def serve(given: Values) -> None:
    """Take events from sockets, files and Kafka for as long as it runs, and serve the posteriors.

    For example: streambayes serve --state ./state --model poisson --value errors --by service
    """
    from streambayes.jobs.runtime.signals import Hangups

    # From the start, so that a SIGHUP during the slow imports does not end the process.
    with Hangups() as hangups:
        shared, _, models = resolved = resolve_options(given)
        set_verbose(shared.verbose)
        jax_settings.configure_jax(options.device for options in models)
        from streambayes.cli.commands.serve import serve

        serve(resolved, lambda: resolve_options(given), hangups)


@_command(options_of(SendOptions))
def send(given: Values) -> None:
    """Send files of events to a server, which counts each row once however often this is run.

    For example: streambayes send events.parquet tcp://127.0.0.1:7410 --rate 50000
    """
    from streambayes.cli.commands.send import send

    send(parse_options(SendOptions, given))


@_command(AB_OPTIONS)
def ab(given: Values) -> None:
    """Compare the variants of A/B tests, with verdicts that hold however often you look.

    For example: streambayes ab log.csv --unit user --variant group --control old --metric revenue
    """
    from streambayes.jobs.runtime.inputs import resolve_inputs

    shared, _, experiments = resolve_options(given, only="experiments")
    paths, files = resolve_inputs(shared, experiments)
    from streambayes.jobs.job import JobSetting
    from streambayes.jobs.runtime.run import run

    defer_scipy_special()
    _resume_collecting()
    run(JobSetting(shared, files), experiments, paths)


@_command(REPLAY_OPTIONS, hidden=NOT_REPLAYED)
def replay(given: Values) -> None:
    """Predict each event of a log before learning from it, and rank models and their settings.

    For example: streambayes replay log.csv --model normal --value x --time ts --half-life 1h,1d,7d

    With --variant it replays an experiment or a bandit, and with --to it tests a server's load.
    If the file of --config has [[alerts]], it says when each would have fired.
    """
    from streambayes.cli.commands.replay import replay

    replay(given)


@_command(PLAN_OPTIONS)
def plan(given: Values) -> None:
    """Say how many units an A/B test is likely to need.

    For example: streambayes plan --baseline 0.1 --lift 0.05
    """
    from streambayes.cli.commands.plan import print_plan

    print_plan(**given)


@_command(SHOW_OPTIONS)
def show(given: Values) -> None:
    """Give the snapshot of a stored state, even one that a server is using."""
    jax_settings.configure_jax()
    from streambayes.cli.commands.stored import show

    show(parse_options(StoredOptions, direct_printing(given)))


@_command(PREDICT_OPTIONS)
def predict(given: Values) -> None:
    """Predict each row of some files from a stored state, even one that a server is using.

    For example: streambayes predict ./state tomorrow.csv --out predicted.csv
    """
    jax_settings.configure_jax()
    from streambayes.cli.commands.predict import predict

    predict(parse_options(PredictOptions, given))


@_command(MERGE_OPTIONS)
def merge(given: Values) -> None:
    """Join the states of several machines, as if one had seen all their events."""
    jax_settings.configure_jax()
    from streambayes.cli.commands.stored import merge

    merge(parse_options(StoredOptions, direct_printing(given)))


@_command(REPAIR_OPTIONS)
def repair(given: Values) -> None:
    """Keep what can be read of a damaged state, and give up the rest."""
    jax_settings.configure_jax()
    from streambayes.cli.commands.stored import repair

    repair(parse_options(StoredOptions, given))


@_command(DELETE_OPTIONS)
def delete(given: Values) -> None:
    """Delete for good the state and the logs of a model that was removed from the config.

    For example: streambayes delete ./state latency
    """
    from streambayes.cli.commands.delete import delete

    delete(given["folder"], given["name"])


@_command(ARCHIVE_OPTIONS)
def archive(given: Values) -> None:
    """End experiments in a stored state, which keeps their results and frees their units.

    For example: streambayes archive ./state checkout-button
    """
    jax_settings.configure_jax()
    from streambayes.cli.commands.stored import archive

    archive(parse_options(StoredOptions, given))


@_command(DROP_OPTIONS)
def drop(given: Values) -> None:
    """Forget some keys in a stored state. Later events start them anew.

    For example: streambayes drop ./state route=/old
    """
    jax_settings.configure_jax()
    from streambayes.cli.commands.stored import drop

    drop(parse_options(StoredOptions, given))


@_command(CHECKPOINTS_OPTIONS)
def checkpoints(given: Values) -> None:
    """List the older checkpoints of a state, which `show --at` and `rewind` can go back to."""
    from streambayes.cli.commands.copies import list_checkpoints

    list_checkpoints(parse_options(StoredOptions, given))


@_command(REWIND_OPTIONS)
def rewind(given: Values) -> None:
    """Take a stored state back to an older checkpoint, and skip the bad rows that came after it.

    For example: streambayes rewind ./state --to 2024-03-08T14:00Z --until 2024-03-08T15:00Z
    """
    jax_settings.configure_jax()
    from streambayes.cli.commands.stored import rewind

    rewind(parse_options(StoredOptions, given))


@_command(BACKUP_OPTIONS)
def backup(given: Values) -> None:
    """Copy a state as of one moment, even one that a server is using.

    For example: streambayes backup ./state /backups/monday
    """
    from streambayes.cli.commands.copies import backup

    backup(parse_options(StoredOptions, given))
