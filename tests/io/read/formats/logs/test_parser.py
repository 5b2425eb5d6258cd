import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streambayes.errors import UsageError
from streambayes.io import limits
from streambayes.io.read.formats import text as texts
from streambayes.io.read.options import ReadOptions, ReadRequest
from streambayes.io.sources import read, read_message
from streambayes.server.transport.http.bodies import BodyParser
from tests.server.contexts import context_of

STAMP = "01/Jan/2027:08:41:09 +0000"
COLUMNS = ["address", "time", "method", "path", "status", "bytes", "referer", "agent"]


def access(path="/", size=6):
    return f'10.0.0.1 - - [{STAMP}] "GET {path} HTTP/1.1" 200 {size} "-" "curl/8"\n'


def parse(text, columns=list, **options):
    data = text.encode() if isinstance(text, str) else text
    chunks = list(read_message("log", data, ReadRequest(columns, ReadOptions(**options))))
    rows = [row for chunk in chunks for row in chunk.batch.to_pylist()]
    return rows, [(row.row, row.problem) for chunk in chunks for row in chunk.broken]


# The first eleven are as nginx 1.22 and Apache 2.4 wrote them.
@pytest.mark.parametrize(
    ("tail", "cells"),
    [
        (
            '"GET /i.html HTTP/1.1" 200 6 "-" "curl/8"',
            ["GET", "/i.html", "200", "6", None, "curl/8"],
        ),
        (
            r'"HEAD /?a=1 HTTP/1.1" 200 0 "http://x/caf\xC3\xA9" "say \x22hi\x22 C:\x5C"',
            ["HEAD", "/?a=1", "200", "0", "http://x/café", 'say "hi" C:\\'],
        ),
        (
            r'"HEAD /?a=1 HTTP/1.1" 200 - "http://x/caf\xc3\xa9" "say \"hi\" C:\\"',
            ["HEAD", "/?a=1", "200", None, "http://x/café", 'say "hi" C:\\'],
        ),
        (
            r'"GET /a\"b\\ HTTP/1.1" 404 236 "-" "a\tb\xff"',
            ["GET", '/a"b\\', "404", "236", None, "a\tb\\xff"],
        ),
        (r'"\x16\x03\x01\x02\x00\x01" 400 157 "-" "-"', [None, None, "400", "157", None, None]),
        ('"GET /i.html" 200 6 "-" ""', ["GET", "/i.html", "200", "6", None, None]),
        ('"GET /a b HTTP/1.1" 400 157 "-" "-"', [None, None, "400", "157", None, None]),
        ('"OPTIONS * HTTP/1.1" 200 - "-" "-"', ["OPTIONS", "*", "200", None, None, None]),
        ('"hello there" 400 266', [None, None, "400", "266", None, None]),
        ('"GET / HTTP/1.1" 404 236', ["GET", "/", "404", "236", None, None]),
        ('"GET / HTTP/1.1" 200 6 "r" "a" "-" rt=0.000', ["GET", "/", "200", "6", "r", "a"]),
        ('"GET / HTTP/2.0" 200 6 0.25 ua="x" "y"', ["GET", "/", "200", "6", None, None]),
        ('"GET / HTTP/2.0" 200 6 "10.1.1.1"', ["GET", "/", "200", "6", None, None]),
        ('"CONNECT a.test:443 HTTP/1.1" 405 0', ["CONNECT", "a.test:443", "405", "0", None, None]),
        ('"" 400 0 "-" "-"', [None, None, "400", "0", None, None]),
    ],
)
def test_an_access_log_gives_its_columns(tail, cells):
    rows, broken = parse(f"::1 - - [{STAMP}] {tail}")
    assert (rows, broken) == ([dict(zip(COLUMNS, ["::1", STAMP, *cells], strict=True))], [])
    assert list(rows[0]) == COLUMNS


@pytest.mark.parametrize(
    ("client", "address"),
    [
        ("2001:db8::7 - ann lee", "2001:db8::7"),
        (r"10.0.0.1 - - jo [x] \x22y", "10.0.0.1"),
        ('10.0.0.1 - ""', "10.0.0.1"),
        ("localhost:80 10.0.0.1 - -", "10.0.0.1"),
        ("10.0.0.1:5000 - -", "10.0.0.1:5000"),
        ("10.0.0.1, 10.0.0.2 - -", "10.0.0.1, 10.0.0.2"),
        ("unix: - -", "unix:"),
        ("- - -", None),
    ],
)
def test_any_client_leaves_the_address_and_the_time_right(client, address):
    (row,), _ = parse(f'{client} [{STAMP}] "GET / HTTP/1.1" 200 6', format="apache")
    assert (row["address"], row["time"]) == (address, STAMP)


