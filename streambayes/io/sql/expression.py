"""A SQL expression, bound to a source's columns and computed a batch at a time."""

import copy
import functools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Literal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streambayes.errors import UnknownColumnError, UsageError, unknown_name
from streambayes.io import arrays, key_text, wall_clock
from streambayes.io.arrays import Positions
from streambayes.io.faults import Fault, among
from streambayes.io.names import find
from streambayes.io.notation import NULL_WORDS, Notation
from streambayes.io.numerals import matches, to_numbers
from streambayes.io.sql import database, inputs, integers, kinds
from streambayes.io.sql.database import Node
from streambayes.io.sql.inputs import NUMERIC, Column, Input
from streambayes.io.sql.kinds import KINDS, Kind
from streambayes.io.sql.missing import propagate_nulls
from streambayes.io.sql.readings import Path, Rewriter
from streambayes.io.times import TimeOptions
from streambayes.io.zones import icu_name

Use = Literal["number", "text", "key"]
"""What the value is for: a number, a label or a time, or a key, which is always text."""

_KEYWORDS = {"current_date", "current_timestamp", "current_time", "localtimestamp", "localtime"}
_WALL_CLOCK = {
    **dict.fromkeys(("now", "get_current_timestamp", "transaction_timestamp"), "_0"),
    **dict.fromkeys(("today", "current_date"), "CAST(_0 AS DATE)"),
    **dict.fromkeys(("current_localtimestamp", "localtimestamp"), "CAST(_0 AS TIMESTAMP)"),
    **dict.fromkeys(("current_localtime", "localtime"), "CAST(CAST(_0 AS TIMESTAMP) AS TIME)"),
    **dict.fromkeys(("get_current_time", "current_time"), "CAST(_0 AS TIMETZ)"),
    "current_timestamp": "_0",
    "ago": "_0 - CAST(_1 AS INTERVAL)",
}
_MOST_NODES = 50_000
_MOST_QUERIES = 4096
_FAILURES = (duckdb.Error, pa.ArrowException, OSError)
_USUAL_TIMES = TimeOptions()


@dataclass(frozen=True)
class _Query:
    """The expression in terms of its inputs, for columns of certain kinds."""

    sql: str
    inputs: tuple[Input, ...]
    undecided: frozenset[Path]


@dataclass(frozen=True)
class _Part:
    """The values in some rows of a batch."""

    rows: Positions
    values: pa.Array


