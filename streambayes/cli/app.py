"""The commands. Each imports what it needs, so that `--help` and completion are quick."""

import importlib
from collections.abc import Sequence
from types import ModuleType
from typing import Annotated, Any

import typer

from streambayes import __version__
from streambayes.cli.ab.options import SHARED, AbOptions, OwnOptions, Reworded
from streambayes.cli.ab.plan import PlanOptions, show_plan
from streambayes.cli.declaring import StrictCommand, taking
from streambayes.cli.messages import tell, telling_notes
from streambayes.cli.options import ModelOptions, PassOptions, model_names
from streambayes.cli.replay.options import ALL, DECLARATIONS, REFUSED
from streambayes.cli.send_options import READING, SendOptions
from streambayes.cli.server_options import NOT_SERVED, ServerOptions
from streambayes.cli.stored_options import SHOWING, Folder, Number, OwnCode
from streambayes.errors import StreambayesError, UsageError

_CLOSED_PIPE = 141  # What a shell reports of a program that SIGPIPE ended.

app = typer.Typer(no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})

_command = app.command(cls=StrictCommand, no_args_is_help=True)


def status_of(arguments: Sequence[str]) -> int:
    """Run a command: 0 is done, 1 bad data or a failure, 2 bad usage."""
    try:
        with telling_notes():
            typer.main.get_command(app)(list(arguments), prog_name="streambayes")
    except SystemExit as ending:
        return (
            _CLOSED_PIPE
            if isinstance(ending.__context__, BrokenPipeError)
            else int(ending.code or 0)
        )
    except StreambayesError as error:
        tell(f"Error: {error}")
        return 2 if isinstance(error, UsageError) else 1
    except MemoryError:
        tell("Error: There is not enough memory. Use fewer keys, or a larger machine.")
        return 1
    return 0


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"streambayes {__version__}")
        raise typer.Exit


@app.callback()
def _streambayes(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Events in, a posterior per key out."""


@_command
@taking(ModelOptions, PassOptions)
def run(**given: Any) -> None:
    """Estimate a model for each key, from files of events.

    For example: streambayes run flights.csv --model normal --value arr_delay --by carrier
    """
    from streambayes.cli.config import settle
    from streambayes.cli.inputs import checked_inputs
    from streambayes.cli.jax_settings import configure_jax

    shared, _, models = settle(given, only="models")
    inputs = checked_inputs(shared, models)
    configure_jax(options.device for options in models)
    from streambayes.cli.run import run_pass

    run_pass(shared, models, *inputs)


@_command
@taking(ModelOptions, OwnOptions, PassOptions, ServerOptions, refused=NOT_SERVED)
def serve(**given: Any) -> None:
    """Take events from sockets, files and Kafka for as long as it runs, and serve the posteriors.

    For example: streambayes serve --state ./state --model poisson --value errors --by service
    """
    from streambayes.cli.config import settle
    from streambayes.cli.jax_settings import configure_jax

    options = settle(given)
    configure_jax(each.device for each in options[2])
    from streambayes.cli.serve import serve

    serve(*options)


@_command
@taking(SendOptions, PassOptions, only=(*SendOptions.__annotations__, *READING))
def send(**given: Any) -> None:
    """Send files of events to a server, which counts each row once however often this is run.

    For example: streambayes send events.parquet tcp://127.0.0.1:7410 --rate 50000
    """
    from streambayes.cli.send import send

    reading = PassOptions(**{name: given.pop(name) for name in READING})
    send(SendOptions(**given), reading)


_OF_AB = [
    *SHARED,
    *(name for c in (OwnOptions, Reworded, PassOptions) for name in c.__annotations__),
]


@_command
@taking(OwnOptions, ModelOptions, PassOptions, Reworded, only=_OF_AB)
def ab(**given: Any) -> None:
    """Compare the variants of A/B tests, with verdicts that hold however often you look.

    For example: streambayes ab log.csv --unit user --variant group --control old --metric revenue
    """
    from streambayes.cli.config import settle
    from streambayes.cli.inputs import checked_inputs

    shared, _, experiments = settle(given, only="experiments")
    inputs = checked_inputs(shared, experiments)
    from streambayes.cli.run import run_pass

    run_pass(shared, experiments, *inputs)


@_command
@taking(*DECLARATIONS, only=ALL, refused=REFUSED)
def replay(**given: Any) -> None:
    """Predict each event of a log before learning from it, and rank models and their settings.

    For example: streambayes replay log.csv --model normal --value x --time ts --half-life 1h,1d,7d

    With --variant it replays an experiment or a bandit, and with --to it tests a server's load.
    """
    from streambayes.cli.replay.command import replay

    replay(given)


@_command
@taking(PlanOptions)
def plan(**given: Any) -> None:
    """Say how many units an A/B test is likely to need.

    For example: streambayes plan --baseline 0.1 --lift 0.05
    """
    show_plan(PlanOptions(**given))


@_command
@taking(AbOptions, OwnCode, only=(*SHOWING, "report", "learn_prior", "weights"))
def show(folder: Folder, number: Number = None, **given: Any) -> None:
    """Give the snapshot of a stored state, even one that a server is using."""
    _stored().show(folder, number, AbOptions(**given))


@_command
@taking(ModelOptions, OwnCode, only=SHOWING)
def merge(
    folders: Annotated[list[str], typer.Argument(help="Folders of --state.", metavar="DIR…")],
    state: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Store the result there, instead of giving it."),
    ] = None,
    number: Number = None,
    **given: Any,
) -> None:
    """Join the states of several machines, as if one had seen all their events."""
    _stored().merge(folders, state, number, ModelOptions(**given))


@_command
@taking(OwnCode)
def repair(folder: Folder, **given: Any) -> None:
    """Keep what can be read of a damaged state, and give up the rest."""
    _stored().repair(folder, ModelOptions(**given))


def _stored() -> ModuleType:
    from streambayes.cli.jax_settings import configure_jax

    configure_jax()
    return importlib.import_module("streambayes.cli.stored")


@app.command()
def models(
    name: Annotated[
        str | None, typer.Argument(help="Explain only this one.", autocompletion=model_names)
    ] = None,
) -> None:
    """Explain each model, its prior, and when to use it."""
    from streambayes.cli.explain import explain

    explain(name)
