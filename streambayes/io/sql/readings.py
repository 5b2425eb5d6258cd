"""Rewrites an expression so that it reads each column as it uses it.

A column is a number in `x > 15`, text in `x LIKE '0%'` and a time in `hour(x)`, whatever its type
in the file. Where the expression does not say, as in `a < b`, the kind of the row's cells decides.
"""

import re
from datetime import UTC
from typing import Literal

import numpy as np

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.notation import Notation
from streambayes.io.numerals import TRUTH_WORDS
from streambayes.io.sql import database, kinds
from streambayes.io.sql.database import Node, build, function_of
from streambayes.io.sql.inference import Inference, Wanted, family_of, kind_of_text
from streambayes.io.sql.inputs import NUMERIC, Input, Reading
from streambayes.io.sql.kinds import TIMES, Kind
from streambayes.io.sql.syntax import (
    ARITHMETIC,
    LIST_MAKERS,
    choices_of,
    operator_of,
    quoted_text,
    sources_of,
)
from streambayes.io.times import to_dates
from streambayes.io.zones import MICROSECONDS

_FLOAT_CODE = re.compile(r"(%|\{:)[-+ #,\d.]*[efg]")
_JSON_LISTS: dict[Kind, str] = {
    "empty list": "[]",
    "numbers": "CAST(CAST(_0 AS JSON) AS DOUBLE[])",
    "texts": "CAST(CAST(_0 AS JSON) AS VARCHAR[])",
}
_NATURAL: dict[Kind, Reading] = {
    **dict.fromkeys(TIMES, "time"),
    **dict.fromkeys(("text", "unknown"), "text"),
    **dict.fromkeys(("interval", "other"), "typed"),
    "number": "exact",
    "boolean": "boolean",
    "clock": "clock",
}


