from html.parser import HTMLParser

import numpy as np
import pytest

import streambayes as sb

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
    assert page.texts.count(MARKUP) == 4  # A link, a heading, and a variant in each section.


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
