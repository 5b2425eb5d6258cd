import subprocess
import time
from dataclasses import replace

import pyarrow as pa
import pytest
from prometheus_client import generate_latest

from streambayes.server.context import SourceStatus
from streambayes.server.transport.http.routes.status import MetricsCollector
from tests.server.contexts import chunk, normal
from tests.server.transport.http.serving import program, serving


def test_metrics_count_what_happened_and_satisfy_promtool(tmp_path):
    sources = {'a "b"\\\n': SourceStatus(behind=12), "-": SourceStatus()}
    with serving(normal(time="t"), state=tmp_path, sources=sources) as served:
        empty = generate_latest(MetricsCollector(replace(served.context, sources={}), 0)).decode()
        times = pa.array([int(time.time()) - 7200] * 3, pa.timestamp("s", "UTC"))
        served.context.coordinator.push([chunk(k=list("abb"), x=["1", "2", "soon"], t=times)])
        served.get("/unknown")
        text = served.get("/metrics").text
        assert served.get("/status").json()["models"][0]["lag"] == pytest.approx(7200, abs=100)
    pairs = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    values = {name.removeprefix("streambayes_"): float(value) for name, _, value in pairs}
    assert values['clock_lag_seconds{model="0"}'] == pytest.approx(7200, abs=100)
    assert values["checkpoint_size_bytes"] > 0 < values["journal_size_bytes"]
    expected = {
        'rows_total{model="0",outcome="used"}': 2,
        'rows_total{model="0",outcome="rejected"}': 1,
        'keys{model="0"}': 2,
        r'source_backlog{source="a \"b\"\\\n"}': 12,
        'connections{scheme="http"}': 1,
        'refusals_total{scheme="http"}': 1,
        "healthy": 1,
    }
    assert {name: values[name] for name in expected} == expected
    for each in (empty, text):
        command = [program("promtool"), "check", "metrics"]
        checked = subprocess.run(command, input=each, text=True, capture_output=True)
        assert (checked.returncode, checked.stderr) == (0, "")
