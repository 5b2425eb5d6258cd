"""What the server tells the dashboard."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb
from streambayes.distributions.discrete.bounded import SparseCategorical
from streambayes.report.titles import describe_engine
from streambayes.server.query import marginals, silence
from tests.server.contexts import chunk, normal
from tests.server.listeners import dial, eventually, listening, until_closed
from tests.server.transport.http.serving import refused, serving


def opened(served, *key, **query):
    return served.get("/dashboard/key", params={"key": json.dumps(key), **query})


def test_the_density_is_the_posterior_s_own():
    with serving(normal(), sb.Engine("categorical", value="x", by="k")) as served:
        served.events(b"k,x\na,1\na,2\na,2\na,7\nb,1\n")
        for query, truth in [
            ({}, stats.t(3, 3, np.sqrt(22 / 12))),
            ({"parameter": "variance"}, stats.invgamma(1.5, scale=11)),
            ({"model": 1, "parameter": "2"}, stats.beta(3, 4)),
        ]:
            density = opened(served, "a", **query).json()["density"]
            assert density["below"] == pytest.approx(truth.cdf(density["edges"]), abs=1e-10)
            assert density["below"][0] < 0.01 < 0.98 < density["below"][-1]
            assert np.diff(density["below"]).max() < 0.02
        assert opened(served, "b").json()["density"] is None
        refused(opened(served, "c"), 404, "No event")
        refused(opened(served, "a", "b"), 400, "each of")
        refused(opened(served, 7), 400, "JSON array")


def test_a_count_gets_a_bar_for_each_value():
    atoms = SparseCategorical(values=[[3, 5]], weights=[[1, 3]])
    assert marginals._choose_edges(atoms, 3, 5).tolist() == [1, 2, 3, 4, 5, 6]


def test_history_is_there_before_a_key_is_opened(served):
    kept = served.context.history.of(served.context.model())
    for count, value in enumerate([1, 3, 8], 1):
        served.events(f"k,x\na,{value}\n")
        eventually(lambda count=count: len(kept.segments["states"]) == count)
    points = opened(served, "a").json()["history"]["points"]
    assert [(point["n"], point["mean"]) for point in points] == [(1, 1), (2, 2), (3, 4), (3, 4)]
    assert points[2]["upper"] == pytest.approx(stats.t(2, 4, np.sqrt(13 / 3)).ppf(0.975))


def test_a_windowed_key_s_history_has_its_closed_windows_and_changes():
    with serving(engine := normal(time="t", window=10, lateness=0)) as served:
        served.events(b"k,x,t\na,1,1\nb,5,2\na,2,13\na,3,25\n")
        served.context.model().feed.add("closed", engine.closed_windows())
        served.context.model().feed.add("changepoints", pa.table({"k": ["a", "b"], "at": [13, 2]}))
        served.context.coordinator.invalidate_views()
        reply = opened(served, "a").json()
        points = [(point["time"], point["mean"]) for point in reply["history"]["points"]]
        assert points == [(0, 1), (10, 2), (20, 3)]
        assert [change["at"] for change in reply["changes"]] == [13]
        (row,) = served.get("/dashboard/keys").json()["rows"]
        assert (row["key"], row["window_start"]) == (["a"], 20)
        closed = opened(served, "b").json()
        assert (closed["rows"], closed["history"]["points"][0]["mean"]) == ([], 5)


def listed(served, **query):
    return served.get("/dashboard/keys", params=query).json()


def test_a_page_and_its_open_key_come_in_one_reply():
    with serving(normal(by=["k", "j"])) as served:
        times = pa.array([0, 0, 86400], pa.timestamp("s", "UTC"))
        served.context.coordinator.push([chunk(k=[2**60 + 1] * 3, j=times, x=[1.0, 2, 9])])
        assert listed(served)["detail"] is listed(served, open="[7]")["detail"] is None
        assert listed(served, sort="n", open="first")["detail"]["rows"][0]["n"] == 2
        # As an alert names its key.
        row = served.get("/snapshot").json()[-1]
        detail = listed(served, open=json.dumps({"j": row["j"], "k": str(row["k"])}))["detail"]
        assert (detail["key"], detail["rows"][0]["n"]) == (listed(served)["rows"][1]["key"], 1)


def test_refused_batches_are_listed_by_reason_from_every_way_in(served):
    for _ in range(3):
        refused(served.events(b"k,y\na,1\n"), 400, "'x'")
    with listening(served.context, "tcp://:0") as tcp, dial(tcp.url) as connection:
        connection.sendall(pa.schema({"x": pa.float64()}).serialize())
        until_closed(connection)
    served.context.log.__self__.clear()
    stream, posts = served.get("/dashboard/rejects").json()["refusals"]
    assert (posts["count"], posts["source"], stream["count"]) == (3, "POST /events", 1)
    assert "'x'" in posts["reason"]
    assert "'k'" in stream["reason"]
    assert served.get("/status").json()["refused_for_any_reason"] == 4


def test_each_model_lists_the_rows_that_it_counts_under_its_name():
    with serving(normal(), normal(value="y")) as served:
        models = served.context.models
        models[:] = [replace(models[0], name="first"), replace(models[1], name="second")]
        served.events(b"k,x,y\na,1,1\na,bad,1\na,1,1,1,1\n" + b"a,1,bad\n" * 300)
        counts = [each["counts"]["rejected"] for each in served.get("/status").json()["models"]]
        first, second = (
            served.get("/dashboard/rejects", params={"model": each.name}).json()["rows"]
            for each in models
        )
        assert (counts, len(first), len(second)) == ([2, 301], 2, 200)
        assert [row["reason"][:12] for row in first] == ["the row has ", "model first:"]
        assert second[1]["reason"].startswith("model second: y is 'bad'")


def test_titles_tell_filters_apart():
    assert describe_engine(normal(where="x > 0")) == "x by k where x > 0, normal model"


def test_a_new_category_changes_neither_the_default_parameter_nor_the_history():
    with serving(sb.Engine("categorical", value="x", by="k")) as served:
        context = served.context
        context.coordinator.push([chunk(k=["a"] * 4, x=list("mmmn"))])
        context.history.sample(context.model(), 0.0)
        context.coordinator.push([chunk(k=["a"] * 40, x=[f"a{n}" for n in range(40)])])
        reply = listed(served, open="first")
    first, *_, last = reply["detail"]["history"]["points"]
    assert (reply["parameter"], reply["parameters"][0][0]) == ("m", "a0")
    assert (first["n"], last["n"]) == (4, 44)
    assert (first["mean"], last["mean"]) == pytest.approx((4 / 46, 4 / 86))


@pytest.mark.parametrize(
    ("model", "options", "names"),
    [
        ("lognormal", {"half_life": 1e15}, ["median", "mean of log", "variance of log"]),
        ("hurdle-lognormal", {}, ["p", "median", "mean of log", "variance of log"]),
    ],
)
def test_a_model_of_logarithms_is_shown_on_the_data_s_scale_first(model, options, names):
    logs = np.log(values := [98.0, 101, 103, 105, 109])
    truth = stats.t(4, logs.mean(), stats.sem(logs))
    with serving(sb.Engine(model, value="x", by="k", **options)) as served:
        served.context.coordinator.push([chunk(k=["a"] * 5, x=values)])
        assert [label for _, label in listed(served)["parameters"]] == names
        reply = listed(served, open="first", parameter="median")
    for row in (reply["rows"][0], reply["detail"]["history"]["points"][-1]):
        bounds = [row["lower"], row["mean"], row["upper"]]
        assert bounds == pytest.approx(np.exp(truth.ppf([0.025, 0.5, 0.975])))
    density = reply["detail"]["density"]
    assert density["below"] == pytest.approx(truth.cdf(np.log(density["edges"])), abs=1e-9)


@pytest.mark.parametrize("options", [{"half_life": "1m"}, {"window": "1d", "slide": "12h"}])
def test_a_key_is_silent_by_its_own_times_and_its_own_pace(options):
    now = 86400 * 10 + 11 * 3600
    ages = {
        "busy": np.arange(3),
        "busy too": np.arange(1, 4),
        "daily": 9 * 3600 + 43200 * np.arange(3),
    }
    ages["stopped"] = 9 * 3600 + np.arange(100)
    pairs = sorted((now - int(age), key) for key, own in ages.items() for age in own)
    times = pa.array([t for t, _ in pairs], pa.timestamp("s", "UTC"))
    with serving(normal(time="t", **options)) as served:
        served.context.coordinator.push([chunk(k=[k for _, k in pairs], t=times, x=np.ones(109))])
        rows = listed(served, sort="last_event:desc")["rows"]
        assert listed(served, sort="last_event:asc", open="first")["detail"]["key"] == ["daily"]
    assert [(row["key"], row["last_event"], row["idle"], row["is_silent"]) for row in rows] == [
        (["busy"], now, 0, False),
        (["busy too"], now - 1, 1, False),
        (["daily"], now - 9 * 3600, 9 * 3600, False),
        (["stopped"], now - 9 * 3600, 9 * 3600, True),
    ]


def test_without_times_a_key_is_silent_by_the_wall_clock(served, monkeypatch):
    before = time.time()
    served.events(b"k,x\na,1\na,2\n")
    (row,) = listed(served)["rows"]
    assert before <= row["last_event"] <= time.time()
    assert not row["is_silent"]
    monkeypatch.setattr(silence, "time", SimpleNamespace(time=lambda: row["last_event"] + 32400))
    detail = opened(served, "a").json()
    assert (detail["idle"], detail["is_silent"]) == (pytest.approx(32400), True)
