from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from streambayes.report.plots import figure as figure_module
from streambayes.report.plots import figure as figures


def test_keys_are_drawn_as_the_text_they_are(command):
    events = "k,x\n$\\frac{$,1\n<script>,0\n\x1b[2J,1\n東京,\n"
    assert (
        command("run events.csv --model bernoulli --value x --by k --plot a.svg", events).status
        == 0
    )
    assert not [e for e in ElementTree.parse("a.svg").iter() if e.tag.endswith("script")]
    assert "$\\frac{$" in Path("a.svg").read_text()


def test_a_plot_of_no_keys_is_still_a_picture(command):
    assert (
        command("run events.csv --model normal --value x --by k --plot a.png", "k,x\n").status == 0
    )
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "words"),
    [("--half-life 5", "half-life 5, at 12"), ("--window 10", "of each window")],
)
def test_a_state_is_drawn_as_it_stands_by_show_and_by_run(command, monkeypatch, options, words):
    monkeypatch.setitem(figures._STYLE, "svg.fonttype", "none")
    run = f"run events.csv --model bernoulli --value x --by k --time t {options} --state kept"
    assert command(f"{run} --plot run.svg", "k,t,x\na,1,1\nb,2,0\na,12,0\n").status == 0
    assert command("show kept --plot show.svg").column("k")[0] == "a"
    for name in ("run.svg", "show.svg"):
        assert words in Path(name).read_text()


def test_a_fading_estimate_is_not_drawn_through_a_long_pause(command, monkeypatch):
    figures = []
    monkeypatch.setattr(figure_module, "save_plot", lambda draw, *_: figures.append(draw()))
    events = "t,x\n" + "".join(f"{t},{t % 2}\n" for t in (0, 1, 2, 3, 500, 501))
    line = "run events.csv --model bernoulli --value x --time t --half-life 10 --plot p.png"
    assert command(line, events).status == 0
    times, means = figures[0].axes[0].lines[0].get_data()
    drawn = times[np.isfinite(means)]
    assert (drawn[drawn < 500].max(), drawn.max()) == (13, 501)
