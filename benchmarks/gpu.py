"""A GPU against the CPU of the same machine, with equal answers checked.

Dense streams are on each device before the clock starts, and the CPU's are divided among all its
cores. The engines start from Arrow batches, so their times include the keys and the transfers.

Run with `python -m benchmarks.gpu`.
"""

import os
import sys
from functools import partial

import jax
import numpy as np
import pyarrow as pa

import streambayes as sb
from benchmarks.timing import median_seconds, show
from streambayes.engine.kernels.gpu.device import find_device

STREAMS_A_CORE, STEPS = 2**16, 256
EVENTS, BATCH_ROWS, KEYS, FEATURES = 2**24, 2**20, 100_000, 8
TREND = sb.Trend(noise_sd=2, drift_sd=[0.5, 0.1])


def race(title: str, on_gpu, on_cpu, events: int) -> tuple[float, float]:
    """The two rates. Each rival returns a function that gives its states, which is not timed."""
    for ours, usual in zip(*(jax.tree.leaves(run()()) for run in (on_gpu, on_cpu)), strict=True):
        np.testing.assert_allclose(ours, usual, rtol=1e-7, atol=1e-9)
    gpu, cpu = (events / seconds for seconds in median_seconds(on_gpu, on_cpu, rounds=3))
    print(f"{title}: {gpu / 1e6:,.1f} million events a second, and on the CPU {cpu / 1e6:,.1f}")
    return gpu, cpu


def dense(gpu) -> None:
    cores = jax.devices("cpu")
    values = np.random.default_rng(0).normal(size=(STEPS, STREAMS_A_CORE * len(cores))).cumsum(0)

    def on(devices):
        mesh = jax.sharding.Mesh(np.array(devices), "streams")
        given = jax.device_put(values, jax.NamedSharding(mesh, jax.P(None, "streams")))

        def run():
            states = jax.block_until_ready(sb.scan_streams(TREND, given, devices=devices))
            return lambda: states

        return run

    ours, usual = race("Dense Kalman filters", on([gpu]), on(cores), values.size)
    show("  Ratio to the CPU", ours / usual, least=20)


def events_with(hot: float) -> list[pa.RecordBatch]:
    """One key has the share `hot` of them."""
    random = np.random.default_rng(0)
    columns = {name: random.normal(size=EVENTS) for name in ("y", *feature_names())}
    keys = np.where(random.random(EVENTS) < hot, 0, random.integers(KEYS, size=EVENTS))
    return pa.table(columns | {"key": keys}).to_batches(BATCH_ROWS)


def feature_names() -> list[str]:
    return [f"x{i}" for i in range(FEATURES)]


def ingest(arguments: dict, batches: list[pa.RecordBatch], device):
    engine = sb.Engine(**arguments, value="y", by="key", device=device)
    for batch in batches:
        engine.update(batch)
    engine.wait()
    return lambda: engine.states()[1]


def keyed(gpu) -> None:
    models = {
        "regression": {"model": "regression", "features": feature_names()},
        "trend": {"model": TREND},
    }
    rates = {}
    for hot, keys in [(0, "even keys"), (0.5, "half of the rows on one key")]:
        batches = events_with(hot)
        for name, arguments in models.items():
            rivals = (partial(ingest, arguments, batches, device) for device in (gpu, "cpu"))
            rates[name, hot] = race(f"Keyed {name}, {keys}", *rivals, EVENTS)
    show("Keyed regression, ratio to the CPU", np.divide(*rates["regression", 0]), least=5)
    for name in models:
        kept = rates[name, 0.5][0] / rates[name, 0][0]
        print(f"Keyed {name} on the GPU, with a hot key over without: {kept:.2f}")


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
    try:
        card = find_device("gpu")
    except sb.UsageError:
        print("JAX finds no GPU here, so nothing was measured.")
        sys.exit()
    print(f"{card.device_kind} against {len(jax.devices('cpu'))} cores, JAX {jax.__version__}")
    dense(card)
    keyed(card)
