import csv
from pathlib import Path

import pytest

EVENTS = "k,x\na,1\nb,0\nb,2\n"
TWO_MODELS = """
files = "events.csv"
by = ["k"]
value = "x"
rejects = "bad.csv"

[[models]]
model = "bernoulli"
prior = { a = 3, b = 4 }
out = "chances.csv"

[[models]]
model = "normal"
noise-sd = 2
"""


def test_several_models_share_one_pass_and_each_accounts_for_its_rows(command):
    Path("job.toml").write_text(TWO_MODELS)
    done = command("run --config job.toml", EVENTS)
    assert done.column("mean") == ["1.0", "1.0"]
    chances = csv.DictReader(Path("chances.csv").read_text().splitlines())
    assert [row["mean"] for row in chances] == ["0.5", "0.375"]
    assert "x by k, bernoulli model: 3 read = 2 used" in done.err
    assert "x by k, normal model: 3 read = 3 used" in done.err
    assert "bernoulli model: x is 2" in Path("bad.csv").read_text()


def test_the_command_line_comes_before_the_file(command):
    Path("job.toml").write_text('model = "normal"\nvalue = "x"\nnoise_sd = 2\nevery = 10\n')
    assert command("run events.csv --config job.toml --noise-sd 3", "x\n1\n").column("sd") == [
        "3.0"
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model = normal", r"job.toml: Invalid value (at line 1"),
        ('modle = "normal"', "Did you mean 'model'"),
        ('level = "high"', "level is 'high', but it takes a number"),
        ("top = true", "takes a whole number"),
        ('[[models]]\nrejects = "a.csv"', "goes above the first [[models]]"),
        ('[models]\nmodel = "normal"', "headed [[models]]"),
        ('model = "normal"\nvalue = "x"\n[[models]]\n[[models]]', "Only one result"),
    ],
)
def test_a_wrong_file_says_what_is_wrong(command, text, message):
    Path("job.toml").write_text(text)
    done = command("run events.csv --config job.toml", EVENTS)
    assert done.status == 2
    assert message in done.err
