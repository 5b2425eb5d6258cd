"""Infers the kind of each part of an expression, and how values that meet are to be read."""

import functools
import re
from collections.abc import Iterable, Mapping
from datetime import UTC
from typing import Literal

from streambayes.errors import UsageError
from streambayes.io import arrays
from streambayes.io.notation import Notation
from streambayes.io.sql import database, kinds
from streambayes.io.sql.database import Node, function_of
from streambayes.io.sql.inputs import Reading
from streambayes.io.sql.kinds import KINDS, LISTS, TIMES, Kind
from streambayes.io.sql.syntax import (
    ARITHMETIC,
    Path,
    choices_of,
    operator_of,
    quoted_text,
    sources_of,
)
from streambayes.io.times import TimeOptions

Wanted = Reading | Literal["any", "interval"]
"""What the surroundings of a node take. With `any`, a column is read as its kind."""

Meeting = Literal["order", "equality", "choice"]
"""How values meet: in `<` or `least`, in `=` or IN, or in CASE or `coalesce`."""

_FROM_EPOCH = {"epoch_ms", "make_timestamp", "make_timestamp_ms", "make_timestamp_ns"}
_SIGNATURES = {
    "||": (["VARCHAR", "VARCHAR"], "VARCHAR"),
    "split_part": (["VARCHAR", "VARCHAR", "BIGINT"], "VARCHAR"),
    "days_in_month": (["TIMESTAMP"], "BIGINT"),
    "fdiv": (["DOUBLE", "DOUBLE"], "DOUBLE"),
}
"""Those that DuckDB's catalogue does not give."""
_DOMINANT: tuple[Literal["interval", "clock", "number", "text"], ...] = (
    "interval",
    "clock",
    "number",
    "text",
)
"""A computed value of one of these kinds decides how the columns that it meets are read."""


