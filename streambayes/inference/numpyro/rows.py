"""A NumPyro model as a prior and the likelihood of one row, which is what a stream needs.

The likelihood of a row is the model run on arrays of length 1. That is right only if the rows are
independent given the parameters, so the model is first tried on made-up rows, whose log likelihoods
must add up to that of all of them together.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Unit, biject_to
from numpyro.infer.util import compute_log_probs

from streambayes.distributions.arrays import Numbers
from streambayes.errors import StreambayesError, UsageError
from streambayes.inference.numpyro.program import Program
from streambayes.inference.numpyro.sites import (
    BoundModel,
    Latents,
    find_range,
    is_latent,
    is_observed,
    name_of,
    trace_at_start,
)
from streambayes.inference.parameters import Space

TRIAL_ROWS = 1009
"""How many rows a model is tried on. As a prime, it is unlikely to be any length of its own."""

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
"""The shape that each data argument has in one row: a number, or a vector."""

_USE_SAMPLE = "To fit it to data in memory, use sb.sample."


def data_arguments(model: Callable[..., Any]) -> list[str]:
    """List the arguments that take data: those without a default, and those whose default is None.

    >>> data_arguments(lambda x, y=None, prior_sd=10: None)
    ['x', 'y']
    """
    return [
        name
        for name, each in inspect.signature(model).parameters.items()
        if (each.default is None or each.default is each.empty)
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


class Outcome(NamedTuple):
    """The site whose observed value is a data argument itself."""

    site: str
    is_discrete: bool
    ends: tuple[float, float]


@dataclass(frozen=True)
class RowModel:
    """A model that takes a row as its observed argument, `value`, and a vector of the others."""

    model: Callable[..., Any]
    value: str
    shapes: Shapes
    latents: Latents
    outcome: Outcome | None
    row_sites: frozenset[str] = frozenset()
    """The sites that depend on the data. The others belong to the prior."""

    @property
    def features(self) -> list[str]:
        """The data arguments other than `value`, in the order of the model's signature."""
        return [name for name in self.shapes if name != self.value]

    def programs(self) -> dict[str, Program | None]:
        """Return the functions that a streaming model takes, by the names of its fields."""
        program = partial(Program, name_of(self.model), self.model)
        start, size = self.latents.initial, sum(_size(self.shapes[n]) for n in self.features)
        value, features = np.zeros(self.shapes[self.value]), [np.zeros(size)] * (size > 0)
        report = program(self._report, start)
        key = jax.eval_shape(jax.random.key, 0)
        return {
            "row_log_likelihood": program(self._row_log_likelihood, start, value, *features),
            "log_prior": program(self._log_prior, start),
            "simulate": self.outcome and program(self._simulate, key, start, *features),
            "derived": None if report.shapes.keys() == self.latents.domains.keys() else report,
        }

    def bind(self, columns: Mapping[str, Array]) -> BoundModel:
        """Give the model its data. A count or a category is passed as an integer."""
        if self.outcome and self.outcome.is_discrete:
            columns = {**columns, self.value: columns[self.value].astype(int)}
        return partial(self.model, **columns)

    def run(self, parameters: Any, columns: Mapping[str, Array]) -> tuple[dict[str, Array], Any]:
        """Return the log probability of each site, and the sites."""
        model = self.bind(columns)
        values = self.latents.values(model, parameters)
        latent = {label: values[label] for label in parameters}
        found: tuple[dict[str, Array], Any] = compute_log_probs(model, (), {}, latent)
        return found

    def log_likelihood(self, parameters: Any, columns: Mapping[str, Array]) -> Array:
        terms, _ = self.run(parameters, columns)
        return jnp.asarray(sum(term for label, term in terms.items() if label in self.row_sites))

    def _one_row(self, value: Array, features: Array | None) -> dict[str, Array]:
        columns, start = {self.value: value[None]}, 0
        for name in self.features:
            part = features[start : (start := start + _size(self.shapes[name]))]  # type: ignore[index]
            columns[name] = part.reshape(1, *self.shapes[name])
        return columns

    def _row_log_likelihood(
        self, parameters: Any, value: Array, features: Array | None = None
    ) -> Array:
        return self.log_likelihood(parameters, self._one_row(value, features))

    def _log_prior(self, parameters: Any) -> Array:
        model = self.bind(_ones(self.shapes, 1))
        return self.latents.log_density(model, parameters, hide=self.row_sites)

    def _report(self, parameters: Any) -> dict[str, Array]:
        values = self.latents.values(self.bind(_ones(self.shapes, 1)), parameters)
        return {label: value for label, value in values.items() if label not in self.row_sites}

    def _simulate(self, key: Array, parameters: Any, features: Array | None = None) -> Array:
        assert self.outcome
        shape = self.shapes[self.value]
        _, sites = self.run(parameters, self._one_row(jnp.ones(shape), features))
        distribution = sites[self.outcome.site]["fn"]
        entries = (1, *shape)[: 1 + len(shape) - len(distribution.event_shape)]
        return jnp.asarray(distribution.expand(entries).sample(key), float).reshape(shape)


