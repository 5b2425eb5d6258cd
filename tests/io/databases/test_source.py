import select
import shlex
import signal
import socket
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from streambayes import Engine
from tests.io.databases.server import PASSWORD, USER
from tests.manual.commands import from_manual, means_in, means_of, printed
from tests.server.processes import Command, until

SOURCE = "streambayes.io.databases.source"
ORDERS = """
CREATE TYPE tier AS ENUM ('free', 'paid');
CREATE TABLE orders (
    id uuid, tier tier, amount numeric, price money, paid boolean, day date, local timestamp,
    zoned timestamptz, took interval, doc jsonb, address inet, code char(4), tags text[],
    ratio float8
);
INSERT INTO orders VALUES
('00000000-0000-0000-0000-00000000000a', 'free', 1.250, 1234.50, true, '2026-01-30',
 '2026-01-30 23:30', '2026-01-31 00:30+02', '1 day 2 s', '{"ms": 5, "k": "a"}', '10.0.0.1', 'ab',
 '{x,y}', 0.5),
('00000000-0000-0000-0000-00000000000b', 'paid', 1.25, 99.25, false, '2026-01-31',
 '2026-01-31 00:30', '2026-01-31 00:30+00', '1.5 s', '{"ms": 7, "k": "a"}', '10.0.0.1', 'ab',
 '{y}', 1.5),
('00000000-0000-0000-0000-00000000000c', 'paid', 10, 0.25, true, '2026-01-31',
 '2026-01-31 01:30', '2026-01-31 01:30+00', '1.5 s', '{"ms": 9, "k": null}', '::1', 'abcd',
 '{}', 2.5);
INSERT INTO orders DEFAULT VALUES;
CREATE TABLE visits AS
SELECT n AS id, 'r' || n % 3 AS route, n * 7919 % 101 AS ms,
    (ARRAY['old', 'new'])[n % 2 + 1] AS arm,
    timestamptz '2026-01-01 00:00+00' + n * 37 % 300 * interval '1 hour' AS ts
FROM generate_series(1, 300) n;
"""
MANY = "SELECT n AS id, n % 7 AS ms, repeat('x', 50) AS route FROM generate_series(1, 100000) n"


@pytest.fixture(scope="module", autouse=True)
def _tables(server):
    server.execute(ORDERS)


@pytest.fixture
def run(command, server):
    def run(options, sql="SELECT * FROM orders", url=server.url, verb="run"):
        outcome = command(f"{verb} {shlex.quote(url)} --sql {shlex.quote(sql)} {options}")
        written = [file.read_bytes() for file in Path().rglob("[!.]*") if file.is_file()]
        assert not any(b"s3cret" in each for each in written)
        assert "s3cret" not in outcome.out + outcome.err
        return outcome

    return run


@pytest.mark.parametrize(
    ("value", "values"),
    [
        ("amount", [1.25, 1.25, 10]),
        ("price", [1234.5, 99.25, 0.25]),
        ("paid", [1, 0, 1]),
        ("took", [86402, 1.5, 1.5]),
        ("amount * price", [1543.125, 124.0625, 2.5]),
        ("amount > price", [0, 0, 1]),
        ("doc->>'ms'", [5, 7, 9]),
        ("list_contains(tags, 'y')", [1, 1, 0]),
        ("epoch(zoned - timestamptz '2026-01-31 00:00+00')", [-5400, 1800, 5400]),
    ],
)
def test_each_type_is_a_value(run, value, values):
    outcome = run(f'--model normal --value "{value}"')
    assert float(outcome.column("mean")[0]) == pytest.approx(sum(values) / 3)
    assert "4 read = 3 used + 1 missing" in outcome.err


def test_decimals_keep_their_point_whatever_other_text_has(run):
    sql = "SELECT 1.234 AS amount, '2,5' AS typed FROM orders"
    outcome = run('--model normal --value "amount + typed" --decimal ,', sql)
    assert float(outcome.column("mean")[0]) == pytest.approx(3.734)