class Rewriter:
    """Points each column of a tree at an input, `inputs[i]` being called `_c{i}`."""

    def __init__(self, inference: Inference) -> None:
        self._inference, self._kind, self._options = inference, inference.kind, inference.options
        self._is_lenient = False
        self.inputs: list[Input] = []

    def result(self, tree: Node, wanted: Literal["number", "text", "key"]) -> Node:
        """The whole expression, for a number, for a label or a time, or for a key."""
        if wanted == "number":
            result = self._rewrite(tree, "any" if self._kind(tree) == "boolean" else "number")
            is_number = self._kind(tree) == "number" and operator_of(tree) in ARITHMETIC
            return build("CAST(_0 AS DOUBLE)", result) if is_number else result
        # Text that is only chosen among, as by coalesce, stays as it is written.
        is_written = all(
            quoted_text(each) is not None
            or ("path" in each and each["path"] not in self._inference.stored)
            for each in sources_of(tree, unordered=True)
        )
        result = self._rewrite(tree, "text" if is_written else "any")
        is_spelled = wanted == "key" and self._kind(tree) in (*TIMES, "interval", "other")
        return build("CAST(_0 AS VARCHAR)", result) if is_spelled else result

    def _rewrite(self, node: Node, wanted: Wanted) -> Node:
        if "path" in node:
            return self._column(node, wanted)
        if (text := quoted_text(node)) is not None:
            return self._literal(node, text, wanted)
        result, kind = self._compound(node, wanted), self._kind(node)
        if wanted in NUMERIC and kind == "boolean":
            return build("CAST(_0 AS INTEGER)", result)
        if wanted == "text" and kind not in ("text", "other"):
            return build("CAST(_0 AS VARCHAR)", result)
        return build("CAST(_0 AS DATE)", result) if (wanted, kind) == ("any", "date") else result

    def _column(self, node: Node, wanted: Wanted) -> Node:
        kind = self._kind(node)
        if wanted == "any":
            self._inference.leave_open([node])
        if wanted in ("any", "interval") and kind == "missing":
            return database.parse("NULL")
        if wanted == "any" or wanted == "interval" or kind in ("interval", "other"):
            reading = _NATURAL[kind]
        else:
            reading = wanted
        if wanted == "trimmed" and node["path"] in self._inference.stored:
            reading = "number" if kind == "number" else "typed"
        if (source := Input(node["path"], reading, self._is_lenient)) not in self.inputs:
            self.inputs.append(source)
        column = node | {"column_names": [f"_c{self.inputs.index(source)}"]}
        if reading == "clock":
            return build("CAST(_0 AS TIME)", column)
        return build("CAST(_0 AS DATE)", column) if (wanted, kind) == ("any", "date") else column

    def _literal(self, node: Node, text: str, wanted: Wanted) -> Node:
        """A string that stands for a time or a truth value is read as a cell would be."""
        if wanted in NUMERIC and text.lower() in TRUTH_WORDS:
            return build("CAST(CAST(_0 AS BOOLEAN) AS INTEGER)", node)
        if wanted != "time":
            return node
        (seconds,), faults = to_dates("", arrays.from_texts([text]), Notation(), self._options)
        if faults and kind_of_text(text, self._options) in TIMES:
            raise UsageError(f"{text!r} {faults[0].problem}")
        if np.isnan(seconds):
            return node
        instant = f"make_timestamp({round(seconds * MICROSECONDS)}::BIGINT)"
        is_utc = self._options.zone is UTC
        return database.parse(instant if is_utc else f"timezone('UTC', {instant})")

    def _compound(self, node: Node, wanted: Wanted) -> Node:
        form, test, name = node["class"], node["type"], function_of(node)
        operands = database.children(node)
        if test == "OPERATOR_TRY" or node.get("try_cast"):
            before, self._is_lenient = self._is_lenient, True
            result = self._cast(node, wanted) if form == "CAST" else self._choice(node, wanted)
            self._is_lenient = before
            return result
        if form == "CAST":
            return self._cast(node, wanted)
        if choices_of(node):
            return self._choice(node, wanted)
        if operator_of(node) in ARITHMETIC:
            return self._arithmetic(node, operands, wanted)
        if form == "FUNCTION" and self._kind(node) == "missing":
            return database.parse("NULL")
        reading: Wanted = "any"
        if name in LIST_MAKERS:
            reading = self._inference.shared(operands, "order")
            reading = "exact" if reading == "number" else reading
        elif form == "FUNCTION":
            return self._call(node, operands, wanted)
        elif test.startswith("COMPARE_"):
            is_ordered = re.search("THAN|BETWEEN", test)
            reading = self._inference.shared(operands, "order" if is_ordered else "equality")
            reading = "number" if reading == "boolean" else reading
        elif form == "CONJUNCTION" or test == "OPERATOR_NOT":
            reading = "boolean"
        elif test in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL") and "path" in operands[0]:
            reading = "trimmed"
        elif test.startswith("ARRAY_") or form == "COLLATE":
            subject = self._list(operands[0]) or self._rewrite(operands[0], "text")
            return database.with_children(node, [subject, *self._each(operands[1:], "any")])
        return database.with_children(node, self._each(operands, reading))

    def _list(self, node: Node) -> Node | None:
        """A column of text as a list, if its cells are lists in JSON."""
        self._inference.leave_open([node])
        if (kind := self._inference.columns.get(node.get("path", ()))) == "missing":
            return database.parse("NULL")
        return build(_JSON_LISTS[kind], self._column(node, "text")) if kind in _JSON_LISTS else None

    def _each(self, nodes: list[Node], wanted: Wanted) -> list[Node]:
        return [self._rewrite(node, wanted) for node in nodes]

    def _choice(self, node: Node, wanted: Wanted) -> Node:
        choices = choices_of(node)
        sources = [each for each in sources_of(node) if self._kind(each) != "missing"]
        is_open = all("path" in each or quoted_text(each) is not None for each in sources)
        is_ordered = function_of(node) in ("least", "greatest")
        reading = wanted
        if wanted == "any" or not is_open or (is_ordered and wanted in ("text", "boolean")):
            reading = self._inference.shared(choices, "order" if is_ordered else "choice")
            if reading == "number":
                reading = "number" if wanted in ("number", "boolean") else "exact"
            elif reading == "any":
                reading = wanted
        elif wanted == "integer":
            reading = "exact"
        rewritten = [
            self._rewrite(each, reading if any(each is c for c in choices) else "boolean")
            for each in database.children(node)
        ]
        return database.with_children(node, rewritten)

    def _cast(self, node: Node, wanted: Wanted) -> Node:
        operand, target = database.children(node)
        kind = self._kind(node)
        if kind in TIMES:
            if "path" not in operand and quoted_text(operand) is None:
                return database.with_children(node, [self._rewrite(operand, "time"), target])
            time = self._rewrite(operand, "time")
            # A cast to the wall clock and back would move the hour that the clocks showed twice.
            if wanted == "time" and kind != "date" and time is not operand:
                return time
            return database.with_children(node, [time, target])
        if kind == "clock" and self._kind(operand) in TIMES:
            local = build("CAST(_0 AS TIMESTAMP)", self._rewrite(operand, "time"))
            return database.with_children(node, [local, target])
        readings: dict[Kind, Wanted] = {"text": "text", "boolean": "boolean", "clock": "any"}
        is_float = re.match("DOUBLE|FLOAT|REAL", target.get("type_name", ""), re.IGNORECASE)
        readings["number"] = "number" if is_float else "exact"
        reading = readings.get(kind, "trimmed" if "path" in operand else "any")
        return database.with_children(node, [self._rewrite(operand, reading), target])

    def _arithmetic(self, node: Node, operands: list[Node], wanted: Wanted) -> Node:
        sign, given = operator_of(node), list(map(self._kind, operands))
        if sign in ("+", "-") and len(operands) == 2:
            if "unknown" in given and "interval" not in given:
                self._inference.leave_open(s for each in operands for s in sources_of(each))
            if "missing" in given and not (wanted in NUMERIC and {*given} <= {"number", "missing"}):
                return database.parse("NULL")
            if {*given} & (TIMES | {"interval", "clock"}):
                return self._time_arithmetic(sign, operands, wanted)
        is_exact = sign in ("//", "%") or wanted not in ("number", "boolean")
        reading: Reading = "exact" if is_exact and sign != "/" else "number"
        rewritten = [
            self._rewrite(each, "interval" if kind == "interval" else reading)
            for each, kind in zip(operands, given, strict=True)
        ]
        if len(operands) != 2 or "interval" in given:
            return database.with_children(node, rewritten)
        # Integers are widened, so that a product does not overflow. Floats are not changed by it.
        templates = {"//": "trunc(_0 // _1)", "*": "_0 * 1::HUGEINT * _1"}
        is_plain = any(each.get("literal", {}).get("kind") == "NUMERIC" for each in operands)
        template = None if sign == "*" and is_plain else templates.get(sign)
        return build(template or f"_0 {sign} _1", *rewritten)

    def _time_arithmetic(self, sign: str, operands: list[Node], wanted: Wanted) -> Node:
        given = list(map(self._kind, operands))
        if sign == "-" and given == ["date", "date"] and wanted != "interval":
            return build("CAST(_0 AS DATE) - CAST(_1 AS DATE)", *self._each(operands, "time"))
        if sign == "-" and given == ["clock", "clock"]:
            clocks = self._each(operands, "clock")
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

    def _call(self, node: Node, operands: list[Node], wanted: Wanted) -> Node:
        name, overloads = function_of(node), self._inference.overloads(node, operands)
        if name.startswith("concat"):
            return database.with_children(node, self._each(operands, "text"))
        if (
            name in ("format", "printf")
            and operands
            and _FLOAT_CODE.search(quoted_text(operands[0]) or "")
        ):
            return database.with_children(node, self._each(operands, "number"))
        if name == "timezone" and len(operands) == 2 and self._kind(operands[1]) != "clock":
            return self._at_time_zone(*operands)
        rewritten = []
        for place, operand in enumerate(operands):
            types = {parameters[place] for parameters, _ in overloads}
            if not place and re.match("list_|array_|len$", name) and (each := self._list(operand)):
                rewritten.append(each)
            elif types & {"T", "K"} and "VARCHAR" not in types:
                members = database.children(operands[0]) * (function_of(operands[0]) in LIST_MAKERS)
                reading: Wanted = "text" if self._kind(operand) == "unknown" else "any"
                reading = (
                    self._inference.shared([operand, *members], "equality") if members else reading
                )
                rewritten.append(self._rewrite(operand, reading))
            else:
                rewritten.append(self._argument(operand, types, wanted))
        result = database.with_children(node, rewritten)
        if self._inference.is_from_epoch(node) and self._options.zone is not UTC:
            return build("timezone('UTC', _0)", result)
        return result

    def _argument(self, node: Node, types: set[str], wanted: Wanted) -> Node:
        """An operand, for a parameter that may be of any of these SQL types."""
        accepted, kind = {family_of(kinds.of_sql_type(each)) for each in types}, self._kind(node)
        if not accepted - {"other"} or "ANY" in types:
            return self._rewrite(node, "any")
        if kind == "unknown" and len(accepted - {"other"}) > 1:
            self._inference.leave_open(sources_of(node))
        order = (family_of(kind), "text", "time", "number", "boolean", "interval", "clock")
        family = next(each for each in order if each in accepted and each != "other")
        if "interval" in accepted and "path" not in node and operator_of(node) == "-":
            # The difference of two dates is a number of days, unless a length of time is wanted.
            given = map(self._kind, database.children(node))
            family = "interval" if all(each in TIMES for each in given) else family
        if family != "number":
            return self._rewrite(node, family)  # type: ignore[arg-type]
        whole = next((each for each in ("HUGEINT", "BIGINT", "INTEGER") if each in types), None)
        if types & {"DOUBLE", "FLOAT", "DECIMAL"} or not whole:
            is_exact = whole and wanted not in ("number", "boolean")
            return self._rewrite(node, "exact" if is_exact else "number")
        if node["class"] == "CONSTANT":
            return node
        return build(f"CAST(_0 AS {whole})", self._rewrite(node, "integer"))

    def _at_time_zone(self, zone: Node, time: Node) -> Node:
        """A time without an offset is placed in the zone, and one with an offset is shown in it."""
        if self._inference.is_from_epoch(time):
            count = self._argument(database.children(time)[0], {"BIGINT"}, "any")
            moment = database.with_children(time, [count])
        else:
            self._inference.leave_open(database.walk(time))
            sql_type = "TIMESTAMPTZ" if self._inference.has_offset(time) else "TIMESTAMP"
            moment = build(f"CAST(_0 AS {sql_type})", self._rewrite(time, "time"))
        return build("timezone(_0, _1)", self._rewrite(zone, "text"), moment)
