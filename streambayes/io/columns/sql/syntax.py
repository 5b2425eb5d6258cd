"""The syntax tree of an expression, as DuckDB's own parser gives it: parsing, walking, building."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from streambayes.errors import UsageError
from streambayes.io import limits
from streambayes.io.columns.sql.database import describe_error, fetch, quote_literal

Node = dict[str, Any]
"""An expression as `json_serialize_sql` gives it."""
ColumnPath = tuple[str, ...]
"""A column and any fields within it. A node that names a column has it under "path"."""
ARITHMETIC = {"+", "-", "*", "/", "//", "%"}
LIST_MAKERS = {"list_value", "list_pack", "array_value"}
_CHOICE_FUNCTIONS = {"coalesce", "ifnull", "nullif", "greatest", "least"}
_SYNONYMS = {
    "add": "+",
    "date_add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "//",
    "mod": "%",
}
_CONDITION_TYPES = ("COMPARE_", "CONJUNCTION_", "OPERATOR_NOT", "OPERATOR_IS_")
_PATTERN_OPERATORS = {"~~", "!~~", "~~*", "!~~*"}
"""LIKE and ILIKE, and their opposites."""
_ROW_WISE = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION"),
    *("CONSTANT", "FUNCTION", "LAMBDA", "OPERATOR", "TYPE"),
}


def parse(text: str) -> Node:
    """Parse a single row-wise expression. Raises UsageError for any other text."""
    try:
        parsed = json.loads(_serialize(text.encode(errors="replace").decode()))
    except RecursionError:
        raise UsageError("it is nested too deeply") from None
    except duckdb.Error as error:
        raise UsageError(describe_error(error)) from None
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


def is_condition(text: str) -> bool:
    """Return whether some text is an expression whose outermost operator gives true or false."""
    try:
        tree = parse(text)
    except UsageError:
        return False
    kind = tree["type"].startswith(_CONDITION_TYPES)
    return bool(kind or function_of(tree) in _PATTERN_OPERATORS)


@functools.lru_cache(maxsize=256)
def _serialize(text: str) -> str:
    return str(fetch(f"SELECT json_serialize_sql({quote_literal('SELECT ' + text)})")[0][0])


def _check_nesting(node: Node, depth: int = 0) -> None:
    if depth > limits.EXPRESSION_NESTING:
        raise UsageError(f"it is nested more than {limits.EXPRESSION_NESTING} deep")
    for child in children(node):
        _check_nesting(child, depth + 1)


def unparse(tree: Node) -> str:
    """Write a tree as SQL."""
    statement = json.loads(_serialize("1"))
    statement["statements"][0]["node"]["select_list"] = [tree]
    sql = fetch(f"SELECT json_deserialize_sql({quote_literal(json.dumps(statement))})")[0][0]
    return str(sql).removeprefix("SELECT ")


def build(template: str, *operands: Node) -> Node:
    """Parse a template of SQL in which `_0`, `_1` and so on stand for the operands.

    >>> unparse(build("abs(_0) * 2", parse("x + 1")))
    '(abs((x + 1)) * 2)'
    """

    def fill(node: Node) -> Node:
        if node["class"] == "COLUMN_REF" and node["column_names"][0][1:].isdecimal():
            return operands[int(node["column_names"][0][1:])]
        return with_children(node, list(map(fill, children(node))))

    return fill(parse(template))


def children(node: Node) -> list[Node]:
    """Return the expressions directly under a node, in order."""

    def search(part: object) -> Iterator[Node]:
        if isinstance(part, dict) and "class" in part:
            yield part
        elif isinstance(part, dict | list):
            for item in part.values() if isinstance(part, dict) else part:
                yield from search(item)

    return list(search(list(node.values())))


def with_children(node: Node, replacements: Sequence[Node]) -> Node:
    """Return a copy of a node with these expressions in place of its `children`."""
    remaining = iter(replacements)

    def copy(part: Any) -> Any:
        if isinstance(part, dict):
            return next(remaining) if "class" in part else {k: copy(v) for k, v in part.items()}
        return list(map(copy, part)) if isinstance(part, list) else part

    return {key: copy(part) for key, part in node.items()}


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all the expressions under it."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(children(node))


def function_of(node: Node) -> str:
    """Return the lower-case name of the function or operator that a node calls, or else ""."""
    return str(node.get("function_name", "")).lower()


def operator_of(node: Node) -> str:
    """Return the function that a node calls, as a sign if it is arithmetic."""
    return _SYNONYMS.get(name := function_of(node), name)


def choices_of(node: Node) -> list[Node]:
    """Return the operands among which a node such as CASE or `coalesce` chooses, if it is one."""
    operands, name = children(node), function_of(node)
    if node["class"] == "CASE" or name == "if":
        return [*operands[1::2], *operands[-1:]]
    is_choice = name in _CHOICE_FUNCTIONS or node["type"] in ("OPERATOR_COALESCE", "OPERATOR_TRY")
    return operands if is_choice else []


def sources_of(node: Node, *, unordered: bool = False) -> Iterator[Node]:
    """Yield the nodes whose value a node may take, looking through any depth of choices.

    If `unordered`, it does not look inside `least` and `greatest`.
    """
    is_ordered = function_of(node) in ("least", "greatest")
    if (choices := choices_of(node)) and not (unordered and is_ordered):
        for choice in choices:
            yield from sources_of(choice, unordered=unordered)
    else:
        yield node


def quoted_text(node: Node) -> str | None:
    """Return the text of a string literal, or None for any other node."""
    is_string = node["class"] == "CONSTANT" and node["literal"]["kind"] == "STRING"
    return node["literal"].get("text", "") if is_string else None
