"""Rewrites an expression so that each column is converted to what its use needs.

A column is a number in `x > 15`, text in `x LIKE '0%'` and a time in `hour(x)`, whatever its type
in the file. Where the expression does not say, as in `a < b`, the kind of the row's cells decides.

`propagate_nulls` then keeps a missing value missing where SQL would skip it, as in `least(x, 100)`.
"""

import re
from datetime import UTC
from typing import Literal

import numpy as np

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.columns.column import Column
from streambayes.io.columns.numbers import TRUTH_WORDS
from streambayes.io.columns.sql import kinds, syntax
from streambayes.io.columns.sql.inference import Expected, TypeInference, classify_literal
from streambayes.io.columns.sql.inputs import NUMERIC, ColumnInput, Conversion
from streambayes.io.columns.sql.kinds import TIMES, Kind, family_of
from streambayes.io.columns.sql.syntax import Node, build, children, function_of, with_children
from streambayes.io.columns.times.parser import parse_dates
from streambayes.io.columns.times.zones import MICROSECONDS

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

_NULL_TESTS = {
    *("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE"),
    *("COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"),
}


_FLOAT_CODE = re.compile(r"(%|\{:)[-+ #,\d.]*[efg]")
_JSON_LISTS: dict[Kind, str] = {
    "empty list": "[]",
    "numbers": "CAST(CAST(_0 AS JSON) AS DOUBLE[])",
    "texts": "CAST(CAST(_0 AS JSON) AS VARCHAR[])",
}
_DEFAULT_CONVERSIONS: dict[Kind, Conversion] = {
    **dict.fromkeys(TIMES, "time"),
    **dict.fromkeys(("text", "unknown"), "text"),
    **dict.fromkeys(("interval", "other"), "typed"),
    "number": "exact",
    "boolean": "boolean",
    "clock": "clock",
}


