"""What is refused before any database is asked. No refusal may show the password."""

import pytest

URL = "postgresql://ada:s3cret@127.0.0.1:1/shop"
QUERY = f"{URL} --sql 'TABLE t'"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"run {URL} --value x", "Say what to read from postgresql://127.0.0.1:1/shop: --sql"),
        (f"replay {URL} --value x", "Say what to read"),
        ("run events.csv --sql 'TABLE t' --value x", "no input is a postgresql:// URL"),
        (f"run {QUERY} --value x --follow", "cannot be followed"),
        (f"ab {QUERY} --variant v --metric x --state s", "Add --id"),
        (f"run {QUERY} - --value x --state s --id id --every 5s", "forgets old ids"),
        (f"serve {QUERY} --value x", "A server reads no database"),
        (f"send {URL} tcp://127.0.0.1:1", "send reads no database"),
        (f"replay {QUERY} --to tcp://127.0.0.1:1", "A load test plays files"),
        (f"ab events.csv --exposures {URL} --variant v --metric x", "--exposures takes files"),
        ("run mysql://ada:s3cret@127.0.0.1:1/shop --value x", "mysql://127.0.0.1:1/shop"),
        ("run jdbc:postgresql://127.0.0.1:1/a?password=s3cret --value x", "password=***"),
        (f"show {URL}", "ada:***@"),
    ],
)
def test_a_refusal_says_what_to_do(command, line, words):
    outcome = command(line, "x\n1\n")
    assert outcome.status == 2
    assert words in outcome.err
    assert "s3cret" not in outcome.err


@pytest.mark.parametrize(
    "rest",
    [
        *(f"ada:a{mark}s3cret@127.0.0.1:1/shop" for mark in ("@", "/", "?", "%", " ", "%00")),
        "ada:1/s3cret@127.0.0.1:1/shop",
        "127.0.0.1:1?password=a@s3cret",
        "127.0.0.1:1/shop?password=a&s3cret",
        "ada:s3cret@[::1/shop",
    ],
)
def test_a_url_that_libpq_would_misread_is_refused_unseen(command, rest):
    outcome = command(f"run 'postgresql://{rest}' --sql 'TABLE t' --value x")
    assert "write @ as %40" in outcome.err
    assert "s3cret" not in outcome.err
