import json
import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pyarrow as pa
import pytest
from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

import streambayes as sb
from streambayes.server.access import Access
from streambayes.server.transport.http.routes import gauges
from tests.server.contexts import chunk, normal
from tests.server.listeners import eventually
from tests.server.transport.http.serving import program, refused, serving

DOCS = Path(__file__).parents[4] / "docs/reference"
TOKEN = "a-token-for-the-scraper"
KEYS = ["/cart", 'a "b"\\\n', "", None, "é"]


def series(served, query=""):
    text = served.get(f"/snapshot?format=prometheus&{query}").raise_for_status().text
    return [
        (sample.name.removeprefix("streambayes_estimate_"), sample.labels, sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    ]


def test_past_the_cap_each_model_gives_its_busiest_keys_and_says_so(monkeypatch):
    monkeypatch.setattr(gauges, "MAX_SERIES", 70)
    with serving(normal(), normal(by=None)) as served:
        keys = [key for count, key in enumerate("abcde", 4) for _ in range(count)]
        served.context.coordinator.push([chunk(k=keys, x=range(len(keys)))])
        found = series(served)
        assert {labels.get("k") for _, labels, _ in found} == {"c", "d", "e", None}
        assert ("keys", {"model": "0"}, 5) in found
        assert ("keys_omitted", {"model": "0"}, 2) in found
        assert ("mean", {"model": "1", "parameter": "mean"}, 14.5) in found
        lowest = series(served, "model=0&sort=mean:asc&limit=1&parameter=mean&above=1.5")
        assert ("p_above", {"model": "0", "k": "a", "parameter": "mean"}, 0.5) in lowest
        assert ("keys_omitted", {"model": "0"}, 4) in lowest
        refused(served.get("/snapshot?format=promethues"), 400, "prometheus")


def test_a_key_has_one_series_however_many_windows_it_has():
    with serving(normal(time="t", window="1h")) as served:
        times = pa.array([3600, 7200, 7201], pa.timestamp("s", "UTC"))
        served.context.coordinator.push([chunk(k=[b"\xff"] * 3, x=[1, 2, 4], t=times)])
        labels = {"model": "0", "k": "ff", "parameter": "mean"}
        found = {name: value for name, own, value in series(served) if own == labels}
        assert (found["n"], found["window_start"]) == (2, 7200)


@contextmanager
def prometheus(folder, target):
    """Prometheus with the manual's configuration, and a function that asks it a query."""
    manual = re.search(r"(?s)```yaml\n(.*?)```", (DOCS / "prometheus.md").read_text())[1]
    token = f"    authorization: {{credentials: {TOKEN}}}\n    static_configs"
    jobs = manual.replace("127.0.0.1:7411", target).replace("    static_configs", token)
    (folder / "p.yml").write_text("global: {scrape_interval: 200ms}\n" + jobs)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [program("prometheus"), "--config.file=p.yml", f"--web.listen-address={address}"]
    command.append("--storage.tsdb.path=data")
    with (
        subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, verify=False) as client,
    ):

        def ask(query):
            with suppress(httpx.ConnectError):
                reply = client.get("/query", params={"query": query})
                assert reply.status_code in (200, 503), reply.text
                return reply.json()["data"]["result"] if reply.is_success else []
            return []

        try:
            yield ask
        finally:
            process.kill()


@pytest.mark.slow
def test_prometheus_scrapes_every_key_and_answers_each_query_of_the_grafana_dashboard(tmp_path):
    engine = sb.Engine("bernoulli", value="x", by=["route", "job"], time="t", live=True)
    with serving(engine, state=tmp_path / "state", access=Access(TOKEN)) as served:
        now = pa.array([int(time.time())] * 15, pa.timestamp("s", "UTC"))
        events = chunk(route=KEYS * 3, job=[7] * 15, x=[1] * 5 + [0] * 10, t=now)
        served.context.coordinator.push([events])
        with prometheus(tmp_path, served.url.removeprefix("http://")) as ask:
            eventually(lambda: len(ask("count_over_time(up[1m]) > 2 and up == 1")) == 2)
            found = ask("streambayes_estimate_upper")
            routes = [(row["metric"].get("route"), row["metric"].get("null")) for row in found]
            assert set(routes) == {(key or None, "route" if key is None else None) for key in KEYS}
            assert {row["metric"]["job_key"] for row in found} == {"7"}
            upper = pytest.approx(stats.beta(2, 3).ppf(0.975))
            assert [float(row["value"][1]) for row in found] == [upper] * 5

            dashboard = json.loads((DOCS / "grafana.json").read_text())
            values = {"job": ".*", "instance": ".*", "model": "0", "label": "route", "key": ".*"}
            values |= {"parameter": found[0]["metric"]["parameter"], "shown": "/cart"}
            lists = [v["query"] for v in dashboard["templating"]["list"] if v["type"] == "query"]
            queries = [
                re.sub(r"label_values\((.*), (.*)\)", r"group by (\2) (\1)", q) for q in lists
            ]
            queries += [each["expr"] for panel in dashboard["panels"] for each in panel["targets"]]
            for query in queries:
                filled = re.sub(r"\$(\w+)", lambda name: values.get(name[1], "1m"), query)
                assert ask(filled), filled
