"""The checkpoints in `format-*`, which every later version must open. None is ever rewritten.

`python -m tests.stored.cases` adds those that the present format lacks. A model that needs more
than `value="x"` must first be given its arguments in `ARGUMENTS`.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import streambayes as sb
from streambayes.io.checkpoint.format import FORMAT
from streambayes.io.checkpoint.positions import SequenceId
from streambayes.io.write.sinks import open_sink
from streambayes.models.catalogue import CATALOGUE
from streambayes.spelling import as_command
from tests.experiments.helpers import events, make_experiments
from tests.server.contexts import chunk, context_of

HERE = Path(__file__).parent
_RANDOM = np.random.default_rng(0)
_SHARE = _RANDOM.uniform(0.1, 0.9, 9)
ROWS = {"x": _SHARE, "y": 1 - _SHARE, "z": _RANDOM.normal(size=9), "c": np.arange(9.0) % 4}
ARGUMENTS = {
    "arrivals": {"value": None, "time": "z"},
    "bernoulli": {"value": "c > 1"},
    "binomial": {"value": "c", "trials": "5"},
    "categorical": {"value": "c"},
    "dirichlet": {"value": "x,y"},
    "drifting-regression": {"features": "z"},
    "geometric": {"value": "c"},
    "logistic": {"value": "c > 1", "features": "z"},
    "mixture": {"components": 2},
    "multinomial": {"value": "c, 5 - c"},
    "multivariate-normal": {"value": "x,z"},
    "negative-binomial": {"value": "c", "known": {"successes": 2}},
    "pareto": {"known": {"minimum": 0.1}},
    "poisson": {"value": "c"},
    "poisson-regression": {"value": "c", "features": "z"},
    "regression": {"features": "z"},
    "weibull": {"known": {"shape": 2}},
}
# These compile for half a minute each, and run through the engine as any family does.
INTEGRATED = ("beta", "dirichlet", "gamma", "von-mises")
VARIANTS = {
    "arrivals.window": {"value": None, "time": "t", "window": 2},
    "mean.timed": {"time": "t", "cluster": "c", "half_life": 3},
    "poisson.cluster": {"value": "c", "cluster": "t // 2"},
    "quantiles.cluster": {"cluster": "z", "quantiles": [0.5], "prior": {"bins": 16}},
    "normal.noise-sd": {"noise_sd": 2},
    "normal.known-mean": {"known": {"mean": 0}},
    "normal.half-life": {"time": "t", "half_life": 3},
    "normal.window": {"time": "t", "window": 4, "slide": 2},
    "normal.expire": {"time": "t", "expire": 2},
    "gamma.known-shape": {"known": {"shape": 2}},
    "level.timed": {"time": "t", "noise_sd": 1, "drift_sd": 0.5},
    "trend.window": {},
    "multivariate-normal.noise-cov": {"value": "x,z", "noise_cov": [[1, 0], [0, 2]]},
    "regression.noise-sd": {"features": "z", "noise_sd": 1},
    "normal.semi-conjugate": {"prior": {"mean": 0, "sd": 1, "variance": 0.1}},
    "regression.semi-conjugate": {"features": "z", "prior": {"sd": 1, "variance": 0.1}},
    "normal.pool": {"pool": True},
    "normal.crashed": {},
}
FULL_BANKS, ESTIMATES = ("trend", "drifting-regression"), ["mean", "sd", "lower", "upper"]
ALERTS = {"mean.alerts": {"value": "x + 50 * (t = 7)::INT", "time": "t", "alert": 0.01}}
EXPERIMENTS = {
    "experiments.units": {"unit": "user", "by": "country", "guardrail": "clicked", "fdr": True},
    "experiments.summaries": {"trials": "views", "metric": "clicked", "split": "a,b"},
    "experiments.joined": {
        "unit": "user",
        "by": "country",
        "within": 60,
        "before": 20,
        "split": "any",
        "metric": ["x", "x:p50"],
        "secondary": "views:mean",
        "cap": "x=p95",
    },
}
STREAMING = {
    "streaming.vi": (sb.StreamingVI, {}),
    "streaming.sgld": (sb.StreamingSGLD, {"draws": 256}),
    "streaming.smc": (sb.StreamingSMC, {"particles": 256}),
}


def _row(centre, value):
    return -((value - centre) ** 2) / 2


def _log_prior(centre):
    return -(centre**2) / 2


def own_model(case):
    """The arguments of `load` that give the user's code again."""
    if case not in STREAMING:
        return {}
    method, options = STREAMING[case]
    return {"model": method(_row, _log_prior, 0.0, **options)}


