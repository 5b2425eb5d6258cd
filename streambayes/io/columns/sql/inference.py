"""Infers the kind of each node of an expression, and a common one for values that are compared."""

import functools
import re
from collections.abc import Iterable, Mapping
from datetime import UTC
from typing import Literal

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.columns.notation import NumberNotation
from streambayes.io.columns.sql import database, kinds, syntax
from streambayes.io.columns.sql.inputs import Conversion
from streambayes.io.columns.sql.kinds import KINDS, LISTS, TIMES, Kind, classify_sql_type, family_of
from streambayes.io.columns.sql.syntax import ColumnPath, Node, function_of, quoted_text, sources_of
from streambayes.io.columns.times.parser import TimeOptions

Expected = Conversion | Literal["any", "interval"]
"""What the surroundings of a node expect of it. With `any`, a column keeps its own kind."""

Operation = Literal["order", "equality", "choice"]
"""What brings values together: `<` or `least`, `=` or IN, or else CASE or `coalesce`."""

_FROM_EPOCH = {"epoch_ms", "make_timestamp", "make_timestamp_ms", "make_timestamp_ns"}
_SIGNATURES = {
    "||": (["VARCHAR", "VARCHAR"], "VARCHAR"),
    "split_part": (["VARCHAR", "VARCHAR", "BIGINT"], "VARCHAR"),
    "days_in_month": (["TIMESTAMP"], "BIGINT"),
    "fdiv": (["DOUBLE", "DOUBLE"], "DOUBLE"),
}
"""The signatures that DuckDB's catalogue does not give."""
_DOMINANT: tuple[Expected, ...] = ("interval", "clock", "number", "text")
"""A computed value of one of these kinds decides how the columns beside it are converted."""


