"""Random expressions give the same on a table saved as CSV, JSON lines and Parquet.

Set RANDOM_EXPRESSIONS to try more of them than CI does.
"""

import csv
import json
import os
import random
import re
from datetime import UTC, date, datetime, time, timedelta

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streambayes.io.columns.selector import ColumnSelector
from streambayes.io.columns.times.parser import TimeOptions
from streambayes.io.sources import read

EXPRESSIONS = int(os.environ.get("RANDOM_EXPRESSIONS", "12"))
ROWS = 36

# Each <name> stands for a random production of that name. Those in LEAVES end the recursion.
LEAVES = {
    "int": "i | j | j | 3 | 10 | -7",
    "id": "id | id | other_id | 9007199254740993",
    "float": "x | y | x | 2.5 | 1e2",
    "text": "s | w | s | 'ab' | 'B'",
    "bool": "p | q | true",
    "date": "d | e | d | DATE '2024-10-27'",
    "time": "t | u | z | ns | TIMESTAMP '2024-10-26 12:00'",
    "clock": "c",
}
CHOICES = (
    "coalesce(<T>, <T>) | least(<T>, <T>) | greatest(<T>, <T>) | if(<bool>, <T>, <T>) | "
    "CASE WHEN <bool> THEN <T> WHEN <bool> THEN <T> ELSE <T> END | CASE WHEN <bool> THEN <T> END"
)
GRAMMAR = {
    "int": "(<int> + <int>) | (<int> - <int>) | (<int> * <int>) | (<int> // <int>) | "
    "(<int> % <int>) | abs(<int>) | (- <int>) | (<int> & <int>) | (<id> % 1000) | "
    "(id - other_id) | (hash(i) % 100) | (hash(<id>) % 100) | length(<text>) | hour(<time>) | "
    "day(<date>) | isodow(<date>) | (<date> - <date>) | date_diff('day', <date>, <date>) | "
    "CAST(<bool> AS INTEGER) | CAST(<float> AS BIGINT) | nullif(<int>, <int>) | minute(<clock>) | "
    "list_sum([<int>, <int>]) | (epoch_ms(<time>) % 100000) | gcd(<int>, <int>) | sign(<int>)",
    "id": "(<id> + <int>) | (<id> - <int>) | (<id> // 7)",
    "float": "(<float> + <number>) | (<number> - <float>) | (<float> * <number>) | "
    "(<number> / <number>) | sqrt(abs(<number>)) | round(<float>, 1) | floor(<float>) | "
    "ln(<number>) | epoch(<time> - <time>) | CAST(<int> AS DOUBLE) | pow(<number>, 2)",
    "text": "lower(<text>) | upper(<text>) | (<text> || <text>) | concat(<text>, <int>) | "
    "substr(<text>, 1, 2) | replace(<text>, 'a', 'o') | CAST(<id> AS VARCHAR) | "
    "strftime(<time>, '%H:%M') | dayname(<date>) | concat_ws('-', <text>, <text>)",
    "bool": "(<number> <compare> <number>) | (<id> <compare> <id>) | (<text> <compare> <text>) | "
    "(<date> <compare> <date>) | (<time> <compare> <time>) | (d <compare> '2024-10-26') | "
    "(t <compare> '2024-10-26 12:00:00') | (c <compare> '12:00:00') | (<bool> = <bool>) | "
    "(<bool> AND <bool>) | (<bool> OR <bool>) | (NOT <bool>) | (<any> IS NULL) | "
    "(<number> BETWEEN <number> AND <number>) | (<int> IN (1, 2, <int>)) | (<text> LIKE 'a%') | "
    "(<int> IS DISTINCT FROM <int>) | (<bool> IS TRUE) | (<time> < now()) | "
    "(<time> - <time> > INTERVAL 1 DAY) | list_contains([<int>, 3], <int>)",
    "date": "(<date> + CAST(j AS INTEGER)) | (<date> - 1) | CAST(<time> AS DATE) | "
    "last_day(<date>) | make_date(2024, 10, abs(j) + 1)",
    "time": "(<time> + INTERVAL 90 MINUTE) | (<date> + INTERVAL 5 HOUR) | epoch_ms(ms) | "
    "date_trunc('hour', <time>) | to_timestamp(ms // 1000) | (<date> + <clock>) | "
    "(<time> - to_seconds(<int>)) | (t AT TIME ZONE 'Asia/Tokyo') | (z AT TIME ZONE 'Asia/Tokyo')",
    "clock": "c",
}
UNIONS = {
    "number": ["<int>", "<float>"],
    "any": [f"<{name}>" for name in LEAVES],
    "compare": ["=", "!=", "<", "<=", ">", ">="],
}


