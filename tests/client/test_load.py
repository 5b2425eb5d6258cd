import time

import numpy as np
import pytest

import streambayes as sb
from tests.server.contexts import context_of
from tests.server.listeners import listening, used

LOG = {"k": ["a"] * 200, "x": np.ones(200), "t": np.arange(200)[::-1] // 10}


@pytest.mark.parametrize("scheme", ["tcp", "http"])
def test_a_log_goes_at_its_pace_or_flat_out_and_is_new_each_time(scheme):
    with context_of() as context, listening(context, f"{scheme}://:0") as listener:
        paced = sb.load_test(LOG, listener.url, time="t", speed=100)
        flat = sb.load_test(LOG, listener.url)
        assert used(context) == 400
    assert (paced["batches"], flat["batches"], flat["due_per_second"]) == (20, 1, None)
    assert paced["due_per_second"] == pytest.approx(200 / 0.19)
    assert paced["seconds"] >= 0.19


def test_a_stall_shows_in_the_batches_that_could_not_be_sent_meanwhile(monkeypatch):
    with context_of() as context, listening(context, "http://:0") as listener:
        push, stalls = context.coordinator.push, [0.5]

        def stalling(*arguments, **named):
            time.sleep(stalls.pop() if stalls else 0)
            return push(*arguments, **named)

        monkeypatch.setattr(context.coordinator, "push", stalling)
        result = sb.load_test(LOG, listener.url, time="t", speed=100)
    # All were due by 0.19 s, and none could be answered before 0.5 s.
    assert result["p50_ms"] >= 310