def split_model(
    model: Callable[..., Any], layouts: Sequence[tuple[str, Shapes]], initial: Mapping[str, Any]
) -> RowModel:
    """Split a model into a prior and a row's likelihood, or say why it cannot be streamed.

    Each of `layouts` names an argument that may be the observed one, with the shapes that the
    arguments then have. The first whose argument is a site's `obs` is taken, or else the first
    whose argument goes into one.
    """
    name, candidates, failures = name_of(model), [], []
    for value, shapes in layouts:
        try:
            sites = _read_shared_sites(model, value, shapes)
        except StreambayesError:
            raise
        except Exception as error:
            failures.append(error)
            continue
        if sites.observes_value:
            candidates.append((value, shapes, sites.outcome))
        if sites.outcome:
            break
    if failures and not candidates:
        raise _cannot_run_error(name, failures[0]) from failures[0]
    if not candidates:
        raise UsageError(
            f"{name} observes none of its arguments. A NumPyro model passes one to a site as obs=."
        )
    value, shapes, outcome = min(candidates, key=lambda candidate: candidate[2] is None)
    latents = Latents.of(lambda: model(**_ones(shapes, 1)), name, initial)
    try:
        rows = _find_row_sites(RowModel(model, value, shapes, latents, outcome))
        _require_independent_rows(rows)
    except StreambayesError:
        raise
    except (TypeError, ValueError, IndexError) as error:
        raise _cannot_run_error(name, error) from error
    return rows


def _cannot_run_error(name: str, error: Exception) -> UsageError:
    return UsageError(
        f"{name} cannot be streamed, because it does not run on any number of rows. Each argument "
        "whose default is None, or that has none, gets an array of floats with an entry for each "
        "row. So take the number of rows from an argument's length, convert an index with "
        f".astype(int), and fix other arguments with functools.partial. {_USE_SAMPLE} It raised "
        f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    )


class _Sites(NamedTuple):
    latent_shapes: dict[str, tuple[int, ...]]
    observes_value: bool
    outcome: Outcome | None


def _read_shared_sites(model: Callable[..., Any], value: str, shapes: Shapes) -> _Sites:
    """Read a model's sites, and refuse it if its latent sites grow with the number of rows."""
    one, many = (_read_sites(model, value, shapes, rows) for rows in (1, TRIAL_ROWS))
    for label in sorted(one.latent_shapes.keys() | many.latent_shapes.keys()):
        if one.latent_shapes.get(label) != many.latent_shapes.get(label):
            raise UsageError(
                f"{name_of(model)} cannot be streamed, because its site {label!r} is a latent "
                "variable for each row, and a stream keeps only parameters that all rows share. "
                f"{_USE_SAMPLE}"
            )
    return one


def _read_sites(model: Callable[..., Any], value: str, shapes: Shapes, rows: int) -> _Sites:
    """Trace a model on so many rows, without computing anything."""
    latent_shapes, outcomes, name = {}, [], name_of(model)

    def observed(columns: dict[str, Array]) -> list[Array]:
        sites = trace_at_start(partial(model, **columns), name, {})
        for label, site in sites.items():
            if is_latent(site):
                latent_shapes[label] = jnp.shape(site["value"])
            elif is_observed(site) and site["value"] is columns[value]:
                support = site["fn"].support
                low, high = find_range(support) or (-np.inf, np.inf)
                ends = float(np.min(low)), float(np.max(high))
                outcomes.append(Outcome(label, bool(support.is_discrete), ends))
        return [
            site["fn"].log_factor if isinstance(site["fn"], Unit) else site["value"]
            for site in filter(is_observed, sites.values())
        ]

    columns = {argument: np.zeros((rows, *shape)) for argument, shape in shapes.items()}
    program = Program(name, observed, observed, columns)
    observes_value = any(program.depends_on({argument: argument == value for argument in shapes}))
    return _Sites(latent_shapes, observes_value, outcomes[0] if len(outcomes) == 1 else None)


