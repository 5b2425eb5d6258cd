"""A user's own exponential family: its definition, its state, and checks of its functions."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from streambayes.distributions.arrays import Numbers, is_traced
from streambayes.distributions.domain import (
    Domain,
    Range,
    domain_between,
    parse_domain,
    parse_domains,
)
from streambayes.errors import UsageError
from streambayes.inference.fits import Fit
from streambayes.inference.laplace.approximation import find_mode
from streambayes.models.core.inputs import NON_NEGATIVE, REAL, Input, Support
from streambayes.models.core.priors import check_array, check_parameter
from streambayes.models.exponential_family.base import FamilyModel
from streambayes.precision import as_float64
from streambayes.pytree import static

Function = Callable[..., Any]
_OPTIONAL = ("log_normaliser", "natural")
_TABLE_SIZE = 1024
_PROBES = np.arange(-2.0, 3.0)


@dataclass(frozen=True, eq=False)
class ExponentialFamily:
    """A likelihood of your own, which gets a conjugate prior and every feature of a model.

        p(x | w) = exp(statistic(x) · w − log_partition(w) + log_base(x))

    The functions are written in `jax.numpy`, for one event and one w. Only these three are
    required. `prior` makes the model.

    Args:
        statistic: φ(x), a number or a vector. w has its shape.
        log_partition: log Z(w).
        log_base: log h(x).
        log_normaliser: log F(alpha, nu), if it is known. Otherwise it is found numerically.
        domain: Where w may lie, as for `laplace`. Ends at −1, 0 or 1 are found without it.
        parameters: The usual parameters by name, each with its domain. Posteriors are then over
            these.
        natural: The function that takes `parameters`, in their order, and returns w.
        support: The values that an event may have.
        entries: A name for each entry of an event that is a vector.
        refine: False leaves Laplace's approximation as it is, which is faster and errs as 1/n.
        name: The model's name in messages.

    Example:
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
            parse_domain(f"parameters[{name!r}]", stated)

    def prior(self, alpha: Any, nu: Any) -> "OwnFamily":
        """Make the model with the conjugate prior p(w) ∝ exp(αᵀw − ν log Z(w)).

        The prior must be proper unless `nu` is 0. With `alpha` 0 too, it is flat in w.

        Args:
            alpha: The sum of the statistics of imagined earlier events.
            nu: The number of those events.
        """
        alpha, nu = check_array("alpha", alpha, REAL), check_parameter("nu", nu, NON_NEGATIVE)
        event = () if self.entries is None else (len(self.entries),)
        shape = check_result_shape("statistic", self.statistic, [event])
        size = int(np.prod(shape))
        if len(shape) > 1 or size == 0:
            raise UsageError(f"statistic returns shape {shape}, but must return a vector.")
        if alpha.ndim > 1 or alpha.size != size:
            raise UsageError(
                f"alpha has shape {alpha.shape}, but statistic returns {size} numbers."
            )
        shape = shape or alpha.shape
        check_result_shape("log_partition", self.log_partition, [shape], size=1)
        check_result_shape("log_base", self.log_base, [event], size=1)
        if self.log_normaliser is not None:
            check_result_shape("log_normaliser", self.log_normaliser, [shape, ()], size=1)
        if self.domain is not None:
            parse_domains("domain", self.domain, size)
        if self.parameters is not None and self.natural is not None:
            if len(self.parameters) != size:
                raise UsageError(f"parameters has {len(self.parameters)} names, but w has {size}.")
            check_result_shape("natural", self.natural, [()] * size, size=size)
        return OwnFamily(self, shape, alpha.reshape(size).copy(), nu)

    @functools.cached_property
    def unnamed(self) -> "ExponentialFamily":
        """The same family over w alone."""
        return replace(self, parameters=None, natural=None) if self.parameters else self


