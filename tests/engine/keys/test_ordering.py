"""The quick sort of many rows, against Python's own."""

import math
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambayes.engine.keys import ordering

TEXTS = st.builds(str.__add__, st.sampled_from(["", "abababab", "abababab-é"]), st.text("ab\0é"))
COLUMNS = {
    "wide integers": (pa.int64(), st.integers(-(2**63), 2**63 - 1)),
    "few integers": (pa.int32(), st.integers(-2, 2)),
    "floats": (pa.float64(), st.floats() | st.sampled_from([0.0, -0.0, math.nan, -math.nan])),
    "text": (pa.large_string(), TEXTS),
    "text with a prefix": (pa.string(), TEXTS.map("user-".__add__)),
    "numerals": (pa.string(), st.sampled_from(["9", "10", "007", "7", "7.0", "-1e3"])),
    "bytes": (pa.binary(), st.binary(max_size=10) | st.just(b"\xff" * 9)),
    "dates": (pa.date32(), st.dates()),
    "booleans": (pa.bool_(), st.booleans()),
}


def in_python(names, rows, falling):
    order = list(range(len(rows)))
    for place, name in reversed(list(enumerate(names))):
        values = [row[place] for row in rows]
        last = [2 if v is None else int(isinstance(v, float) and math.isnan(v)) for v in values]
        keys = [(float(v), v) if v and name == "numerals" else v for v in values]
        known = sorted((i for i in order if not last[i]), key=keys.__getitem__, reverse=falling)
        order = known + sorted((i for i in order if last[i]), key=last.__getitem__)
    return order


@pytest.mark.parametrize(
    "names",
    [
        *([name] for name in COLUMNS),
        ["numerals", "few integers", "text"],
        ["booleans", "floats"],
        ["floats", "dates"],
    ],
    ids=", ".join,
)
@given(data=st.data(), falling=st.booleans())
def test_the_order_is_by_value_and_stable_with_nulls_last(names, data, falling):
    row = st.tuples(*(st.one_of(COLUMNS[name][1], st.none()) for name in names))
    rows = data.draw(st.lists(row, min_size=4, max_size=30))
    columns = [pa.array([row[i] for row in rows], COLUMNS[n][0])[1:] for i, n in enumerate(names)]
    with mock.patch.object(ordering, "_MANY", 3):
        found = ordering.sort_order(columns, falling=falling)
    assert found.tolist() == in_python(names, rows[1:], falling)
