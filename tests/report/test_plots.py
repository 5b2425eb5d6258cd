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


def test_an_interval_with_one_end_is_a_band_to_the_edge():
    engine = sb.Engine("quantiles", quantiles=[0.99], value="x", time="t", window=100)
    engine.update({"t": np.arange(200), "x": np.arange(200.0)})
    assert engine.snapshot()["upper"].to_pylist() == [None, None]
    (panel,) = engine.plot().axes
    heights = np.concatenate([path.vertices[:, 1] for path in panel.collections[0].get_paths()])
    assert heights.max() == panel.get_ylim()[1]
