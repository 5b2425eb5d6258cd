import pyarrow as pa
import pytest

from streambayes.engine.keys.similar import similar_keys
from streambayes.io.columns.selector import ColumnSelector


@pytest.mark.parametrize(
    ("alike", "others", "ways"),
    [
        (["Paris", "PARIS"], ["Rome", "NA"], ["letter case"]),
        (["Paris", " Paris", "Paris\u00a0"], ["Rome"], ["outer spaces"]),
        (["Paris", "Paris\t"], ["Rome"], ["outer spaces"]),
        (["Caf\u00e9", "Cafe\u0301"], ["Cafe"], ["Unicode form"]),
        (["EWR", "EWR."], ["E.W.R"], ["a final period"]),
        (["O'Hare", "Ｏ＇Ｈａｒｅ"], ["東京（１）"], ["full-width letters"]),
        (["ÉCOLE ", "école"], [], ["outer spaces", "letter case"]),
        (
            ["7", "007", "7.0", "+7", "7e0"],
            ["7.5", "9007199254740993"],
            ["the spelling of a number"],
        ),
        (["1.5", "1.50"], ["NO", "N", "x1"], ["the spelling of a number"]),
    ],
)
def test_the_expression_that_is_advised_joins_the_keys_and_no_others(alike, others, ways):
    keys = pa.array([*others, *alike])
    found = similar_keys("my key", keys)
    assert (found.count, found.ways) == (1, ways)
    assert set(found.examples[0]) <= set(alike)
    selected = ColumnSelector(keys=[found.expression], numbers=[]).apply(
        pa.record_batch({"my key": keys})
    )
    assert not selected.invalid
    assert len(set(selected.keys[0].drop_null().to_pylist())) == len(others) + 1


@pytest.mark.parametrize(
    "keys",
    [
        [],
        [None, ""],
        [7, 8],
        ["UA", "AA"],
        ["Paris", "Rome"],
        ["007", "008"],
        ["9" * 20, "9" * 19 + "8"],
    ],
)
def test_keys_that_really_differ_are_not_named(keys):
    assert similar_keys("k", pa.array(keys)) is None
