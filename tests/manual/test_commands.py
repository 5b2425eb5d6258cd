"""Runs the commands of `sh` blocks that need only files. The rest are beside their services."""

import csv
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from streambayes.engine import spec
from streambayes.io.checkpoint.older import list_kept
from tests.cli.changing import write_config
from tests.manual.commands import from_manual, means_in, means_of, printed
from tests.server.processes import Command, request

pytestmark = pytest.mark.usefixtures("quick_compiling")

REQUESTS = [("/home", 12), ("/old", 70), ("/home", 15), ("/old", 90), ("/home", 24)]
LEARN = "run log.csv --value ms --by route --state state"


def write_csv(name, header, rows):
    Path(name).write_text("".join(",".join(map(str, row)) + "\n" for row in [[header], *rows]))


def stored_means(command, folder="state"):
    return means_in(printed(command(f"show {folder}")), "route")


@pytest.fixture
def state(command):
    write_csv("log.csv", "route,ms", REQUESTS)
    assert command(LEARN).status == 0


def test_run(command):
    delays = [("UA", 11), ("AA", 33), ("UA", -4), ("AA", 8), ("UA", 20)]
    rows = [(*each, f"2013-01-01T1{hour}:00:00Z") for hour, each in enumerate(delays)]
    write_csv("flights.csv", "carrier,arr_delay,time_hour", rows)
    outcome = command(from_manual("reference/options", "run flights"))
    assert means_in(printed(outcome), "carrier") == means_of(delays)


def test_ab(command):
    old, new = np.random.default_rng(0).normal([[10], [15]], 1, (2, 100))
    rows = [
        (f"{arm}{n}", arm, x) for arm, xs in (("old", old), ("new", new)) for n, x in enumerate(xs)
    ]
    write_csv("log.csv", "user,group,revenue", rows)
    control, variant = printed(command(from_manual("reference/options", "ab log")))
    assert [float(control["mean"]), float(variant["mean"])] == pytest.approx(
        [old.mean(), new.mean()]
    )
    assert (variant["variant"], variant["verdict"]) == ("new", "better")


def test_serve_and_send(command, tmp_path):
    pq.write_table(
        pa.table({"service": ["api", "db", "api"], "errors": [3, 1, 4]}), "events.parquet"
    )
    # Free ports stand in for the default ones.
    line = (
        from_manual("reference/options", "serve --state") + " --listen tcp://127.0.0.1:0 --http 0"
    )
    with Command(line, tmp_path) as server:
        stand_ins = {"tcp://127.0.0.1:7410": server.url("tcp")}
        assert command(from_manual("reference/options", "send events", stand_ins)).status == 0
        rates = {row["service"]: row["mean"] for row in request(f"{server.url()}/snapshot")}
        assert server.stop() == 0
    # Jeffreys's prior adds half an error.
    assert rates == pytest.approx({"api": 7.5 / 2, "db": 1.5})


def test_replay(command):
    minutes = np.arange(0, 300, 5)
    values = minutes + np.random.default_rng(0).normal(size=60)
    times = np.datetime64("2024-03-08T00:00:00") + 60 * minutes
    write_csv("log.csv", "ts,x", zip(times, values, strict=True))
    rows = printed(command(from_manual("reference/options", "replay log")))
    for row, (name, half_life) in zip(rows, [("1h", 60), ("1d", 1440), ("7d", 10080)], strict=True):
        # The median is the weighted mean of the earlier values, and needs two of them.
        weights = 2 ** (minutes / half_life)
        medians = np.cumsum(weights * values) / np.cumsum(weights)
        error = np.abs(values[2:] - medians[1:-1]).mean()
        assert row["model"] == f"normal half-life={name}"
        assert float(row["median_error"]) == pytest.approx(error)


def test_plan(command):
    rows = printed(command(from_manual("reference/options", "plan --baseline")))
    powers, units = np.array([(row["power"], row["fixed_horizon"]) for row in rows], float).T
    # The textbook's size for comparing two proportions. The command gives three digits.
    z = stats.norm.ppf(0.975) + stats.norm.ppf(powers)
    assert units == pytest.approx(2 * (0.1 * 0.9 + 0.105 * 0.895) * (z / 0.005) ** 2, rel=0.01)


