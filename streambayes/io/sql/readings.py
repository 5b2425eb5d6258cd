"""Rewrites an expression so that it reads each column as it uses it.

A column is a number in `x > 15`, text in `x LIKE '0%'` and a time in `hour(x)`, whatever its type
in the file. Where the expression does not say, as in `a < b`, the kind of the row's cells decides.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from datetime import UTC
from typing import Literal

import numpy as np

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.notation import Notation
from streambayes.io.sql import database, kinds
from streambayes.io.sql.database import Node, build, function_of
from streambayes.io.sql.inputs import NUMERIC, Input, Reading
from streambayes.io.sql.kinds import KINDS, TIMES, Kind
from streambayes.io.times import TimeOptions, to_dates
from streambayes.io.zones import MICROSECONDS

Path = tuple[str, ...]
Wanted = Reading | Literal["any", "interval"]
"""What the surroundings of a node take. With `any`, a column is read as its kind."""

_CHOOSERS = {"coalesce", "ifnull", "nullif", "greatest", "least"}
_LISTS = {"list_value", "list_pack", "array_value"}
_FROM_EPOCH = {"epoch_ms", "make_timestamp", "make_timestamp_ms", "make_timestamp_ns"}
_SYNONYMS = {"add": "+", "date_add": "+", "subtract": "-", "multiply": "*", "divide": "//"}
_SYNONYMS |= {"mod": "%"}
_SORTABLE = re.compile(r"\d{4}").match
_FLOAT_CODE = re.compile(r"(%|\{:)[-+ #,\d.]*[efg]").search
_ARITHMETIC = {"+", "-", "*", "/", "//", "%"}
_SIGNATURES = {
    "||": (["VARCHAR", "VARCHAR"], "VARCHAR"),
    "split_part": (["VARCHAR", "VARCHAR", "BIGINT"], "VARCHAR"),
    "days_in_month": (["TIMESTAMP"], "BIGINT"),
    "fdiv": (["DOUBLE", "DOUBLE"], "DOUBLE"),
}
"""Those that DuckDB's catalogue does not give."""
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
    """Points each column of a tree at an input, `inputs[i]` being called `_c{i}`.

    A node that names a column has its path under "path". `kinds` has the kind of each, and `stored`
    are the columns whose file gives their type. Afterwards `undecided` has the columns of unknown
    kind that the expression left open, whose cells must be looked at.
    """

    def __init__(self, kinds: Mapping[Path, Kind], stored: set[Path], options: TimeOptions) -> None:
        self._kinds, self._stored, self._options = kinds, stored, options
        self._known: dict[int, Kind] = {}
        self._is_lenient = False
        self.inputs: list[Input] = []
        self.undecided: set[Path] = set()

    def result(self, tree: Node, wanted: Literal["number", "text", "key"]) -> Node:
        """The whole expression, for a number, for a label or a time, or for a key."""
        if wanted == "number":
            result = self._rewrite(tree, "any" if self.kind(tree) == "boolean" else "number")
            is_number = self.kind(tree) == "number" and _operator(tree) in _ARITHMETIC
            return build("CAST(_0 AS DOUBLE)", result) if is_number else result
        # Text that is only chosen among, as by coalesce, stays as it is written.
        is_written = all(
            _quoted(each) is not None or ("path" in each and each["path"] not in self._stored)
            for each in _sources(tree, unordered=True)
        )
        result = self._rewrite(tree, "text" if is_written else "any")
        is_spelled = wanted == "key" and self.kind(tree) in (*TIMES, "interval", "other")
        return build("CAST(_0 AS VARCHAR)", result) if is_spelled else result

    def kind(self, node: Node) -> Kind:
        """What a node is, whatever surrounds it."""
        if id(node) not in self._known:
            self._known[id(node)] = self._find_kind(node)
        return self._known[id(node)]

    def _find_kind(self, node: Node) -> Kind:
        form, operands = node["class"], database.children(node)
        if "path" in node:
            # A list in JSON is text, except to a function of lists.
            return "text" if (kind := self._kinds[node["path"]]) in _JSON_LISTS else kind
        if form == "CONSTANT":
            named: dict[str, Kind] = {"STRING": "text", "BOOLEAN": "boolean"}
            named |= {"NULL_LITERAL": "missing", "INTEGER": "number", "NUMERIC": "number"}
            return named.get(node["literal"]["kind"], "other")
        if form == "CAST":
            return kinds.of_sql_type(node["type_expr"].get("type_name"))
        if _choices(node):
            return self._chosen_kind(list(_sources(node)))
        if _operator(node) in _ARITHMETIC:
            return _computed_kind(_operator(node), list(map(self.kind, operands)))
        if form == "FUNCTION":
            is_missing = "missing" in map(self.kind, operands)
            return "missing" if is_missing else self._returned_kind(node, operands)
        is_test = re.search("COMPARE|CONJUNCTION|_IS_|_NOT$", node["type"])
        return "boolean" if is_test else "text" if form == "COLLATE" else "other"

    def _chosen_kind(self, sources: list[Node]) -> Kind:
        found = {self.kind(each) for each in sources if _quoted(each) is None}
        reading = self._shared(sources, "choice", note=False)
        if reading == "time":
            order: tuple[Kind, ...] = ("zoned", "timestamp")
            return next((kind for kind in order if kind in found), "date")
        if reading == "any":
            order = ("unknown", "other", "text")
            return next((kind for kind in order if kind in found), "missing")
        return reading if reading in KINDS else "other"  # type: ignore[return-value]

    def _returned_kind(self, node: Node, operands: list[Node]) -> Kind:
        name, given = function_of(node), list(map(self.kind, operands))
        if name.startswith("concat") or name == "||":
            return "other" if "other" in given else "text"
        if name == "timezone" and len(given) == 2:
            return "timestamp" if self._has_offset(operands[1]) else "zoned"
        if self._is_from_epoch(node):
            return "timestamp" if self._options.zone is UTC else "zoned"
        results = {kinds.of_sql_type(result) for _, result in self._overloads(node, operands)}
        if name == "epoch_ms" and given == ["unknown"]:
            return "unknown"
        if {"zoned", "timestamp"} <= results and "zoned" not in given:
            results.remove("zoned")
        order: tuple[Kind, ...] = ("number", "text", "boolean", "zoned", "timestamp", "date")
        return next((kind for kind in (*order, "clock", "interval") if kind in results), "other")

    def _rewrite(self, node: Node, wanted: Wanted) -> Node:
        if "path" in node:
            return self._column(node, wanted)
        if (text := _quoted(node)) is not None:
            return self._literal(node, text, wanted)
        result, kind = self._compound(node, wanted), self.kind(node)
        if wanted in NUMERIC and kind == "boolean":
            return build("CAST(_0 AS INTEGER)", result)
        if wanted == "text" and kind not in ("text", "other"):
            return build("CAST(_0 AS VARCHAR)", result)
        return build("CAST(_0 AS DATE)", result) if (wanted, kind) == ("any", "date") else result

    def _column(self, node: Node, wanted: Wanted) -> Node:
        kind = self.kind(node)
        if wanted == "any" and kind == "unknown":
            self.undecided.add(node["path"])
        if wanted in ("any", "interval") and kind == "missing":
            return database.parse("NULL")
        is_natural = wanted in ("any", "interval") or kind in ("interval", "other")
        reading: Reading = _NATURAL[kind] if is_natural else wanted  # type: ignore[assignment]
        if wanted == "trimmed" and node["path"] in self._stored:
            reading = "number" if kind == "number" else "typed"
        if (source := Input(node["path"], reading, self._is_lenient)) not in self.inputs:
            self.inputs.append(source)
        column = node | {"column_names": [f"_c{self.inputs.index(source)}"]}
        if reading == "clock":
            return build("CAST(_0 AS TIME)", column)
        return build("CAST(_0 AS DATE)", column) if (wanted, kind) == ("any", "date") else column

    def _literal(self, node: Node, text: str, wanted: Wanted) -> Node:
        """A string that stands for a time is read as a cell would be."""
        if wanted != "time":
            return node
        (seconds,), faults = to_dates("", arrays.from_texts([text]), Notation(), self._options)
        if faults and self._quoted_kind(text) in ("ambiguous", "date", "timestamp"):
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
        if _choices(node):
            return self._choice(node, wanted)
        if _operator(node) in _ARITHMETIC:
            return self._arithmetic(node, operands, wanted)
        if form == "FUNCTION" and self.kind(node) == "missing":
            return database.parse("NULL")
        reading: Wanted = "any"
        if name in _LISTS:
            reading = self._shared(operands, "order")
            reading = "exact" if reading == "number" else reading
        elif form == "FUNCTION":
            return self._call(node, operands, wanted)
        elif test.startswith("COMPARE_"):
            is_ordered = re.search("THAN|BETWEEN", test)
            reading = self._shared(operands, "order" if is_ordered else "equality")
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
        if (kind := self._kinds.get(node.get("path", ()))) == "unknown":
            self.undecided.add(node["path"])
        if kind == "missing":
            return database.parse("NULL")
        return build(_JSON_LISTS[kind], self._column(node, "text")) if kind in _JSON_LISTS else None

    def _each(self, nodes: list[Node], wanted: Wanted) -> list[Node]:
        return [self._rewrite(node, wanted) for node in nodes]

    def _choice(self, node: Node, wanted: Wanted) -> Node:
        choices = _choices(node)
        sources = [each for each in _sources(node) if self.kind(each) != "missing"]
        is_open = all("path" in each or _quoted(each) is not None for each in sources)
        is_ordered = function_of(node) in ("least", "greatest")
        reading = wanted
        if wanted == "any" or not is_open or (is_ordered and wanted in ("text", "boolean")):
            reading = self._shared(choices, "order" if is_ordered else "choice")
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

    def _shared(
        self, nodes: list[Node], use: Literal["order", "equality", "choice"], *, note: bool = True
    ) -> Wanted:
        """The reading for values that are compared, or chosen among."""
        sources = [each for node in nodes for each in _sources(node)]
        columns = [each for each in sources if "path" in each]
        texts = [text for each in sources if (text := _quoted(each)) is not None]
        quoted = set(map(self._quoted_kind, texts))
        computed = {self.kind(s) for s in sources if "path" not in s and _quoted(s) is None}
        cells = set(map(self.kind, columns))
        stored = {self.kind(each) for each in columns if each["path"] in self._stored}
        if computed & TIMES:
            return "time"
        dates = [text for text in texts if self._quoted_kind(text) in TIMES]
        if use == "order" and "text" in computed and not all(map(_SORTABLE, dates)):
            raise UsageError(
                f"{dates[0]!r} would be compared as text. Compare it with the column itself, or "
                "make a time of the text with strptime"
            )
        for kind in ("interval", "clock", "number", "text"):
            if kind in computed:
                return kind
        if "boolean" in computed and use != "choice":
            return "boolean"
        if use != "order" and quoted - TIMES - {"clock"} and not quoted & TIMES:
            own = stored & quoted & {"number"} or stored - {"number", "missing"}
            if len(own) != 1 or cells - own - {"missing"}:
                return "text"
        if use == "order" and quoted and not cells & (TIMES | {"interval", "clock"}):
            if quoted & TIMES:
                return "time"
            if "text" not in quoted:
                return "clock" if "clock" in quoted else "number"
            if "unknown" not in cells:
                return "text"
        if "unknown" in cells | computed:
            if note:
                self.undecided |= {c["path"] for c in columns if self.kind(c) == "unknown"}
            return "any"
        return self._shared_by_cells((cells | computed) - {"missing"}, quoted, use)

    def _shared_by_cells(self, found: set[Kind], quoted: set[Kind], use: str) -> Wanted:
        if "other" in found or not found | quoted:
            return "any"
        if "interval" in found:
            return "interval"
        if use == "order":
            if found & TIMES:
                return "time"
            readings = {"clock": "clock", "number": "number", "boolean": "boolean", "text": "text"}
            return next((readings[kind] for kind in readings if kind in found), "number")  # type: ignore[return-value]
        numbers = {"number"} if self._options.reads_numbers else set()
        if (found | quoted) & (TIMES - {"ambiguous"}) and found <= TIMES | numbers:
            return "time"
        if found == {"clock"}:
            return "clock"
        if found == {"boolean"} or (use == "choice" and found == {"boolean", "text"}):
            return "boolean"
        return "number" if found and found <= {"number", "boolean"} and quoted <= found else "text"

    def _quoted_kind(self, text: str) -> Kind:
        return _kind_of_text(text, self._options)

    def _cast(self, node: Node, wanted: Wanted) -> Node:
        operand, target = database.children(node)
        kind = self.kind(node)
        if kind in TIMES:
            if "path" not in operand and _quoted(operand) is None:
                return database.with_children(node, [self._rewrite(operand, "time"), target])
            time = self._rewrite(operand, "time")
            # A cast to the wall clock and back would move the hour that the clocks showed twice.
            if wanted == "time" and kind != "date" and time is not operand:
                return time
            return database.with_children(node, [time, target])
        if kind == "clock" and self.kind(operand) in TIMES:
            local = build("CAST(_0 AS TIMESTAMP)", self._rewrite(operand, "time"))
            return database.with_children(node, [local, target])
        readings: dict[Kind, Wanted] = {"text": "text", "boolean": "boolean", "clock": "any"}
        is_float = re.match("DOUBLE|FLOAT|REAL", target.get("type_name", ""), re.IGNORECASE)
        readings["number"] = "number" if is_float else "exact"
        reading = readings.get(kind, "trimmed" if "path" in operand else "any")
        return database.with_children(node, [self._rewrite(operand, reading), target])

    def _arithmetic(self, node: Node, operands: list[Node], wanted: Wanted) -> Node:
        sign, given = _operator(node), list(map(self.kind, operands))
        if sign in ("+", "-") and len(operands) == 2:
            if "unknown" in given and "interval" not in given:
                self.undecided |= {
                    each["path"]
                    for operand in operands
                    for each in _sources(operand)
                    if "path" in each and self.kind(each) == "unknown"
                }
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
        given = list(map(self.kind, operands))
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
                if "path" in each and kind == "unknown":
                    self.undecided.add(each["path"])
                rewritten.append(self._rewrite(each, "time"))
        return build(f"_0 {sign} _1", *rewritten)

    def _call(self, node: Node, operands: list[Node], wanted: Wanted) -> Node:
        name, overloads = function_of(node), self._overloads(node, operands)
        if name.startswith("concat"):
            return database.with_children(node, self._each(operands, "text"))
        if name in ("format", "printf") and operands and _FLOAT_CODE(_quoted(operands[0]) or ""):
            return database.with_children(node, self._each(operands, "number"))
        if name == "timezone" and len(operands) == 2 and self.kind(operands[1]) != "clock":
            return self._at_time_zone(*operands)
        rewritten = []
        for place, operand in enumerate(operands):
            types = {parameters[place] for parameters, _ in overloads}
            if not place and re.match("list_|array_|len$", name) and (each := self._list(operand)):
                rewritten.append(each)
            elif types & {"T", "K"} and "VARCHAR" not in types:
                members = database.children(operands[0]) * (function_of(operands[0]) in _LISTS)
                reading: Wanted = "text" if self.kind(operand) == "unknown" else "any"
                reading = self._shared([operand, *members], "equality") if members else reading
                rewritten.append(self._rewrite(operand, reading))
            else:
                rewritten.append(self._argument(operand, types, wanted))
        result = database.with_children(node, rewritten)
        if self._is_from_epoch(node) and self._options.zone is not UTC:
            return build("timezone('UTC', _0)", result)
        return result

    def _argument(self, node: Node, types: set[str], wanted: Wanted) -> Node:
        """An operand, for a parameter that may be of any of these SQL types."""
        accepted, kind = {_family(kinds.of_sql_type(each)) for each in types}, self.kind(node)
        if not accepted - {"other"} or "ANY" in types:
            return self._rewrite(node, "any")
        if kind == "unknown" and len(accepted - {"other"}) > 1:
            self.undecided |= {each["path"] for each in _sources(node) if "path" in each}
        order = (_family(kind), "text", "time", "number", "boolean", "interval", "clock")
        family = next(each for each in order if each in accepted and each != "other")
        if "interval" in accepted and "path" not in node and _operator(node) == "-":
            # The difference of two dates is a number of days, unless a length of time is wanted.
            given = map(self.kind, database.children(node))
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

    def _overloads(self, node: Node, operands: list[Node]) -> list[tuple[list[str], str]]:
        """Those of a function's overloads that suit what is known of its operands."""
        name = function_of(node)
        overloads = database.signatures(name, len(operands))
        if name in _SIGNATURES and len(_SIGNATURES[name][0]) == len(operands):
            overloads = [_SIGNATURES[name]]
        # Literals and results first, since a column can be read in more than one way.
        for place, operand in sorted(enumerate(operands), key=lambda pair: "path" in pair[1]):
            family = _family(self.kind(operand))
            fitting = [o for o in overloads if _family(kinds.of_sql_type(o[0][place])) == family]
            overloads = fitting or overloads
        return overloads

    def _at_time_zone(self, zone: Node, time: Node) -> Node:
        """A time without an offset is placed in the zone, and one with an offset is shown in it."""
        if self._is_from_epoch(time):
            count = self._argument(database.children(time)[0], {"BIGINT"}, "any")
            moment = database.with_children(time, [count])
        else:
            self.undecided |= {
                each["path"] for each in database.walk(time) if each.get("path") in self._kinds
            } - self._stored
            sql_type = "TIMESTAMPTZ" if self._has_offset(time) else "TIMESTAMP"
            moment = build(f"CAST(_0 AS {sql_type})", self._rewrite(time, "time"))
        return build("timezone(_0, _1)", self._rewrite(zone, "text"), moment)

    def _has_offset(self, node: Node) -> bool:
        return self.kind(node) == "zoned" and not self._is_from_epoch(node)

    def _is_from_epoch(self, node: Node) -> bool:
        """Whether a node makes a time of a count from 1970, which is an instant in any zone."""
        operands = database.children(node)
        if function_of(node) not in _FROM_EPOCH or len(operands) != 1:
            return False
        return function_of(node) != "epoch_ms" or self.kind(operands[0]) == "number"


