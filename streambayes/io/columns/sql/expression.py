"""A SQL expression, bound to a source's columns and evaluated a batch at a time."""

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
from streambayes.io import arrays
from streambayes.io.arrays import Mask, Positions
from streambayes.io.columns import key_text
from streambayes.io.columns.column import Column, InvalidCells, restrict_to_rows
from streambayes.io.columns.names import find_column, split_list
from streambayes.io.columns.notation import NULL_WORDS, NumberNotation
from streambayes.io.columns.numbers import matches, parse_numbers
from streambayes.io.columns.sql import database, kinds, syntax
from streambayes.io.columns.sql.arithmetic import compile_kernel
from streambayes.io.columns.sql.inference import TypeInference
from streambayes.io.columns.sql.inputs import ColumnInput, Conversion, read_input, to_text
from streambayes.io.columns.sql.kinds import KINDS, Kind
from streambayes.io.columns.sql.query import (
    CompiledQuery,
    PartialResult,
    QueryInputs,
    group_rows,
    safe_size,
)
from streambayes.io.columns.sql.rewriter import Rewriter, propagate_nulls
from streambayes.io.columns.sql.syntax import ColumnPath, Node
from streambayes.io.columns.times import wall_clock
from streambayes.io.columns.times.parser import TimeOptions
from streambayes.io.columns.times.zones import icu_name
from streambayes.spelling import for_caller

Purpose = Literal["number", "text", "key"]
"""What a value is for: a number, a label or a time ("text"), or a key, which is always text."""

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
_BOUNDS = {
    "COMPARE_LESSTHAN": ["_0 < _1"],
    "COMPARE_LESSTHANOREQUALTO": ["_0 <= _1"],
    "COMPARE_GREATERTHAN": ["_0 > _1"],
    "COMPARE_GREATERTHANOREQUALTO": ["_0 >= _1"],
    "COMPARE_EQUAL": ["_0 >= _1", "_0 <= _1"],
    "COMPARE_BETWEEN": ["_0 >= _1", "_0 <= _2"],
}
_Columns = dict[ColumnPath, Column]
_Kinds = dict[ColumnPath, Kind]
_MAX_NODES = 50_000
_MAX_QUERIES = 4096
_MIN_ENCODED_ROWS = 4096


