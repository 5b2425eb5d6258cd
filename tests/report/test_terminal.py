import re

import pyarrow as pa

from streambayes.report.terminal import print_table, print_verdicts
from tests.experiments.helpers import events, make_experiments
from tests.report.examples import many_tests, shop


def test_columns_line_up_around_wide_and_control_characters(capsys):
    print_table(pa.table({"key\x1b": ["東京", "a\x07"], "n": [1200, 5], "gap": [None, None]}))
    assert capsys.readouterr().out.splitlines() == [
        r"key\x1b      n",
        r"東京     1,200",
        r"a\x07        5",
    ]


def test_the_decision_comes_first_and_a_guardrail_is_no_win(capsys):
    print_verdicts(shop(sales=(1000, 440), stayed=(5000, 6000), guardrail="stayed").snapshot())
    out = capsys.readouterr().out
    assert out.startswith("HARMFUL ")
    assert re.search(r"stayed \(guardrail\) +b .* higher", out)
    assert "better" not in out


def test_many_experiments_are_counted_and_the_most_urgent_shown(capsys):
    print_verdicts(many_tests(90).snapshot())
    out = capsys.readouterr().out
    assert out.startswith("90 experiments: 30 with a harmful variant, 30 with a winner")
    assert (out.count("HARMFUL"), "70 more are not shown" in out) == (20, True)


def test_segments_follow_the_overall_rows_of_their_experiment(capsys):
    ab = make_experiments(by="country", unit="user", where="test = 't2'")
    ab.update(events(0))
    print_verdicts(ab.snapshot())
    out = capsys.readouterr().out
    assert re.fullmatch(r"SHIP .*\nx +b .*country: variant.*NA: b.*NO: b.*", out, re.DOTALL)


def test_the_evidence_gets_its_own_table_on_a_narrow_terminal(capsys, monkeypatch):
    for columns, tables in ((120, 1), (70, 2)):
        monkeypatch.setenv("COLUMNS", str(columns))
        print_verdicts(shop(sales=(1000, 1300)).snapshot())
        out = capsys.readouterr().out
        assert (out.count("metric"), out.count("p_best")) == (tables, 1)
        assert max(map(len, out.splitlines())) <= columns