def _operator(node: Node) -> str:
    return _SYNONYMS.get(name := function_of(node), name)


def _family(kind: Kind) -> str:
    return "time" if kind in TIMES else kind


def _computed_kind(sign: str, given: list[Kind]) -> Kind:
    """The kind of the result of arithmetic."""
    times = [kind for kind in given if kind in TIMES]
    if sign not in ("+", "-") or len(given) != 2:
        return "interval" if "interval" in given else "number"
    if "missing" in given or "unknown" in given:
        return "missing" if "missing" in given else "unknown"
    if sign == "-" and given[1] in (*TIMES, "clock"):
        return "number" if given == ["date", "date"] else "interval"
    if times:
        return times[0] if "number" in given or times[0] == "zoned" else "timestamp"
    if "clock" in given or given == ["interval", "interval"]:
        return "clock" if "clock" in given else "interval"
    return "timestamp" if "interval" in given else "number"


def _choices(node: Node) -> list[Node]:
    """The operands from which a node takes its value, if it is one that only chooses."""
    operands, name = database.children(node), function_of(node)
    if node["class"] == "CASE" or name == "if":
        return [*operands[1::2], *operands[-1:]]
    is_chooser = name in _CHOOSERS or node["type"] in ("OPERATOR_COALESCE", "OPERATOR_TRY")
    return operands if is_chooser else []


def _sources(node: Node, *, unordered: bool = False) -> Iterator[Node]:
    """The nodes whose value a node may have. If `unordered`, `least` and `greatest` are such."""
    is_ordered = function_of(node) in ("least", "greatest")
    if (choices := _choices(node)) and not (unordered and is_ordered):
        for choice in choices:
            yield from _sources(choice, unordered=unordered)
    else:
        yield node


def _quoted(node: Node) -> str | None:
    """The text of a string literal."""
    is_string = node["class"] == "CONSTANT" and node["literal"]["kind"] == "STRING"
    return node["literal"].get("text", "") if is_string else None


@functools.lru_cache(maxsize=1024)
def _kind_of_text(text: str, options: TimeOptions) -> Kind:
    kind = KINDS[kinds.of_cells(arrays.from_texts([text]), Notation(), options)[0]]
    return "text" if kind in ("missing", "boolean", *_JSON_LISTS) else kind
