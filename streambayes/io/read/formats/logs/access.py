"""The access logs of nginx and Apache, in the combined and the common format.

One pattern without groups checks each line, and short ones then pick out the needed columns. RE2
runs most of these without backtracking, which it cannot do for one pattern with all the groups.
"""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from streambayes.io import arrays
from streambayes.io.columns.numbers import matches, null_words
from streambayes.io.read.formats.logs.cells import ParsedLines, unescape
from streambayes.io.read.formats.logs.patterns import extract_groups, list_groups
from streambayes.spelling import LazyText

# Apache's vhost_combined begins with host:port, and a proxy may give a list of addresses.
_ADDRESS = r'(?:[^ :"]+:\d+ )?(?P<address>-|[^- "][^ "]*(?:, [^ "]+)*)'
# A client chooses its user's name, which may have spaces and brackets.
_CLIENT = rf'{_ADDRESS} (?:[^ "]+ [^ "]+|- [^"]*) \['
# Any fields may follow, but a referer or an agent that was cut short must not pass for one.
_LINE = (
    rf'{_CLIENT}[^\[\]"]+\] '
    r'"[^"]*" (?:\d{3}|-) (?:\d+|-)(?:(?: "[^"]*"){2}(?:\s.*)?|(?: "[^"]*")?(?:\s(?:[^"].*)?)?)'
)
_PATTERNS = (
    f"^{_CLIENT}",
    r'^[^"]*\[(?P<time>[^\[\]"]+)\] "',
    r'^[^"]*"(?P<method>[A-Z][-A-Z_]*) (?P<path>[/*][^ "]*|[^ "/*:]+:[^ "]*)(?: HTTP/[\d.]+)?"',
    r'^[^"]*"[^"]*" (?P<status>[^ ]+) (?P<bytes>[-\d]+)',
    r'^[^"]*"[^"]*" [^ ]+ [^ ]+ "(?P<referer>[^"]*)" "(?P<agent>[^"]*)"',
)


class AccessLog:
    """The `LogFormat` of access logs. A request that is not HTTP has no method and no path."""

    names: Sequence[str] | None = [name for each in _PATTERNS for name in list_groups(each)]
    problem = LazyText(
        "is not in the combined or the common log format (for another, give {pattern})"
    )

    def parse(self, lines: pa.Array, needed: Sequence[str]) -> ParsedLines:
        if b"\\" in lines.buffers()[2].to_pybytes():
            # Apache's escapes become nginx's, so that any quote ends a field.
            lines = pc.replace_substring(
                pc.replace_substring(lines, "\\\\", r"\x5C"), '\\"', r"\x22"
            )
        if not (valid := matches(lines, _LINE)).all():
            # Apache writes an empty user's name as two quotes.
            lines = pc.replace_substring_regex(lines, r'^([^"]* )"" \[', r"\1- [")
            valid = matches(lines, _LINE)
        lines = lines if valid.all() else lines.filter(arrays.from_numpy(valid))
        columns = {}
        for pattern in _PATTERNS:
            if not set(needed).isdisjoint(list_groups(pattern)):
                groups = extract_groups(lines, pattern, needed)
                for name, cells in zip(groups.type.names, groups.flatten(), strict=True):
                    columns[name] = unescape(null_words(cells, ["", "-"]))
        return ParsedLines(valid, needed, lambda names: [columns[name] for name in names])