class Rewriter:
    """Replaces each column in a tree by one of `inputs`, of which number i is called `_c{i}`.

    Each private method rewrites one form of node, given what its surroundings expect of it.
    """

    def __init__(self, inference: TypeInference) -> None:
        self._inference, self._kind, self._options = inference, inference.kind, inference.options
        self._is_lenient = False
        self.inputs: list[ColumnInput] = []

    def rewrite(self, tree: Node, expected: Literal["number", "text", "key"]) -> Node:
        """Rewrite a whole expression, for use as a number, as a label or a time, or as a key."""
        kind = self._kind(tree)
        if expected == "number":
            result = self._rewrite(tree, "any" if kind == "boolean" else "number")
            is_number = kind == "number" and syntax.operator_of(tree) in syntax.ARITHMETIC
            return build("CAST(_0 AS DOUBLE)", result) if is_number else result
        # Text that is only chosen among, as by coalesce, stays as it is written.
        is_written = all(
            syntax.quoted_text(each) is not None
            or ("path" in each and each["path"] not in self._inference.stored)
            for each in syntax.sources_of(tree, unordered=True)
        )
        result = self._rewrite(tree, "text" if is_written else "any")
        is_spelled = expected == "key" and kind in (*TIMES, "interval", "other")
        return build("CAST(_0 AS VARCHAR)", result) if is_spelled else result

    def _rewrite(self, node: Node, expected: Expected) -> Node:
        """Rewrite any node, and cast its result if its surroundings expect another kind."""
        if "path" in node:
            return self._column(node, expected)
        if (text := syntax.quoted_text(node)) is not None:
            return self._literal(node, text, expected)
        result, kind = self._compound(node, expected), self._kind(node)
        if expected in NUMERIC and kind == "boolean":
            return build("CAST(_0 AS INTEGER)", result)
        if expected == "text" and kind not in ("text", "other"):
            return build("CAST(_0 AS VARCHAR)", result)
        return build("CAST(_0 AS DATE)", result) if (expected, kind) == ("any", "date") else result

    def _column(self, node: Node, expected: Expected) -> Node:
        """Replace a column by an input, converted as is expected of it."""
        kind = self._kind(node)
        if expected == "any":
            self._inference.leave_open([node])
        if expected in ("any", "interval") and kind == "missing":
            return syntax.parse("NULL")
        if expected == "any" or expected == "interval" or kind in ("interval", "other"):
            conversion = _DEFAULT_CONVERSIONS[kind]
        else:
            conversion = expected
        if expected == "trimmed" and node["path"] in self._inference.stored:
            conversion = "number" if kind == "number" else "typed"
        if (source := ColumnInput(node["path"], conversion, self._is_lenient)) not in self.inputs:
            self.inputs.append(source)
        column = node | {"column_names": [f"_c{self.inputs.index(source)}"]}
        if conversion == "clock":
            return build("CAST(_0 AS TIME)", column)
        return build("CAST(_0 AS DATE)", column) if (expected, kind) == ("any", "date") else column

    def _literal(self, node: Node, text: str, expected: Expected) -> Node:
        """Parse a string that stands for a time or a truth value, as a cell would be parsed."""
        if expected in NUMERIC and text.lower() in TRUTH_WORDS:
            return build("CAST(CAST(_0 AS BOOLEAN) AS INTEGER)", node)
        if expected != "time":
            return node
        (seconds,) = parse_dates(cell := Column("", arrays.from_texts([text])), self._options)
        if cell.invalid and classify_literal(text, self._options) in TIMES:
            raise UsageError(f"{text!r} {cell.invalid[0].problem}")
        if np.isnan(seconds):
            return node
        instant = f"make_timestamp({round(seconds * MICROSECONDS)}::BIGINT)"
        is_utc = self._options.zone is UTC
        return syntax.parse(instant if is_utc else f"timezone('UTC', {instant})")

    def _compound(self, node: Node, expected: Expected) -> Node:
        """Rewrite a node that has operands, by its form."""
        form, test, name = node["class"], node["type"], function_of(node)
        operands = children(node)
        if test == "OPERATOR_TRY" or node.get("try_cast"):
            before, self._is_lenient = self._is_lenient, True
            result = self._cast(node, expected) if form == "CAST" else self._choice(node, expected)
            self._is_lenient = before
            return result
        if form == "CAST":
            return self._cast(node, expected)
        if syntax.choices_of(node):
            return self._choice(node, expected)
        if syntax.operator_of(node) in syntax.ARITHMETIC:
            return self._arithmetic(node, operands, expected)
        if form == "FUNCTION" and self._kind(node) == "missing":
            return syntax.parse("NULL")
        conversion: Expected = "any"
        if name in syntax.LIST_MAKERS:
            conversion = self._inference.unify(operands, "order")
            conversion = "exact" if conversion == "number" else conversion
        elif form == "FUNCTION":
            return self._call(node, operands, expected)
        elif test.startswith("COMPARE_"):
            is_ordered = re.search("THAN|BETWEEN", test)
            conversion = self._inference.unify(operands, "order" if is_ordered else "equality")
            conversion = "number" if conversion == "boolean" else conversion
        elif form == "CONJUNCTION" or test == "OPERATOR_NOT":
            conversion = "boolean"
        elif test in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL") and "path" in operands[0]:
            conversion = "trimmed"
        elif test.startswith("ARRAY_") or form == "COLLATE":
            subject = self._list(operands[0]) or self._rewrite(operands[0], "text")
            return with_children(node, [subject, *self._rewrite_all(operands[1:], "any")])
        return with_children(node, self._rewrite_all(operands, conversion))

    def _list(self, node: Node) -> Node | None:
        """Rewrite a column of text as a list if its cells are JSON lists, or else return None."""
        self._inference.leave_open([node])
        if (kind := self._inference.columns.get(node.get("path", ()))) == "missing":
            return syntax.parse("NULL")
        return build(_JSON_LISTS[kind], self._column(node, "text")) if kind in _JSON_LISTS else None

    def _rewrite_all(self, nodes: list[Node], expected: Expected) -> list[Node]:
        return [self._rewrite(node, expected) for node in nodes]

    def _choice(self, node: Node, expected: Expected) -> Node:
        """Rewrite a CASE, a `coalesce` or the like, so that all its values are of one kind."""
        choices = syntax.choices_of(node)
        sources = [each for each in syntax.sources_of(node) if self._kind(each) != "missing"]
        is_open = all("path" in each or syntax.quoted_text(each) is not None for each in sources)
        is_ordered = function_of(node) in ("least", "greatest")
        conversion = expected
        if expected == "any" or not is_open or (is_ordered and expected in ("text", "boolean")):
            conversion = self._inference.unify(choices, "order" if is_ordered else "choice")
            if conversion == "number":
                conversion = "number" if expected in ("number", "boolean") else "exact"
            elif conversion == "any":
                conversion = expected
        elif expected == "integer":
            conversion = "exact"
        rewritten = [
            self._rewrite(each, conversion if any(each is c for c in choices) else "boolean")
            for each in children(node)
        ]
        return with_children(node, rewritten)

    def _cast(self, node: Node, expected: Expected) -> Node:
        """Rewrite a cast, so that its operand is parsed as a cell of the target's kind would be."""
        operand, target = children(node)
        kind = self._kind(node)
        if kind in TIMES:
            time = self._rewrite(operand, "time")
            is_leaf = "path" in operand or syntax.quoted_text(operand) is not None
            # A cast to the wall clock and back would move the hour that the clocks showed twice.
            if is_leaf and expected == "time" and kind != "date" and time is not operand:
                return time
            return with_children(node, [time, target])
        if kind == "clock" and self._kind(operand) in TIMES:
            local = build("CAST(_0 AS TIMESTAMP)", self._rewrite(operand, "time"))
            return with_children(node, [local, target])
        conversions: dict[Kind, Expected] = {"text": "text", "boolean": "boolean", "clock": "any"}
        is_float = re.match("DOUBLE|FLOAT|REAL", target.get("type_name", ""), re.IGNORECASE)
        conversions["number"] = "number" if is_float else "exact"
        conversion = conversions.get(kind, "trimmed" if "path" in operand else "any")
        return with_children(node, [self._rewrite(operand, conversion), target])

    def _arithmetic(self, node: Node, operands: list[Node], expected: Expected) -> Node:
        """Rewrite arithmetic on numbers, in floats unless the result must be exact."""
        sign, given = syntax.operator_of(node), list(map(self._kind, operands))
        if sign in ("+", "-") and len(operands) == 2:
            if "unknown" in given and "interval" not in given:
                self._inference.leave_open(s for each in operands for s in syntax.sources_of(each))
            is_numeric = expected in NUMERIC and {*given} <= {"number", "missing"}
            if "missing" in given and not is_numeric:
                return syntax.parse("NULL")
            if {*given} & (TIMES | {"interval", "clock"}):
                return self._time_arithmetic(sign, operands, expected)
        is_exact = sign in ("//", "%") or expected not in ("number", "boolean")
        conversion: Conversion = "exact" if is_exact and sign != "/" else "number"
        rewritten = [
            self._rewrite(each, "interval" if kind == "interval" else conversion)
            for each, kind in zip(operands, given, strict=True)
        ]
        if len(operands) != 2 or "interval" in given:
            return with_children(node, rewritten)
        # Integers are widened, so that a product does not overflow. Floats are not changed by it.
        templates = {"//": "trunc(_0 // _1)", "*": "_0 * 1::HUGEINT * _1"}
        is_plain = any(each.get("literal", {}).get("kind") == "NUMERIC" for each in operands)
        template = None if sign == "*" and is_plain else templates.get(sign)
        return build(template or f"_0 {sign} _1", *rewritten)

    def _time_arithmetic(self, sign: str, operands: list[Node], expected: Expected) -> Node:
        """Rewrite a sum or a difference that involves a time or an interval."""
        given = list(map(self._kind, operands))
        if sign == "-" and given == ["date", "date"] and expected != "interval":
            dates = self._rewrite_all(operands, "time")
            return build("CAST(_0 AS DATE) - CAST(_1 AS DATE)", *dates)
        if sign == "-" and given == ["clock", "clock"]:
            clocks = self._rewrite_all(operands, "clock")
            return build("to_microseconds(epoch_us(_0) - epoch_us(_1))", *clocks)
        # A number beside a date counts days. Beside an interval it can only be a time.
        counts_days = "number" in given and "interval" not in given
        rewritten = []
        for each, kind in zip(operands, given, strict=True):
            if kind in ("interval", "clock"):
                rewritten.append(self._rewrite(each, kind))
            elif kind == "number" and counts_days:
                rewritten.append(build("CAST(_0 AS INTEGER)", self._rewrite(each, "integer")))
            elif kind == "date" and (counts_days or "clock" in given):
                rewritten.append(self._rewrite(each, "any"))
            else:
                self._inference.leave_open([each])
                rewritten.append(self._rewrite(each, "time"))
        return build(f"_0 {sign} _1", *rewritten)

    def _call(self, node: Node, operands: list[Node], expected: Expected) -> Node:
        """Rewrite a function call, converting each operand to what its parameter takes."""
        name, overloads = function_of(node), self._inference.overloads(node, operands)
        if name.startswith("concat"):
            return with_children(node, self._rewrite_all(operands, "text"))
        is_format = name in ("format", "printf") and operands
        if is_format and _FLOAT_CODE.search(syntax.quoted_text(operands[0]) or ""):
            return with_children(node, self._rewrite_all(operands, "number"))
        if name == "timezone" and len(operands) == 2 and self._kind(operands[1]) != "clock":
            return self._at_time_zone(*operands)
        rewritten = []
        for index, operand in enumerate(operands):
            types = {parameters[index] for parameters, _ in overloads}
            if not index and re.match("list_|array_|len$", name) and (each := self._list(operand)):
                rewritten.append(each)
            elif types & {"T", "K"} and "VARCHAR" not in types:
                members = children(operands[0]) * (function_of(operands[0]) in syntax.LIST_MAKERS)
                conversion: Expected = "text" if self._kind(operand) == "unknown" else "any"
                if members:
                    conversion = self._inference.unify([operand, *members], "equality")
                rewritten.append(self._rewrite(operand, conversion))
            else:
                rewritten.append(self._argument(operand, types, expected))
        result = with_children(node, rewritten)
        if self._inference.is_from_epoch(node) and self._options.zone is not UTC:
            return build("timezone('UTC', _0)", result)
        return result

    def _argument(self, node: Node, types: set[str], expected: Expected) -> Node:
        """Rewrite an operand for a parameter that may be of any of these SQL types."""
        accepted = {family_of(kinds.classify_sql_type(each)) for each in types}
        kind = self._kind(node)
        if not accepted - {"other"} or "ANY" in types:
            return self._rewrite(node, "any")
        if kind == "unknown" and len(accepted - {"other"}) > 1:
            self._inference.leave_open(syntax.sources_of(node))
        order = (family_of(kind), "text", "time", "number", "boolean", "interval", "clock")
        family = next(each for each in order if each in accepted and each != "other")
        if "interval" in accepted and "path" not in node and syntax.operator_of(node) == "-":
            # The difference of two dates is a number of days, unless a length of time is wanted.
            given = map(self._kind, children(node))
            family = "interval" if all(each in TIMES for each in given) else family
        if family != "number":
            return self._rewrite(node, family)  # type: ignore[arg-type]
        whole = next((each for each in ("HUGEINT", "BIGINT", "INTEGER") if each in types), None)
        if types & {"DOUBLE", "FLOAT", "DECIMAL"} or not whole:
            is_exact = whole and expected not in ("number", "boolean")
            return self._rewrite(node, "exact" if is_exact else "number")
        if node["class"] == "CONSTANT":
            return node
        return build(f"CAST(_0 AS {whole})", self._rewrite(node, "integer"))

    def _at_time_zone(self, zone: Node, time: Node) -> Node:
        """Place a time without an offset in the zone, and show one with an offset in it."""
        if self._inference.is_from_epoch(time):
            count = self._argument(children(time)[0], {"BIGINT"}, "any")
            moment = with_children(time, [count])
        else:
            self._inference.leave_open(syntax.walk(time))
            sql_type = "TIMESTAMPTZ" if self._inference.has_offset(time) else "TIMESTAMP"
            moment = build(f"CAST(_0 AS {sql_type})", self._rewrite(time, "time"))
        return build("timezone(_0, _1)", self._rewrite(zone, "text"), moment)