class TypeInference:
    """Infers the kinds in one expression from those of its columns.

    `stored` are the columns whose file gives their type. `undecided` collects the columns of
    unknown kind that the expression leaves open, so that their cells must be looked at.
    """

    def __init__(
        self, columns: Mapping[ColumnPath, Kind], stored: set[ColumnPath], options: TimeOptions
    ) -> None:
        self.columns, self.stored, self.options = columns, stored, options
        self.undecided: set[ColumnPath] = set()
        self._cache: dict[int, Kind] = {}

    def leave_open(self, nodes: Iterable[Node]) -> None:
        """Note that the cells of the columns among these nodes must decide their kind."""
        self.undecided |= {n["path"] for n in nodes if "path" in n and self.kind(n) == "unknown"}

    def kind(self, node: Node) -> Kind:
        """Return the kind of a node, whatever surrounds it."""
        if id(node) not in self._cache:
            self._cache[id(node)] = self._infer_kind(node)
        return self._cache[id(node)]

    def _infer_kind(self, node: Node) -> Kind:
        form, operands = node["class"], syntax.children(node)
        if "path" in node:
            return _as_operand(self.columns[node["path"]])
        if form == "CONSTANT":
            named: dict[str, Kind] = {"STRING": "text", "BOOLEAN": "boolean"}
            named |= {"NULL_LITERAL": "missing", "INTEGER": "number", "NUMERIC": "number"}
            return named.get(node["literal"]["kind"], "other")
        if form == "CAST":
            return kinds.classify_sql_type(node["type_expr"].get("type_name"))
        if syntax.choices_of(node):
            return self._chosen_kind(list(sources_of(node)))
        if syntax.operator_of(node) in syntax.ARITHMETIC:
            return _computed_kind(syntax.operator_of(node), list(map(self.kind, operands)))
        if form == "FUNCTION":
            is_missing = "missing" in map(self.kind, operands)
            return "missing" if is_missing else self._returned_kind(node, operands)
        is_test = re.search("COMPARE|CONJUNCTION|_IS_|_NOT$", node["type"])
        return "boolean" if is_test else "text" if form == "COLLATE" else "other"

    def _chosen_kind(self, sources: list[Node]) -> Kind:
        """Return the kind of a choice among these values."""
        found = {self.kind(each) for each in sources if quoted_text(each) is None}
        conversion = self._unify(sources, "choice")
        if conversion == "time":
            order: tuple[Kind, ...] = ("zoned", "timestamp")
            return next((kind for kind in order if kind in found), "date")
        if conversion == "any":
            order = ("unknown", "other", "text")
            return next((kind for kind in order if kind in found), "missing")
        return next(kind for kind in KINDS if kind == conversion)

    def _returned_kind(self, node: Node, operands: list[Node]) -> Kind:
        """Return the kind that a function call returns."""
        name, given = function_of(node), list(map(self.kind, operands))
        if name.startswith("concat") or name == "||":
            return "other" if "other" in given else "text"
        if name == "timezone" and len(given) == 2:
            return "timestamp" if self.has_offset(operands[1]) else "zoned"
        if self.is_from_epoch(node):
            return "timestamp" if self.options.zone is UTC else "zoned"
        results = {kinds.classify_sql_type(result) for _, result in self.overloads(node, operands)}
        if name == "epoch_ms" and given == ["unknown"]:
            return "unknown"
        if {"zoned", "timestamp"} <= results and "zoned" not in given:
            results.remove("zoned")
        order: tuple[Kind, ...] = ("number", "text", "boolean", "zoned", "timestamp", "date")
        return next((kind for kind in (*order, "clock", "interval") if kind in results), "other")

    def unify(self, nodes: list[Node], operation: Operation) -> Expected:
        """Return the one conversion for values that are compared, or chosen among."""
        sources = [each for node in nodes for each in sources_of(node)]
        if (conversion := self._unify(sources, operation)) == "any":
            self.leave_open(sources)
        return conversion

    def _unify(self, sources: list[Node], operation: Operation) -> Expected:
        """Let computed values decide first, then literals, and last what the cells hold."""
        columns = [each for each in sources if "path" in each]
        texts = [text for each in sources if (text := quoted_text(each)) is not None]
        computed = {self.kind(s) for s in sources if "path" not in s and quoted_text(s) is None}
        quoted = {classify_literal(text, self.options) for text in texts}
        cells = {_as_operand(self.columns[each["path"]], operation) for each in columns}
        if computed & TIMES:
            return "time"
        if operation == "order" and "text" in computed:
            self._require_sortable(texts)
        if dominant := [kind for kind in _DOMINANT if kind in computed]:
            return dominant[0]
        if "boolean" in computed and operation != "choice":
            return "boolean"
        if operation != "order" and quoted - TIMES - {"clock"}:
            # Only a typed column makes a string into something else, as in id = '7'.
            stored = {self.kind(each) for each in columns if each["path"] in self.stored}
            own = stored & quoted & {"number"} or stored - {"number"}
            if len(own) != 1 or cells - own - {"missing"}:
                return "text"
        if operation == "order" and quoted and not cells & (TIMES | {"interval", "clock"}):
            if quoted & TIMES:
                return "time"
            if "text" not in quoted:
                return "clock" if "clock" in quoted else "number"
            if "unknown" not in cells:
                return "text"
        found = (cells | computed) - {"missing"}
        if found & {"unknown", "other"} or not found | quoted:
            return "any"
        return self._unify_cells(found, quoted, operation)

    def _unify_cells(self, found: set[Kind], quoted: set[Kind], operation: Operation) -> Expected:
        """Choose the conversion from the known kinds of the cells and of the string literals."""
        if "interval" in found:
            return "interval"
        if operation == "order":
            if found & TIMES:
                return "time"
            order: tuple[Conversion, ...] = ("clock", "number", "boolean")
            return next((kind for kind in order if kind in found), "text")
        numbers = {"number"} if self.options.reads_numbers else set()
        if (found | quoted) & (TIMES - {"ambiguous", "dotted"}) and found <= TIMES | numbers:
            return "time"
        if found == {"clock"}:
            return "clock"
        if found == {"boolean"} or (operation == "choice" and found == {"boolean", "text"}):
            return "boolean"
        return "number" if found and found <= {"number", "boolean"} and quoted <= found else "text"

    def _require_sortable(self, texts: list[str]) -> None:
        """Refuse to order a date as text, unless it begins with its year."""
        for text in texts:
            is_date = classify_literal(text, self.options) in TIMES - {"dotted"}
            if is_date and not re.match(r"\d{4}", text):
                raise UsageError(
                    f"{text!r} would be compared as text. Compare it with the column itself, or "
                    "make a time of the text with strptime"
                )

    def overloads(self, node: Node, operands: list[Node]) -> list[tuple[list[str], str]]:
        """Return those of a function's overloads that suit what is known of its operands."""
        name = function_of(node)
        overloads = database.list_overloads(name, len(operands))
        if name in _SIGNATURES and len(_SIGNATURES[name][0]) == len(operands):
            overloads = [_SIGNATURES[name]]
        # Literals and results first, since a column can be read in more than one way.
        for index, operand in sorted(enumerate(operands), key=lambda pair: "path" in pair[1]):
            family = family_of(self.kind(operand))
            fitting = [o for o in overloads if family_of(classify_sql_type(o[0][index])) == family]
            overloads = fitting or overloads
        return overloads

    def has_offset(self, node: Node) -> bool:
        """Whether AT TIME ZONE shows a node in the zone, rather than placing it there."""
        return self.kind(node) == "zoned" and not self.is_from_epoch(node)

    def is_from_epoch(self, node: Node) -> bool:
        """Whether a node makes a time of a count from 1970, which is an instant in any zone."""
        operands = syntax.children(node)
        if function_of(node) not in _FROM_EPOCH or len(operands) != 1:
            return False
        return function_of(node) != "epoch_ms" or self.kind(operands[0]) == "number"


def _as_operand(kind: Kind, operation: Operation | None = None) -> Kind:
    """Return the kind that a cell has as an operand.

    A list in JSON is text except to a function of lists, and 1.2.10 is a date except in `=`.
    """
    if kind == "dotted" and operation in (None, "order"):
        return "date"
    return "text" if kind in LISTS else kind


def _computed_kind(sign: str, given: list[Kind]) -> Kind:
    """Return the kind of the result of arithmetic."""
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


@functools.lru_cache(maxsize=1024)
def classify_literal(text: str, options: TimeOptions) -> Kind:
    """Return the kind of a string literal."""
    kind = KINDS[kinds.classify_cells(arrays.from_texts([text]), NumberNotation(), options)[0]]
    return "text" if kind in ("missing", "boolean", *LISTS) else kind
