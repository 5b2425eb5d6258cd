"""GET /forecast, and the forecasts that the dashboard is given."""

import json
import re

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import streambayes as sb
from tests.manual.commands import ROOT
from tests.reference.forecasters import WALK
from tests.server.contexts import normal
from tests.server.transport.http.serving import refused, serving


@pytest.fixture(scope="module")
def served():
    with serving(sb.Engine(WALK, value="x", by="k", time="t"), normal()) as served:
        served.events(b"k,t,x\na,8,1\nb,9,9\na,10,3\nb,10,5\nlone,10,1\n")
        yield served


def test_the_reply_is_the_engine_s_table_for_the_keys_asked(served):
    engine = served.context.model().operator
    assert served.get("/forecast?ahead=4").json() == engine.forecast(4).to_pylist()
    reply = served.get("/forecast?steps=2&sort=mean&limit=2&level=0.5")
    rows = [(row["k"], row["time"]) for row in reply.json()]
    assert (rows, reply.headers["total-count"]) == (
        [("b", 11), ("b", 12), ("a", 12), ("a", 14)],
        "3",
    )
    assert reply.json()[0]["upper"] == pytest.approx(stats.norm(5).ppf(0.75))
    assert served.get("/forecast?steps=2&k=none").json() == []


def test_the_manual_s_request():
    (path,) = re.findall(r"`(/forecast\?.+?)`", (ROOT / "docs/reference/http.md").read_text())
    with serving(sb.Engine(WALK, value="x", by="meter", time="t")) as served:
        served.events(b"meter,t,x\nnorth,2024-03-08T00:00Z,1\nnorth,2024-03-08T02:00Z,3\n")
        served.events(b"meter,t,x\nsouth,2024-03-08T00:00Z,7\nsouth,2024-03-08T02:00Z,9\n")
        rows = served.get(path).json()
    # A random walk stays where it is, and its step here is two hours.
    found = [(row["meter"], row["time"][11:16], row["mean"]) for row in rows]
    assert found == [("north", time, 3) for time in ("04:00", "06:00", "08:00")]


def test_a_long_reply_comes_whole(served):
    table = pa.ipc.open_stream(served.get("/forecast?steps=4000&format=arrow").content).read_all()
    np.testing.assert_array_equal(table["step"], np.tile(np.arange(1, 4001), 3))


def test_a_bad_request_is_refused(served):
    refused(served.get("/forecast"), 400, "how far ahead")
    refused(served.get("/forecast?steps=soon"), 400, "whole number")
    refused(served.get("/forecast?steps=10001"), 400, "1 to 10,000")
    refused(served.get("/forecast?ahead=1h"), 400, "plain numbers")
    refused(served.get("/forecast?steps=1&model=1"), 400, "does not forecast")


def test_a_key_s_details_have_its_fan(served):
    def fan(key, **query):
        asked = {"key": json.dumps([key]), **query}
        return served.get("/dashboard/key", params=asked).json()["forecast"]

    found = fan("a")
    assert found["past"] == [{"time": 8, "value": 1}, {"time": 10, "value": 3}]
    assert (found["levels"], len(found["steps"])) == ([0.95, 0.8, 0.5], 24)
    second = found["steps"][1]
    assert (second["time"], second["median"]) == (14, 3)
    uppers = [band["upper"] for band in second["bands"]]
    assert uppers == pytest.approx(stats.norm(3, 2).ppf([0.975, 0.9, 0.75]))
    assert "too few" in fan("lone")["reason"]
    assert fan("a", model=1) is None
