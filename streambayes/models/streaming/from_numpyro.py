"""Makes a streaming model of a NumPyro model, and says which columns give its arguments."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from streambayes.errors import UsageError
from streambayes.inference.numpyro import require_numpyro
from streambayes.models.core.inputs import LARGEST, REAL, Support
from streambayes.models.streaming.likelihood import LikelihoodModel
from streambayes.precision import float64_mode

if TYPE_CHECKING:
    from streambayes.inference.numpyro.rows import RowModel

Method = TypeVar("Method", bound=LikelihoodModel)

_IF_A_STATE = "A model is a name, a state of sb.Model, or a NumPyro model."


def list_arguments(model: Callable[..., Any]) -> list[str]:
    """List the arguments of a NumPyro model that take data."""
    require_numpyro(model, _IF_A_STATE)
    from streambayes.inference.numpyro.rows import data_arguments

    return data_arguments(model)


@float64_mode
def split_by_rows(
    model: Callable[..., Any],
    widths: Mapping[str, int],
    *,
    entries: int | None = None,
    features: int | None = None,
    initial: Mapping[str, Any] | None = None,
) -> "RowModel":
    """Split a NumPyro model into a prior and the likelihood of one row.

    `widths` has the number of columns of each argument that is known to be a matrix. `entries` is
    that of the observed argument, and `features` is how many the other arguments have together.
    """
    arguments, layouts = list_arguments(model), []
    from streambayes.inference.numpyro.rows import split_model

    # By custom the observed argument comes last.
    for value in reversed(arguments):
        others = [name for name in arguments if name != value]
        known = {**widths, **({value: entries} if entries else {})}
        if len(others) == 1 and features and features > 1:
            known[others[0]] = features
        if features in (None, sum(known.get(name, 1) for name in others)):
            shapes = {name: (known[name],) if name in known else () for name in arguments}
            layouts.append((value, shapes))
    if arguments and not layouts:
        raise UsageError(
            f"The model takes the data {', '.join(arguments)}. One of them is the value, and the "
            f"others need one feature each, but there are {features}."
        )
    return split_model(model, layouts, initial or {})


@float64_mode
def build_state(
    method: type[Method], rows: "RowModel", *, features: Sequence[str] | None = None, **options: Any
) -> Method:
    """Make the prior state of a streaming method. By default features are named by argument."""

    def entries_of(name: str) -> list[str]:
        return [f"{name}[{i}]" for size in rows.shapes[name] for i in range(size)]

    own = {
        "domain": rows.latents.domains,
        "features": features or [e for name in rows.features for e in entries_of(name) or [name]],
        "entries": entries_of(rows.value) or None,
        "support": _support_of(rows),
    }
    given: dict[str, Any] = rows.programs() | own | options
    return method(initial=rows.latents.initial, **given)


def _support_of(rows: "RowModel") -> Support:
    if rows.outcome is None:
        return REAL
    (low, high), whole = rows.outcome.ends, rows.outcome.is_discrete
    bounds = f" from {low:g}" * (low > -LARGEST) + f" up to {high:g}" * (high < LARGEST)
    description = f"a {'whole' if whole else 'finite'} number{bounds}"
    return Support(description, max(low, -LARGEST), min(high, 2**53 if whole else LARGEST), whole)
