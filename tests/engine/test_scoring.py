import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from tests.engine.test_pipeline import stream


@pytest.mark.usefixtures("eager_freeing")
@pytest.mark.parametrize("options", [{}, {"expire": 500}])
def test_scoring_finds_the_same_changes_as_learning_alone_despite_failed_updates(options):
    random, time = np.random.default_rng(0), np.arange(1800.0)
    keys, values = time // 300 * 2 + time % 2, random.normal(size=1800) + 20 * (time % 300 > 150)
    rows = pa.record_batch({"k": keys, "t": time, "x": values})
    given = {"value": "x", "by": "k", "time": "t", **options}
    plain, scoring = (kind("changepoint", **given) for kind in (sb.Engine, sb.ScoringEngine))
    plain.update(rows)
    for start in range(0, 1800, 200):
        ahead = [rows[start : start + 200], rows[start + 200 : start + 400], rows[:0]]
        with pytest.raises(OSError, match="gone"):
            scoring.update(stream(ahead, OSError("gone")))
        scoring.update(ahead[0])
    assert scoring.scores()["row"].to_pylist() == list(range(1, 1801))
    found, expected = scoring.changes(clear=True), plain.changes()
    assert len(expected) == 12
    assert found.drop_columns("probability") == expected.drop_columns("probability")
    np.testing.assert_allclose(found["probability"], expected["probability"])
    assert len(scoring.changes()) == 0
    assert scoring.snapshot()["n"] == plain.snapshot()["n"]
