"""How options are declared: as the fields of dataclasses, which commands take and TOML fills."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection
from copy import copy
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand

from streambayes.errors import UsageError

Command = Callable[..., None]


class StrictCommand(TyperCommand):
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


def panel(title: str | None) -> Callable[..., Any]:
    """A function that declares an option under this heading of `--help`."""

    def option(metavar: str | None, text: str, *names: str, **more: Any) -> Any:
        return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=title, **more)

    return option


def taking(
    *declarations: type, only: Collection[str] = (), refused: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Give a command, beside its own options, the fields of some dataclasses or `only` some.

    Of two with one name, the later counts. Those that are `refused` are not in the help, but
    reach the command, so that it can say why it does not take them.
    """

    def decorate(command: Command) -> Command:
        fields = [p for each in declarations for p in inspect.signature(each).parameters.values()]
        named = {f.name: f for f in fields if not only or f.name in (*only, *refused)}
        own = inspect.signature(command).parameters.values()
        fields = [field for field in own if field.kind != field.VAR_KEYWORD]
        fields += [_hidden(field) if name in refused else field for name, field in named.items()]
        command.__signature__ = inspect.Signature(fields)  # type: ignore[attr-defined]
        command.__annotations__ = {field.name: field.annotation for field in fields}
        return command

    return decorate


def _hidden(field: inspect.Parameter) -> inspect.Parameter:
    kind, option = get_args(field.annotation)
    (option := copy(option)).hidden = True
    return field.replace(annotation=Annotated[kind, option])
