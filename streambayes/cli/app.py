"""The commands. Each imports what it needs, so that `--help` and completion are quick."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from streambayes import __version__
from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions, PassOptions, model_names
from streambayes.errors import StreambayesError, UsageError

_CLOSED_PIPE = 141  # What a shell reports of a program that SIGPIPE ended.

app = typer.Typer(no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})


def status_of(arguments: Sequence[str]) -> int:
    """Run a command: 0 is done, 1 bad data or a failure, 2 bad usage."""
    try:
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


def _taking(*declarations: type) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the fields of some dataclasses as its options."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        fields = [p for each in declarations for p in inspect.signature(each).parameters.values()]
        command.__signature__ = inspect.Signature(fields)  # type: ignore[attr-defined]
        command.__annotations__ = {field.name: field.annotation for field in fields}
        return command

    return decorate


@app.command(no_args_is_help=True)
@_taking(ModelOptions, PassOptions)
def run(**given: Any) -> None:
    """Estimate a model for each key, from files of events.

    For example: streambayes run flights.csv --model normal --value arr_delay --by carrier
    """
    from streambayes.cli.config import settle
    from streambayes.cli.jax_settings import configure_jax

    shared, models = settle(given)
    configure_jax()
    from streambayes.cli.run import run_pass

    run_pass(shared, models)


@app.command()
def models(
    name: Annotated[
        str | None, typer.Argument(help="Explain only this one.", autocompletion=model_names)
    ] = None,
) -> None:
    """Explain each model, its prior, and when to use it."""
    from streambayes.cli.explain import explain

    explain(name)
