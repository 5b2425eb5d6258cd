import tomllib
from datetime import timedelta

import numpy as np

from streambayes.replay.ranking.winner import format_config


def test_options_that_follow_a_table_stay_at_the_top_of_the_file():
    where = "note = 'a \"b\"\n\x7f'"
    arguments = {
        "prior": {"mean": np.array([1.0, 2.0])},
        "levels": {"a.b": ("x", "y")},
        "where": where,
        "half_life": timedelta(hours=1),
        "intercept": False,
        "as_of": 5,
    }
    assert tomllib.loads(format_config(arguments)) == {
        "prior": {"mean": [1.0, 2.0]},
        "levels": {"a.b": ["x", "y"]},
        "where": where,
        "half-life": "3600.0s",
        "no-intercept": True,
    }
