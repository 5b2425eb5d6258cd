"""A newcomer's mistakes in Python either work, or get a plain error whose advice works."""

import ast
import inspect
import re
from datetime import UTC, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

import streambayes as sb
from streambayes.argument_types import list_alternatives

pytestmark = pytest.mark.usefixtures("quick_compiling")

FRAME = pd.DataFrame(
    {
        "x": [1, 0, 1, 1, 0, 1],
        "k": list("aabbab"),
        "K2": list("aAbbab"),
        "u": range(6),
        "count": [1, 0, 3, 1, 0, 1],
        "comma": ["1,0", "0,0"] * 3,
        "blank": [1, None, 1, 1, 0, 1],
        "t": pd.date_range("2024-01-01", periods=6),
        "epoch": range(1_700_000_000, 1_700_000_006),
        "day": ["1/2/2024"] * 6,
    }
)
DESIGN = {"variant": "k", "control": "a", "metric": "x"}


def update(model="bernoulli", **arguments):
    engine = sb.Engine(model, **{"value": "x"} | arguments)
    engine.update(FRAME)
    return engine


def estimate(model="bernoulli", **arguments):
    return sb.estimate(FRAME, model, **{"value": "x"} | arguments)


def compare(**arguments):
    experiments = sb.Experiments(**DESIGN | arguments)
    experiments.update(FRAME)
    return experiments


def read_advice(message, name):
    """The value that a message gives for an argument, as Python reads it."""
    text = message[re.search(rf"\b{name}=", message).end() :]
    for end in range(1, len(text) + 1):
        try:
            return ast.literal_eval(text[:end])
        except (SyntaxError, ValueError):
            continue
    raise AssertionError(message)


@pytest.mark.filterwarnings("ignore:1 row was rejected")
@pytest.mark.parametrize(
    ("call", "mistake", "advised"),
    [
        (update, {"value": "count"}, "model"),
        (update, {"time": "t", "half_life": 7}, "half_life"),
        (update, {"time": "epoch", "half_life": "7d"}, "time_format"),
        (update, {"time": "day", "half_life": "7d"}, "time_format"),
        (update, {"model": "poisson", "categories": ["0", "1"]}, "model"),
        (estimate, {"value": "count"}, "skip_bad"),
        (estimate, {"value": "comma", "decimal": "."}, "decimal"),
        (compare, {}, "row_per_unit"),
        (compare, {"row_per_unit": True, "metric": "blank"}, "missing"),
        (compare, {"unit": "u", "time": "t", "within": 7}, "within"),
        (compare, {"unit": "u", "lift_prior": {"x": 0.05}}, "lift_prior"),
    ],
)
def test_the_advice_of_an_error_works_as_it_is_written(call, mistake, advised):
    with pytest.raises(sb.StreambayesError) as caught:
        call(**mistake)
    assert "--" not in str(caught.value)
    call(**mistake | {advised: read_advice(str(caught.value), advised)})


def test_the_advice_of_a_warning_works_as_it_is_written():
    with pytest.warns(sb.StreambayesWarning, match="differ only in") as caught:
        assert len(estimate(by="K2")) == 3
    assert len(estimate(by=read_advice(str(caught[0].message), "by"))) == 2


def test_columns_between_commas_are_advised_to_be_a_list():
    with pytest.raises(sb.UsageError, match="as a list") as caught:
        update(by="k,x")
    assert update(by=ast.literal_eval(re.search(r"\[.*\]", str(caught.value))[0])).spec.by == [
        "k",
        "x",
    ]


