import functools
import itertools
import json
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streambayes as sb

PRIOR = sb.NormalInverseGamma()


def in_batches(pieces):
    return functools.reduce(sb.update, pieces, PRIOR).summary


def merged(pieces):
    return functools.reduce(sb.merge, (sb.update(PRIOR, piece) for piece in pieces)).summary


def digits(found, certified):
    return min(15, -np.log10(max(abs(found / certified - 1), 1e-16)))


@pytest.mark.parametrize("name", ["Michelso", "NumAcc1", "NumAcc4"])
@pytest.mark.parametrize("summarise", [in_batches, merged])
@pytest.mark.parametrize("parts", [1, 2, 7, 100])
def test_nist_univariate_sets(reference_data, name, summarise, parts):
    certified = json.loads((reference_data / "nist" / "certified.json").read_text())[name]
    y = np.genfromtxt(reference_data / "nist" / f"{name}.csv", delimiter=",", names=True)["y"]
    moments = summarise(np.array_split(y, parts))
    assert digits(float(moments.mean), float(certified["mean"])) >= 13
    sd, target = np.sqrt(float(moments.squares) / (len(y) - 1)), float(certified["sd"])
    assert digits(sd, target) >= digits(np.std(y, ddof=1), target) - 1


@pytest.mark.parametrize("summarise", [in_batches, merged])
def test_a_billion_plus_one_two_three_has_squares_of_exactly_two(summarise):
    for order in itertools.permutations(1e9 + np.array([1, 2, 3])):
        for cut in range(4):
            assert summarise(np.split(np.array(order), [cut])).squares == 2


@given(st.floats(-1e140, 1e140, allow_subnormal=False), st.integers(0, 15))
def test_equal_values_have_squares_of_exactly_zero(value, cut):
    for summarise in (in_batches, merged):
        moments = summarise(np.split(np.full(15, value), [cut]))
        assert (moments.mean, moments.squares) == (value, 0)


@pytest.mark.parametrize("summarise", [in_batches, merged])
def test_timestamps_keep_the_digits_of_their_spread(summarise):
    y = 1.7e15 + np.random.default_rng(0).integers(0, 50, 250)
    mean = sum(map(Fraction, y)) / len(y)
    squares = sum((Fraction(value) - mean) ** 2 for value in y)
    moments = summarise(np.split(y, [0, 100, 103]))
    assert moments.mean == float(mean)
    assert float(moments.squares) == pytest.approx(float(squares), rel=1e-14)


def test_a_key_costs_four_floats():
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(PRIOR.summary)) == 32