@pytest.mark.parametrize(
    ("key", "counts"),
    [
        ("id", {f"00000000-0000-0000-0000-00000000000{last}": 1 for last in "abc"}),
        ("tier", {"free": 1, "paid": 2}),
        ("amount", {"1.25": 2, "10": 1}),
        ("price", {"0.25": 1, "99.25": 1, "1234.5": 1}),
        ("paid", {"false": 1, "true": 2}),
        ("day", {"2026-01-30": 1, "2026-01-31": 2}),
        ("took", {"00:00:01.5": 2, "1 day 00:00:02": 1}),
        ("address", {"10.0.0.1": 2, "::1": 1}),
        ("code", {"ab": 2, "abcd": 1}),
        ("k", {"a": 2, "": 1}),
    ],
)
def test_each_type_is_a_key(run, key, counts):
    outcome = run(f"--model normal --value ratio --by {key}", "SELECT *, doc->'k' k FROM orders")
    rows = zip(outcome.column(key), map(int, outcome.column("n")), strict=True)
    assert dict(row for row in rows if row[1]) == counts


@pytest.mark.parametrize("time", ["day", "local", "zoned", "epoch"])
def test_each_type_is_a_time(run, time):
    sql = "SELECT *, extract(epoch FROM zoned) AS epoch FROM orders"
    unit = "--time-format s" * (time == "epoch")
    outcome = run(f"--model poisson --value paid --time {time} {unit} --window 1d", sql)
    assert [start[:10] for start in outcome.column("window_start")] == ["2026-01-30", "2026-01-31"]
    assert outcome.column("n") == ["1", "2"]


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_infinity_compares_as_it_should_but_is_no_event_time(run, kind):
    rows = "('infinity', 1), ('-infinity', 2), ('2026-01-01', 4), (NULL, 8)"
    sql = f"SELECT t::{kind}, x FROM (VALUES {rows}) v (t, x)"
    if kind != "date":
        outcome = run("--model normal --value x --where \"t > '2000-01-01'\"", sql)
        assert float(outcome.column("mean")[0]) == 2.5
    outcome = run("--model poisson --value x --time t --window 1d --rejects bad.csv", sql)
    assert "1 used + 1 missing + 0 filtered + 2 rejected" in outcome.err


@pytest.mark.parametrize(
    "line",
    [
        "run --model normal --value ms --by route --time ts --half-life 2d --every 100",
        "ab --unit id --variant arm --control old --metric ms --time ts --every 5d --report r.html",
        "replay --model normal --value ms --time ts --log-score-only --report r.html --winner w",
    ],
    ids=lambda line: line.split()[0],
)
def test_a_query_gives_what_its_export_gives(run, command, server, line):
    exported = server.execute("COPY visits TO STDOUT WITH CSV HEADER")
    verb, options = line.split(" ", 1)
    expected = command(f"{verb} events.csv {options}", "\n".join(exported))
    outcome = run(options, "TABLE visits; -- all of them\n", verb=verb)
    column = {"run": "mean", "ab": "lift", "replay": "log_score"}[verb]
    assert outcome.column(column) == expected.column(column)
    if verb != "run":
        assert server.name in (page := Path("r.html").read_text())
        assert "TABLE visits" in page


def test_a_rejected_row_shows_its_id(run):
    run("--model bernoulli --value ratio --rejects bad.csv")
    assert "00000000-0000-0000-0000-00000000000b" in Path("bad.csv").read_text()


def test_rows_are_numbered_through_all_batches(run, server):
    outcome = run(
        "--model poisson --value ms --rejects bad.csv", MANY.replace("n % 7", "99998 - n")
    )
    assert "99,998 used" in outcome.err
    rejected = Path("bad.csv").read_text().splitlines()[1:]
    assert [line.split(",")[:2] for line in rejected] == [
        [server.name, "99999"],
        [server.name, "100000"],
    ]