def expression(chance, name, depth):
    if name in UNIONS:
        production, depth = chance.choice(UNIONS[name]), depth + 1
    elif depth <= 0 or chance.random() < 0.15:
        production = chance.choice(LEAVES[name].split(" | "))
    else:
        productions = CHOICES if chance.random() < 0.25 else GRAMMAR[name]
        production = chance.choice(productions.replace("<T>", f"<{name}>").split(" | "))
    return re.sub(r"<(\w+)>", lambda part: expression(chance, part[1], depth - 1), production)


def make_table():
    chance = random.Random(0)

    def moment():
        return datetime(2024, 10, 24) + timedelta(minutes=30 * chance.randrange(240))

    makers = {
        "i": lambda: chance.choice([chance.randint(-50, 50), chance.randint(0, 4 * 10**9)]),
        "j": lambda: chance.randint(-3, 9),
        "id": lambda: chance.choice([2**53, 2**60, 5]) + chance.randrange(3),
        "other_id": lambda: chance.choice([2**53, 2**60, 5]) + chance.randrange(3),
        "ms": lambda: 1_729_900_000_000 + chance.randrange(10**8),
        "x": lambda: chance.randint(-40, 40) / 4,
        "y": lambda: round(chance.uniform(0, 100), 2),
        "s": lambda: chance.choice(["ab", "a b", "B", "é", "NO", "abc,d"]),
        "w": lambda: chance.choice(["ab", "N", "zz"]),
        "p": lambda: chance.random() < 0.5,
        "q": lambda: chance.random() < 0.5,
        "d": lambda: moment().date(),
        "e": lambda: moment().date(),
        "t": moment,
        "u": lambda: moment() + timedelta(microseconds=chance.randrange(10**6)),
        "z": lambda: moment().replace(tzinfo=UTC),
        "ns": moment,
        "c": lambda: moment().time(),
    }
    # The first half of the rows is complete.
    cells = {
        name: [
            None if row >= ROWS // 2 and chance.random() < 0.3 else make() for row in range(ROWS)
        ]
        for name, make in makers.items()
    }
    return pa.table(cells | {"ns": pa.array(cells["ns"], pa.timestamp("ns"))})


