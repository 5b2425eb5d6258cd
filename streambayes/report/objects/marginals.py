"""Splits a state or a distribution into its marginals, and describes it by them."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np

from streambayes.display import MOST_ENTRIES, Column, Description, HasMarginals, format_value
from streambayes.distributions.arrays import is_traced
from streambayes.distributions.univariate import Univariate
from streambayes.engine.context import engine_context
from streambayes.io.write.escaping import escape_controls
from streambayes.models.core.model import Model
from streambayes.pytree import index_tree
from streambayes.report.formats import format_estimate
from streambayes.report.objects.cost import TOO_SLOW, compute_marginals, is_quick

_MOST_ROWS = 10


class Marginal(NamedTuple):
    """The distribution of one parameter. In a batch, `member` is the place that it comes from."""

    member: tuple[int, ...]
    parameter: str
    distribution: Univariate


def find_batch_shape(subject: HasMarginals) -> tuple[int, ...]:
    """Return the shape of a batch of states or of univariate distributions, and otherwise ()."""
    if isinstance(subject, Model):
        return tuple(np.shape(subject.summary.count))
    return subject.batch_shape if isinstance(subject, Univariate) else ()


def iter_marginals(subject: HasMarginals) -> Iterator[Marginal]:
    """Yield the marginals, and compute each member of a batch only when it is reached."""
    for member in np.ndindex(find_batch_shape(subject)):
        if isinstance(subject, Model):
            state = jax.device_get(index_tree(subject, member) if member else subject)
            named = jax.device_get(compute_marginals(state))
        elif isinstance(subject, Univariate):
            named = {"": _select(subject, member)}
        else:
            named = subject._marginals_by_name()
        yield from _split(member, named)


def describe_marginals(subject: HasMarginals, *, in_full: bool) -> Description:
    """Describe a state or a distribution. Where a few parameters say it all, text stops at them."""
    if is_traced(subject):
        return Description(subject._title())
    title = write_title(subject)
    if isinstance(subject, Model):
        return _describe_state(subject, title)
    leaves = jax.tree.leaves(subject)
    if not in_full and all(np.size(leaf) <= MOST_ENTRIES for leaf in leaves):
        return Description(title)
    return Description(title, (), *_tabulate(subject))


def write_title(subject: HasMarginals) -> str:
    """Return the call that would make it. A prior that a batch of states shares is written once."""
    if not (isinstance(subject, Model) and (axes := len(find_batch_shape(subject)))):
        return subject._title()
    prior = subject.replace(summary=None)
    return format_value(jax.tree.map(lambda leaf: _merge_equal(leaf, axes), prior))


def format_member(member: tuple[int, ...]) -> str:
    """Format a place in a batch as an index."""
    return f"[{', '.join(map(str, member))}]"


def _describe_state(state: Model, title: str) -> Description:
    counts = np.asarray(state.summary.count)
    if not (counts.shape or counts):
        return Description(title)
    events = f"{counts.sum():,.10g} event{'s' * bool(counts.sum() != 1)}"
    if counts.shape:
        sizes = " × ".join(f"{size:,}" for size in counts.shape)
        line = f"A batch of {sizes} states, after {events} in all"
    else:
        line = f"After {events}"
    if not counts.size:
        return Description(title, [line])
    if not is_quick(
        jax.device_get(index_tree(state, (0,) * counts.ndim) if counts.ndim else state)
    ):
        return Description(title, [line], notes=[f"{TOO_SLOW} Call marginals() or plot()."])
    return Description(title, [line], *_tabulate(state))


def _merge_equal(leaf: Any, axes: int) -> Any:
    """Return the value that all members of a batch have, or else the values of all."""
    if not np.size(leaf := np.asarray(leaf)):
        return leaf
    first = leaf[(0,) * axes]
    return first if np.all((leaf == first) | (leaf != leaf)) else leaf


def _tabulate(subject: HasMarginals) -> tuple[list[Column], list[str]]:
    """Return a table of the first few marginals, and a note if there are more."""
    with engine_context():
        found = list(islice(iter_marginals(subject), _MOST_ROWS + 1))
        shown = found[:_MOST_ROWS]
        rows = [_format_estimates(each.distribution) for each in shown]
    names = [
        Column("entry", [format_member(each.member) for each in shown], False),
        Column("parameter", [escape_controls(each.parameter) for each in shown], False),
    ]
    table = [column for column in names if set(column.cells) - {"", "[]"}]
    if isinstance(subject, Model) and find_batch_shape(subject):
        counts = [f"{subject.summary.count[each.member]:,.10g}" for each in shown]
        table.append(Column("n", counts, True))
    for place, heading in enumerate(("mean", "sd", "lower", "upper")):
        table.append(Column(heading, [row[place] for row in rows], True))
    return table, ["… and more"] * (len(found) > _MOST_ROWS)


def _format_estimates(distribution: Univariate) -> list[str]:
    """Format the mean, the sd and the ends of the 95% interval, as a snapshot prints them."""
    numbers = map(float, (*_compute_moments(distribution), *distribution.interval()))
    mean, sd, lower, upper = (x if math.isfinite(x) else None for x in numbers)
    spread = sd if lower is None or upper is None else upper / 4 - lower / 4
    return [format_estimate(each, spread) for each in (mean, sd, lower, upper)]


@jax.jit
def _compute_moments(distribution: Univariate) -> Any:
    return distribution.mean(), distribution.sd()


def _split(member: tuple[int, ...], named: Mapping[Any, Univariate]) -> Iterator[Marginal]:
    """Yield single distributions. A tuple of names runs along a distribution's last axis."""
    for names, distribution in named.items():
        shape, is_one = distribution.batch_shape, isinstance(names, str)
        for place in np.ndindex(shape):
            name, outer = (names, place) if is_one else (names[place[-1]], place[:-1])
            yield Marginal(member + outer, name, _select(distribution, place))


def _select(distribution: Univariate, place: tuple[int, ...]) -> Univariate:
    for position in reversed(place):
        distribution = distribution.entry(position)
    return distribution
