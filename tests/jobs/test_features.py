"""Features that could be read as numbers, but are categories."""

import numpy as np
import pandas as pd
import pytest

RUN = "--model regression --value y --features c"
Y = [1.0, 6.0, 2.0, 3.0, 8.0, 2.0]


def coefficients(outcome):
    found = zip(outcome.column("parameter"), map(float, outcome.column("mean")), strict=True)
    return {name: value for name, value in found if name != "variance"}


@pytest.mark.parametrize("more", ["", "--missing-words none"])
@pytest.mark.parametrize("format", ["parquet", "feather"])
def test_a_saved_pandas_categorical_of_numbers_gives_indicators(command, format, more):
    frame = pd.DataFrame({"c": pd.Categorical([4, 6, 8] * 2), "y": Y})
    getattr(frame, f"to_{format}")(f"cars.{format}")
    found = coefficients(command(f"run cars.{format} {RUN} {more}"))
    assert found == pytest.approx({"intercept": 2, "c[6]": 5, "c[8]": 0}, abs=1e-9)


@pytest.mark.parametrize("labels", [["3g", "4g", "5g"], ["128GB", "1TB", "64GB"]])
def test_a_few_recurring_values_with_units_are_labels(command, labels):
    rows = "".join(f"{c},{y}\n" for c, y in zip(labels * 2, Y, strict=True))
    found = coefficients(command(f"run events.csv {RUN}", "c,y\n" + rows))
    expected = {"intercept": 2, f"c[{labels[1]}]": 5, f"c[{labels[2]}]": 0}
    assert found == pytest.approx(expected, abs=1e-9)


def test_amounts_give_one_slope(command):
    rows = "".join(f"${c},{y}\n" for c, y in enumerate(Y, 1))
    found = coefficients(command(f"run events.csv {RUN}", "c,y\n" + rows))
    assert [found["c"], found["intercept"]] == pytest.approx(np.polyfit(range(1, 7), Y, 1))