def test_predict(command, state):
    write_csv("tomorrow.csv", "route", [["/old"], ["/home"]])
    assert command(from_manual("reference/options", "predict ./state")).status == 0
    rows = csv.DictReader(Path("predicted.csv").read_text().splitlines())
    assert {row["route"]: float(row["mean"]) for row in rows} == means_of(REQUESTS)


def test_delete(command):
    write_csv("log.csv", "route,ms", REQUESTS)
    kept = {"name": "kept", "value": "ms", "by": "route", "out": "kept.csv"}
    for models in ([kept, kept | {"name": "latency", "value": "2 * ms", "out": "l.csv"}], [kept]):
        write_config("job.toml", models)
        assert command("run log.csv --config job.toml --state state").status == 0
    assert command("show state --number latency").status == 0
    assert command(from_manual("reference/options", "delete ./state")).status == 0
    assert command("show state --number latency").status == 2
    assert stored_means(command) == means_of(REQUESTS)


def test_archive(command):
    arms = [(test, arm, 900, 40) for test in ("checkout-button", "search") for arm in ("a", "b")]
    line = (
        "ab log.csv --experiment test --variant arm --control a --trials n --metric x --state state"
    )
    write_csv("log.csv", "test,arm,n,x", arms)
    assert command(line).status == 0
    assert command(from_manual("reference/options", "archive ./state")).status == 0
    write_csv("log.csv", "test,arm,n,x", arms * 2)
    units = {row["experiment"]: int(row["n"]) for row in printed(command(line))}
    assert units == {"checkout-button": 900, "search": 1800}


def test_drop(command, state):
    assert command(from_manual("reference/options", "drop ./state")).status == 0
    assert stored_means(command) == means_of(each for each in REQUESTS if each[0] != "/old")


def test_rewind(command, state):
    bad, later = [("/home", 9000)], [("/home", 33)]
    for rows in (REQUESTS + bad, REQUESTS + bad + later):
        write_csv("log.csv", "route,ms", rows)
        assert command(LEARN).status == 0
    # A checkpoint's time is its name, so this moves two runs to the day of the example.
    after_good, after_bad, _ = list_kept(Path("state"))[-3:]
    for kept, time in ((after_good, "135900"), (after_bad, "150100")):
        kept.path.rename(kept.path.with_name(f"20240308T{time}.000000Z.arrow"))
    assert command(from_manual("reference/options", "rewind ./state")).status == 0
    assert means_in(printed(command(LEARN)), "route") == means_of(REQUESTS + later)


def test_backup(command, state):
    line = from_manual("reference/options", "backup ./state", {"/backups": "backups"})
    assert command(line).status == 0
    assert stored_means(command, "backups/monday") == means_of(REQUESTS)


def test_the_benchmark_s_command(command):
    rows = [*((*each, 200) for each in REQUESTS), ("/home", 9000, 500)]
    write_csv("log.csv", "route,ms,status", rows)
    assert command(from_manual("benchmarks", "run LOG", {"LOG": "log.csv"})).status == 0
    found = means_in(pq.read_table("routes.parquet").to_pylist(), "route")
    assert found == means_of((route, ms / 1000) for route, ms in REQUESTS)


def test_the_gpu_s_command_with_the_cpu_as_its_card(command, monkeypatch):
    monkeypatch.setattr(spec, "find_device", {"gpu": jax.devices("cpu")[0]}.get)
    a, b, y = np.random.default_rng(0).normal(size=(3, 40))
    stores = np.tile(["north", "south"], 20)
    pq.write_table(pa.table({"store": stores, "a": a, "b": b, "y": y}), "events.parquet")
    rows = printed(command(from_manual("reference/gpu", "--device gpu")))
    found = {(row["store"], row["parameter"]): float(row["mean"]) for row in rows}
    design = np.column_stack([np.ones(40), a, b])
    for store in ("north", "south"):
        fitted = np.linalg.lstsq(design[stores == store], y[stores == store])[0]
        assert [found[store, name] for name in ("intercept", "a", "b")] == pytest.approx(fitted)
