"""The projection: the columns that the models read, looked up among those that an input has.

A column that an input lacks is null. So that a misspelt name is not taken for such a column, the
projection tracks the columns that have appeared in no input at all.
"""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache

import pyarrow as pa

from streambayes.errors import UnknownColumnError, UsageError
from streambayes.io.arrays import Mask
from streambayes.io.columns.column import as_table
from streambayes.io.columns.names import fold_name

ColumnLookup = Callable[[Sequence[str]], list[str]]
"""Picks one model's columns from an input's names, or raises UnknownColumnError."""
RangeFilter = Callable[[Sequence[str], pa.RecordBatch, pa.RecordBatch], Mask]
"""Marks the parts of a table that no model needs, as `ColumnSelector.rules_out` does."""

_CACHED_SCHEMAS = 64
_MAX_UNUSED_NAMES = 200
"""How many names that no model reads are remembered, to suggest in place of a misspelt one."""
_SPARSE, _EXPOSURES = b"streambayes.sparse", b"streambayes.exposures"
_PARSED = b"streambayes.parsed"


class Projection:
    """The columns that any number of models read. It is a `ColumnLookup` for them all.

    `report` is given notes for the user. If the input `is_live`, it has no end at which to check
    the names, so a column that has not appeared is reported at once. Thread-safe.

    >>> from streambayes.io.columns.selector import ColumnSelector
    >>> selector = ColumnSelector(keys=["host"], numbers=["error is not null"])
    >>> list(Projection(selector.columns).absent(["host", "ms"]))
    ['error']
    """

    def __init__(
        self,
        *lookups: ColumnLookup,
        report: Callable[[str], None] = lambda _: None,
        is_live: bool = False,
    ) -> None:
        self._lookups, self._report, self._is_live = lookups, report, is_live
        self._resolve = lru_cache(_CACHED_SCHEMAS)(self._resolve_uncached)
        self._lock = threading.Lock()
        self._seen: dict[str, str] = {}
        self._related: frozenset[str] = frozenset()
        self._reported: set[str] = set()
        self._has_seen_all = False
        self.version = 0
        """Rises each time that the models are replaced."""
        self.unseen: Mapping[str, str] = {}
        """The columns that no input has had so far, each with the message of its error."""
        self.rule_out: RangeFilter | None = None
        """If it is set, a reader may skip rows, and count them in a chunk's `filtered`."""
        self.list_textual: Callable[[Sequence[str]], Collection[str]] = lambda names: names
        """Picks the columns whose text is needed. A reader may parse the others as floats."""

    @classmethod
    def of(cls, columns: ColumnLookup) -> "Projection":
        """Wrap a lookup in a projection, unless it is one."""
        return columns if isinstance(columns, cls) else cls(columns)

    def __call__(self, names: Sequence[str]) -> list[str]:
        needed, absent = self._resolve(tuple(names))
        _raise_first(absent)
        return list(needed)

    def replace_lookups(self, *lookups: ColumnLookup) -> None:
        """Serve other models from now on. The readers that use this projection follow."""
        with self._lock:
            self._lookups = lookups
            self._resolve = lru_cache(_CACHED_SCHEMAS)(self._resolve_uncached)
            self.unseen, self._has_seen_all = {}, False
            self.version += 1

    def stamp(self, format: str) -> dict[bytes, bytes]:
        """Return the metadata for a batch of only some fields. Take it before choosing those."""
        return {_PARSED: f"{format} {self.version}".encode()}

    def outdated_format(self, batch: pa.RecordBatch) -> str | None:
        """Return the format in a batch's `stamp`, if its fields were chosen for earlier models."""
        format, _, version = (batch.schema.metadata or {}).get(_PARSED, b"").decode().partition(" ")
        return format if format and version != str(self.version) else None

    def absent(self, names: Sequence[str]) -> Mapping[str, str]:
        """Return the needed columns that are not among `names`, each with its error message."""
        return self._resolve(tuple(names))[1]

    def needed_names(self, names: Sequence[str]) -> list[str]:
        """Return the needed columns, spelled as in `names` or, if absent there, as the user did."""
        return list(self._resolve(tuple(names))[0])

    def present(self, names: Sequence[str]) -> list[str]:
        """Return the needed columns that are among `names`."""
        return [name for name in self.needed_names(names) if name in names]

    def satisfies_any(self, names: Sequence[str]) -> bool:
        """Whether at least one model finds all the columns that it requires among `names`."""
        if not self.absent(names):
            return True
        return any(not _lacks_column(lookup, names) for lookup in self._lookups)

    def check_schema(self, schema: pa.Schema) -> None:
        """Raise for a table from a client unless a model can use it, and record its columns."""
        if not (_is_sparse(schema) or self.satisfies_any(schema.names)):
            self(schema.names)
        self.observe(schema.names)

    def add_absent(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return the batch with a column of nulls for each needed column that it lacks."""
        for name in self.absent(batch.schema.names):
            batch = batch.append_column(name, pa.nulls(len(batch)))
        return batch

    def flatten_structs(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """If a needed struct field is absent, add a column for each needed struct field."""
        nested = find_nested_fields(batch.schema)
        if not nested or not self.absent(names := [*batch.schema.names, *nested]):
            return batch
        for name in self.needed_names(names):
            if name in nested:
                column, *path = nested[name]
                batch = batch.append_column(name, _extract_field(batch.column(column), path))
            elif name not in names:
                batch = batch.append_column(name, pa.nulls(len(batch)))
        return batch

    def observe(self, names: Sequence[str]) -> None:
        """Record that an input has these columns."""
        if self._has_seen_all:
            return
        needed = set(self.needed_names(names))
        with self._lock:
            if not needed.isdisjoint(names) and len(self._related) < _MAX_UNUSED_NAMES:
                self._related = self._related.union(map(fold_name, names))
            for name in names:
                if name in needed or len(self._seen) < _MAX_UNUSED_NAMES:
                    self._seen.setdefault(fold_name(name), name)
            before, self.unseen = self.unseen, self.absent(list(self._seen.values()))
            self._has_seen_all = not self.unseen
            after = self.unseen
        if self._is_live:
            for name in after.keys() - before.keys():
                self._report(describe_unseen(name, after[name]))
            for name in before.keys() - after.keys():
                self._report(f"The field {name!r} has now appeared.")

    def is_related(self, names: Sequence[str]) -> bool:
        """Whether a table has a needed column, or shares a column with an input that has one."""
        own = set(map(fold_name, names))
        return not own.isdisjoint([*map(fold_name, self.needed_names(names)), *self._related])

    def report_absent(self, source: str, names: Sequence[str]) -> None:
        """Tell the user of each needed column that this table is the first to lack."""
        if not self.absent(names) or not any(_lacks_column(f, names) for f in self._lookups):
            return
        for name in self.absent(names):
            if name not in self._reported:
                self._reported.add(name)
                self._report(
                    f"{source} has no column {name!r}. It is null there, and in any other file "
                    "that lacks it."
                )

    def list_seen(self) -> list[str]:
        """Return the columns that have been observed."""
        with self._lock:
            return list(self._seen.values())

    def require_seen(self) -> None:
        """Raise the error of a column that no input has had, if there is one."""
        _raise_first(self.unseen)

    def _resolve_uncached(self, names: tuple[str, ...]) -> tuple[list[str], dict[str, str]]:
        """Return the needed and the absent columns, by offering each absent one in turn."""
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


def find_nested_fields(schema: pa.Schema) -> dict[str, tuple[int, ...]]:
    """Return the dotted name of each field inside a struct, with its path of positions."""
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


def _lacks_column(lookup: ColumnLookup, names: Sequence[str]) -> bool:
    """Whether a model requires a column that is not among `names`."""
    try:
        lookup(names)
    except UnknownColumnError as error:
        return not error.is_optional
    return False


def _extract_field(struct: pa.Array, path: Sequence[int]) -> pa.Array:
    return _extract_field(struct.flatten()[path[0]], path[1:]) if path else struct


def describe_unseen(name: str, error: str) -> str:
    """Return the warning for a field that no input has had so far."""
    return f"No input has had the field {name!r} yet, so it is null. If it is misspelt: {error}"


def mark_sparse(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Mark a batch as one that leaves out the fields which its rows lack, as JSON does."""
    first = batch.field(0)
    marked = first.with_metadata({**(first.metadata or {}), _SPARSE: b"true"})
    return batch.set_column(0, marked, batch.column(0))


def mark_exposures(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Mark a batch as one of `--exposures`. The mark is on every field, to outlast a projection.

    Exposures are one table even in JSON: a field that some of them have is a column of all, and one
    that none has is absent.
    """
    batch = as_table(batch)
    fields = (f.with_metadata({**(f.metadata or {}), _EXPOSURES: b"true"}) for f in batch.schema)
    return pa.RecordBatch.from_arrays(batch.columns, schema=pa.schema(fields))


def holds_exposures(batch: pa.RecordBatch) -> bool:
    """Whether `mark_exposures` has marked a batch."""
    return any(_EXPOSURES in (field.metadata or {}) for field in batch.schema)


def _is_sparse(schema: pa.Schema) -> bool:
    return any((field.metadata or {}).get(_SPARSE) == b"true" for field in schema)


def _raise_first(absent: Mapping[str, str]) -> None:
    for name, message in absent.items():
        raise UnknownColumnError(message, name)
