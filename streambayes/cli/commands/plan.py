"""`streambayes plan`: how many units an experiment needs."""

from typing import Any

from streambayes.experiments.planning import plan
from streambayes.io.write.sinks import is_terminal_output, open_sink
from streambayes.report import terminal


def print_plan(out: str | None = None, **arguments: Any) -> None:
    """Write the table of `sb.plan` to `out`, or on a terminal print it with headings in words."""
    table = plan(**arguments)
    if out is not None or not is_terminal_output():
        with open_sink(out) as sink:
            sink.write(table)
    else:
        terminal.print_plan(table, arguments["lift"])
