"""Hands draws to ArviZ, which is optional."""

from collections.abc import Mapping, Sequence
from typing import Any

from streambayes.distributions.arrays import Numbers
from streambayes.errors import UsageError

CHAINS, DRAWS = 4, 1000
"""Independent draws are laid out as chains too, since ArviZ's summaries expect several."""


def convert_draws(
    posterior: Mapping[str, Numbers],
    *,
    sample_stats: Mapping[str, Numbers] | None = None,
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Sequence[Any]] | None = None,
) -> Any:
    """Return ArviZ's `InferenceData` or, from ArviZ 1 on, a `DataTree`.

    Each array is chains × draws × its own shape. `dims` names the axes of that shape, and `coords`
    labels the entries of each named axis.
    """
    try:
        import arviz
    except ImportError:
        raise UsageError("to_arviz needs ArviZ: pip install 'streambayes[arviz]'") from None
    groups = {"posterior": posterior} | ({"sample_stats": sample_stats} if sample_stats else {})
    # ArviZ 1 needs Python 3.12, so both are in use.
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, dims=dims, coords=coords)
    return arviz.from_dict(groups, dims=dims, coords=coords)
