import json
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.experiments.helpers import events, rows_of

AB = "ab events.csv --variant arm --control a --metric x"
DAYS = "day,arm,n,x\n2024-01-02,a,1000,170\n2024-01-01,a,1000,100\n"
MORE = "2024-01-02,b,1000,100\n2024-01-01,b,1000,170\n"


def test_a_csv_gives_what_python_gives(command):
    pyarrow.csv.write_csv(data := events(0), "events.csv")
    line = f"{AB} --metric clicked,x/views --experiment test --by country --unit user"
    outcome = command(f"{line} --out result.parquet")
    options = {"experiment": "test", "by": "country", "unit": "user"}
    expected = rows_of(data, metric="x,clicked,x/views", **options)
    assert pyarrow.parquet.read_table("result.parquet").to_pylist() == list(
        map(pytest.approx, expected)
    )
    assert "units were seen in two variants" in outcome.err
    assert outcome.err.endswith("4,000 read = 4,000 used + 0 missing + 0 filtered + 0 rejected\n")


def test_a_spreadsheets_file_keeps_its_ids_and_its_words(command):
    Path("events.csv").write_text(
        "\ufeffUser;Arm;X\r\n007;a;1,5\r\n7;a;NA\r\nNA;b;2\r\n007;a;1\r\n"
    )
    outcome = command(f"{AB} --unit user")
    assert (outcome.column("n"), outcome.column("mean")) == (["2", "1"], ["1.25", "2.0"])


def test_a_file_is_sorted_by_its_time_and_a_verdict_then_stays(command):
    assert command(f"{AB} --trials n", DAYS + MORE).column("verdict") == ["", "continue"]
    assert command(f"{AB} --trials n --time day").column("verdict") == ["", "better"]
    for every in ("1d", "2"):
        outcome = command(f"{AB} --trials n --time day --every {every}")
        assert outcome.column("snapshot")[:4] == ["1", "1", "2", "2"]
        assert outcome.column("n")[:4] == ["1000", "1000", "2000", "2000"]
        assert set(outcome.column("verdict")) == {"", "better"}