TABLE = make_table()


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    """The table as each reader gives it."""
    folder = tmp_path_factory.mktemp("copies")
    rows = [
        {name: str(v) if isinstance(v, date | time) else v for name, v in row.items()}
        for row in TABLE.to_pylist()
    ]
    narrow = {"j": pa.int8(), "id": pa.uint64(), "x": pa.float32(), "y": pa.decimal128(9, 2)}
    narrow |= {"s": pa.dictionary(pa.int32(), pa.string()), "t": pa.timestamp("ms")}
    schema = pa.schema([(f.name, narrow.get(f.name, f.type)) for f in TABLE.schema])
    pq.write_table(TABLE.cast(schema), folder / "t.parquet")
    lines = (json.dumps({name: v for name, v in row.items() if v is not None}) for row in rows)
    (folder / "t.jsonl").write_text("\n".join(lines) + "\n")
    with (folder / "t.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, TABLE.column_names)
        writer.writeheader()
        writer.writerows(rows)
    return [
        pa.concat_batches([chunk.batch for chunk in read([str(folder / name)], list)])
        for name in ("t.parquet", "t.csv", "t.jsonl")
    ]


def computed(text, name, zone, batches):
    """The value in each row, as a run would take it, and the rows that are bad."""
    role = "time" if name in ("date", "time") else "labels" if name == "text" else "numbers"
    roles = {"numbers": [], role: text if role == "time" else [text]}
    selector = ColumnSelector(keys=[], time_options=TimeOptions(zone), **roles)
    values, bad = [], set()
    for batch in batches:
        found = selector.apply(batch)
        bad |= {len(values) + row for error in found.invalid for row in error.rows}
        if role == "labels":
            values += found.labels[0].to_pylist()
        else:
            values += list(found.times.values if role == "time" else found.numbers[0])
    return values, bad


def cases(name):
    chance = random.Random(name)
    for _ in range(EXPRESSIONS):
        zone = chance.choice([None, None, "Europe/Paris", "+05:30"])
        yield f"({expression(chance, name, chance.randint(1, 3))})", zone, chance.randint(1, 35)


@pytest.mark.parametrize("name", ["int", "id", "float", "text", "bool", "date", "time"])
def test_an_expression_gives_the_same_in_any_format_and_wherever_batches_are_cut(copies, name):
    parquet, comma_separated, json_lines = copies
    for text, zone, cut in cases(name):
        expected, bad = computed(text, name, zone, [parquet])
        for batches in ([comma_separated], [json_lines[:cut], json_lines[cut:]]):
            values, found = computed(text, name, zone, batches)
            assert found == bad, (text, zone)
            assert_array_equal(values, expected, f"{text} in {zone}")


@pytest.mark.parametrize("name", ["int", "float", "text", "bool"])
def test_a_stray_cell_changes_no_other_row(copies, name):
    clean, chance = copies[1][:12], random.Random(1)
    strays = [
        "2024-01-31",
        "1/2/2024",
        "10:00",
        "abc",
        "2.5",
        "1e300",
        "9" * 30,
        "true",
        "[1]",
        "-",
    ]
    stray = {column: [chance.choice(strays) for _ in range(12)] for column in clean.schema.names}
    dirty = pa.record_batch(stray, clean.schema)
    for text, zone, _ in cases(name):
        together = computed(text, name, zone, [pa.concat_batches([dirty, clean])])
        values, bad = computed(text, name, zone, [dirty[:5], dirty[5:], clean])
        assert together[1] == bad, text
        assert_array_equal(together[0], values, text)


@pytest.mark.parametrize("name", ["int", "id", "float", "text", "bool", "date", "time"])
def test_complete_rows_of_a_csv_give_what_duckdb_gives_on_the_typed_table(copies, name):
    connection = duckdb.connect()
    connection.execute("SET TimeZone = 'UTC'; SET ieee_floating_point_ops = false")
    complete = TABLE.slice(0, ROWS // 2)
    connection.register("complete", complete.set_column(16, "ns", complete["t"]))
    cells = copies[1][: ROWS // 2]
    cells = cells.set_column(16, "ns", cells["t"])
    for text, _, _ in cases(name):
        # These make NULLs of their own, which DuckDB would pass over.
        if re.search(r"nullif|THEN (?:(?!ELSE).)* END", text):
            continue
        form = {"text": "{}", "date": "epoch({})", "time": "epoch({})"}.get(name, "{}::DOUBLE")
        rows = connection.sql(f"SELECT TRY({form.format(text)}) FROM complete").fetchall()
        values, _ = computed(text, name, None, [cells])
        pairs = [
            (ours, row[0]) for ours, row in zip(values, rows, strict=True) if row[0] is not None
        ]
        if name == "text":
            assert all(ours == theirs for ours, theirs in pairs), text
        else:
            assert_allclose(*np.reshape(pairs, (-1, 2)).T, rtol=1e-12, atol=1e-12, err_msg=text)
