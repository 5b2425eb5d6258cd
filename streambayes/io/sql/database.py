"""A locked-down DuckDB, and its parser."""

import functools
import json
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from streambayes.errors import UsageError
from streambayes.io import limits

Node = dict[str, Any]
"""An expression as `json_serialize_sql` gives it."""

_ROW_WISE = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"),
    *("CONSTANT", "FUNCTION", "LAMBDA", "OPERATOR", "TYPE"),
}
_thread = threading.local()


def _connection(zone: str = "UTC") -> duckdb.DuckDBPyConnection:
    connections: dict[str, duckdb.DuckDBPyConnection] = vars(_thread)
    if zone not in connections:
        connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "temp_directory": "",
                "threads": 1,
            }
        )
        # With IEEE rules 0/0 is NaN, and DuckDB holds NaN to be greater than any number.
        connection.execute(
            f"SET TimeZone = {literal(zone)}; SET ieee_floating_point_ops = false;"
            "SET enable_progress_bar = false; SET enable_external_access = false;"
            "SET lock_configuration = true"
        )
        connections[zone] = connection
    return connections[zone]


class _Stream:
    """A batch behind the Arrow C interface, for which DuckDB does not import pyarrow.dataset."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._batch = batch

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._batch.__arrow_c_stream__(requested_schema)


def query(sql: str, batch: pa.RecordBatch, zone: str = "UTC") -> list[pa.Array]:
    """The columns of a query in which `batch` names the batch."""
    connection = _connection(zone)
    connection.register("batch", _Stream(batch))
    try:
        table = connection.sql(sql).to_arrow_table()
    finally:
        connection.unregister("batch")
    return [
        pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)]) for column in table.columns
    ]


def literal(text: str) -> str:
    """The text as a SQL string. Binding it as a parameter would import pandas."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def _fetch(sql: str) -> list[tuple[Any, ...]]:
    return _connection().execute(sql).fetchall()


@functools.lru_cache(maxsize=256)
def _serialize(text: str) -> str:
    return str(_fetch(f"SELECT json_serialize_sql({literal('SELECT ' + text)})")[0][0])


def parse(text: str) -> Node:
    """The tree of a single row-wise expression. Anything else is a UsageError."""
    try:
        parsed = json.loads(_serialize(text.encode(errors="replace").decode()))
    except (RecursionError, duckdb.Error):
        raise UsageError("it is nested too deeply") from None
    if parsed["error"]:
        raise UsageError(parsed["error_message"].splitlines()[0])
    select = parsed["statements"][0]["node"]
    clauses = ("modifiers", "where_clause", "group_sets", "having", "qualify", "sample")
    if (
        len(parsed["statements"]) != 1
        or len(select.get("select_list", ())) != 1
        or select["select_list"][0]["alias"]
        or select["from_table"]["type"] != "EMPTY"
        or select["aggregate_handling"] != "STANDARD_HANDLING"
        or any(select[clause] for clause in clauses)
    ):
        raise UsageError("it is not a single expression")
    tree: Node = select["select_list"][0]
    _check_nesting(tree)
    if any(node["class"] not in _ROW_WISE for node in walk(tree)):
        raise UsageError("it must work on one row at a time, with no subquery, window or *")
    return tree


def unparse(tree: Node) -> str:
    statement = json.loads(_serialize("1"))
    statement["statements"][0]["node"]["select_list"] = [tree]
    sql = _fetch(f"SELECT json_deserialize_sql({literal(json.dumps(statement))})")[0][0]
    return str(sql).removeprefix("SELECT ")


def children(node: Node) -> list[Node]:
    """The expressions directly under a node, in order."""

    def search(part: object) -> Iterator[Node]:
        if isinstance(part, dict) and "class" in part:
            yield part
        elif isinstance(part, dict | list):
            for item in part.values() if isinstance(part, dict) else part:
                yield from search(item)

    return list(search(list(node.values())))


def with_children(node: Node, replacements: Sequence[Node]) -> Node:
    """A copy of a node with these expressions in place of its `children`."""
    remaining = iter(replacements)

    def copy(part: Any) -> Any:
        if isinstance(part, dict):
            return next(remaining) if "class" in part else {k: copy(v) for k, v in part.items()}
        return list(map(copy, part)) if isinstance(part, list) else part

    return {key: copy(part) for key, part in node.items()}


def build(template: str, *operands: Node) -> Node:
    """The tree of some SQL in which `_0`, `_1` and so on stand for the operands.

    >>> unparse(build("abs(_0) * 2", parse("x + 1")))
    '(abs((x + 1)) * 2)'
    """

    def fill(node: Node) -> Node:
        if node["class"] == "COLUMN_REF" and node["column_names"][0][1:].isdecimal():
            return operands[int(node["column_names"][0][1:])]
        return with_children(node, list(map(fill, children(node))))

    return fill(parse(template))


def walk(node: Node) -> Iterator[Node]:
    """A node and all the expressions under it."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(children(node))


def _check_nesting(node: Node, depth: int = 0) -> None:
    if depth > limits.EXPRESSION_NESTING:
        raise UsageError(f"it is nested more than {limits.EXPRESSION_NESTING} deep")
    for child in children(node):
        _check_nesting(child, depth + 1)


def function_of(node: Node) -> str:
    """The lower-case name of the function or operator that a node calls, or else nothing."""
    return str(node.get("function_name", "")).lower()


@functools.lru_cache(maxsize=256)
def signatures(function: str, count: int) -> list[tuple[list[str], str]]:
    """The parameter types and the result type of each overload that takes `count` arguments."""
    overloads = _fetch(
        "SELECT parameter_types, varargs, return_type FROM duckdb_functions() "
        f"WHERE function_type = 'scalar' AND function_name = {literal(function)}"
    )
    return [
        ([*fixed, *[rest] * (count - len(fixed))], result)
        for fixed, rest, result in overloads
        if len(fixed) == count or (rest and len(fixed) < count)
    ]


@functools.lru_cache(maxsize=256)
def is_function(name: str) -> bool:
    return bool(_fetch(f"SELECT 1 FROM duckdb_functions() WHERE function_name = {literal(name)}"))


def reason(error: Exception) -> str:
    """What DuckDB complains of, without the query that it quotes."""
    return str(error).splitlines()[0].split("Error: ", 1)[-1].rstrip(".!")
