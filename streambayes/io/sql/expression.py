"""A SQL expression, bound to a source's columns and computed a batch at a time."""

import copy
import re
from collections.abc import Collection, Sequence

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streambayes.errors import UnknownColumnError, UsageError, unknown_name
from streambayes.io import arrays, wall_clock
from streambayes.io.faults import Fault, faults_at
from streambayes.io.names import find
from streambayes.io.notation import NULL_WORDS, Notation
from streambayes.io.numerals import is_one_of, matches, to_numbers
from streambayes.io.sql import database
from streambayes.io.sql.database import Node
from streambayes.io.sql.readings import WHOLE, Reading, Rewriter

_KEYWORDS = {"current_date", "current_timestamp"}
_WALL_CLOCK = {
    **dict.fromkeys(("now", "get_current_timestamp", "transaction_timestamp"), "wall"),
    **dict.fromkeys(("today", "current_date"), "CAST(wall AS DATE)"),
    "current_timestamp": "wall",
    "current_localtimestamp": "CAST(wall AS TIMESTAMP)",
    "current_localtime": "CAST(CAST(wall AS TIMESTAMP) AS TIME)",
    "get_current_time": "CAST(wall AS TIMETZ)",
}
_SHAPES = {
    **dict.fromkeys(WHOLE, (r"[-+]?\d{1,38}", "is not a whole number")),
    "time": (r"\d{4}[-/]\d\d?[-/]\d\d?([ T].*)?", "is not a date written as 2024-01-31"),
}


