"""A SQL expression, bound to a source's columns and computed a batch at a time."""

import copy
import functools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import UnknownColumnError, UsageError, unknown_name
from streambayes.io import arrays, key_text, wall_clock
from streambayes.io.arrays import Positions
from streambayes.io.faults import Fault, among
from streambayes.io.names import find
from streambayes.io.notation import NULL_WORDS, Notation
from streambayes.io.numerals import matches, to_numbers
from streambayes.io.sql import database, inputs, integers, kinds
from streambayes.io.sql.database import Node
from streambayes.io.sql.inference import Inference
from streambayes.io.sql.inputs import Column, Input
from streambayes.io.sql.kinds import KINDS, Kind
from streambayes.io.sql.missing import propagate_nulls
from streambayes.io.sql.query import Cells, Part, Query, groups_of
from streambayes.io.sql.readings import Rewriter
from streambayes.io.sql.syntax import Path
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
_USUAL_TIMES = TimeOptions()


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
        self._keys, self._options = keys, options
        try:
            self._tree = database.parse(text)
        except UsageError as error:
            message = f"{unknown_name('column', text, names)} Nor will it do as SQL: {error}."
            # Text with a comparison or a string in it is faulty SQL, and not an absent field.
            if re.search("[<>=']", text):
                raise UsageError(message) from None
            raise UnknownColumnError(message, text) from None
        try:
            self._mark_columns(self._tree, names, _KEYWORDS)
        except UnknownColumnError:
            # latency(ms) is the name of an absent field, where ln(ms) is a call.
            if (called := database.function_of(self._tree)) and not database.is_function(called):
                raise unknown_name("column", text, names) from None
            raise
        nodes = list(database.walk(self._tree))
        literals = (node["literal"] for node in nodes if node["class"] == "CONSTANT")
        self._quoted = {
            s.get("text", "").strip().lower() for s in literals if s["kind"] == "STRING"
        }
        self._use_tree(_with_wall_clock(self._tree))

    def _use_tree(self, tree: Node) -> None:
        self._tree = tree
        self._paths = [*{node["path"]: 0 for node in database.walk(tree) if "path" in node}]
        self.columns = [*{path[0]: 0 for path in self._paths}]
        self._queries: dict[object, tuple[Query, list[Path]]] = {}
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
            self._checked[signature] = self._check(columns, types, use)
        if not len(batch):
            return self._checked[signature], []
        now, parts, faults = round(wall_clock.now() * 1e6), [], []
        read = functools.cache(functools.partial(self._read, columns))
        for query, rows in self._by_kind(columns, types, use, len(batch)):
            if found := [fault for each in query.inputs for fault in read(each)[1]]:
                faults += among(found, np.isin(np.arange(len(batch)), rows))
            sources = [columns[each.path] for each in query.inputs]
            cells = Cells(sources, [read(each)[0] for each in query.inputs], now)
            computed, failed = query.run(cells, rows)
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
                raise self._refusal(f"{path[0]} has no field {field}")
            cells = arrays.plain(pc.struct_field(cells, [names.index(name)]))
        if cells.type == pa.null():
            cells = cells.cast(pa.string())
        return Column(".".join(path), cells, Notation.of(batch.schema.field(path[0])))

    def _compile(
        self, types: dict[Path, Kind], cells: dict[Path, Kind], use: Use
    ) -> tuple[Query, list[Path]]:
        """The query for columns of these types whose text holds such `cells`.

        Also returns the columns whose cells must be looked at to choose a query.
        """
        key = (use, *types.values(), *cells.items())
        if key not in self._queries:
            if len(self._queries) > _MOST_QUERIES:
                self._queries.clear()
            stored = {path for path, kind in types.items() if kind != "unknown"}
            rewriter = Rewriter(inference := Inference(types | cells, stored, self._options))
            try:
                tree = propagate_nulls(rewriter.result(self._tree, use))
            except UsageError as error:
                raise self._refusal(error) from None
            if next(islice(database.walk(tree), _MOST_NODES, None), None):
                raise self._refusal("it is nested too deeply")
            sql, zone = f"({database.unparse(tree)})", icu_name(self._options.zone)
            query = Query(sql, tuple(rewriter.inputs), zone, integers.safe_size(self._tree))
            self._queries[key] = query, sorted(inference.undecided)
        return self._queries[key]

    def _refusal(self, reason: object) -> UsageError:
        return UsageError(f"Cannot compute {self.text!r}: {reason}.")

    def _check(self, columns: dict[Path, Column], types: dict[Path, Kind], use: Use) -> pa.Array:
        """Refuses what cannot work in any row, and returns the value of no rows."""
        empty = {path: column.take(np.arange(0)) for path, column in columns.items()}
        refusals = []
        for guess in _guesses(self._compile(types, {}, use)[1]):
            query, _ = self._compile(types, guess, use)
            values = [self._read(empty, each)[0] for each in query.inputs]
            try:
                part = query.check(Cells([empty[each.path] for each in query.inputs], values))
            except UsageError as error:
                refusals.append(self._refusal(error))
                continue
            try:
                return self._joined([part], [], 0, use, Notation())[0]
            except UsageError as error:
                refusals.append(error)
        raise refusals[0]

    def _by_kind(
        self, columns: dict[Path, Column], types: dict[Path, Kind], use: Use, count: int
    ) -> Iterator[tuple[Query, Positions]]:
        """The rows that each query is for. There is one, unless the kinds of cells must decide."""
        _, undecided = self._compile(types, {}, use)
        codes = [
            kinds.of_cells(columns[path].text(), columns[path].notation, self._options)
            for path in undecided
        ]
        groups: dict[Query, list[Positions]] = {}
        for found, rows in groups_of(codes, np.arange(count)):
            cells = {path: KINDS[code] for path, code in zip(undecided, found, strict=True)}
            groups.setdefault(self._compile(types, cells, use)[0], []).append(rows)
        for query, pieces in groups.items():
            yield query, pieces[0] if len(pieces) == 1 else np.sort(np.concatenate(pieces))

    def _read(self, columns: dict[Path, Column], wanted: Input) -> tuple[pa.Array, list[Fault]]:
        column, present = columns[wanted.path], self._quoted
        if wanted.path[0] in self._keys:
            present = present | (column.notation.missing_words(NULL_WORDS) - {""})
        return inputs.read(column, wanted, self._options, present)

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
        self, parts: list[Part], faults: list[Fault], count: int, use: Use, notation: Notation
    ) -> tuple[pa.Array, list[Fault]]:
        """One array of the parts, in the order of the batch's rows. A later part overrules."""
        pieces = []
        for part in parts:
            values = part.values
            if use == "number":
                # Text cut from a column, as by replace(price, '€', ''), is written as that is.
                own = notation if arrays.has_offsets(values.type) else Notation()
                if len(values) and kinds.of_arrow_type(values.type) in (*kinds.TIMES, "clock"):
                    # One cell that holds a date, among numbers, is a bad row and no more.
                    values = arrays.as_text(values)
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