@pytest.mark.parametrize(
    ("sql", "status", "words"),
    [
        ("SELECT ms FROM visits WHERE false", 0, "0 read"),
        ("SELECT 1 AS ms, ';--' AS \"{}\" -- one row", 0, "1 used"),
        ("SELECT * FROM visits a JOIN orders b ON true", 0, "1,200 used"),
        ("SELECT route FROM visits", 2, "postgres: There is no column 'ms'. The choices: 'route'."),
        ("SELECT mss FROM visits", 2, 'postgres: column "mss" does not exist. HINT: Perhaps'),
        ("SELECT 1 / (id - 9) AS ms FROM visits", 1, "postgres: division by zero.\n"),
        ("DELETE FROM visits", 2, "It takes one SELECT"),
        ("COMMIT; DELETE FROM visits", 2, "multiple commands"),
        ("WITH d AS (DELETE FROM visits RETURNING ms) TABLE d", 2, "data-modifying"),
        ("SELECT ms FROM visits FOR UPDATE", 2, "read-only transaction"),
    ],
)
def test_queries_as_people_write_them(run, server, sql, status, words):
    outcome = run("--model poisson --value ms", sql)
    assert (outcome.status, words in outcome.err) == (status, True), outcome.err
    assert server.execute("SELECT count(*) FROM visits") == ["300"]


