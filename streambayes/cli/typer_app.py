"""Gives the commands to Typer, which shows their help, completes them and parses any line."""

import inspect
import re
from collections import Counter
from dataclasses import MISSING
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from streambayes import __version__
from streambayes.cli.app import COMMANDS, Command
from streambayes.errors import UsageError
from streambayes.jobs.options.binding import Options
from streambayes.jobs.options.values import Values, command_line_type
from streambayes.models.catalogue import CATALOGUE
from streambayes.options import Option, Syntax

app = typer.Typer(no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})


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


def _add_command(name: str, command: Command) -> None:
    function, options, hidden = command

    def call(**values: Any) -> None:
        function(collect_given(options, values))

    parameters = [_to_parameter(option, option.name in hidden) for option in options.values()]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    app.command(name, cls=_StrictCommand, help=function.__doc__, no_args_is_help=True)(call)


def collect_given(options: Options, values: Values) -> Values:
    """Return those of Typer's values that were on the command line, by their options' names."""
    given = (option for option in options.values() if _is_given(option, values[option.key]))
    return {option.name: option.from_key(values[option.key]) for option in given}


def list_models() -> list[str]:
    """Return the names that the shell offers for a model."""
    return list(CATALOGUE)


def _is_given(option: Option, value: Any) -> bool:
    return value if option.type is bool else value not in (None, [], ())


def _to_parameter(option: Option, hidden: bool) -> inspect.Parameter:
    """Return the function parameter from which Typer makes an option."""
    kind = command_line_type(option)
    if option.positional:
        info = typer.Argument(help=option.help, metavar=option.metavar)
    else:
        info = typer.Option(
            *option.flags,
            metavar=option.metavar,
            help=option.help,
            rich_help_panel=option.section,
            show_default=option.shown_default or False,
            autocompletion=list_models if option.syntax is Syntax.MODEL else None,
            hidden=hidden,
        )
    absent = False if option.type is bool else None
    return inspect.Parameter(
        option.key,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if option.default is MISSING else absent,
        annotation=Annotated[kind, info],
    )


class _StrictCommand(TyperCommand):
    """A command that refuses a second value for an option, where Typer would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            is_switch = getattr(option, "is_flag", False) and not option.secondary_opts
            if count > 1 and not (option.multiple or is_switch or ctx.resilient_parsing):
                name = "/".join([option.opts[0], *option.secondary_opts])
                advice = "Give it once"
                if name == "--where":
                    advice = "Join the conditions with AND"
                elif re.search(r"\w,\w", option.metavar or ""):
                    advice += f", with commas between the values: {name} {option.metavar}"
                raise UsageError(f"{name} is given {count} times, but takes one value. {advice}.")
        return super().parse_args(ctx, args)


for _name, _command in COMMANDS.items():
    _add_command(_name, _command)


@app.command()
def models(
    name: Annotated[
        str | None, typer.Argument(help="Explain only this one.", autocompletion=list_models)
    ] = None,
) -> None:
    """Explain each model, its prior, and when to use it."""
    from streambayes.cli.commands.models import explain_models

    explain_models(name)
