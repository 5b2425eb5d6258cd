import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.engine.native import loops


def test_every_row_is_accounted_for():
    engine = sb.Engine("bernoulli", value="x", by="k", where="k <> 'z'")
    rows = {"k": list("aabzzcd"), "x": ["1", "0", "NA", "1", "oops", "2", "two"]}
    bad = engine.update(rows, skip_bad=True)
    assert engine.counts == sb.Counts(used=2, missing=1, filtered=2, rejected=2)
    assert [(row.position, row.column, row.value) for row in bad] == [
        (5, "x", "2"),
        (6, "x", "two"),
    ]
    assert engine.snapshot().select(["k", "n"]).to_pydict() == {"k": ["a", "b"], "n": [2, 0]}


def test_an_expression_sees_nan_and_na_as_null():
    engine = sb.Engine("bernoulli", value="x > 15")
    engine.update({"x": ["20", "NaN", "NA"]})
    assert engine.counts == sb.Counts(used=1, missing=2)


@pytest.mark.parametrize(
    ("model", "arguments", "row", "message"),
    [
        ("bernoulli", {}, {"x": 2}, "x is 2, but bernoulli takes 0 or 1. For counts"),
        ("normal", {}, {"x": np.inf}, "x is inf, but normal takes a finite number"),
        ("normal", {}, {"x": "\x1b[2J"}, r"x is '\\x1b\[2J', which is not a number"),
        ("poisson", {}, {"x": 1.5}, "x is 1.5, but poisson takes a whole number"),
        ("poisson", {"exposure": "t"}, {"x": 1, "t": 0}, "t is 0, .* for exposure"),
        ("lognormal", {}, {"x": 0}, "x is 0, but lognormal takes a number above 0"),
        ("binomial", {"trials": "n"}, {"x": 3, "n": 2}, "x is 3, but binomial takes"),
        ("categorical", {"categories": ["a", "b"]}, {"x": "c"}, r"categories \(a, b\)"),
        ("regression", {"features": "f"}, {"x": 1, "f": "JFK"}, 'levels={"f": ."a", "b"'),
        (
            "regression",
            {"features": "f", "levels": {"f": ["a", "b"]}},
            {"x": 1, "f": "c"},
            r"f is 'c', which is not among its levels \(a, b\)",
        ),
    ],
)
def test_a_bad_row_is_named_with_its_column_and_value(model, arguments, row, message):
    with pytest.raises(sb.BadRowError, match=f"Row 0, counting from 0: .*{message}"):
        sb.Engine(model, value="x", **arguments).update({c: [v] for c, v in row.items()})


def test_categories_are_those_seen_on_any_key_in_rows_that_are_used():
    engine = sb.Engine("categorical", value="x", by="k", where="k < 3")
    engine.update({"k": [1, 1, 3], "x": ["NA", "", "filtered"]})
    engine.update({"k": [2] * 11, "x": list("jihgfedcbaa")})
    shares = [row for row in engine.snapshot().to_pylist() if row["k"] == 2]
    assert [row["parameter"] for row in shares] == ["NA", *"abcdefghij"]
    assert [row["mean"] for row in shares] == pytest.approx(np.array([1, 3] + [2] * 9) / 22)
    assert {row["log_evidence"] for row in shares} == {None}


@pytest.mark.parametrize("intercept", [True, False])
def test_a_text_feature_becomes_indicators(intercept):
    random = np.random.default_rng(0)
    x, y, kind = random.normal(size=30), random.normal(size=30), np.resize(["b", "a", "c"], 30)
    levels = {"Kind": ["b", "a", "c"]}
    engine = sb.Engine(
        "regression", value="y", features="pow(x, 2), kind", levels=levels, intercept=intercept
    )
    engine.update({"x": [*x, 1], "y": [*y, 1], "kind": [*kind, None]})
    first = np.ones(30) if intercept else kind == "b"
    design = {"intercept" if intercept else "kind[b]": first, "pow(x, 2)": x**2}
    design |= {"kind[a]": kind == "a", "kind[c]": kind == "c"}
    expected = np.linalg.lstsq(np.column_stack(list(design.values())), y)[0]
    found = {row["parameter"]: row["mean"] for row in engine.snapshot().to_pylist()}
    assert [found[name] for name in design] == pytest.approx(expected, rel=1e-10)
    assert engine.counts == sb.Counts(used=30, missing=1)


def test_a_vector_is_read_from_the_columns_that_a_prior_names():
    engine = sb.Engine(sb.DirichletMultinomial(names=("yes", "no")))
    engine.update({"no": [1, 0], "yes": [4, 3]})
    assert engine.snapshot()["mean"].to_pylist() == pytest.approx([0.8, 0.2])


@pytest.mark.parametrize("width", [1, 8, 11])
def test_the_features_of_a_long_batch_keep_their_rows_and_columns(width, monkeypatch):
    matrix = np.random.default_rng(0).normal(size=(20_001, width))
    columns = {f"f{place}": column for place, column in enumerate(matrix.T)}
    engine = sb.Engine("regression", value="x", features=list(columns))
    monkeypatch.setattr(loops, "_INTERPRETED_WORK", -1)
    matrix[[5, -1], [0, -1]] = np.nan, np.inf
    rows = engine.pipeline.validator.validate(pa.record_batch(columns | {"x": np.ones(20_001)}))
    np.testing.assert_array_equal(rows.inputs[1], matrix)
    assert rows.counts == sb.Counts(used=19_999, missing=1, rejected=1)
    assert [(row.position, row.column) for row in rows.bad_rows] == [(20_000, f"f{width - 1}")]