class Expression:
    """A SQL expression over one row at a time, whose value depends on the cells and not on types.

    `keys` are the columns whose text is taken as written, so that NA stays a country. `options`
    say how times are written, and give their zone.
    """

    def __init__(
        self,
        text: str,
        names: Sequence[str],
        keys: Collection[str] = (),
        options: TimeOptions = _USUAL_TIMES,
    ) -> None:
        self.text = text
        self._keys, self._options, self._zone = keys, options, icu_name(options.zone)
        try:
            self._tree = database.parse(text)
        except UsageError as error:
            message = f"{unknown_name('column', text, names)} Nor will it do as SQL: {error}."
            # Text with a comparison or a string in it is faulty SQL, and not an absent field.
            if re.search("[<>=']", text):
                raise UsageError(message) from None
            raise UnknownColumnError(message, text) from None
        self._mark_columns(self._tree, names, _KEYWORDS)
        nodes = list(database.walk(self._tree))
        self._reads_wall_clock = any(map(_of_wall_clock, nodes))
        literals = (node["literal"] for node in nodes if node["class"] == "CONSTANT")
        self._quoted = {
            s.get("text", "").strip().lower() for s in literals if s["kind"] == "STRING"
        }
        self._use_tree(_with_wall_clock(self._tree))

    def _use_tree(self, tree: Node) -> None:
        self._tree, self._safe_size = tree, integers.safe_size(tree)
        self._paths = [*{node["path"]: 0 for node in database.walk(tree) if "path" in node}]
        self.columns = [*{path[0]: 0 for path in self._paths}]
        self._queries: dict[object, _Query] = {}
        self._checked: dict[object, pa.Array] = {}
        """By use and types of columns, the value of a batch without rows."""

    def conditions(self) -> list["Expression"]:
        """The parts that a top-level AND joins, each of which can rule a row out by itself."""
        if self._tree["type"] != "CONJUNCTION_AND":
            return [self]
        parts = [copy.copy(self) for _ in self._tree["children"]]
        for part, tree in zip(parts, self._tree["children"], strict=True):
            part._use_tree(tree)
        return parts

    def _mark_columns(self, node: Node, names: Sequence[str], bound: set[str]) -> None:
        if node["class"] == "LAMBDA":
            parameters = (n for n in database.walk(node["lhs"]) if n["class"] == "COLUMN_REF")
            bound = bound | {n["column_names"][0].lower() for n in parameters}
        if node["class"] == "COLUMN_REF" and node["column_names"][0].lower() not in bound:
            path = node["column_names"]
            # In a.b the column is either "a.b", or a struct "a".
            for length in range(len(path), 0, -1):
                if (column := find(".".join(path[:length]), names)) is not None:
                    # Where a source names the fields of its structs, this one is not among them.
                    if path[length:] and any(name.startswith(f"{column}.") for name in names):
                        break
                    node["path"] = (column, *path[length:])
                    return
            hint = (
                " In SQL, text goes in 'single quotes' and a name with spaces or signs in"
                ' "double quotes".'
            )
            name = ".".join(path)
            raise UnknownColumnError(
                f"In {self.text!r}: {unknown_name('column', name, names)}{hint}", name
            )
        for child in database.children(node):
            self._mark_columns(child, names, bound)

    def evaluate(self, batch: pa.RecordBatch, use: Use) -> tuple[pa.Array, list[Fault]]:
        """The value in each row, null in those that have a fault."""
        columns = {path: self._column(batch, path) for path in self._paths}
        types = {path: kinds.of_arrow_type(c.cells.type) for path, c in columns.items()}
        if (signature := (use, *(c.cells.type for c in columns.values()))) not in self._checked:
            empty = _Part(np.arange(0), self._check(columns, types, use))
            self._checked[signature], _ = self._joined([empty], [], 0, use, Notation())
        if not len(batch):
            return self._checked[signature], []
        wall = round(wall_clock.now() * 1e6)
        parts, faults = [], []
        read = functools.cache(functools.partial(self._read, columns))
        for query, rows in self._by_kind(columns, types, use, len(batch)):
            values = [read(each)[0] for each in query.inputs]
            found = [fault for each in query.inputs for fault in read(each)[1]]
            faults += among(found, np.isin(np.arange(len(batch)), rows)) if found else []
            computed, failed = self._compute(query, columns, values, rows, wall)
            parts += computed
            faults += self._failures(failed, columns)
        notation = Notation.of(batch.schema.field(self.columns[0])) if columns else Notation()
        return self._joined(parts, faults, len(batch), use, notation)

    def _column(self, batch: pa.RecordBatch, path: Path) -> Column:
        cells = arrays.plain(batch.column(path[0]))
        for field in path[1:]:
            if _is_empty(cells):
                cells = pa.nulls(len(cells))
                break
            names = cells.type.names if pa.types.is_struct(cells.type) else []
            if (name := find(field, names)) is None:
                raise UsageError(f"Cannot compute {self.text!r}: {path[0]} has no field {field}.")
            cells = arrays.plain(pc.struct_field(cells, [names.index(name)]))
        if cells.type == pa.null():
            cells = cells.cast(pa.string())
        return Column(".".join(path), cells, Notation.of(batch.schema.field(path[0])))

    def _query(self, types: dict[Path, Kind], cells: dict[Path, Kind], use: Use) -> _Query:
        """The query for columns of these types, given what the cells of those of text hold."""
        key = (use, *types.values(), *cells.items())
        if key not in self._queries:
            if len(self._queries) > _MOST_QUERIES:
                self._queries.clear()
            stored = {path for path, kind in types.items() if kind != "unknown"}
            rewriter = Rewriter(types | cells, stored, self._options)
            try:
                tree = propagate_nulls(rewriter.result(self._tree, use))
            except UsageError as error:
                raise UsageError(f"Cannot compute {self.text!r}: {error}.") from None
            if next(islice(database.walk(tree), _MOST_NODES, None), None):
                raise UsageError(f"Cannot compute {self.text!r}: it is nested too deeply.")
            sql = f"({database.unparse(tree)})"
            self._queries[key] = _Query(sql, tuple(rewriter.inputs), frozenset(rewriter.undecided))
        return self._queries[key]

    def _check(self, columns: dict[Path, Column], types: dict[Path, Kind], use: Use) -> pa.Array:
        """Refuses what cannot work in any row, and returns the value of no rows."""
        empty = {path: column.take(np.arange(0)) for path, column in columns.items()}
        undecided = sorted(self._query(types, {}, use).undecided)
        reasons = []
        for cells in _guesses(undecided):
            query = self._query(types, cells, use)
            values = [self._read(empty, each)[0] for each in query.inputs]
            widths = [integers.BIGINT * (each.reading in NUMERIC) for each in query.inputs]
            table, source = self._table(query, empty, values, widths, np.arange(0), 0)
            try:
                # TRY admits no aggregate and nothing random.
                return database.query(f"SELECT TRY({query.sql}) FROM {source}", table, self._zone)[
                    0
                ]
            except _FAILURES as error:
                reason = database.reason(error)
                for place, each in enumerate(query.inputs):
                    reason = re.sub(rf'"?\b_c{place}\b"?', lambda _: each.path[0], reason)  # noqa: B023
                reasons.append(reason)
        reason = reasons[0]
        if re.search("aggregate|volatile|UNNEST", reason):
            reason = "it must depend on its own row alone, with no aggregate and nothing random"
        raise UsageError(f"Cannot compute {self.text!r}: {reason}.")

    def _by_kind(
        self, columns: dict[Path, Column], types: dict[Path, Kind], use: Use, count: int
    ) -> Iterator[tuple[_Query, Positions]]:
        """The rows that each query is for. There is one, unless the kinds of cells must decide."""
        undecided = sorted((first := self._query(types, {}, use)).undecided)
        if not undecided:
            yield first, np.arange(count)
            return
        codes = [
            kinds.of_cells(columns[path].text(), columns[path].notation, self._options)
            for path in undecided
        ]
        groups: dict[_Query, list[Positions]] = {}
        for found, rows in _groups(codes, np.arange(count)):
            cells = {path: KINDS[code] for path, code in zip(undecided, found, strict=True)}
            groups.setdefault(self._query(types, cells, use), []).append(rows)
        for query, pieces in groups.items():
            yield query, np.sort(np.concatenate(pieces))

    def _read(self, columns: dict[Path, Column], wanted: Input) -> tuple[pa.Array, list[Fault]]:
        column, present = columns[wanted.path], self._quoted
        if wanted.path[0] in self._keys:
            present = present | (column.notation.missing_words(NULL_WORDS) - {""})
        return inputs.read(column, wanted, self._options, present)

    def _compute(
        self,
        query: _Query,
        columns: dict[Path, Column],
        values: list[pa.Array],
        rows: Positions,
        wall: int,
    ) -> tuple[list[_Part], Positions]:
        """The values in some rows, and those among them in which the query fails."""
        parts: list[_Part] = []
        # Where integers overflow, those that need not be exact are tried again as floats.
        cells = [columns[each.path] for each in query.inputs]
        for size in (self._safe_size, np.inf) if len(rows) else ():
            codes = integers.widths(query.inputs, cells, values, size)
            failures = []
            for widths, group in _groups(codes, rows):
                table, source = self._table(query, columns, values, widths, group, wall)
                result, failed = self._run(query.sql, table, source)
                parts.append(_Part(group, result))
                failures.append(group[failed])
            rows = np.sort(np.concatenate(failures))
            if not len(rows) or not any(each is not None for each in codes):
                break
        return parts, rows

    def _table(
        self,
        query: _Query,
        columns: dict[Path, Column],
        values: list[pa.Array],
        widths: list[int],
        rows: Positions,
        wall: int,
    ) -> tuple[pa.RecordBatch, str]:
        """The inputs in some rows, with numbers of these widths, and the FROM clause for them."""
        table, casts = {"_row": pa.nulls(len(rows), pa.bool_())}, []
        for place, (each, cells, width) in enumerate(
            zip(query.inputs, values, widths, strict=True)
        ):
            column, name = columns[each.path], f"_c{place}"
            is_part = len(rows) < len(cells)
            table[name] = cells.take(arrays.from_numpy(rows)) if is_part else cells
            if width != integers.FLOAT:
                column = column.take(rows) if is_part else column
                table[name] = integers.as_integers(column, table[name], width)
            if width == integers.HUGEINT:
                casts.append(f"{name}::HUGEINT AS {name}")
        if self._reads_wall_clock:
            clock = arrays.from_numpy(np.full(len(rows), wall))
            table["_wall"] = clock.view(pa.timestamp("us", "UTC"))
        source = f"(SELECT * REPLACE ({', '.join(casts)}) FROM batch)" if casts else "batch"
        return pa.RecordBatch.from_arrays(list(table.values()), list(table)), source

    def _run(self, sql: str, table: pa.RecordBatch, source: str) -> tuple[pa.Array, arrays.Mask]:
        """The values, and the rows in which they cannot be computed."""
        try:
            (result,) = database.query(f"SELECT {sql} FROM {source}", table, self._zone)
        except (duckdb.BinderException, duckdb.CatalogException):
            return pa.nulls(len(table)), np.ones(len(table), np.bool_)
        except _FAILURES:
            # A list is never NULL, which tells a row that fails from one whose value is NULL.
            tried = f"SELECT v[1], v IS NULL FROM (SELECT TRY([{sql}]) AS v FROM {source})"
            result, failed = database.query(tried, table, self._zone)
            return result, arrays.is_true(failed)
        return result, np.zeros(len(table), np.bool_)

    def _failures(self, rows: Positions, columns: dict[Path, Column]) -> list[Fault]:
        if not len(rows):
            return []
        shown = [column.take(rows).text() for column in columns.values()]
        values = pc.binary_join_element_wise(
            *(shown or [pa.nulls(len(rows), pa.string())]),
            arrays.text_scalar(", "),
            null_handling="replace",
            null_replacement="NULL",
        )
        names = ", ".join(column.name for column in columns.values())
        return [Fault(names or self.text, rows, values, f"makes {self.text!r} fail")]

    def _joined(
        self, parts: list[_Part], faults: list[Fault], count: int, use: Use, notation: Notation
    ) -> tuple[pa.Array, list[Fault]]:
        """One array of the parts, in the order of the batch's rows. A later part overrules."""
        pieces = []
        for part in parts:
            values = part.values
            if use == "number":
                # Text cut from a column, as by replace(price, '€', ''), is written as that is.
                own = notation if arrays.has_offsets(values.type) else Notation()
                floats, found = to_numbers(self.text, values, own)
                values = arrays.from_numpy(floats, ~np.isnan(floats))
                faults = faults + [replace(f, rows=part.rows[f.rows]) for f in found]
            elif use == "key":
                values = Column(self.text, values, notation).text()
            pieces.append(values)
        if len(pieces) == 1 and not faults:
            return pieces[0], faults
        order, sound, start = np.empty(count, np.int64), np.ones(count, np.bool_), 0
        for part in parts:
            order[part.rows] = np.arange(start, start := start + len(part.rows))
        for fault in faults:
            sound[fault.rows] = False
        # A part without values has whatever type DuckDB gives to NULL.
        pieces = [
            pa.nulls(len(p)) if p.null_count == len(p) and use == "text" else p for p in pieces
        ]
        joined = pa.concat_arrays(key_text.in_one_type(pieces))
        return joined.take(arrays.from_numpy(order, sound)), faults


