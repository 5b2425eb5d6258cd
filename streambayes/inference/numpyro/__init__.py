"""NumPyro models, as log densities that this package's methods can fit.

`sites.py` reads a model's parameters and their supports. `batch.py` binds a model to all its data,
for `sb.sample` and `sb.laplace`, and `rows.py` splits one into a prior and a likelihood of one row,
for a stream. Only those three import NumPyro, which is optional. `fit.py` names the results of
`sb.laplace`.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from streambayes.errors import UsageError

if TYPE_CHECKING:
    from streambayes.inference.numpyro.batch import BatchModel

IF_A_DENSITY = "A log density needs initial, and takes its data in args."
GIVE_DATA_BY_NAME = (
    "This is a NumPyro model. Give its data by name, as y=y, or in args. The second argument is "
    "initial, which for such a model is left out, or is a dict of starting values."
)


@contextmanager
def explaining_numpyro() -> Iterator[None]:
    """Explain the failure of a NumPyro model that was called as a log density, with no seed."""
    try:
        yield
    except (AssertionError, ValueError, TypeError) as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        names = [(frame.f_globals.get("__name__"), frame.f_code.co_name) for frame in frames]
        if ("numpyro.primitives", "sample") in names:
            raise UsageError(GIVE_DATA_BY_NAME) from error
        raise


def bind_numpyro(
    model: Callable[..., Any],
    initial: Any,
    args: tuple[Any, ...],
    domain: Any,
    data: Mapping[str, Any],
    *,
    only_ranges: bool = False,
) -> "BatchModel":
    """Bind a model to the arguments of `sb.sample` or `sb.laplace`, importing NumPyro to do so."""
    require_numpyro(model, IF_A_DENSITY)
    from streambayes.inference.numpyro.batch import bind_model

    bound = bind_model(model, initial, args, data, only_ranges=only_ranges)
    if domain != "real":
        raise UsageError("A NumPyro model takes no domain, since its priors have their supports.")
    return bound


def require_numpyro(function: Callable[..., Any], advice: str) -> None:
    """Refuse a function that cannot be a NumPyro model, with `advice` on what else it may be."""
    if not callable(function):
        raise UsageError(f"The model is {function!r}, but must be a function. {advice}")
    if find_spec("numpyro") is None:
        raise UsageError(
            f"{advice} A NumPyro model needs NumPyro: pip install 'streambayes[numpyro]'"
        )
