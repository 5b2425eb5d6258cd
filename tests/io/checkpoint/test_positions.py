import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambayes.errors import LimitError, UsageError
from streambayes.io.checkpoint import positions as module
from streambayes.io.checkpoint.positions import SequenceId, SourcePositions


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8)), max_size=12))
def test_each_number_is_new_once_in_any_order_and_cut(batches):
    positions, seen = SourcePositions(), set()
    for first, rows in batches:
        sequence_id, sent = SequenceId("p", first, "row"), set(range(first, first + rows))
        new = [n for span in positions.unseen(sequence_id, rows, 0) for n in range(*span)]
        assert new == sorted(sent - seen)
        positions.record_sequence(sequence_id, rows, 0)
        positions, seen = (
            SourcePositions.from_json(json.loads(json.dumps(positions.to_json()))),
            seen | sent,
        )


def test_numbers_that_leave_ever_more_gaps_are_refused():
    positions = SourcePositions()
    for number in range(module.MAX_GAPS):
        positions.record_sequence(SequenceId("p", 2 * number), 1, 0)
    with pytest.raises(LimitError, match="gaps"):
        positions.unseen(SequenceId("p", 10**9), 1, 0)
    with pytest.raises(UsageError, match="numbered each batch so far"):
        positions.unseen(SequenceId("p", 1, "row"), 1, 0)


def test_only_a_long_silent_producer_makes_way(monkeypatch):
    monkeypatch.setattr(module, "MAX_PRODUCERS", 2)
    positions, week = SourcePositions(), 7 * 86400
    for name in "aba":
        positions.record_sequence(SequenceId(name, 0), 1, 0)
    with pytest.raises(LimitError, match="producers"):
        positions.unseen(SequenceId("c", 0), 1, week - 1)
    assert positions.unseen(SequenceId("c", 0), 1, week) == [(0, 1)]
    positions.record_sequence(SequenceId("c", 0), 1, week)
    assert list(positions.producers) == ["a", "c"]