def test_a_state_is_advised_to_use_another_class():
    with pytest.raises(sb.DataError) as caught:
        sb.update(sb.BetaBernoulli(), [3])
    advised = getattr(sb, re.search(r"use sb\.(\w+)", str(caught.value))[1])
    assert sb.update(advised(), [3]).summary.count == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: update(value=FRAME.x), "`value` is a Series.* Give a name, not the values"),
        (lambda: update(by=[FRAME.k]), "`by` is a list of Series"),
        (lambda: update(by=0), "`by` is 0, but it takes text or a list of text"),
        (lambda: update(where=lambda row: row.x), "`where` is a function.* A SQL filter"),
        (lambda: update(time=["t"]), r"`time` is \['t'\], but it takes text"),
        (lambda: update(prior=(2, 20)), 'it takes a dict.* `{"a": 2, "b": 20}`'),
        (lambda: update(pool="k"), "it takes True or False"),
        (lambda: update(sb.BetaBernoulli), r"write BetaBernoulli\(\)"),
        (lambda: update(level=0.9), "an argument of `Engine.snapshot`"),
        (lambda: update(alert=0.01), "an argument of `sb.ScoringEngine`"),
        (lambda: update(decimal=","), "an argument of `sb.estimate`"),
        (lambda: sb.Engine(FRAME, value="x"), "Its data go to `Engine.update`"),
        (lambda: sb.Engine("bernoulli", "x"), "by name, as in value="),
        (lambda: sb.Engine(value="x").update(FRAME, by="k"), "an argument of `Engine`"),
        (lambda: sb.Engine(value="x").update(FRAME.x), "To give one column, name it"),
        (lambda: sb.Engine(value="x").snapshot(level="90%"), "`level` is '90%'.* a number"),
        (lambda: sb.Engine(value="x").predict("new.csv"), "read the file first"),
        (lambda: sb.Engine(value="x").state("a"), "no key, since the engine has no `by`"),
        (lambda: sb.Experiments(variant="k", metric="x"), "`control` is required"),
        (lambda: compare(unit="u", sheet="Jan"), "an argument of `sb.ab`"),
        (lambda: compare(unit="u", value="x"), "There is no argument 'value'. The arguments"),
        (lambda: sb.Replay(FRAME, value="x"), "Its data go to `Replay.run`"),
        (lambda: sb.Replay("normal", value="x", by=FRAME.k), "`by` is a Series"),
        (lambda: sb.estimate("bernoulli", FRAME), "`model` is a DataFrame"),
        (lambda: sb.estimate([1, 0], value="x"), "To give one column, name it"),
        (lambda: sb.plan(baseline="10%", lift=0.05), "`baseline` is '10%'"),
    ],
)
def test_an_argument_of_the_wrong_kind_gets_a_plain_error(call, message):
    with pytest.raises(sb.UsageError, match=message) as caught:
        call()
    assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize(
    ("unusual", "usual"),
    [
        ({"by": ("k", "u")}, {"by": ["k", "u"]}),
        ({"by": pd.Index(["k", "u"])}, {"by": ["k", "u"]}),
        ({"by": {"u", "k"}}, {"by": ["k", "u"]}),
        ({"half_life": timedelta(days=2)}, {"half_life": "2d"}),
        ({"half_life": pd.Timedelta("48h")}, {"half_life": "2d"}),
        ({"half_life": np.timedelta64(2 * 86400 * 10**9, "ns")}, {"half_life": "2d"}),
        ({"timezone": ZoneInfo("Europe/Paris")}, {"timezone": "Europe/Paris"}),
        ({"max_keys": "9"}, {"max_keys": 9}),
        ({"timezone": UTC}, {"timezone": "UTC"}),
        ({"max_keys": np.int64(9), "pool": np.False_}, {"max_keys": 9, "pool": False}),
    ],
)
def test_another_form_of_an_argument_means_the_same_when_it_is_stored_too(unusual, usual):
    engine = sb.Engine("bernoulli", value="x", time="t", **unusual)
    wanted = sb.Engine("bernoulli", value="x", time="t", **usual).spec
    for spec in (engine.spec, sb.Engine(**engine.arguments).spec):
        assert (spec.identity, spec.time) == (wanted.identity, wanted.time)


@pytest.mark.parametrize("call", [sb.ScoringEngine, sb.Replay, sb.estimate, sb.backtest])
def test_every_call_lets_through_the_kinds_of_model_that_an_engine_takes(call):
    def list_kinds(target):
        hints = inspect.unwrap(
            target.__init__ if inspect.isclass(target) else target
        ).__annotations__
        return set(list_alternatives(hints.get("model") or hints["models"]))

    assert list_kinds(sb.Engine) <= list_kinds(call)


def test_a_list_of_dicts_is_a_table():
    rows = [{"k": "a", "x": 1}, {"k": "b"}, {"x": 0, "k": "a"}]
    result = sb.estimate(rows, "bernoulli", value="x", by="k", full_output=True)
    assert (result.counts.used, result.counts.missing) == (2, 1)


def test_a_key_may_be_a_tuple_or_a_dict_and_an_unknown_one_is_shown_some_that_exist():
    engine = update(by=["k", "x"])
    for key in [("b", 1), [("b", 1)], [{"x": 1, "k": "b"}]]:
        assert engine.state(*key).summary.count == 3
    with pytest.raises(sb.UsageError, match=r"key 1, 'b'\. Some keys that the engine has: 'a', "):
        engine.state(1, "b")
    with pytest.raises(sb.UsageError, match=r"one value for each column of `by` \(k, x\)"):
        engine.state("b")
    with pytest.raises(sb.UsageError, match=r"The key's x is .* single value"):
        engine.state("b", [0, 1])
