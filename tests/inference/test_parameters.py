from collections import OrderedDict
from typing import NamedTuple

import jax
import numpy as np
import pytest

from streambayes import UsageError
from streambayes.inference.parameters import Space, parse_parameters


class Pair(NamedTuple):
    second: float
    first: float


def test_the_map_has_its_inverse_and_its_jacobian(quick_compiling):
    initial = {
        "a": [[0.2, 0.3, 0.5], [0.1, 0.1, 0.8]],
        "b": [-1, 0.5, 4],
        "c": {"d": [3, -2, 0.5], "e": 1},
    }
    domain = {"a": "simplex", "b": "ordered", "c": {"d": [(2, 7), "negative", "positive"]}}
    space = Space.from_parameters(parameters := parse_parameters(initial), domain)
    free = space.unconstrain(parameters)
    flat, jacobian, log_jacobian = jax.jit(
        lambda x: (
            space.constrain_flat(x),
            jax.jacfwd(space.constrain_flat)(x),
            space.constrain(x)[1],
        )
    )(free)
    jax.tree.map(np.testing.assert_allclose, space.unflatten(np.asarray(flat)), parameters)
    # The last share of each row follows from the others.
    square = np.delete(np.asarray(jacobian), [2, 5], axis=0)
    assert log_jacobian == pytest.approx(np.linalg.slogdet(square)[1])
    assert space.names[5:7] + space.names[-2:] == ("a[1,2]", "b[0]", "c.d[2]", "c.e")


@pytest.mark.parametrize(
    "initial", [Pair(-1, 1), OrderedDict(second=-1, first=1), {"second": -1, "first": 1}]
)
def test_a_domain_finds_its_parameter_in_any_order(initial):
    space = Space.from_parameters(parse_parameters(initial), {"first": "positive"})
    free = dict(zip(space.names, space.unconstrain(parse_parameters(initial)), strict=True))
    assert free == {"first": 0, "second": -1}


@pytest.mark.parametrize(
    ("initial", "domain", "message"),
    [
        ({"sd": -1}, {"sd": "positive"}, r"sd starts at -1\., outside its domain \(0, inf\)"),
        ({"sd": 1}, {"sds": "positive"}, "no parameter 'sds'. Did you mean 'sd'"),
        ([0.5, 0.6], "simplex", "sum to 1"),
        ([1, 1], "ordered", "rising numbers"),
        (np.nan, "real", "x starts at nan"),
        (1, "postive", "Did you mean 'positive'"),
        (1, "simplex", "two entries or more"),
        (1, {"x": "real"}, "initial has none"),
        ((1, 2), ["real"], "domain has 1 entries, but initial has 2"),
        ({}, "real", "must be a number, an array"),
        ("mean", "real", "must be a number, an array"),
    ],
)
def test_a_wrong_start_or_domain_is_refused(initial, domain, message):
    with pytest.raises(UsageError, match=message):
        Space.from_parameters(parse_parameters(initial), domain).unconstrain(
            parse_parameters(initial)
        )