def _find_row_sites(rows: RowModel) -> RowModel:
    """Find the sites that depend on the data, and refuse a model if the wrong ones do."""
    name, start = name_of(rows.model), rows.latents.initial

    def trace(parameters: Any, columns: dict[str, Array]) -> tuple[dict[str, Any], dict[str, Any]]:
        terms, sites = rows.run(parameters, columns)
        supports = {
            label: jax.tree.leaves(site["fn"].support)
            for label, site in sites.items()
            if is_observed(site)
        }
        return rows.latents.values(rows.bind(columns), parameters) | terms, supports

    columns = {argument: np.zeros((1, *shape)) for argument, shape in rows.shapes.items()}
    program = Program(name, trace, trace, start, columns)
    by_data, _ = program.depends_on((dict.fromkeys(start, False), dict.fromkeys(columns, True)))
    _, bounds = program.depends_on((dict.fromkeys(start, True), dict.fromkeys(columns, False)))
    row_sites = frozenset(label for label, depends in by_data.items() if depends)
    for label in sorted(row_sites & start.keys()):
        raise UsageError(
            f"{name} cannot be streamed, because the prior of {label!r} depends on the data, which "
            f"a stream has not yet seen. Write the prior with constants. {_USE_SAMPLE}"
        )
    for label in sorted(label for label in row_sites if any(bounds.get(label, ()))):
        raise UsageError(
            f"{name} cannot be streamed, because the values that {label!r} may take depend on a "
            f"parameter, so one row could rule out all that was learned before. {_USE_SAMPLE}"
        )
    return replace(rows, row_sites=row_sites)


def _require_independent_rows(rows: RowModel) -> None:
    """Refuse a model unless the log likelihoods of single rows add up to that of them all."""
    name, latents, random = name_of(rows.model), rows.latents, np.random.default_rng(0)
    space = Space.from_parameters(latents.initial, latents.domains)
    # Away from the start, where a coefficient of 0 would hide what it multiplies.
    point = space.unconstrain(latents.initial) + random.uniform(0.1, 0.5, space.size)

    def compare(columns: dict[str, Array]) -> tuple[Array, Array]:
        parameters, _ = space.constrain(jnp.asarray(point))
        if rows.outcome:
            support = rows.run(parameters, columns)[1][rows.outcome.site]["fn"].support
            columns = columns | {rows.value: _move_into(support, columns[rows.value])}
        singles = {argument: column[:, None] for argument, column in columns.items()}
        each = jax.vmap(rows.log_likelihood, (None, 0))(parameters, singles)
        return rows.log_likelihood(parameters, columns), each

    # Fractions suit most features, and whole numbers suit indices and numbers of trials.
    trials = [
        {argument: draw((TRIAL_ROWS, *shape)) for argument, shape in rows.shapes.items()}
        for draw in (partial(random.uniform, 0.05, 0.95), lambda n: random.integers(1, 9, n) * 1.0)
    ]
    program = jax.jit(Program(name, compare, compare, trials[0]))
    is_checked = False
    for together, each in jax.device_get([program(columns) for columns in trials]):
        if np.isfinite(together) or np.isfinite(each).all():
            is_checked = True
            if not abs(together - each.sum()) <= 1e-10 * abs(each).sum() < np.inf:
                raise UsageError(
                    f"{name} cannot be streamed, because its rows are not independent given its "
                    "parameters. That happens with a scan over time, a lag such as y[:-1], or a "
                    "statistic of all rows such as x.mean(). Give a lagged or centred value a "
                    f"column of its own. {_USE_SAMPLE}"
                )
    if not is_checked:
        raise UsageError(
            f"{name} has no finite likelihood on made-up rows, whose features lie between 0 and 1 "
            "or between 1 and 8, so its rows cannot be shown to be independent. Shift or scale "
            f"the columns that go into it, and not the arguments inside it. {_USE_SAMPLE}"
        )


def _move_into(support: Any, column: Array) -> Numbers:
    """Turn made-up numbers into values that an observed site can take."""
    if support.is_discrete:
        counts = jnp.floor(column * 10 + column) % 2 + getattr(support, "lower_bound", 0)
        return jnp.minimum(counts, getattr(support, "upper_bound", jnp.inf))
    transform = biject_to(support)
    return transform(jnp.resize(column, transform.inverse_shape(column.shape)))


def _ones(shapes: Shapes, rows: int) -> dict[str, Array]:
    return {argument: jnp.ones((rows, *shape)) for argument, shape in shapes.items()}


def _size(shape: tuple[int, ...]) -> int:
    return shape[0] if shape else 1
