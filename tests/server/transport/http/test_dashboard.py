"""What the server tells the dashboard."""

import json

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb
from streambayes.distributions.discrete.bounded import SparseCategorical
from streambayes.server.query import history, marginals
from streambayes.server.query.history import StateHistory
from tests.server.contexts import chunk, context_of, normal
from tests.server.listeners import eventually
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
    kept = served.listener._app._dashboard._histories[served.context.model()]
    for count, value in enumerate([1, 3, 8], 1):
        served.events(f"k,x\na,{value}\n")
        eventually(lambda count=count: len(kept._samples) == count)
    points = opened(served, "a").json()["history"]["points"]
    assert [(point["n"], point["mean"]) for point in points] == [(1, 1), (2, 2), (3, 4), (3, 4)]
    assert points[2]["upper"] == pytest.approx(stats.t(2, 4, np.sqrt(13 / 3)).ppf(0.975))


def test_history_keeps_to_its_budget_for_the_watched_and_the_busiest(monkeypatch):
    monkeypatch.setattr(history, "POINTS", 10)
    kept, keys = StateHistory(budget=4000), [f"key {n}" for n in range(200)]
    with context_of() as context:
        context.coordinator.push([chunk(k=[*keys, "key 150"], x=np.ones(201))])
        reading = context.model().view()
        kept.watch(reading, reading.find(["key 99"])[1].slots)
        for now in range(0, 5000, 50):
            kept.record(reading, now)
            assert kept.nbytes <= 4000
        times = {
            key: kept.states_of(reading, [key], reading.find([key])[1])[1][:-1] for key in keys
        }
    assert (len(times["key 99"]), len(times["key 150"]), len(times["key 199"])) == (10, 10, 0)
    assert times["key 99"][-1] == 4950
    assert np.diff(times["key 99"]).max() < 1000 < 2500 < np.ptp(times["key 99"]) <= 3650


def test_a_windowed_key_s_history_has_its_closed_windows_and_changes():
    with serving(engine := normal(time="t", window=10, lateness=0)) as served:
        served.events(b"k,x,t\na,1,1\nb,5,2\na,2,13\na,3,25\n")
        served.context.model().feed.add("closed", engine.closed_windows())
        served.context.model().feed.add("changepoints", pa.table({"k": ["a", "b"], "at": [13, 2]}))
        served.context.coordinator.invalidate_views()
        reply = opened(served, "a").json()
        points = [(point["time"], point["mean"]) for point in reply["history"]["points"]]
        assert points == [(0, 1), (10, 2), (20, 3)]
        assert reply["changes"] == [{"key": ["a"], "at": 13}]
        (row,) = served.get("/dashboard/keys").json()["rows"]
        assert (row["key"], row["window_start"]) == (["a"], 20)
