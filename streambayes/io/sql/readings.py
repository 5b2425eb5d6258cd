"""How an expression reads each column, decided from the expression and the schema alone.

A column of text is a number in `x > 15`, text in `x LIKE '0%'` and a time in `hour(x)`. Looking
at the values instead would make the answer depend on where the batches were cut.
"""

import re
from collections.abc import Mapping
from typing import Literal

import pyarrow as pa

from streambayes.io.sql import database
from streambayes.io.sql.database import Node

Reading = Literal[
    "typed", "text", "trimmed", "number", "lenient", "integer", "bigint", "int", "time"
]
"""Trimmed is text ready for a cast; lenient is a number, or NULL where the text is not one."""

WHOLE: dict[Reading, str] = {"integer": "HUGEINT", "bigint": "BIGINT", "int": "INTEGER"}
"""The readings of whole numbers, widest first. DuckDB narrows none to suit a function."""

_CHOOSERS = {"coalesce", "ifnull", "nullif", "greatest", "least", "list_value"}
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "**", "^"}
_ORDERINGS = {
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_EQUALITIES = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_DISTINCT_FROM": "IS DISTINCT FROM",
    "COMPARE_NOT_DISTINCT_FROM": "IS NOT DISTINCT FROM",
}
_SQL_TYPES: dict[Reading, str] = {
    "text": "VARCHAR|TEXT|STRING|ANY|JSON",
    "number": "DOUBLE|FLOAT|REAL|DECIMAL|NUMERIC|BOOL(EAN)?",
    "time": "DATE|TIME.*|DATETIME|INTERVAL",
    "integer": "U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?",
}
_EXACT_DIGITS = 15


def is_text(kind: pa.DataType) -> bool:
    """Whether a plain type says nothing of what its values mean."""
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), pa.null())


def _reading_of_type(name: str | None) -> Reading | None:
    for reading, pattern in _SQL_TYPES.items():
        if re.fullmatch(pattern, name or "", re.IGNORECASE):
            return reading
    return None


def _reading_for(types: set[str]) -> Reading:
    """The reading for a parameter that may be of any of these types."""
    readings = set(map(_reading_of_type, types))
    reading: Reading = next((each for each in _SQL_TYPES if each in readings), "text")
    if reading == "integer":
        return next((each for each, name in WHOLE.items() if name in types), reading)
    return reading


