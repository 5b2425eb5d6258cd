"""A model from nothing but its likelihood."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from streambayes.distributions.domain import Range, domain_of, domains_of
from streambayes.errors import UsageError
from streambayes.models.family_checks import shape_of
from streambayes.models.family_state import OwnFamily
from streambayes.models.inputs import NON_NEGATIVE, REAL, Support
from streambayes.models.priors import condition, parameter

Function = Callable[..., Any]

_OPTIONAL = ("log_normaliser", "natural")


@dataclass(frozen=True, eq=False)
class ExponentialFamily:
    """The likelihood p(x | w) = exp(statistic(x) · w − log_partition(w) + log_base(x)).

    The functions are written in `jax.numpy`, for one event and one w. The rest is optional:

    - `log_normaliser(alpha, nu)`: log F, if it is known. Otherwise it is found numerically.
    - `domain`: where w may lie, as for `laplace`. Ends at −1, 0 or 1 are found without it.
    - `parameters`: the usual parameters by name, each with its domain, and `natural`, which takes
      them in that order and returns w. Posteriors are then over these.
    - `support`: the values that an event may have. `entries` names those of a vector event.
    - `refine`: False leaves Laplace's approximation as it is, which is faster and errs as 1/n.

    >>> import jax, streambayes as sb
    >>> coin = ExponentialFamily(lambda x: x, jax.nn.softplus, lambda x: 0.0)
    >>> state = sb.update(coin.prior(alpha=0, nu=0), [1, 1, 0])
    >>> print(state.alpha, state.nu)
    [2.] 3.0
    """

    statistic: Function
    log_partition: Function
    log_base: Function
    _: KW_ONLY
    log_normaliser: Function | None = None
    domain: Range | Sequence[Range] | None = None
    parameters: Mapping[str, Range] | None = None
    natural: Function | None = None
    support: Support = REAL
    entries: Sequence[str] | None = None
    refine: bool = True
    name: str = "the family"

    def __post_init__(self) -> None:
        for name in ("statistic", "log_partition", "log_base", "log_normaliser", "natural"):
            given = getattr(self, name)
            if not callable(given) and (given is not None or name not in _OPTIONAL):
                raise UsageError(f"{name} is {given!r}, but must be a function.")
        if not isinstance(self.support, Support):
            raise UsageError(f"support is {self.support!r}, but must be an sb.Support.")
        if not isinstance(self.parameters, Mapping | None):
            raise UsageError(
                "parameters must map each name to its domain, as {'rate': 'positive'}."
            )
        if (self.parameters is None) != (self.natural is None):
            raise UsageError("parameters names what natural takes. Give both or neither.")
        for name, stated in (self.parameters or {}).items():
            domain_of(f"parameters[{name!r}]", stated)

    def prior(self, alpha: Any, nu: Any) -> OwnFamily:
        """p(w) ∝ exp(αᵀw − ν log Z(w)): as if `nu` events had statistics summing to `alpha`.

        It must be proper unless `nu` is 0. With `alpha` 0 too, it is flat in w.
        """
        alpha, nu = condition("alpha", alpha, REAL), parameter("nu", nu, NON_NEGATIVE)
        event = () if self.entries is None else (len(self.entries),)
        shape = shape_of("statistic", self.statistic, [event])
        size = int(np.prod(shape))
        if len(shape) > 1 or size == 0:
            raise UsageError(f"statistic returns shape {shape}, but must return a vector.")
        if alpha.ndim > 1 or alpha.size != size:
            raise UsageError(
                f"alpha has shape {alpha.shape}, but statistic returns {size} numbers."
            )
        shape = shape or alpha.shape
        shape_of("log_partition", self.log_partition, [shape], size=1)
        shape_of("log_base", self.log_base, [event], size=1)
        if self.log_normaliser is not None:
            shape_of("log_normaliser", self.log_normaliser, [shape, ()], size=1)
        if self.domain is not None:
            domains_of("domain", self.domain, size)
        if self.parameters is not None and self.natural is not None:
            if len(self.parameters) != size:
                raise UsageError(f"parameters has {len(self.parameters)} names, but w has {size}.")
            shape_of("natural", self.natural, [()] * size, size=size)
        return OwnFamily(self, shape, alpha.reshape(size).copy(), nu)

    @functools.cached_property
    def unnamed(self) -> "ExponentialFamily":
        """The same family over w alone."""
        return replace(self, parameters=None, natural=None) if self.parameters else self
