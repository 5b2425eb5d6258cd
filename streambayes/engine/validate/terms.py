"""Says which columns or expressions give each of a model's inputs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streambayes.engine import limits
from streambayes.errors import LimitError, UnknownArgumentError, UsageError
from streambayes.io.columns.names import require_column, split_list
from streambayes.models.core.model import Model
from streambayes.options import ENGINE_OPTIONS
from streambayes.spelling import opt

ColumnList = str | Sequence[str]
"""A column or SQL expression or, for a vector, several: in a list, or between commas."""

_CONDITION_WORDS = re.compile(r"[<>=]|\b(is|in|not|and|or|i?like)\b", re.IGNORECASE)
"""Without one of these there is no need to load the parser."""


@dataclass(frozen=True)
class Term:
    """A column or expression that gives one number, or an indicator for each of its levels."""

    column: str
    levels: tuple[str, ...] = ()
    has_baseline: bool = False
    """Whether the first level goes without an indicator."""

    @property
    def entries(self) -> tuple[str, ...]:
        name = re.sub(r'^"([^"]*)"$', r"\1", self.column)
        return tuple(f"{name}[{level}]" for level in self.levels[self.has_baseline :]) or (name,)


Terms = Mapping[str, tuple[Term, ...]]
"""Terms, by the name of the input that they give."""


def vector_terms(
    columns: ColumnList, levels: Mapping[str, Sequence[str]], intercept: bool = True
) -> tuple[Term, ...]:
    """Return a vector's terms. Without an intercept, the first text column keeps every level.

    >>> terms = vector_terms("distance, origin", {"origin": ["EWR", "JFK", "LGA"]})
    >>> list_entries(terms)
    ('distance', 'origin[JFK]', 'origin[LGA]')
    """
    names = split_list(columns) if isinstance(columns, str) else list(columns)
    stated = {
        require_column(name, names, "feature"): _check_levels(name, levels[name]) for name in levels
    }
    first = next((name for name in names if name in stated), None)
    terms = tuple(
        Term(name, stated[name], intercept or name != first) if name in stated else Term(name)
        for name in names
    )
    if len(list_entries(terms)) > limits.ENTRIES:
        raise LimitError(
            f"{', '.join(names[:5])} make {len(list_entries(terms)):,} numbers for each event, and "
            f"the limit is {limits.ENTRIES}. A column with many levels can be a key instead."
        )
    return terms


def list_entries(terms: Sequence[Term]) -> tuple[str, ...]:
    return tuple(entry for term in terms for entry in term.entries)


def find_terms(model: Model, given: Mapping[str, ColumnList], vectors: Terms) -> Terms:
    """Return each input's terms. A vector that is not given is read from the columns it names."""
    names = [part.name for part in model.inputs]
    for name in given:
        if name not in (*names, *ENGINE_OPTIONS):
            raise UnknownArgumentError.among(name, {*names, *ENGINE_OPTIONS})
        if name not in names:
            taken = " and ".join(opt[each] for each in names)
            raise UsageError(f"{model.name} takes no {opt[name]}, only {taken}.")
    terms = {}
    for part in model.inputs:
        columns = given.get(part.name)
        if part.entries is not None:
            listed = part.entries if columns is None else columns
            terms[part.name] = vectors.get(part.name) or vector_terms(listed, {})
            if len(entries := list_entries(terms[part.name])) != len(part.entries):
                raise UsageError(
                    f"{opt[part.name]} gives {len(entries)} numbers ({', '.join(entries)}), but "
                    f"the model takes {len(part.entries)} ({', '.join(part.entries)})."
                )
        elif isinstance(columns, str):
            terms[part.name] = (Term(columns),)
        elif columns is not None:
            raise UsageError(f"{model.name} takes one column or expression as {opt[part.name]}.")
        elif part.default is None and not part.is_time:
            raise UsageError(f"{model.name} needs {opt[part.name]}: a column or a SQL expression.")
    return terms


def is_condition(column: ColumnList | None) -> bool:
    """Return whether this is a SQL condition, whose values can only be yes and no.

    >>> is_condition("status >= 500"), is_condition("if(paid > 0, paid, 0)")
    (True, False)
    """
    if not isinstance(column, str) or not _CONDITION_WORDS.search(column):
        return False
    from streambayes.io.columns.sql import syntax

    return syntax.is_condition(column)


def _check_levels(column: str, levels: Sequence[str]) -> tuple[str, ...]:
    names = () if isinstance(levels, str) else tuple(map(str, levels))
    if len(set(names)) < max(2, len(names)):
        raise UsageError(f"The levels of {column} are {levels!r}. List two or more, each once.")
    return names