class Expression:
    """A SQL expression over one row at a time, whose value depends on the cells and not on types.

    `names` are the source's columns, and `keys` those whose text is taken as written, so that NA
    stays a country. `options` say how times are written, and give their zone.
    """

    def __init__(
        self, text: str, names: Sequence[str], keys: Collection[str], options: TimeOptions
    ) -> None:
        self.text = text
        self._keys, self._options = keys, options
        try:
            self._tree = syntax.parse(text)
        except UsageError as error:
            message = f"{unknown_name('column', text, names)} Nor will it do as SQL: {error}."
            if len(listed := split_list(text)) > 1 and all(find_column(n, names) for n in listed):
                message += for_caller(
                    python=f" Give several columns as a list: {listed}.", command=""
                )
            elif reserved := [n for n in names if n in text and database.is_reserved(n)]:
                message += f' A column named as a keyword needs double quotes: "{reserved[0]}".'
            # Text with a comparison or a string in it is faulty SQL, and not an absent field.
            if re.search("[<>=']", text):
                raise UsageError(message) from None
            raise UnknownColumnError(message, text) from None
        try:
            self._bind_columns(self._tree, names, _KEYWORDS)
        except UnknownColumnError:
            # latency(ms) is the name of an absent field, where ln(ms) is a call.
            if (called := syntax.function_of(self._tree)) and not database.is_function(called):
                raise unknown_name("column", text, names) from None
            raise
        literals = map(syntax.quoted_text, syntax.walk(self._tree))
        self._quoted = {literal.strip().lower() for literal in literals if literal is not None}
        self._set_tree(_with_wall_clock(self._tree))

    def _set_tree(self, tree: Node) -> None:
        self._tree = tree
        self._paths = [*{node["path"]: 0 for node in syntax.walk(tree) if "path" in node}]
        self.columns = [*{path[0]: 0 for path in self._paths}]
        self.reads_wall_clock = any(n.get("column_names") == ["_wall"] for n in syntax.walk(tree))
        self._queries: dict[object, tuple[CompiledQuery, list[ColumnPath]]] = {}
        self._checked: dict[object, pa.Array] = {}
        """By purpose and types of columns, the value of a batch without rows."""

    def conditions(self) -> list["Expression"]:
        """Split at a top-level AND into parts, each of which can rule a row out by itself."""
        if self._tree["type"] != "CONJUNCTION_AND":
            return [self]
        return list(map(self._with_tree, self._tree["children"]))

    def _with_tree(self, tree: Node) -> "Expression":
        other = copy.copy(self)
        other._set_tree(tree)
        return other

    def list_numeric(self) -> set[str]:
        """Return the columns that it takes only as floats, where its value is to be a number."""
        query, undecided = self._compile(dict.fromkeys(self._paths, "unknown"), {}, "number")
        others = (each for each in query.inputs if each.conversion != "number" or each.lenient)
        is_flat = all(len(path) == 1 for path in self._paths)
        return (
            {*self.columns} - {each.path[0] for each in others}
            if is_flat and not undecided
            else set()
        )

    def fails_throughout(self, lows: pa.RecordBatch, highs: pa.RecordBatch) -> Mask:
        """Mark the ranges of a column's values in which this condition cannot hold.

        Each row of the batches gives the two ends of a range, or nulls if they are not known.
        """
        fails = np.zeros(len(lows), np.bool_)
        if [len(path) for path in self._paths] != [1] or self.columns[0] not in lows.schema.names:
            return fails
        low, high = (ends.column(self.columns[0]) for ends in (lows, highs))
        kind = kinds.classify_arrow_type(low.type)
        if kind == "unknown" and self._reads_text("number"):
            return arrays.is_true(pc.equal(low, high)) & self._is_false(lows)
        order = {"number"} if kind == "number" else {"time"} if kind in kinds.TIMES else None
        for bound in self._bounds() if self._conversions(kind, "number") == order else ():
            if bound._conversions(kind, "number") == order:
                fails |= bound._is_false(lows) & bound._is_false(highs)
        return fails

    def _bounds(self) -> list["Expression"]:
        """Return comparisons of the column with a constant that hold wherever this condition does.

        Each is monotonic. So where it fails at both ends of a range, it fails all through.
        """
        operands = syntax.children(self._tree)
        varying = [node for node in operands if any("path" in n for n in syntax.walk(node))]
        if len(varying) != 1 or "path" not in varying[0]:
            return []
        templates = _BOUNDS.get(self._tree["type"], ())
        return [self._with_tree(syntax.build(each, *operands)) for each in templates]

    def _is_false(self, batch: pa.RecordBatch) -> Mask:
        is_false: Mask = parse_numbers(self.evaluate(batch, "number", [])) == 0
        return is_false

    def _conversions(self, kind: Kind, purpose: Purpose) -> set[Conversion]:
        """Return how the only column is converted, or nothing if its cells must decide that."""
        query, undecided = self._compile({self._paths[0]: kind}, {}, purpose)
        return set() if undecided else {each.conversion for each in query.inputs}

    def _reads_text(self, purpose: Purpose) -> bool:
        """Whether the only column, if it is text, is taken as text and gives no text to parse."""
        if self._conversions("unknown", purpose) not in ({"text"}, {"trimmed"}):
            return False
        kind = TypeInference({self._paths[0]: "unknown"}, set(), self._options).kind(self._tree)
        return purpose != "number" or kind in ("boolean", "number")

    def _bind_columns(self, node: Node, names: Sequence[str], bound: set[str]) -> None:
        """Give each reference to a column its "path". `bound` are names that are not columns."""
        if node["class"] == "LAMBDA":
            parameters = (n for n in syntax.walk(node["lhs"]) if n["class"] == "COLUMN_REF")
            bound = bound | {n["column_names"][0].lower() for n in parameters}
        if node["class"] == "COLUMN_REF" and node["column_names"][0].lower() not in bound:
            path = node["column_names"]
            # In a.b the column is either "a.b", or a struct "a".
            for length in range(len(path), 0, -1):
                if (column := find_column(".".join(path[:length]), names)) is not None:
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
        for child in syntax.children(node):
            self._bind_columns(child, names, bound)

    def evaluate(self, batch: pa.RecordBatch, purpose: Purpose, log: list[InvalidCells]) -> Column:
        """Return the value in each row. It is null where a cell is invalid, as `log` records."""
        if (encoded := self._encode_text(batch, purpose)) is not None:
            name, invalid = self.columns[0], list[InvalidCells]()
            field = batch.schema.field(name).with_type(encoded.dictionary.type)
            distinct = pa.RecordBatch.from_arrays([encoded.dictionary], schema=pa.schema([field]))
            result = self._evaluate_rows(distinct, purpose, invalid)
            if not invalid:
                cells = pa.DictionaryArray.from_arrays(encoded.indices, result.cells, safe=False)
                return Column(self.text, arrays.decode_array(cells), result.notation, log)
        return self._evaluate_rows(batch, purpose, log)

    def _encode_text(self, batch: pa.RecordBatch, purpose: Purpose) -> pa.DictionaryArray | None:
        """If the expression reads one column, as text, return it with a dictionary of its cells.

        Each distinct cell is then computed once, as in `method = 'GET'` or `lower(route)`.
        """
        if len(batch) < _MIN_ENCODED_ROWS or [len(path) for path in self._paths] != [1]:
            return None
        cells = batch.column(self.columns[0])
        is_encoded = pa.types.is_dictionary(cells.type)
        is_text = arrays.is_text_or_bytes(cells.type.value_type if is_encoded else cells.type)
        if not (is_text and self._reads_text(purpose)):
            return None
        if is_encoded and not cells.null_count and len(cells.dictionary) < len(cells):
            return cells
        return pc.dictionary_encode(arrays.decode_array(cells), null_encoding="encode")

    def _evaluate_rows(
        self, batch: pa.RecordBatch, purpose: Purpose, log: list[InvalidCells]
    ) -> Column:
        columns = {path: self._column(batch, path) for path in self._paths}
        types = {path: kinds.classify_arrow_type(c.cells.type) for path, c in columns.items()}
        if (signature := (purpose, *(c.cells.type for c in columns.values()))) not in self._checked:
            self._checked[signature] = self._check(columns, types, purpose)
        if not len(batch):
            return Column(self.text, self._checked[signature], invalid=log)
        now, parts, invalid = round(wall_clock.now() * 1e6), [], []
        read = functools.cache(functools.partial(self._read, columns))
        for query, rows in self._group_by_kind(columns, types, purpose, len(batch)):
            if found := [bad for each in query.inputs for bad in read(each).invalid]:
                invalid += restrict_to_rows(found, np.isin(np.arange(len(batch)), rows))
            sources = [columns[each.path] for each in query.inputs]
            cells = QueryInputs(sources, [read(each).cells for each in query.inputs], now)
            computed, failed = query.run(cells, rows)
            parts += computed
            invalid += self._describe_failures(failed, columns)
        # Text cut from a column, as by replace(price, '€', ''), is written as that column is.
        notation = columns[self._paths[0]].notation if columns else NumberNotation()
        values = self._combine(parts, invalid, len(batch), purpose, notation)
        log += invalid
        notation = notation if pa.types.is_string(values.type) else NumberNotation()
        return Column(self.text, values, notation, log)

    def _column(self, batch: pa.RecordBatch, path: ColumnPath) -> Column:
        """Return a column of the batch, or a field inside one, without any encoding."""
        cells = arrays.decode_array(batch.column(path[0]))
        for field in path[1:]:
            if _is_empty(cells):
                cells = pa.nulls(len(cells))
                break
            names = cells.type.names if pa.types.is_struct(cells.type) else []
            if (name := find_column(field, names)) is None:
                raise self._error(f"{path[0]} has no field {field}")
            cells = arrays.decode_array(pc.struct_field(cells, [names.index(name)]))
        if cells.type == pa.null():
            cells = cells.cast(pa.string())
        return Column(".".join(path), cells, NumberNotation.from_field(batch.schema.field(path[0])))

    def _compile(
        self, types: _Kinds, cells: _Kinds, purpose: Purpose
    ) -> tuple[CompiledQuery, list[ColumnPath]]:
        """Compile the query for columns of these types, whose text holds cells of these kinds.

        Also returns the columns whose cells must be looked at to choose a query.
        """
        key = (purpose, *types.values(), *cells.items())
        if key not in self._queries:
            if len(self._queries) > _MAX_QUERIES:
                self._queries.clear()
            stored = {path for path, kind in types.items() if kind != "unknown"}
            rewriter = Rewriter(inference := TypeInference(types | cells, stored, self._options))
            try:
                tree = propagate_nulls(rewriter.rewrite(self._tree, purpose))
            except UsageError as error:
                raise self._error(error) from None
            if next(islice(syntax.walk(tree), _MAX_NODES, None), None):
                raise self._error("it is nested too deeply")
            sql, zone = f"({syntax.unparse(tree)})", icu_name(self._options.zone)
            inputs = tuple(rewriter.inputs)
            kernel = compile_kernel(tree) if {i.conversion for i in inputs} == {"number"} else None
            query = CompiledQuery(sql, inputs, zone, safe_size(self._tree), kernel)
            self._queries[key] = query, sorted(inference.undecided)
        return self._queries[key]

    def _error(self, reason: object) -> UsageError:
        return UsageError(f"Cannot compute {self.text!r}: {reason}.")

    def _check(self, columns: _Columns, types: _Kinds, purpose: Purpose) -> pa.Array:
        """Raise UsageError if no row could be computed, or else return the value of no rows."""
        empty = {path: column.take(np.arange(0)) for path, column in columns.items()}
        errors = []
        for guess in _guess_kinds(self._compile(types, {}, purpose)[1]):
            query, _ = self._compile(types, guess, purpose)
            values = [self._read(empty, each).cells for each in query.inputs]
            try:
                part = query.check(QueryInputs([empty[each.path] for each in query.inputs], values))
            except UsageError as error:
                errors.append(self._error(error))
                continue
            try:
                return self._combine([part], [], 0, purpose, NumberNotation())
            except UsageError as error:
                errors.append(error)
        raise errors[0]

    def _group_by_kind(
        self, columns: _Columns, types: _Kinds, purpose: Purpose, count: int
    ) -> Iterator[tuple[CompiledQuery, Positions]]:
        """Yield each query with its rows. There is one, unless the kinds of cells must decide."""
        _, undecided = self._compile(types, {}, purpose)
        codes = [
            kinds.classify_cells(
                to_text(columns[path].cells), columns[path].notation, self._options
            )
            for path in undecided
        ]
        groups: dict[CompiledQuery, list[Positions]] = {}
        for found, rows in group_rows(codes, _all_rows(count)):
            cells = {path: KINDS[code] for path, code in zip(undecided, found, strict=True)}
            groups.setdefault(self._compile(types, cells, purpose)[0], []).append(rows)
        for query, pieces in groups.items():
            yield query, pieces[0] if len(pieces) == 1 else np.sort(np.concatenate(pieces))

    def _read(self, columns: _Columns, source: ColumnInput) -> Column:
        """Return one input of a query, with the cells that could not be converted."""
        column, present = replace(columns[source.path], invalid=[]), self._quoted
        if source.path[0] in self._keys:
            present = present | (column.notation.missing_words(NULL_WORDS) - {""})
        cells = read_input(column, source, self._options, present)
        return Column(column.name, cells, invalid=[] if source.lenient else column.invalid)

    def _describe_failures(self, rows: Positions, columns: _Columns) -> list[InvalidCells]:
        """Record the rows in which the query failed as invalid cells."""
        if not len(rows):
            return []
        shown = [to_text(column.take(rows).cells) for column in columns.values()]
        values = pc.binary_join_element_wise(
            *(shown or [pa.nulls(len(rows), pa.string())]),
            arrays.text_scalar(", "),
            null_handling="replace",
            null_replacement="NULL",
        )
        names = ", ".join(column.name for column in columns.values())
        return [InvalidCells(names or self.text, rows, values, f"makes {self.text!r} fail")]

    def _combine(
        self,
        parts: list[PartialResult],
        invalid: list[InvalidCells],
        count: int,
        purpose: Purpose,
        notation: NumberNotation,
    ) -> pa.Array:
        """Combine the parts in one array, in the order of the batch. A later part overrules.

        Values that are not the numbers asked for are added to `invalid`, whose rows become null.
        """
        pieces = []
        for part in parts:
            values = part.values
            is_parsed = len(parts) == 1 and values.type in (pa.float64(), pa.bool_())
            if purpose == "number" and not is_parsed:
                own = notation if arrays.is_text_or_bytes(values.type) else NumberNotation()
                kind = kinds.classify_arrow_type(values.type)
                if len(values) and kind in (*kinds.TIMES, "clock"):
                    # One cell that holds a date, among numbers, is a bad row and no more.
                    values = arrays.as_text(values)
                floats = parse_numbers(column := Column(self.text, values, own))
                values = arrays.from_numpy(floats, ~np.isnan(floats))
                invalid += [replace(bad, rows=part.rows[bad.rows]) for bad in column.invalid]
            elif purpose == "key":
                values = to_text(values)
            pieces.append(values)
        if len(pieces) == 1 and not invalid:
            return pieces[0]
        order, valid, start = np.empty(count, np.int64), np.ones(count, np.bool_), 0
        for part in parts:
            order[part.rows] = np.arange(start, start := start + len(part.rows))
        for bad in invalid:
            valid[bad.rows] = False
        # A part without values has whatever type DuckDB gives to NULL.
        pieces = [
            pa.nulls(len(p)) if p.null_count == len(p) and purpose == "text" else p for p in pieces
        ]
        joined = pa.concat_arrays(key_text.unify_key_types(pieces))
        return joined.take(arrays.from_numpy(order, valid))