def propagate_nulls(node: Node) -> Node:
    """Change an expression to be NULL wherever an argument, or a value that it caps, is NULL.

    >>> syntax.unparse(propagate_nulls(syntax.parse("least(x, 100)")))
    'CASE  WHEN ((x IS NULL)) THEN (NULL) ELSE least(x, 100) END'
    """
    operands = list(map(propagate_nulls, children(node)))
    function = function_of(node)
    if node["class"] == "CASE" or (function == "if" and len(operands) == 3):
        return _propagate_in_case(operands)
    node = with_children(node, operands)
    nullable = [operand for operand in operands if _may_be_null(operand)]
    if function not in PASS_OVER_NULL or not nullable:
        return node
    test = " OR ".join(f"_{index + 1} IS NULL" for index in range(len(nullable)))
    return build(f"CASE WHEN {test} THEN NULL ELSE _0 END", node, *nullable)


def _propagate_in_case(operands: list[Node]) -> Node:
    """Rebuild a CASE from its conditions and their values in turn, and last its ELSE.

    ELSE asks for a value where no condition holds. But a CASE that gives back the column that it
    tests is a cap, as `least` is, and a missing value must not come out of it as the bound.
    """
    branches, returned = [], set().union(*map(_columns, [*operands[1::2], operands[-1]]))
    for index in range(0, len(operands) - 1, 2):
        branches.append(f"WHEN _{index} THEN _{index + 1}")
        later = (node for each in operands[index + 2 : -1 : 2] for node in syntax.walk(each))
        asked = {name for node in later if node["type"] in _NULL_TESTS for name in _columns(node)}
        if (tested := _columns(operands[index])) & returned and not tested & asked:
            branches.append(f"WHEN _{index} IS NULL THEN NULL")
    return build(f"CASE {' '.join(branches)} ELSE _{len(operands) - 1} END", *operands)


def _columns(node: Node) -> set[tuple[str, ...]]:
    return {each["path"] for each in syntax.walk(node) if "path" in each}


def _may_be_null(node: Node) -> bool:
    if node["class"] == "CONSTANT":
        return bool(node["literal"]["kind"] == "NULL_LITERAL")
    return bool(node["class"] != "LAMBDA")
