"""The columns that some models read, looked up among those that an input has.

A column that an input lacks is null. So that a misspelt name does not pass for that, the columns
that have appeared in no input at all are tracked.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

import pyarrow as pa

from streambayes.errors import UnknownColumnError, UsageError
from streambayes.io.names import folded

Lookup = Callable[[Sequence[str]], list[str]]
"""Picks one model's columns from an input's names, or raises UnknownColumnError."""

_CACHED_SCHEMAS = 64
_UNUSED_NAMES = 200
"""How many names that no model reads are remembered, to suggest in place of a misspelt one."""
_SPARSE = b"streambayes.sparse"


class WantedColumns:
    """The columns of any number of models. Calling it is a `Lookup` for them all. Thread-safe.

    >>> from streambayes.io.selection import Selection
    >>> wanted = WantedColumns(Selection(keys=["host"], numbers=["error is not null"]).columns)
    >>> list(wanted.absent(["host", "ms"]))
    ['error']

    `report` is given notes for the user. If the input `is_live`, it has no end at which to check
    the names, so a column that has not appeared is reported at once.
    """

    def __init__(
        self,
        *lookups: Lookup,
        report: Callable[[str], None] = lambda _: None,
        is_live: bool = False,
    ) -> None:
        self._lookups, self._report, self._is_live = lookups, report, is_live
        self._resolve = lru_cache(_CACHED_SCHEMAS)(self._resolved)
        self._lock = threading.Lock()
        self._seen: dict[str, str] = {}
        self._familiar: frozenset[str] = frozenset()
        self._noted: set[str] = set()
        self._has_seen_all = False
        self.unseen: Mapping[str, str] = {}
        """The columns that no input has had so far, each with the message of its error."""

    @classmethod
    def of(cls, columns: Lookup) -> "WantedColumns":
        return columns if isinstance(columns, cls) else cls(columns)

    def __call__(self, names: Sequence[str]) -> list[str]:
        needed, absent = self._resolve(tuple(names))
        _raise_first(absent)
        return list(needed)

    def absent(self, names: Sequence[str]) -> Mapping[str, str]:
        """The wanted columns that are not among `names`, each with the message of its error."""
        return self._resolve(tuple(names))[1]

    def with_absent(self, names: Sequence[str]) -> list[str]:
        """The wanted columns: as `names` spells them or, if it lacks them, as the user did."""
        return list(self._resolve(tuple(names))[0])

    def suffice_for_one(self, names: Sequence[str]) -> bool:
        """Whether at least one model finds all of its columns among `names`."""
        if not self.absent(names):
            return True
        for lookup in self._lookups:
            with suppress(UnknownColumnError):
                lookup(names)
                return True
        return False

    def admit(self, schema: pa.Schema) -> None:
        """Check a table that a client has sent, which is refused unless a model can use it."""
        if not (_is_sparse(schema) or self.suffice_for_one(schema.names)):
            self(schema.names)
        self.observe(schema.names)

    def padded(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The batch with a column of nulls for each wanted one that it lacks."""
        for name in self.absent(batch.schema.names):
            batch = batch.append_column(name, pa.nulls(len(batch)))
        return batch

    def unnested(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """If its structs lack a wanted field, the batch with a column for each wanted field."""
        nested = nested_fields(batch.schema)
        if not nested or not self.absent(names := [*batch.schema.names, *nested]):
            return batch
        for name in self.with_absent(names):
            if name in nested:
                column, *path = nested[name]
                batch = batch.append_column(name, _field(batch.column(column), path))
            elif name not in names:
                batch = batch.append_column(name, pa.nulls(len(batch)))
        return batch

    def observe(self, names: Sequence[str]) -> None:
        """Record that an input has these columns."""
        if self._has_seen_all:
            return
        needed = set(self.with_absent(names))
        with self._lock:
            if not needed.isdisjoint(names) and len(self._familiar) < _UNUSED_NAMES:
                self._familiar = self._familiar.union(map(folded, names))
            for name in names:
                if name in needed or len(self._seen) < _UNUSED_NAMES:
                    self._seen.setdefault(folded(name), name)
            before, self.unseen = self.unseen, self.absent(list(self._seen.values()))
            self._has_seen_all = not self.unseen
            after = self.unseen
        if self._is_live:
            for name in after.keys() - before.keys():
                self._report(unseen_warning(name, after[name]))
            for name in before.keys() - after.keys():
                self._report(f"The field {name!r} has now appeared.")

    def is_familiar(self, names: Sequence[str]) -> bool:
        """Whether a table has a wanted column, or shares one with an input that has."""
        own = set(map(folded, names))
        return not own.isdisjoint([*map(folded, self.with_absent(names)), *self._familiar])

    def note_absent(self, source: str, names: Sequence[str]) -> None:
        """Report the first table that lacks each column."""
        for name in self.absent(names):
            if name not in self._noted:
                self._noted.add(name)
                self._report(
                    f"{source} has no column {name!r}. It is null there, and in any other file "
                    "that lacks it."
                )

    def require_seen(self) -> None:
        """Raise the error of a column that no input has had, if there is one."""
        _raise_first(self.unseen)

    def _resolved(self, names: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
        absent: dict[str, str] = {}
        while True:
            offered = [*names, *absent]
            try:
                needed = [name for lookup in self._lookups for name in lookup(offered)]
            except UnknownColumnError as error:
                if error.column in offered:
                    raise UsageError(str(error)) from None
                absent[error.column] = str(error)
            else:
                return list(dict.fromkeys(needed)), absent


def nested_fields(schema: pa.Schema) -> dict[str, tuple[int, ...]]:
    """The fields inside a schema's structs, named with dots, each with its path of positions."""
    pending: list[tuple[str, tuple[int, ...], pa.DataType]] = [
        (schema.field(i).name, (i,), kind)
        for i, kind in enumerate(schema.types)
        if pa.types.is_struct(kind)
    ]
    found = {}
    while pending:
        parent, path, kind = pending.pop()
        for i, field in enumerate(kind):
            found[name := f"{parent}.{field.name}"] = (*path, i)
            if pa.types.is_struct(field.type):
                pending.append((name, (*path, i), field.type))
    return {name: path for name, path in found.items() if schema.get_field_index(name) < 0}


def _field(struct: pa.Array, path: Sequence[int]) -> pa.Array:
    return _field(struct.flatten()[path[0]], path[1:]) if path else struct


def unseen_warning(name: str, error: str) -> str:
    return f"No input has had the field {name!r} yet, so it is null. If it is misspelt: {error}"


def sparse(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The batch, marked as one that leaves out the fields which its rows lack, as JSON does."""
    first = batch.field(0)
    marked = first.with_metadata({**(first.metadata or {}), _SPARSE: b"true"})
    return batch.set_column(0, marked, batch.column(0))


def _is_sparse(schema: pa.Schema) -> bool:
    return any((field.metadata or {}).get(_SPARSE) == b"true" for field in schema)


def _raise_first(absent: Mapping[str, str]) -> None:
    for name, message in absent.items():
        raise UnknownColumnError(message, name)