def copies_of(case):
    return sorted(HERE.glob(f"format-*/{case}"))


def assert_within_sds(snapshot, recorded, sds):
    """For a bank that was migrated to fewer filters, whose answers are near to its old ones."""
    sizes = np.asarray(recorded["sd"], float)
    for name in ESTIMATES:
        found, expected = (np.asarray(each[name], float) for each in (snapshot, recorded))
        np.testing.assert_array_equal(np.isnan(found), np.isnan(expected))
        # An interval's end lies two sds out.
        limit = sds * (3 if name in ("lower", "upper") else 1)
        assert not (np.abs(found - expected) > limit * sizes).any(), (
            name,
            (found - expected) / sizes,
        )


def assert_opens_as_recorded(case):
    assert copies_of(case)
    for folder in copies_of(case):
        recorded = pa.ipc.open_stream(folder / "snapshot.arrows").read_all()
        kind = sb.Experiments if case in EXPERIMENTS else sb.Engine
        with as_command():  # The recorded notes name options by their flags.
            snapshot = kind.load(folder, **own_model(case)).snapshot()
        if case in FULL_BANKS:
            assert_within_sds(snapshot, recorded, 0.03)
        if "breakdown" in set(snapshot.column_names) - set(recorded.column_names):
            # The record has the segments alone, without the rows over all of them.
            snapshot = snapshot.filter(pc.field("breakdown") != "overall")
        for name, column in zip(recorded.column_names, recorded.columns, strict=True):
            if case in FULL_BANKS and name in ESTIMATES:
                continue
            if pa.types.is_floating(column.type):
                np.testing.assert_allclose(snapshot[name], column, rtol=1e-6, atol=1e-12)
            elif name == "reason" and case not in EXPERIMENTS:
                # A row without an interval may have gained a reason since.
                has_gained = pc.and_(column.is_null(), recorded["lower"].is_null())
                kept = pc.invert(has_gained)
                if case == "mean.timed":
                    # Its second key has faded, which was not yet among the reasons.
                    column = pa.array([None, "their events have faded under the half-life"])
                assert snapshot[name].filter(kept).to_pylist() == column.filter(kept).to_pylist()
            else:
                assert snapshot[name].to_pylist() == column.to_pylist()


def _record(case, folder):
    if case in EXPERIMENTS:
        engine = make_experiments(experiment="test", time="t", every=300, **EXPERIMENTS[case])
        rows = events(0, 1500, users=150)
    else:
        arguments = {"value": "x", "by": "k", **(VARIANTS | ARGUMENTS | ALERTS).get(case, {})}
        kind = sb.ScoringEngine if "alert" in arguments else sb.Engine
        engine = kind(own_model(case).get("model", case.partition(".")[0]), **arguments)
        rows = ROWS | {"k": list("aabaaaaaa"), "t": np.arange(9)}
    if case.endswith("crashed"):
        with tempfile.TemporaryDirectory() as live, context_of(engine, state=Path(live)) as context:
            context.coordinator.push([chunk(**rows)], SequenceId("producer", 0)).durable.result()
            shutil.copytree(live, folder)
    else:
        engine.update(rows)
        engine.save(folder)
    for name in ("lock", "rejects.jsonl", "checkpoint-spare.arrow"):
        (folder / name).unlink(missing_ok=True)
    with as_command(), open_sink(str(folder / "snapshot.arrows")) as sink:
        sink.write(engine.snapshot())


if __name__ == "__main__":
    for case in (*CATALOGUE, *VARIANTS, *ALERTS, *EXPERIMENTS, *STREAMING):
        if not (folder := HERE / f"format-{FORMAT}" / case).exists():
            _record(case, folder)
