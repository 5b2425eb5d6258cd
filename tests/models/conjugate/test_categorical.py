import jax
import numpy as np
import pytest

import streambayes as sb

PRIOR = sb.DirichletCategorical(["red", "green", "blue"])


@pytest.mark.parametrize(
    "batch",
    [
        ["blue", "red", "blue"],
        np.array(["blue", "red", "blue"]),
        ["blue", None, "red", np.nan, "blue"],
        [2, 0, np.nan, 2],
    ],
)
def test_events_are_labels_or_positions(batch):
    assert sb.update(PRIOR, batch).summary.counts.tolist() == [1, 0, 2]


def test_one_label_is_one_event():
    assert sb.update(PRIOR, "green").summary.counts.tolist() == [0, 1, 0]


@pytest.mark.parametrize(("batch", "shown"), [(["red", "Red"], "'Red'"), ([0, 3], "3")])
def test_an_unlisted_category_is_named(batch, shown):
    with pytest.raises(sb.DataError, match=f"index 1: value is {shown}, but .* one of 'red'"):
        sb.update(PRIOR, batch)


def test_an_open_list_is_for_an_engine():
    assert sb.DirichletCategorical().inputs[0].labels == ()
    assert PRIOR.inputs[0].labels == ("red", "green", "blue")
    with pytest.raises(sb.UsageError, match="needs its categories"):
        sb.update(sb.DirichletCategorical(), ["a"])


def test_relabelling_moves_the_counts_and_never_gains_an_evidence():
    grown = sb.DirichletCategorical().with_labels(("0", "1", "2"), np.array([-1, -1, -1]))
    states = jax.vmap(sb.update, (None, 0))(grown, np.array([[0.0, 1, 1], [0, 0, 0]]))
    named = jax.vmap(lambda s: s.with_labels(("a", "b", "c"), np.array([1, -1, 0])))(states)
    assert named.summary.counts.tolist() == [[2, 0, 1], [0, 0, 3]]
    assert np.isnan(jax.vmap(lambda state: state.log_evidence())(named)).all()
    shares = jax.vmap(lambda state: state.marginals())(named)["a", "b", "c"]
    assert (shares.a.tolist(), shares.b.tolist()) == (
        [[3, 1, 2], [1, 1, 4]],
        [[3, 5, 4], [5, 5, 2]],
    )


def test_a_given_list_cannot_be_relabelled():
    with pytest.raises(sb.UsageError, match="cannot change"):
        PRIOR.with_labels(("a", "b"), np.array([0, 1]))


def test_a_dominant_category_keeps_the_digits_of_the_rest():
    prior = sb.DirichletCategorical(["a", "b", "c"], [1e15, 0.1, 0.2])
    assert prior.marginals()["a", "b", "c"].b[0] == pytest.approx(0.3, rel=1e-15)
