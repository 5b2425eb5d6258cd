import itertools

import numpy as np
import pytest

import streambayes as sb
from streambayes.report.plots.intervals import draw_intervals


@pytest.mark.parametrize(("keys", "drawn"), [(1, 1), (5, 5), (60, 60), (6000, 5000)])
def test_labels_do_not_overlap_and_panels_have_room(keys, drawn):
    engine = sb.Engine("normal", value="x", by="k")
    engine.update(
        {"k": np.arange(3 * keys) % keys, "x": np.random.default_rng(0).normal(size=3 * keys)}
    )
    figure = draw_intervals(engine.snapshot(), title="x", level=0.95, ordered=False)
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert not any(first.overlaps(second) for first, second in itertools.pairwise(boxes))
    assert [panel.get_position().width > 0.4 for panel in figure.axes] == [True, True]
    means = figure.axes[0].lines[0].get_xdata()
    assert len(means) == drawn
    assert (np.diff(means) <= 0).all()