def test_text_arrives_as_utf8_from_any_database(run, server):
    server.execute("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    url = server.url.removesuffix("postgres") + "latin"
    outcome = run("--model poisson --value x --by k", "SELECT 1 x, chr(233) k", url)
    assert outcome.column("k") == ["é"]


def test_a_password_comes_from_wherever_libpq_takes_it(run, server, monkeypatch):
    job, bare = "--model poisson --value paid", server.name.replace("//", f"//{USER}@")
    assert "no password supplied" in run(job, url=bare).err
    assert run(job, url=f"{bare}?password={PASSWORD}".replace("postgresql", "POSTGRES")).status == 0
    Path(".pgpass").write_text(f"127.0.0.1:*:*:{USER}:{PASSWORD}\n")
    Path(".pgpass").chmod(0o600)
    assert run(job, url=bare).status == 0
    Path(".pgpass").unlink()
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    assert run(job, url=bare).status == 0
    refused = run(job, url=server.url.replace("hunter", "wrong"))
    assert f"{server.name}: " in refused.err
    assert "password authentication failed" in refused.err


def test_a_state_counts_each_row_once(run, command):
    job = "--model poisson --value ms --state state"
    assert "Add --id" in run(job, "TABLE visits").err
    assert not Path("state").exists()
    assert "200 used" in run(f"{job} --id id", "SELECT * FROM visits WHERE id <= 200").err
    outcome = run(f"{job} --id id", "TABLE visits")
    assert "100 used + 0 missing + 0 filtered + 0 rejected + 200 duplicate" in outcome.err
    outcome = run(f"{job} --id id", "SELECT * FROM (VALUES (999, 1), (NULL, 1)) v (id, ms)")
    assert "row 2: id is missing" in outcome.err
    assert command("show state").column("n") == ["300"]


@pytest.mark.parametrize("count", [7, 8])
def test_a_state_that_has_forgotten_ids_refuses_a_query(run, command, monkeypatch, count):
    monkeypatch.setattr("streambayes.engine.limits.LIVE_IDS", 4)
    job = "--model poisson --value ms --state state --id id"
    sql = f"SELECT * FROM visits WHERE id <= {count}"
    run(job, sql)
    # A live engine keeps ids as a server does, and a run over a file must not lose what it noted.
    Engine.load("state", live=True).save("state")
    assert command(f"run events.csv {job}", "id,ms\n").status == 0
    expected = "7 duplicate" if count == 7 else "state has forgotten 4 ids of id"
    assert expected in run(job, sql).err
    assert command("show state").column("n") == [str(count)]


def test_an_infinite_time_is_written_as_postgresql_writes_it(run):
    rows = "('infinity', '1'), ('-infinity', '2'), ('infinity', 'bad')"
    sql = f"SELECT t::date d, t::timestamp l, t::timestamptz z, x FROM (VALUES {rows}) v (t, x)"
    outcome = run("--model poisson --value x --by d,l,z --rejects bad.csv", sql)
    # In CSV, an apostrophe keeps a spreadsheet from taking text for a formula.
    assert [outcome.column(name) for name in "dlz"] == [["'-infinity", "infinity"]] * 3
    assert Path("bad.csv").read_text().count('"infinity"') == 3


@contextmanager
def cutting_proxy(port, after):
    """Yield a port that leads to the server, until it has sent so many bytes."""

    def relay():
        left = after
        # The driver first reads the database's types on a connection of its own.
        while left > 0:
            address = "127.0.0.1", port
            with listener.accept()[0] as client, socket.create_connection(address) as server:
                while left > 0:
                    ready = select.select([client, server], [], [])[0][0]
                    if not (data := ready.recv(65536)):
                        break
                    (client if ready is server else server).sendall(data)
                    left -= len(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        yield listener.getsockname()[1]
        thread.join()


def test_a_cut_connection_leaves_output_and_state_whole(run, server, command, monkeypatch):
    monkeypatch.setattr(f"{SOURCE}._BATCH_BYTES", 50_000)
    job = "--model poisson --value ms --id id --state state --out out.csv --every 10000"
    assert run(job, f"{MANY} LIMIT 10").status == 0
    before = Path("out.csv").read_text()
    with cutting_proxy(server.port, 1_000_000) as port:
        outcome = run(job, MANY, server.url.replace(str(server.port), str(port)))
    assert outcome.status == 1
    assert f"Error: postgresql://127.0.0.1:{port}/postgres: " in outcome.err
    assert "server closed the connection unexpectedly" in outcome.err
    assert "Failed to connect" not in outcome.err
    assert (Path("out.csv").read_text(), command("show state").column("n")) == (before, ["10"])
    assert "99,990 used" in run(job, MANY).err


def test_ctrl_c_cancels_a_slow_query(server, tmp_path):
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    line = f"run {server.url} --sql 'SELECT 1 AS x FROM pg_sleep(200)' --model normal --value x"
    with Command(line, tmp_path) as process:
        until(lambda: server.execute(sleeping) == ["1"])
        assert process.stop(signal.SIGINT) == 130
        until(lambda: server.execute(sleeping) == ["0"])


def test_the_missing_extra_is_named(run, monkeypatch):
    monkeypatch.delitem(sys.modules, SOURCE, raising=False)
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql", None)
    assert "pip install 'streambayes[postgres]'" in run("--value amount").err


def test_the_manual_s_commands(command, server, monkeypatch):
    recent = [("DE", 10), ("FR", 7), ("DE", 14.5), ("FR", 9)]
    server.execute(f"""
        CREATE ROLE analyst LOGIN PASSWORD '{PASSWORD}';
        CREATE DATABASE shop;
        \\connect shop
        CREATE TABLE orders (
            country text, amount numeric, placed timestamptz DEFAULT now(), order_id serial
        );
        GRANT SELECT ON orders TO analyst;
        INSERT INTO orders VALUES ('DE', 900, '2025-06-01'), ('FR', 50, '2026-01-02');
        INSERT INTO orders VALUES {", ".join(map(str, recent))};
    """)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    stand_ins = {"db.example.com": f"127.0.0.1:{server.port}"}
    once = from_manual("reference/databases", "shop --value", stand_ins)
    assert means_in(printed(command(once)), "country") == means_of([*recent, ("FR", 50)])
    again = from_manual("reference/databases", "shop --state", stand_ins)
    assert means_in(printed(command(again)), "country") == means_of(recent)
    server.execute("\\connect shop\nINSERT INTO orders VALUES ('DE', 40)")
    assert means_in(printed(command(again)), "country") == means_of([*recent, ("DE", 40)])
