"""An error names an option that came from a config file as it is written there."""

from pathlib import Path

import pytest

from streambayes.spelling import opt


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ("", "--half-life 1h", "--half-life needs --time,"),
        ('half-life = "1h"', "", "`half-life` needs `time`,"),
        ('[[models]]\nHalf_Life = "1h"', "", "`Half_Life` needs `time`,"),
        ('half-life = "2h"', "--half-life 1h", "--half-life needs `time`,"),
        ("noise_sd = 1", "", "takes no `noise_sd`. It is for --model "),
        ('max-memory = "lots"', "", "`max-memory` is 'lots'"),
    ],
)
def test_an_option_from_a_config_is_named_by_its_key(command, config, flags, message):
    Path("c.toml").write_text(config)
    ran = command(f"run events.csv --model poisson --value x --config c.toml {flags}", "x\n1\n")
    assert (ran.status, message in ran.err) == (2, True), ran.err
    assert opt.half_life == "`half_life`"
