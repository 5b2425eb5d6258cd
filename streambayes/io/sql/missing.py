"""Keeps a missing value missing where SQL would pass over it, as in `least(x, 100)`."""

from streambayes.io.sql import database
from streambayes.io.sql.database import Node

PASS_OVER_NULL = frozenset(
    {
        *("least", "greatest", "hash", "concat", "concat_ws", "nullif", "switch"),
        *("list_value", "list_pack", "array_value", "unpivot_list", "list_zip", "array_zip"),
        *(
            f"{kind}_{action}"
            for kind in ("list", "array")
            for action in ("append", "prepend", "cat", "concat", "intersect", "resize")
        ),
        *("array_push_back", "array_push_front", "row", "struct_pack"),
        *("json_array", "json_object", "json_deep_merge", "json_merge_patch"),
        *("split", "str_split", "string_split", "string_to_array"),
        *("str_split_regex", "string_split_regex", "regexp_split_to_array"),
    }
)
"""The functions of DuckDB that give a value though an argument is NULL."""

_ASKING = {
    *("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE"),
    *("COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"),
}


def propagate_nulls(node: Node) -> Node:
    """The expression, changed to be NULL wherever an argument, or a value that it caps, is.

    >>> database.unparse(propagate_nulls(database.parse("least(x, 100)")))
    'CASE  WHEN ((x IS NULL)) THEN (NULL) ELSE least(x, 100) END'
    """
    operands = list(map(propagate_nulls, database.children(node)))
    function = database.function_of(node)
    if node["class"] == "CASE" or (function == "if" and len(operands) == 3):
        return _case(operands)
    node = database.with_children(node, operands)
    nullable = [operand for operand in operands if _may_be_null(operand)]
    if function not in PASS_OVER_NULL or not nullable:
        return node
    test = " OR ".join(f"_{place + 1} IS NULL" for place in range(len(nullable)))
    return database.build(f"CASE WHEN {test} THEN NULL ELSE _0 END", node, *nullable)


def _case(operands: list[Node]) -> Node:
    """Operands are conditions and their values in turn, and last the value otherwise.

    ELSE asks for a value where no condition holds. But a CASE that gives back the column that it
    tests is a cap, as `least` is, and a missing value must not come out of it as the bound.
    """
    branches, returned = [], set().union(*map(_columns, [*operands[1::2], operands[-1]]))
    for place in range(0, len(operands) - 1, 2):
        branches.append(f"WHEN _{place} THEN _{place + 1}")
        later = (node for each in operands[place + 2 : -1 : 2] for node in database.walk(each))
        asked = {name for node in later if node["type"] in _ASKING for name in _columns(node)}
        if (tested := _columns(operands[place])) & returned and not tested & asked:
            branches.append(f"WHEN _{place} IS NULL THEN NULL")
    return database.build(f"CASE {' '.join(branches)} ELSE _{len(operands) - 1} END", *operands)


def _columns(node: Node) -> set[tuple[str, ...]]:
    return {each["path"] for each in database.walk(node) if "path" in each}


def _may_be_null(node: Node) -> bool:
    if node["class"] == "CONSTANT":
        return bool(node["literal"]["kind"] == "NULL_LITERAL")
    return bool(node["class"] != "LAMBDA")