class Inference:
    """The kinds in one expression, given those of its columns.

    `stored` are the columns whose file gives their type. `undecided` gathers the columns of unknown
    kind that the expression leaves open, so that their cells must be looked at.
    """

    def __init__(
        self, columns: Mapping[Path, Kind], stored: set[Path], options: TimeOptions
    ) -> None:
        self.columns, self.stored, self.options = columns, stored, options
        self.undecided: set[Path] = set()
        self._known: dict[int, Kind] = {}

    def leave_open(self, nodes: Iterable[Node]) -> None:
        """Note that the cells of the columns among these nodes must decide their kind."""
        self.undecided |= {n["path"] for n in nodes if "path" in n and self.kind(n) == "unknown"}

    def kind(self, node: Node) -> Kind:
        """What a node is, whatever surrounds it."""
        if id(node) not in self._known:
            self._known[id(node)] = self._find_kind(node)
        return self._known[id(node)]

    def _find_kind(self, node: Node) -> Kind:
        form, operands = node["class"], database.children(node)
        if "path" in node:
            return _as_operand(self.columns[node["path"]])
        if form == "CONSTANT":
            named: dict[str, Kind] = {"STRING": "text", "BOOLEAN": "boolean"}
            named |= {"NULL_LITERAL": "missing", "INTEGER": "number", "NUMERIC": "number"}
            return named.get(node["literal"]["kind"], "other")
        if form == "CAST":
            return kinds.of_sql_type(node["type_expr"].get("type_name"))
        if choices_of(node):
            return self._chosen_kind(list(sources_of(node)))
        if operator_of(node) in ARITHMETIC:
            return _computed_kind(operator_of(node), list(map(self.kind, operands)))
        if form == "FUNCTION":
            is_missing = "missing" in map(self.kind, operands)
            return "missing" if is_missing else self._returned_kind(node, operands)
        is_test = re.search("COMPARE|CONJUNCTION|_IS_|_NOT$", node["type"])
        return "boolean" if is_test else "text" if form == "COLLATE" else "other"

    def _chosen_kind(self, sources: list[Node]) -> Kind:
        found = {self.kind(each) for each in sources if quoted_text(each) is None}
        reading = self._shared(sources, "choice")
        if reading == "time":
            order: tuple[Kind, ...] = ("zoned", "timestamp")
            return next((kind for kind in order if kind in found), "date")
        if reading == "any":
            order = ("unknown", "other", "text")
            return next((kind for kind in order if kind in found), "missing")
        return next(kind for kind in KINDS if kind == reading)

    def _returned_kind(self, node: Node, operands: list[Node]) -> Kind:
        name, given = function_of(node), list(map(self.kind, operands))
        if name.startswith("concat") or name == "||":
            return "other" if "other" in given else "text"
        if name == "timezone" and len(given) == 2:
            return "timestamp" if self.has_offset(operands[1]) else "zoned"
        if self.is_from_epoch(node):
            return "timestamp" if self.options.zone is UTC else "zoned"
        results = {kinds.of_sql_type(result) for _, result in self.overloads(node, operands)}
        if name == "epoch_ms" and given == ["unknown"]:
            return "unknown"
        if {"zoned", "timestamp"} <= results and "zoned" not in given:
            results.remove("zoned")
        order: tuple[Kind, ...] = ("number", "text", "boolean", "zoned", "timestamp", "date")
        return next((kind for kind in (*order, "clock", "interval") if kind in results), "other")

    def shared(self, nodes: list[Node], meeting: Meeting) -> Wanted:
        """The reading for values that are compared, or chosen among."""
        sources = [each for node in nodes for each in sources_of(node)]
        if (reading := self._shared(sources, meeting)) == "any":
            self.leave_open(sources)
        return reading

    def _shared(self, sources: list[Node], meeting: Meeting) -> Wanted:
        """Computed values decide first, then literals, and last what the cells hold."""
        columns = [each for each in sources if "path" in each]
        texts = [text for each in sources if (text := quoted_text(each)) is not None]
        computed = {self.kind(s) for s in sources if "path" not in s and quoted_text(s) is None}
        quoted = {kind_of_text(text, self.options) for text in texts}
        cells = {_as_operand(self.columns[each["path"]], meeting) for each in columns}
        if computed & TIMES:
            return "time"
        if meeting == "order" and "text" in computed:
            self._require_sortable(texts)
        if dominant := [kind for kind in _DOMINANT if kind in computed]:
            return dominant[0]
        if "boolean" in computed and meeting != "choice":
            return "boolean"
        if meeting != "order" and quoted - TIMES - {"clock"}:
            # Only a typed column makes a string into something else, as in id = '7'.
            stored = {self.kind(each) for each in columns if each["path"] in self.stored}
            own = stored & quoted & {"number"} or stored - {"number"}
            if len(own) != 1 or cells - own - {"missing"}:
                return "text"
        if meeting == "order" and quoted and not cells & (TIMES | {"interval", "clock"}):
            if quoted & TIMES:
                return "time"
            if "text" not in quoted:
                return "clock" if "clock" in quoted else "number"
            if "unknown" not in cells:
                return "text"
        found = (cells | computed) - {"missing"}
        if found & {"unknown", "other"} or not found | quoted:
            return "any"
        return self._shared_by_cells(found, quoted, meeting)

    def _shared_by_cells(self, found: set[Kind], quoted: set[Kind], meeting: Meeting) -> Wanted:
        if "interval" in found:
            return "interval"
        if meeting == "order":
            if found & TIMES:
                return "time"
            return (
                "clock"
                if "clock" in found
                else "number"
                if "number" in found
                else "boolean"
                if "boolean" in found
                else "text"
            )
        numbers = {"number"} if self.options.reads_numbers else set()
        if (found | quoted) & (TIMES - {"ambiguous", "dotted"}) and found <= TIMES | numbers:
            return "time"
        if found == {"clock"}:
            return "clock"
        if found == {"boolean"} or (meeting == "choice" and found == {"boolean", "text"}):
            return "boolean"
        return "number" if found and found <= {"number", "boolean"} and quoted <= found else "text"

    def _require_sortable(self, texts: list[str]) -> None:
        """As text, only dates that begin with their year are in order."""
        for text in texts:
            if kind_of_text(text, self.options) in TIMES - {"dotted"} and not re.match(
                r"\d{4}", text
            ):
                raise UsageError(
                    f"{text!r} would be compared as text. Compare it with the column itself, or "
                    "make a time of the text with strptime"
                )

    def overloads(self, node: Node, operands: list[Node]) -> list[tuple[list[str], str]]:
        """Those of a function's overloads that suit what is known of its operands."""
        name = function_of(node)
        overloads = database.signatures(name, len(operands))
        if name in _SIGNATURES and len(_SIGNATURES[name][0]) == len(operands):
            overloads = [_SIGNATURES[name]]
        # Literals and results first, since a column can be read in more than one way.
        for place, operand in sorted(enumerate(operands), key=lambda pair: "path" in pair[1]):
            family = family_of(self.kind(operand))
            fitting = [o for o in overloads if family_of(kinds.of_sql_type(o[0][place])) == family]
            overloads = fitting or overloads
        return overloads

    def has_offset(self, node: Node) -> bool:
        """Whether AT TIME ZONE shows a node in the zone, rather than placing it there."""
        return self.kind(node) == "zoned" and not self.is_from_epoch(node)

    def is_from_epoch(self, node: Node) -> bool:
        """Whether a node makes a time of a count from 1970, which is an instant in any zone."""
        operands = database.children(node)
        if function_of(node) not in _FROM_EPOCH or len(operands) != 1:
            return False
        return function_of(node) != "epoch_ms" or self.kind(operands[0]) == "number"


def _as_operand(kind: Kind, meeting: Meeting | None = None) -> Kind:
    """A list in JSON is text except to a function of lists, and 1.2.10 a date except in `=`."""
    if kind == "dotted" and meeting in (None, "order"):
        return "date"
    return "text" if kind in LISTS else kind


def family_of(kind: Kind) -> str:
    """A kind, with dates and timestamps of all sorts as one."""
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


@functools.lru_cache(maxsize=1024)
def kind_of_text(text: str, options: TimeOptions) -> Kind:
    """The kind of a string literal."""
    kind = KINDS[kinds.of_cells(arrays.from_texts([text]), Notation(), options)[0]]
    return "text" if kind in ("missing", "boolean", *LISTS) else kind
