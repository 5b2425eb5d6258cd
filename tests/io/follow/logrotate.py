"""The real logrotate, with a configuration and a state file of its own."""

import os
import shutil
import subprocess

import pytest


def logrotate(log, directives, scratch):
    """Rotate one log now. Its configuration and state are kept in the folder `scratch`."""
    program = shutil.which("logrotate", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no logrotate command")
    config = scratch / "logrotate.conf"
    config.write_text("\n".join([f'"{log}" {{', "rotate 1000", "missingok", *directives, "}\n"]))
    # It ignores a configuration that others may write.
    config.chmod(0o600)
    command = [program, "--force", "--state", scratch / "logrotate.state", config]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
