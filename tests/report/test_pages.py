import re
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import pytest

import streambayes as sb
from tests.experiments.helpers import events, make_experiments
from tests.report.examples import many_tests, poor_replay, shop

MARKUP = '</title><script>alert("&")</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def replay_page(keys):
    log = {"k": keys * 20, "x": np.random.default_rng(0).random(20 * len(keys)) < 0.5}
    models = [{"model": "bernoulli", "name": MARKUP}, {"model": "bernoulli", "half_life": 5}]
    return Page(sb.Replay(models, value="x", by="k").run(log).report())


def test_the_names_in_experiments_stay_text():
    ab = sb.Experiments(experiment="test", variant="arm", control="old", metric="k", trials="n")
    rows = {"test": [MARKUP] * 2 + ["b"] * 2, "arm": ["old", MARKUP] * 2}
    ab.update(rows | {"n": [900] * 4, "k": [40, 90] * 2})
    page = Page(ab.report())
    assert "script" not in page.tags
    assert page.texts.count(MARKUP) == 5  # A heading, and a variant in two tables of each section.


def test_the_names_in_a_replay_stay_text():
    page = replay_page([MARKUP])
    assert "script" not in page.tags
    assert page.texts.count(MARKUP) >= 2


@pytest.mark.parametrize(("key", "shown"), [("a\u202eb", r"a\u202eb"), (None, "(null)")])
def test_a_worst_key_is_shown_as_a_terminal_shows_it(key, shown):
    assert shown in replay_page([key]).texts


def test_a_replay_that_could_score_nothing_still_has_a_page():
    replay = sb.Replay("normal", value="x", by="k").run({"k": ["a", "b"], "x": [1.0, 2.0]})
    assert "There is no winner" in replay.report()
    assert "There is no winner" in sb.Replay("normal", value="x", by="k").report()


def test_a_page_opens_with_the_advice_and_keeps_the_evidence_for_later():
    ab = shop(sales=(1000, 1300))
    html, advice = ab.report(), ab.snapshot()["advice"][1].as_py()
    texts = Page(html.partition("<details>")[0].partition("</style>")[2]).texts
    assert [text for text in texts if text.strip()][2:4] == ["Ship", advice]
    assert not re.search("e-value|being best|loss", "".join(texts))
    assert {"e-value", "Chance of being best", "Expected loss"} <= set(Page(html).texts)


@pytest.mark.parametrize("role", ["guardrail", "secondary"])
def test_only_a_goal_is_shown_as_a_win(role):
    html = shop(sales=(1000, 440), stayed=(5000, 6000), **{role: "stayed"}).report()
    texts = Page(html).texts
    assert {"Harmful", "worse", "higher"} <= set(texts)
    assert not {"Ship", "better"} & set(texts)


def test_a_win_that_the_data_now_contradict_is_not_shown_as_one():
    ab = make_experiments(trials="n", incremental=True, live=True)
    ab.update({"arm": ["a", "b"], "n": [1500] * 2, "x": [150, 300]})
    ab.update({"arm": ["a", "b"], "n": [9000] * 2, "x": [900, 360]})
    texts = set(Page(ab.report()).texts)
    assert texts & {"Harmful", "Ship", "better", "contradicted"} == {"Harmful", "contradicted"}


def test_notes_and_units_seen_in_two_variants_are_shown_with_the_numbers():
    ab = make_experiments(unit="user", cap="x=20")
    ab.update(events(0))
    opening = ab.report().partition("<details>")[0]
    assert ab.snapshot()["note"][0].as_py() in Page(opening).texts
    assert "seen in two variants" in opening


def test_the_means_have_enough_digits_and_their_chart_has_the_tables_interval():
    x = np.random.default_rng(1).lognormal(0, 2.5, 600)
    ab = sb.Experiments(variant="arm", control="a", metric="x", row_per_unit=True)
    ab.update({"arm": ["a", "b"] * 300, "x": x})
    html, rows = ab.report(), ab.snapshot().to_pylist()
    assert all(f"{row['mean']:.1f}" in Page(html).texts for row in rows)
    chart = html[html.rindex("<svg") :]
    bar = r'points="([\d.]+),\S+ ([\d.]+),[^>]+></polyline><circle cx="([\d.]+)'
    drawn = re.findall(bar, chart)
    values = [row[name] for row in rows for name in ("lower", "upper", "mean")]
    assert np.corrcoef(np.array(drawn, float).ravel(), values)[0, 1] > 0.9999


def test_every_experiment_has_its_numbers():
    texts = Page(many_tests(300).report()).texts
    assert "300 experiments: 100 with a harmful variant, 100 with a winner" in "".join(texts)
    assert {f"{10_000 + test:,}" for test in range(300)} <= set(texts)


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, "however often"), ({"final": True}, "one analysis"), ({"max_units": 10**5}, "100,000")],
)
def test_the_guide_follows_the_kind_of_test(options, words):
    html = shop(sales=(1000, 1050), **options).report()
    assert words in html
    assert ("however often" in html) != ("final" in options)
    assert ("p-value" in Page(html).texts) == bool(options)


def test_good_candidates_get_a_chart_without_the_poor_one():
    figures = re.findall("<figure>.*?</figure>", poor_replay().report())
    everyone, closer = (Page(figure).texts for figure in figures[:2])
    assert {"normal half-life=50", "normal half-life=200", "poor"} <= set(everyone)
    assert set(closer) & {"normal half-life=200", "poor"} == {"normal half-life=200"}


def test_a_replay_says_when_from_what_and_how_it_was_made(tmp_path):
    (path := tmp_path / "log.csv").write_text("x\n" + "1\n0\n0\n" * 9)
    models = [{"model": "bernoulli", "name": "mine", "half_life": 7}, "bernoulli"]
    texts = Page(sb.Replay(models, value="x", where="x < 2", delay=3).run(path).report()).texts
    facts = dict(pairwise(texts))
    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", facts["Made"])
    assert (facts["Source"], facts["where"], facts["delay"]) == (str(path), "x < 2", "3")
    assert facts["candidate 1"] == "mine: half_life=7"