@functools.lru_cache(maxsize=2)
def _all_rows(count: int) -> Positions:
    """Return the positions in a batch, which is mostly as long as the one before."""
    rows = np.arange(count)
    rows.flags.writeable = False
    return rows


def _is_empty(cells: pa.Array) -> bool:
    """Whether a column holds only nulls, or JSON objects with no fields."""
    if not arrays.is_text_or_bytes(cells.type):
        return bool(cells.type == pa.null())
    return not (arrays.is_valid(cells) & ~matches(arrays.as_text(cells), r"\{\s*\}")).any()


def _guess_kinds(undecided: list[ColumnPath]) -> Iterator[_Kinds]:
    """Yield kinds that the cells may have. An expression that suits none of them is refused."""
    yield dict.fromkeys(undecided, "number")
    if undecided:
        common: tuple[Kind, ...] = ("number", "timestamp", "date", "text", "clock", *kinds.LISTS)
        for combination in islice(product(common, repeat=len(undecided)), 1, len(common) ** 3):
            yield dict(zip(undecided, combination, strict=True))
        yield from (dict.fromkeys(undecided, kind) for kind in common)


def _wall_clock_template(node: Node) -> str | None:
    """If the node reads the wall clock, return the same in terms of the time `_0`."""
    if node["class"] == "COLUMN_REF" and "path" not in node:
        name = node["column_names"][0].lower()
        return _WALL_CLOCK[name] if name in _KEYWORDS else None
    name, count = syntax.function_of(node), len(syntax.children(node))
    if (name, count) == ("age", 1):
        return "age(CAST(_0 AS DATE), _1)"
    return _WALL_CLOCK.get(name) if count == (name == "ago") else None


def _with_wall_clock(node: Node) -> Node:
    """Make the wall clock an input of the tree, so that a journal's replay can set it back."""
    operands = list(map(_with_wall_clock, syntax.children(node)))
    if template := _wall_clock_template(node):
        return syntax.build(template, syntax.parse("CAST(_wall AS TIMESTAMPTZ)"), *operands)
    return syntax.with_children(node, operands)