class OwnFamily(FamilyModel):
    """The state of an `ExponentialFamily`, as its `prior` makes it.

    Checkpoints hold this class's name and its fields.
    """

    family: ExponentialFamily = static()
    shape: tuple[int, ...] = static()
    """The shape of w, as the family's functions take it."""
    prior_alpha: Numbers
    prior_nu: Numbers

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.family.name

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        return 1e-4 if len(self.parameter_names) <= 2 else 1e-2

    @property
    def inputs(self) -> tuple[Input, ...]:
        entries = None if self.family.entries is None else tuple(self.family.entries)
        return (Input("value", self.family.support, entries=entries),)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        if self.family.parameters:
            return tuple(self.family.parameters)
        return tuple(f"w[{i}]" for i in range(self.shape[0])) if self.shape else ("w",)

    def statistic(self, value: Array) -> Array:
        return as_float64(self.family.statistic(value)).reshape(-1)

    def log_partition(self, w: Array) -> Array:
        return as_float64(self.family.log_partition(w.reshape(self.shape))).reshape(())

    def log_base(self, value: Array) -> Array:
        return as_float64(self.family.log_base(value)).reshape(())

    def natural(self, parameters: Array) -> Array:
        if self.family.natural is None:
            return parameters
        return as_float64(self.family.natural(*parameters)).reshape(-1)

    def natural_posterior(self) -> Fit:
        """Return the posterior of w, whether or not the family names other parameters."""
        return self.replace(family=self.family.unnamed).posterior()

    def verify(self) -> None:
        if not is_traced((self.prior_alpha, self.prior_nu)) and self.prior_nu > 0:
            alpha, nu = tuple(np.asarray(self.prior_alpha).tolist()), float(self.prior_nu)
            if not _is_proper(self.family, self.shape, alpha, nu):
                raise UsageError(
                    f"alpha is {list(alpha)} and nu is {nu:g}, but alpha / nu must be a mean that "
                    "the statistic can have, with w inside its domain. For an improper prior, set "
                    "nu to 0."
                )

    @property
    def _is_refined(self) -> bool:
        return self.family.refine

    def _event_log_base(self, value: Array) -> Numbers:
        support = self.family.support
        if not support.whole or value.ndim or support.high - support.low < 2 or support.low < 0:
            return self.log_base(value)
        # A count's base has a log Γ in it, which costs several times all the rest of an update.
        table = jnp.asarray(_small_log_bases(self.family.log_base))
        return lax.cond(
            value < _TABLE_SIZE,
            lambda: lax.dynamic_index_in_dim(table, value.astype(jnp.int32), keepdims=False),
            lambda: self.log_base(value),
        )

    def _prior(self) -> tuple[Numbers, Numbers]:
        return self.prior_alpha, self.prior_nu

    def _domains(self) -> tuple[Domain, ...]:
        family, size = self.family, len(self.parameter_names)
        if family.parameters:
            return parse_domains("parameters", list(family.parameters.values()), size)
        if family.domain is None:
            return infer_domains(family.log_partition, self.shape)
        return parse_domains("domain", family.domain, size)

    def _log_measure(self, parameters: Array) -> Numbers:
        if self.family.natural is None:
            return 0.0
        slopes = jax.jacfwd(self.natural)(parameters)
        return jnp.log(jnp.abs(slopes[0, 0] if len(slopes) == 1 else jnp.linalg.det(slopes)))

    def _known_log_normaliser(self) -> Array | None:
        if self.family.log_normaliser is None:
            return None
        known = self.family.log_normaliser(self.alpha.reshape(self.shape), self.nu)
        known = as_float64(known).reshape(())
        return jnp.where(jnp.isfinite(known), known, jnp.nan)


def check_result_shape(
    name: str,
    function: Callable[..., Any],
    shapes: Sequence[tuple[int, ...]],
    size: int | None = None,
) -> tuple[int, ...]:
    """Return the shape that a user's function gives for arrays of `shapes`, without running it.

    Raise `UsageError`, naming the argument `name`, if it cannot take them or does not return `size`
    numbers.
    """
    given = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]  # type: ignore[no-untyped-call,unused-ignore]
    try:
        with jax.enable_x64(True):
            shape: tuple[int, ...] = jax.eval_shape(
                lambda *x: as_float64(function(*x)), *given
            ).shape
    except (TypeError, ValueError, IndexError) as error:
        raise UsageError(
            f"{name} cannot take arrays of shape {', '.join(map(str, shapes))}. It must be written "
            f"in jax.numpy, for one event. It raised: {str(error).partition(chr(10))[0]}"
        ) from error
    if size is not None and math.prod(shape) != size:
        wanted = "one number" if size == 1 else f"{size} numbers"
        raise UsageError(f"{name} returns shape {shape}, but must return {wanted}.")
    return shape


@functools.lru_cache(maxsize=256)
def infer_domains(log_partition: Callable[..., Any], shape: tuple[int, ...]) -> tuple[Domain, ...]:
    """Find the domain of each entry of w, if it ends at −1, 0 or 1, as textbook families' do.

    An end is where log Z stops being finite, whatever the other entries are. The whole number past
    it must fail too, which a logarithm or a log Γ does and a removable hole does not.
    """
    size = math.prod(shape)
    others = np.random.default_rng(0).choice([-50.0, -2.0, 2.0, 50.0], (256, size))
    others[:2] = [[2.0], [-2.0]]
    chosen = np.eye(size, dtype=bool)[:, None, None]
    points = np.where(chosen, _PROBES[:, None, None], others)
    with jax.core.eval_context():
        values = jax.jit(jax.vmap(log_partition))(points.reshape(-1, *shape))
    domains = []
    for alive in np.isfinite(np.asarray(values)).reshape(points.shape[:3]).any(-1):
        runs = dict(zip(_PROBES[1:-1], zip(alive, alive[1:], alive[2:], strict=False), strict=True))
        low = next((end for end, run in runs.items() if run == (False, False, True)), -np.inf)
        high = next((end for end, run in runs.items() if run == (True, False, False)), np.inf)
        domains.append(domain_between(low, high))
    return tuple(domains)


@functools.lru_cache(maxsize=256)
def _small_log_bases(log_base: Callable[..., Numbers]) -> Numbers:
    """Tabulate log h(x) for small counts."""
    with jax.core.eval_context():
        return np.asarray(jax.jit(jax.vmap(log_base))(np.arange(float(_TABLE_SIZE))), float).ravel()


@functools.lru_cache(maxsize=256)
def _is_proper(
    family: ExponentialFamily, shape: tuple[int, ...], alpha: tuple[float, ...], nu: float
) -> bool:
    """Return whether the prior has a mode inside the domain, which shows that it is proper."""
    with jax.core.eval_context():
        return bool(_has_peak(OwnFamily(family, shape, np.array(alpha), np.array(nu))))


@jax.jit
def _has_peak(state: OwnFamily) -> Array:
    target = state._target()
    return find_mode(target.barrier_density, target, state._start())[1] < 0
