import pytest

from tests.server.crashes import assert_equal, survive


@pytest.mark.slow
def test_kills_at_random_moments_lose_and_repeat_nothing(tmp_path):
    ours, undisturbed, _ = survive(tmp_path, rounds=8)
    assert {key.rstrip("0123456") for key in ours["k"].to_pylist()} == {
        "send",
        "http",
        "file",
        "kafka",
        "logrotate",
    }
    assert_equal(ours, undisturbed)
