"""What `--verbose` adds to standard error."""

from pathlib import Path

import pytest

from streambayes.engine.kernels.base import log_kernel
from tests.server.processes import Command, request

MODEL = "--model bernoulli --value x"


@pytest.mark.parametrize("name", ["run", "replay"])
@pytest.mark.parametrize("option", ["--verbose", "--config verbose.toml"])
def test_verbose_names_the_kernel_for_one_command_only(command, name, option):
    Path("verbose.toml").write_text("verbose = true")
    for extra, count in ((option, 1), ("", 0)):
        log_kernel.cache_clear()
        ran = command(f"{name} events.csv {MODEL} {extra}", "x\n1\n0\n1\n")
        assert ran.status == 0, ran.err
        assert (ran.err.count("bernoulli runs on "), "runs on" in ran.out) == (count, False)


def test_a_verbose_server_names_its_kernel(tmp_path):
    with Command(f"serve {MODEL} --http 0 --verbose", tmp_path) as server:
        request(f"{server.url()}/events", b'{"x": 1}')
        request(f"{server.url()}/snapshot")
        assert server.stop() == 0
    assert server.err.count("bernoulli runs on ") == 1