class Rewriter:
    """Points each column of a tree at an input, `inputs[i]` being called `c{i}`.

    A node that names a column carries that column's name under "column".
    """

    def __init__(self, types: Mapping[str, pa.DataType]) -> None:
        self._types = types
        self.inputs: list[tuple[str, Reading]] = []

    def rewrite(self, node: Node, wanted: Reading) -> None:
        if "column" in node:
            self._rewrite_column(node, wanted)
            return
        operands = database.children(node)
        if node["class"] == "COMPARISON" and all(map(self._is_text_column, operands)):
            self._compare_columns(node)
        elif any(map(self._is_text_column, database.walk(node))):
            readings = self._operand_readings(node, operands, wanted)
            for operand, reading in zip(operands, readings, strict=True):
                self.rewrite(operand, reading)
        else:
            for operand in operands:
                self.rewrite(operand, "typed")

    def _input(self, column: str, reading: Reading) -> str:
        if (column, reading) not in self.inputs:
            self.inputs.append((column, reading))
        return f"c{self.inputs.index((column, reading))}"

    def _is_text_column(self, node: Node) -> bool:
        return "column" in node and is_text(self._types[node["column"]])

    def _rewrite_column(self, node: Node, wanted: Reading) -> None:
        reading = wanted if self._is_text_column(node) else "typed"
        name = self._input(node.pop("column"), reading)
        node["column_names"][0] = name
        if sql_type := "TIMESTAMPTZ" if reading == "time" else WHOLE.get(reading):
            _replace(node, f"CAST({name} AS {sql_type})")

    def _compare_columns(self, node: Node) -> None:
        """Two columns of text: as numbers in the rows that hold numbers, and otherwise as text."""
        columns = node["left"]["column"], node["right"]["column"]
        x, y = (self._input(column, "lenient") for column in columns)
        a, b = (self._input(column, "text") for column in columns)
        if sign := _ORDERINGS.get(node["type"]):
            # The cast fails, and so reports the row, where only one of the two is a number.
            a, b = (self._input(column, "trimmed") for column in columns)
            numeric = f"coalesce({x}, {a}::DOUBLE) {sign} coalesce({y}, {b}::DOUBLE)"
            test = f"coalesce({x}, {y}) IS NOT NULL"
        else:
            sign = _EQUALITIES[node["type"]]
            numeric = f"{x} {sign} {y}"
            test = f"abs({x}) + abs({y}) < 1e{_EXACT_DIGITS}"
        _replace(node, f"CASE WHEN {test} THEN {numeric} ELSE {a} {sign} {b} END")

    def _operand_readings(self, node: Node, operands: list[Node], wanted: Reading) -> list[Reading]:
        form, kind, name = node["class"], node["type"], node.get("function_name", "").lower()
        reading: Reading
        if (choices := _choices(node)) is not None:
            reading = self._common(choices) or wanted
            return [reading if any(o is c for c in choices) else "number" for o in operands]
        if form == "BETWEEN" or kind in _ORDERINGS:
            reading = self._common(operands, ordered=True) or "number"
        elif kind.startswith("COMPARE_"):
            reading = self._common(operands) or "text"
        elif form == "CONJUNCTION" or kind == "OPERATOR_NOT":
            reading = "number"
        elif kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
            reading = "trimmed"
        elif form == "CAST":
            reading = _cast_reading(node)
        elif name in ("+", "-") and "time" in (wanted, *map(self._natural, operands)):
            reading = "time"
        elif name in _ARITHMETIC:
            reading = "number"
        elif form == "FUNCTION":
            return self._parameter_readings(name, operands)
        else:
            reading = "text"
        return [reading] * len(operands)

    def _parameter_readings(self, function: str, operands: list[Node]) -> list[Reading]:
        overloads = [
            parameters
            for parameters, _ in database.signatures(function)
            if len(parameters) == len(operands)
        ]
        for place, operand in enumerate(operands):
            known = self._natural(operand)
            fitting = [each for each in overloads if _reading_of_type(each[place]) == known]
            overloads = fitting if known and fitting else overloads
        return [_reading_for({each[place] for each in overloads}) for place in range(len(operands))]

    def _common(self, nodes: list[Node], *, ordered: bool = False) -> Reading | None:
        """The reading for values that meet these in a comparison or a choice."""
        found = {self._natural(node, ordered=ordered) for node in nodes}
        order: tuple[Reading, ...] = ("time", "integer", "number", "text")
        return next((reading for reading in order if reading in found), None)

    def _natural(self, node: Node, *, ordered: bool = False) -> Reading | None:
        """What a node is whatever surrounds it, if that is known."""
        form, name = node["class"], node.get("function_name", "").lower()
        found: Reading | None
        if form == "CONSTANT":
            return _literal_reading(node["literal"], ordered)
        if "column" in node:
            kind = self._types[node["column"]]
            return None if is_text(kind) else "time" if pa.types.is_temporal(kind) else "number"
        if form == "COLUMN_REF":
            return "time" if node["column_names"][0].lower().startswith("current_") else None
        if (choices := _choices(node)) is not None:
            return self._common(choices)
        if name in _ARITHMETIC:
            operands = database.children(node)
            return "time" if "time" in map(self._natural, operands) else "number"
        if form == "CAST":
            found = _reading_of_type(node["type_expr"].get("type_name"))
        elif form == "FUNCTION":
            results = {_reading_of_type(result) for _, result in database.signatures(name)}
            order: tuple[Reading, ...] = ("number", "integer", "text", "time")
            found = next((reading for reading in order if reading in results), None)
        else:
            found = "text" if form == "COLLATE" else "number"
        return "number" if found == "integer" else found


def _choices(node: Node) -> list[Node] | None:
    """The operands from which a node takes its value, if it is one that only chooses."""
    name = node.get("function_name", "").lower()
    if node["class"] == "CASE":
        return [*(check["then_expr"] for check in node["case_checks"]), node["else_expr"]]
    if name == "if":
        return database.children(node)[1:]
    if name in _CHOOSERS or node["type"] in ("OPERATOR_COALESCE", "OPERATOR_TRY"):
        return database.children(node)
    return None


def _literal_reading(literal: Node, ordered: bool) -> Reading | None:
    text = literal.get("text", "")
    if literal["kind"] == "NULL_LITERAL":
        return None
    if literal["kind"] != "STRING":
        return "integer" if re.fullmatch(rf"-?\d{{{_EXACT_DIGITS + 1},}}", text) else "number"
    if ordered and re.match(r"\d{4}-\d\d?-\d\d?", text):
        return "time"
    return "number" if ordered and re.fullmatch(r"-?\d+(\.\d+)?", text) else "text"


def _cast_reading(node: Node) -> Reading:
    target = node["type_expr"].get("type_name", "").upper()
    reading = _reading_of_type(target)
    if reading == "text":
        return "text"
    # The widest integers hold digits that a float would lose.
    if reading == "number" or (reading == "integer" and not re.search("BIG|HUGE", target)):
        return "lenient" if node["try_cast"] else "number"
    return "trimmed"


def _replace(node: Node, sql: str) -> None:
    node.clear()
    node.update(database.parse(sql))
