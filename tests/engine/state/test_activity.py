"""Each key's first and last event, against a plain loop."""

import numpy as np
import pytest

import streambayes as sb
from streambayes.engine import pipeline

pytestmark = pytest.mark.usefixtures("quick_compiling")


def spans(engine):
    view = engine.freeze()
    keys = view.slot_map.keys.values(view.slot_map.key_ids(view.slots))[0].to_pylist()
    return dict(
        zip(keys, view.activity.spans(view.slots, view.version.counts).tolist(), strict=True)
    )


def test_spans_outlast_expiry_a_failed_batch_and_a_checkpoint(monkeypatch):
    monkeypatch.setattr(pipeline, "_FEWEST_BYTES_TO_FREE", 0)
    options = {"value": "x", "by": "k", "time": "t", "expire": 30, "live": True}
    engine, rng, expected = sb.Engine("normal", **options), np.random.default_rng(0), {}
    for start in range(0, 400, 20):
        times, keys = np.arange(start, start + 20), start // 10 + rng.integers(0, 8, 20)
        engine.update({"k": keys, "t": times, "x": np.ones(20)})
        for key, t in zip(keys.tolist(), times.tolist(), strict=True):
            first, last = expected.get(key, (t, t))
            expected[key] = [first if t - last <= 30 else t, t]
        with pytest.raises(ZeroDivisionError), engine.transaction() as add:  # noqa: PT012
            add({"k": keys, "t": times + 1, "x": np.ones(20)}, skip_bad=True, now=None)
            raise ZeroDivisionError
    restored = sb.Engine("normal", **options)
    restored.restore(engine.freeze().stored())
    alive = {key: span for key, span in expected.items() if span[1] >= 399 - 30}
    assert engine.pipeline.state.epoch
    assert spans(engine) == spans(restored) == alive


def test_without_times_a_key_is_dated_by_the_last_batch_before_a_reading():
    def add(engine, keys, now):
        with engine.transaction() as add:
            add({"k": list(keys), "x": np.ones(len(keys))}, skip_bad=True, now=now)

    engine, restored = (sb.Engine("normal", value="x", by="k", live=True) for _ in range(2))
    add(engine, "ab", 10.0)
    earlier = engine.freeze().stored()
    add(engine, "b", 20.0)
    add(engine, "c", 21.0)
    assert spans(engine) == {"a": [10, 10], "b": [10, 21], "c": [21, 21]}
    restored.restore(earlier)
    add(restored, "b", 30.0)
    assert spans(restored) == {"a": [10, 10], "b": [10, 30]}