def test_each_line_that_is_no_request_is_a_broken_row(load, monkeypatch):
    monkeypatch.setattr(limits, "ROW_CHARACTERS", 300)
    monkeypatch.setattr(texts, "MAX_BROKEN_ROWS", 2)
    lines = [access("/a", 1), "\n", access()[:-5] + "\n", access("/b", 2), "Jan 1 web: " + access()]
    lines += [access("/" + "x" * 300), access()[:-1] + access(), access("/\udce9"), access("/c", 3)]
    data = "".join(lines).replace("\n", "\r\n").encode(errors="surrogateescape")
    loaded = load(data, "bytes", "path", name="access.log")
    assert (loaded.keys, loaded.values, loaded.rows) == (["/a", "/b", "/c"], [1, 2, 3], [1, 4, 9])
    reasons = [(row.row, row.problem[:9]) for row in loaded.broken]
    other = "is not in"
    assert reasons == [(3, other), (5, other), (6, "is longer"), (7, other), (8, "has bytes")]
    assert loaded.broken[0].text == access()[:-5]


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(access("/a").encode()),
        access("/a").encode("utf-16"),
        access("/a").replace("curl", "c" * 900).encode(),
        b"\n" + access("/a").encode("utf-8-sig")[3:-1],
    ],
    ids=["gzip", "utf-16", "long", "unfinished"],
)
def test_an_access_log_is_recognised_and_only_what_is_needed_is_extracted(load, data):
    loaded = load(data, "bytes", "path", name="access.log.2.gz")
    assert loaded.pairs == [("/a", 6)]
    assert loaded.chunks[0].batch.schema.names == ["path", "bytes"]


def test_a_misspelt_column_names_the_right_one(load):
    with pytest.raises(UsageError, match="Did you mean 'bytes'"):
        load(access(), "byte", "path", name="access.log")
    with pytest.raises(UsageError, match="Did you mean 'took'"):
        load("k=a took=1\n", "tok", name="app.log")


def test_logfmt_gives_each_pair():
    lines = [
        r'at=info msg="say \"a=1 b=2\" \u00e9\\" dir=C:\new\ url=/?a=b',
        '2027-01-01 app[web.1]:  at=warn\tmsg="" dir= url=- at=again cached',
        "Traceback (most recent call last):",
        'at=error msg="cut short',
        '{"at": "a=b"}',
        "at=é",
    ]
    rows, broken = parse("\n".join(lines), format="logfmt")
    assert rows == [
        {"at": "info", "msg": 'say "a=1 b=2" é\\', "dir": "C:\\new\\", "url": "/?a=b"},
        {"at": "warn", "msg": "", "dir": "", "url": None},
        {"at": "é", "msg": None, "dir": None, "url": None},
    ]
    assert [row for row, _ in broken] == [3, 4, 5]


@settings(max_examples=100)
@given(
    st.lists(
        st.dictionaries(st.sampled_from("abc"), st.text('a =\\"é\n\t', max_size=6), min_size=1),
        min_size=1,
    )
)
def test_logfmt_gives_back_what_was_written(records):
    def quote(text):
        return json.dumps(text) if set(text) & set(' "\n\t') else text

    lines = (" ".join(f"{name}={quote(text)}" for name, text in each.items()) for each in records)
    rows, broken = parse("\n".join(lines), format="logfmt")
    assert [{k: v for k, v in row.items() if v is not None} for row in rows] == records
    assert not broken


def test_a_field_of_logfmt_may_first_appear_late(load, monkeypatch):
    monkeypatch.setattr(texts, "BLOCK_BYTES", 100)
    log = "k=a ms=1\n" * 100 + "k=b ms=2 Error=timeout\n" + "k=a ms=1\n" * 20
    loaded = load(log, "error is not null", name="app.log")
    assert loaded.pairs == [("a", 0)] * 100 + [("b", 1)] + [("a", 0)] * 20


def test_ids_as_names_do_not_make_a_wide_table(load, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 1500)
    log = "".join(f"k=a id{n}=1 x={n}\n" for n in range(2000))
    assert load(log, name="app.log").values == list(range(2000))
    chunks = list(read([str(tmp_path / "app.log")], list, every_field=True))
    assert max(chunk.batch.num_columns for chunk in chunks) <= 1000
    assert [x for chunk in chunks for x in chunk.batch["x"].to_pylist()] == [*map(str, range(2000))]


def test_a_pattern_gives_its_named_groups():
    pattern = r"(GET|PUT) (?P<city>\w+) [(](?<ms>[\w.-]+)\)(?: user=(?P<user>\S+))?"
    log = "title\n1 GET Zürich (1.5) user=ann\nnothing\n2 PUT Oslo (-)\n"
    rows, broken = parse(log, pattern=pattern, skip=1)
    assert rows == [
        {"city": "Zürich", "ms": "1.5", "user": "ann"},
        {"city": "Oslo", "ms": None, "user": None},
    ]
    assert broken == [(3, "does not match `pattern`")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": r"(\d+)"}, "names no column"),
        ({"pattern": "(?P<a>x"}, "missing"),
        ({"pattern": "(?P<a>x)(?=y)"}, "look-ahead"),
        ({"pattern": "(?P<a>x)|(?P<a>y)"}, "two groups"),
        ({"pattern": "(?P<a>x)", "format": "csv"}, "leave out `format`"),
        ({"format": "pattern"}, "no format"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused_at_once(options, message):
    with pytest.raises(UsageError, match=message):
        ReadOptions(**options)


def test_a_server_with_a_pattern_takes_lines_and_still_takes_json():
    with context_of(read_options=ReadOptions(pattern=r"(?P<k>\w+) took (?P<x>\d+)")) as context:
        for body in b"a took 3", b'{"k": "a", "x": 3}':
            (chunk,) = BodyParser("text/plain", "").parse(body, context)
            assert chunk.batch.to_pylist() == [{"k": "a", "x": "3"}]