class Expression:
    """`keys` are the columns whose text is taken as written, so that NA stays a country.

    `zone` is that of the expression's times, or None if DuckDB has no name for it.
    """

    def __init__(
        self, text: str, names: Sequence[str], keys: Collection[str] = (), zone: str | None = "UTC"
    ) -> None:
        self.text = text
        self._keys, self._zone = keys, zone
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
        self.columns = list(dict.fromkeys(node["column"] for node in nodes if "column" in node))
        self._reads_wall_clock = any(map(_of_wall_clock, nodes))
        literals = (node["literal"] for node in nodes if node["class"] == "CONSTANT")
        self._quoted = {
            s.get("text", "").strip().lower() for s in literals if s["kind"] == "STRING"
        }
        self._compiled: dict[object, tuple[str, list[tuple[str, Reading]]]] = {}

    def conditions(self) -> list["Expression"]:
        """The parts that a top-level AND joins, each of which can rule a row out by itself."""
        if self._tree["type"] != "CONJUNCTION_AND":
            return [self]
        parts = []
        for tree in self._tree["children"]:
            part = copy.copy(self)
            part._tree, part._compiled = tree, {}
            part.columns = [
                *{node["column"]: 0 for node in database.walk(tree) if "column" in node}
            ]
            parts.append(part)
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
                    node["column"], node["column_names"] = column, [column, *path[length:]]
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

    def evaluate(self, batch: pa.RecordBatch, wanted: Reading) -> tuple[pa.Array, list[Fault]]:
        """The value in each row, null in those that have a fault."""
        columns = {name: arrays.plain(batch.column(name)) for name in self.columns}
        signature = (wanted, *(column.type for column in columns.values()))
        fresh = signature not in self._compiled
        sql, readings = self._compiled.get(signature) or self._compile(columns, wanted)
        inputs = {"row": pa.nulls(batch.num_rows, pa.bool_())}
        if self._reads_wall_clock:
            microseconds = np.full(batch.num_rows, round(wall_clock.now() * 1e6))
            inputs["wall"] = arrays.from_numpy(microseconds).view(pa.timestamp("us", "UTC"))
        faults: list[Fault] = []
        for place, (name, reading) in enumerate(readings):
            notation = Notation.of(batch.schema.field(name))
            inputs[f"c{place}"], found = self._read(name, columns[name], reading, notation)
            faults += found
        table = pa.RecordBatch.from_arrays(list(inputs.values()), list(inputs))
        if fresh:
            self._check(sql, table.slice(0, 0), readings)
            self._compiled[signature] = sql, readings
        zone = self._zone or "UTC"
        try:
            (result,) = database.query(f"SELECT {sql} FROM batch", table, zone)
        except (duckdb.Error, pa.ArrowException, OSError):
            # A list is never NULL, which tells a row that fails from one whose value is NULL.
            result, failed = database.query(
                f"SELECT v[1], v IS NULL FROM (SELECT TRY([{sql}]) AS v FROM batch)", table, zone
            )
            faults += self._failures(arrays.is_true(failed), columns)
        if faults:
            sound = np.ones(batch.num_rows, np.bool_)
            sound[np.concatenate([fault.rows for fault in faults])] = False
            result = result.take(arrays.from_numpy(np.arange(batch.num_rows), sound))
        return result, faults

    def _compile(
        self, columns: dict[str, pa.Array], wanted: Reading
    ) -> tuple[str, list[tuple[str, Reading]]]:
        tree = copy.deepcopy(self._tree)
        rewriter = Rewriter({name: column.type for name, column in columns.items()})
        rewriter.rewrite(tree, wanted)
        for node in list(database.walk(tree)):
            if sql := _of_wall_clock(node):
                node.clear()
                node.update(database.parse(sql))
        return f"({database.unparse(tree)})", rewriter.inputs

    def _check(self, sql: str, empty: pa.RecordBatch, readings: list[tuple[str, Reading]]) -> None:
        """Refuse what cannot work in any row. TRY admits no aggregate and nothing random."""
        if self._zone is None and any(reading == "time" for _, reading in readings):
            raise UsageError(
                f"To compute {self.text!r}, give --timezone a name, such as Asia/Kolkata."
            )
        try:
            database.query(f"SELECT TRY({sql}) FROM batch", empty)
        except (duckdb.Error, pa.ArrowException) as error:
            reason = database.reason(error)
            if re.search("aggregate|volatile|UNNEST", reason):
                reason = "it must depend on its own row alone, with no aggregate and nothing random"
            for place, (name, _) in enumerate(readings):
                reason = reason.replace(f'"c{place}"', repr(name))
            raise UsageError(f"Cannot compute {self.text!r}: {reason}.") from None

    def _failures(self, failed: arrays.Mask, columns: dict[str, pa.Array]) -> list[Fault]:
        rows = np.flatnonzero(failed)
        shown = [arrays.as_text(c.take(arrays.from_numpy(rows))) for c in columns.values()]
        values = pc.binary_join_element_wise(
            *(shown or [pa.nulls(len(rows), pa.string())]),
            arrays.text_scalar(", "),
            null_handling="replace",
            null_replacement="NULL",
        )
        problem = f"makes {self.text!r} fail"
        return [Fault(", ".join(columns) or self.text, rows, values, problem)] if len(rows) else []

    def _read(
        self, name: str, column: pa.Array, reading: Reading, notation: Notation
    ) -> tuple[pa.Array, list[Fault]]:
        if reading == "typed":
            return _typed(name, column, notation), []
        if reading == "number":
            values, faults = to_numbers(name, column, notation)
            return arrays.from_numpy(values, ~np.isnan(values)), faults
        text = arrays.as_text(column)
        if reading == "lenient":
            # Nothing here asks for a truth value, so NO is a word and not 0.
            digits = _without(text, ~matches(text, r".*\d.*"))
            values, _ = to_numbers(name, digits, notation)
            return arrays.from_numpy(values, ~np.isnan(values)), []
        if reading == "text":
            words = frozenset({""}) if name in self._keys else notation.missing_words(NULL_WORDS)
            return _without(text, is_one_of(text, words - self._quoted)), []
        trimmed = _without(pc.utf8_trim_whitespace(text), is_one_of(text, notation.missing_words()))
        if reading == "trimmed":
            return trimmed, []
        pattern, problem = _SHAPES[reading]
        bad = arrays.is_valid(trimmed) & ~matches(trimmed, pattern)
        return _without(trimmed, bad), faults_at(bad, name, text, problem)


def _of_wall_clock(node: Node) -> str | None:
    """If the node reads the wall clock, the same in terms of the column `wall`."""
    if node["class"] == "COLUMN_REF" and "column" not in node:
        name = node["column_names"][0].lower()
        return _WALL_CLOCK[name] if name in _KEYWORDS else None
    return _WALL_CLOCK.get(node["function_name"].lower()) if node["class"] == "FUNCTION" else None


def _typed(name: str, column: pa.Array, notation: Notation) -> pa.Array:
    """The column with NaN as NULL, and wide enough that arithmetic does not overflow."""
    kind = column.type
    if pa.types.is_floating(kind) or (pa.types.is_integer(kind) and notation.missing):
        if pa.types.is_float16(kind):
            column = column.cast(pa.float32())
        column = _without(column, np.isnan(to_numbers(name, column, notation)[0]))
    if pa.types.is_integer(kind) and kind.byte_width < 8:
        return column.cast(pa.int64())
    if pa.types.is_decimal256(kind):
        values, _ = to_numbers(name, column, notation)
        return arrays.from_numpy(values, ~np.isnan(values))
    return column


def _without(column: pa.Array, dropped: arrays.Mask) -> pa.Array:
    if not dropped.any():
        return column
    return pc.if_else(arrays.from_numpy(dropped), pa.nulls(1, column.type)[0], column)
