"""What a node of an expression's tree does: whether it computes, chooses or quotes."""

from collections.abc import Iterator

from streambayes.io.sql import database
from streambayes.io.sql.database import Node, function_of

Path = tuple[str, ...]
"""A column and any fields within it. A node that names a column has it under "path"."""

ARITHMETIC = {"+", "-", "*", "/", "//", "%"}
LIST_MAKERS = {"list_value", "list_pack", "array_value"}
_CHOOSERS = {"coalesce", "ifnull", "nullif", "greatest", "least"}
_SYNONYMS = {
    "add": "+",
    "date_add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "//",
    "mod": "%",
}


def operator_of(node: Node) -> str:
    """The function that a node calls, as a sign if it is arithmetic."""
    return _SYNONYMS.get(name := function_of(node), name)


def choices_of(node: Node) -> list[Node]:
    """The operands from which a node takes its value, if it is one that only chooses."""
    operands, name = database.children(node), function_of(node)
    if node["class"] == "CASE" or name == "if":
        return [*operands[1::2], *operands[-1:]]
    is_chooser = name in _CHOOSERS or node["type"] in ("OPERATOR_COALESCE", "OPERATOR_TRY")
    return operands if is_chooser else []


def sources_of(node: Node, *, unordered: bool = False) -> Iterator[Node]:
    """The nodes whose value a node may have. If `unordered`, `least` and `greatest` are such."""
    is_ordered = function_of(node) in ("least", "greatest")
    if (choices := choices_of(node)) and not (unordered and is_ordered):
        for choice in choices:
            yield from sources_of(choice, unordered=unordered)
    else:
        yield node


def quoted_text(node: Node) -> str | None:
    """The text of a string literal."""
    is_string = node["class"] == "CONSTANT" and node["literal"]["kind"] == "STRING"
    return node["literal"].get("text", "") if is_string else None
