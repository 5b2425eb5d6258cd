"""Names an engine in a few words, for plots, messages and the dashboard."""

from collections.abc import Sequence

from streambayes.engine import Engine


def describe_engine(engine: Engine) -> str:
    """Return an engine's title, as in "arr_delay by carrier, normal model"."""
    arguments = engine.arguments
    value, by = _join(arguments.get("value") or "events"), _join(arguments.get("by") or "")
    model = arguments["model"] if isinstance(arguments["model"], str) else engine.prior.name
    model = "pooled " * bool(engine.spec.pools) + model
    spans = [name for name in ("half_life", "window", "slide", "expire") if name in arguments]
    retention = "".join(f", {name.replace('_', '-')} {arguments[name]}" for name in spans)
    where = f" where {arguments['where']}" if "where" in arguments else ""
    return f"{value}{' by ' * bool(by)}{by}{where}, {model} model{retention}"


def _join(columns: str | Sequence[str]) -> str:
    return columns if isinstance(columns, str) else ", ".join(columns)