def test_the_terminal_gets_the_decision_first_and_only_once(command, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = command(
        f"{AB} --trials n --time day --every 2", DAYS + MORE.replace(",b,", ",\x1b[2Jb,")
    ).out
    out = re.sub(r"\x1b\[\d+m", "", out)
    assert out.startswith("INCONCLUSIVE  Do not ship \\x1b[2Jb on its earlier win")
    assert (out.count("INCONCLUSIVE"), out.count("p_best"), out.count("\x1b")) == (1, 1, 0)


@pytest.mark.parametrize(
    ("more", "status", "words"),
    [
        ("", 2, "Say what a row is"),
        ("--trials n --control old", 2, "no variant 'old'"),
        ("--trials n --split a=1,c=1", 1, "row 4: arm is 'b', which is not among"),
        ("--unit n --metric day", 1, "row 2: day is '2024-01-02', which is not a number"),
        ("--unit n --metric y", 2, "no column 'y'"),
        ("--unit n --where 'x < 0'", 1, "No row can be used"),
        ("--unit n --every 1d", 2, "needs --time"),
        ("--unit n --report events.csv", 2, "ending in .html"),
        ("--unit n --learn-prior events.csv", 2, "also an input"),
        ("--unit n --lift-prior events.csv", 2, "not a prior on lift"),
        ("--unit n --learn-prior prior.json", 1, "at least 10"),
    ],
)
def test_an_error_names_what_is_wrong_and_writes_nothing(command, more, status, words):
    line = AB.replace("--control a", "") if "--control" in more else AB
    outcome = command(f"{line} {more} --out result.csv", DAYS + MORE)
    assert (outcome.status, words in outcome.err) == (status, True), outcome.err
    assert [path.name for path in Path().iterdir()] == ["events.csv"]


def test_a_blank_stops_the_run_even_with_rejects_but_a_bad_row_does_not(command):
    line = f"{AB} --row-per-unit --rejects bad.csv"
    outcome = command(line, "arm,x\na,2\na,\nb,ten\nb,3\n")
    assert (outcome.status, "events.csv, row 3: x is ''" in outcome.err) == (1, True)
    assert command(f"{line} --missing zero").column("mean") == ["1.0", "3.0"]
    assert "ten" in Path("bad.csv").read_text()


def test_a_state_counts_nothing_twice_and_keeps_a_verdict(command):
    line = f"{AB} --trials n --every 2 --state state"
    first = "arm,n,x\na,1000,100\nb,1000,170\n"
    for text, n in ((first, "1000"), (None, "1000"), (first + "a,1000,170\nb,1000,100\n", "2000")):
        outcome = command(line, text)
        assert (outcome.column("n")[-1], outcome.column("verdict")[-1]) == (n, "better")
    shown = command("show state --weights --report page.html")
    assert (shown.column("verdict"), shown.column("weight")) == (["", "better"], ["0.5", "0.5"])
    page = Path("page.html").read_text()
    assert ("on its earlier win" in page, "from the state in state." in page) == (True, True)
    assert "nothing for --margin, not 0.1" in command(f"{line} --margin 0.1").err
    assert (
        "holds experiments" in command("run events.csv --model normal --value x --state state").err
    )
    assert "cannot be merged" in command("merge state state").err


def test_toml_gives_any_number_of_designs(command):
    Path("ab.toml").write_text("""
        variant = "arm"
        control = "a"
        trials = "n"
        [[experiments]]
        metric = ["x"]
        split = { a = 9, b = 1 }
        out = "lopsided.csv"
        [[experiments]]
        metric = "x"
        time = "day"
        lower-is-better = ["x"]
        lift-prior = { sd = 0.5 }
    """)
    outcome = command("ab events.csv --config ab.toml", DAYS + MORE)
    assert (outcome.column("verdict")[1], outcome.column("shrunk_lift")[1]) == ("worse", "0.0")
    assert "Sample ratio mismatch" in Path("lopsided.csv").read_text()
    assert "takes no [[experiments]]" in command("run events.csv --config ab.toml").err


def test_a_prior_is_learned_in_one_run_and_used_in_the_next(command):
    x = np.random.default_rng(0).binomial(10**5, np.tile([0.1, 0.11, 0.1, 0.09], 10))
    lines = (f"{i // 2},{'ab'[i % 2]},{k}\n" for i, k in enumerate(x))
    line = f"{AB} --experiment test --trials 100000"
    assert command(f"{line} --learn-prior prior.json", "test,arm,x\n" + "".join(lines)).status == 0
    assert json.loads(Path("prior.json").read_text())["x"]["sd"] == pytest.approx(0.11, abs=0.01)
    outcome = command(f"{line} --lift-prior prior.json", "test,arm,x\nnew,a,100\nnew,b,150\n")
    assert 0.1 < float(outcome.column("shrunk_lift")[1]) < 0.25


def test_a_report_needs_no_other_file_and_the_users_text_stays_text(command):
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            links.extend(v for name, v in attributes if name in ("href", "src") or name[:2] == "on")

    evil, tags, links = "<script>'</svg><img src=x onerror=1>", [], []
    data = events(0).to_pydict()
    data |= {"test": [t + evil for t in data["test"]], evil: data["x"]}
    data["arm"] = [arm if arm == "a" else evil for arm in data["arm"]]
    pyarrow.parquet.write_table(pyarrow.table(data), "e.parquet")
    line = f'ab e.parquet --variant arm --control a --metric "{evil}" --metric clicked --unit user'
    assert command(f"{line} --experiment test --time t --report page.html").status == 0
    Tags().feed(Path("page.html").read_text())
    assert (tags.count("svg"), {"script", "img", "link"} & set(tags)) == (12, set())
    assert links == []


def test_a_report_names_its_files_and_all_its_options(command):
    Path("seen.csv").write_text("user;arm\n1;a\n2;b\n")
    line = f"{AB} --exposures seen.csv --unit user --cap x=9 --delimiter ';' --report page.html"
    assert command(line, "user;x\n1;2\n").status == 0
    facts = dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", Path("page.html").read_text()))
    names = "Source", "exposures", "cap", "delimiter", "alpha"
    assert list(map(facts.get, names)) == ["seen.csv, events.csv", "seen.csv", "x=9", ";", "0.05"]


def test_a_plan_needs_more_units_for_more_power_and_a_lopsided_split(command):
    even = list(map(int, command("plan --baseline 0.1 --lift 0.05").column("units")))
    (lopsided,) = command("plan --baseline 0.1 --lift 0.05 --split a=9,b=1 --power 0.8").column(
        "units"
    )
    assert even == sorted(set(even))
    assert int(lopsided) / even[1] == pytest.approx(0.25 / 0.09, rel=0.05)
    assert "--sd" in command("plan --baseline 12 --lift 0.05").err