def _is_empty(cells: pa.Array) -> bool:
    """Whether a column holds only nulls, or JSON objects with no fields."""
    if not arrays.has_offsets(cells.type):
        return bool(cells.type == pa.null())
    return not (arrays.is_valid(cells) & ~matches(arrays.as_text(cells), r"\{\s*\}")).any()


def _groups(
    codes: Sequence[NDArray[np.int8] | None], rows: Positions
) -> Iterator[tuple[list[int], Positions]]:
    """Each combination of codes that some rows have, and those rows. None is all zeros."""
    groups = [rows]
    for each in codes:
        if each is not None and (low := each.min()) != (high := each.max()):
            split = (
                group[each[group] == code] for group in groups for code in range(low, high + 1)
            )
            groups = [group for group in split if len(group)]
    for group in groups:
        yield [0 if each is None else int(each[group[0]]) for each in codes], group


def _guesses(undecided: list[Path]) -> Iterator[dict[Path, Kind]]:
    """Kinds that the cells may have. An expression that suits none of them is refused."""
    yield dict.fromkeys(undecided, "number")
    if undecided:
        common: tuple[Kind, ...] = ("number", "timestamp", "date", "text", "clock", *kinds.LISTS)
        for combination in islice(product(common, repeat=len(undecided)), 1, len(common) ** 3):
            yield dict(zip(undecided, combination, strict=True))
        yield from (dict.fromkeys(undecided, kind) for kind in common)


def _of_wall_clock(node: Node) -> str | None:
    """If the node reads the wall clock, the same in terms of the time `_0` and its operands."""
    if node["class"] == "COLUMN_REF" and "path" not in node:
        name = node["column_names"][0].lower()
        return _WALL_CLOCK[name] if name in _KEYWORDS else None
    name, count = database.function_of(node), len(database.children(node))
    if (name, count) == ("age", 1):
        return "age(CAST(_0 AS DATE), _1)"
    return _WALL_CLOCK.get(name) if count == (name == "ago") else None


def _with_wall_clock(node: Node) -> Node:
    """The tree with the wall clock as an input, which a journal's replay can set back."""
    operands = list(map(_with_wall_clock, database.children(node)))
    if template := _of_wall_clock(node):
        return database.build(template, database.parse("CAST(_wall AS TIMESTAMPTZ)"), *operands)
    return database.with_children(node, operands)
