import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_streams_and_tables_on_devices_other_than_the_default():
    three = {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [sys.executable, "-W", "error", "-m", "tests.engine.kernels.gpu.elsewhere"],
        cwd=Path(__file__).parents[3],
        env=os.environ | three,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
