"""Gives declared options to Typer, and chooses and rewords them for a command."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import MISSING, replace
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from streambayes.cli.options.values import Values, command_line_type
from streambayes.errors import UsageError
from streambayes.models.catalogue import CATALOGUE
from streambayes.options import Option, Syntax

Options = Mapping[str, Option]
Command = Callable[[Values], None]


def select(options: Options, *names: str) -> dict[str, Option]:
    """Return some of the options, for a command that takes only those."""
    return {name: options[name] for name in names}


def reword(option: Option, **changes: Any) -> dict[str, Option]:
    """Return an option with other words in `--help`, for a command in which it means more."""
    return {option.name: replace(option, **changes)}


def add_command(
    app: typer.Typer, options: Options, hidden: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that makes a function a command with these options.

    The function gets the options that were given, by name and not yet parsed. Those that are
    `hidden` are not in the help, but reach it, so that it can say why it does not take them.
    """

    def decorate(command: Command) -> Command:
        def call(**values: Any) -> None:
            given = (option for option in options.values() if _is_given(option, values[option.key]))
            command({option.name: option.from_key(values[option.key]) for option in given})

        parameters = [_to_parameter(option, name in hidden) for name, option in options.items()]
        call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(
            command.__name__, cls=_StrictCommand, help=command.__doc__, no_args_is_help=True
        )(call)
        return command

    return decorate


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
        is_three_way = option.type == bool | None
        info = typer.Option(
            f"{option.flag}/--no-{option.flag[2:]}" if is_three_way else option.flag,
            *option.aliases,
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
