"""Engines with the kernels for a GPU, against those with the usual ones."""

from types import SimpleNamespace

import jax
import numpy as np
import pyarrow as pa
import pytest

import streambayes as sb
from streambayes.engine.kernels.gpu.device import table_bytes_on
from streambayes.engine.kernels.gpu.kernel import GpuKernel
from streambayes.models.catalogue import CATALOGUE
from tests.engine.kernels.gpu.digests import Digest, MergingDigest, digests, digests_in, skewed
from tests.stored.cases import ARGUMENTS, VARIANTS

pytestmark = pytest.mark.usefixtures("narrow_rounds", "quick_compiling")

_RANDOM, _EVENTS = np.random.default_rng(0), 1500
_SHARE = _RANDOM.uniform(0.1, 0.9, _EVENTS)
ROWS = pa.table(
    {"k": skewed(_EVENTS, 12, 0.4)[0], "t": np.arange(_EVENTS) / 40, "x": _SHARE, "y": 1 - _SHARE}
    | {"z": _RANDOM.normal(size=_EVENTS), "c": _RANDOM.integers(4, size=_EVENTS)}
)
BUFFERED = ("logistic", "poisson-regression")
QUICK = ("regression", "normal.expire", "level.timed")
CASES = {name: ARGUMENTS.get(name, {}) for name in CATALOGUE if name not in BUFFERED} | VARIANTS


def both(device, model, rows=ROWS, kind=sb.Engine, **arguments):
    arguments = {"value": "x", "by": "k", **arguments}
    engines = [kind(model, device=where, **arguments) for where in (device, "cpu")]
    for engine in engines:
        for batch in rows.to_batches(len(rows) // 3):
            engine.update(batch)
            engine.wait()
    return engines


def assert_same(ours, usual):
    assert (ours.schema, len(ours) > 0) == (usual.schema, True)
    for mine, theirs in zip(ours.columns, usual.columns, strict=True):
        if pa.types.is_fixed_size_list(mine.type):
            mine, theirs = (column.combine_chunks().flatten() for column in (mine, theirs))
        if pa.types.is_floating(mine.type):
            np.testing.assert_allclose(np.array(mine), np.array(theirs), rtol=1e-9, atol=1e-11)
        else:
            assert mine == theirs


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in QUICK else pytest.mark.exhaustive) for n in CASES]
)
def test_a_named_model_stores_what_it_would_on_the_cpu(name, device, eager_freeing):
    engines = both(device, name.split(".")[0], **CASES[name])
    ours, usual = (engine.freeze().stored() for engine in engines)
    if engines[0].prior.is_parametric:
        assert_same(ours.tables["states"], usual.tables["states"])
    else:
        # Equal histograms may be stored differently, as by which time stands for a block.
        assert_same(*(engine.snapshot() for engine in engines))
    assert {**ours.manifest, "origins": 0} == {**usual.manifest, "origins": 0}


@pytest.mark.slow
def test_sliding_windows_are_the_usual_ones(device):
    ours, usual = both(device, "bernoulli", value="c > 1", time="t", window=8, slide=4)
    assert_same(ours.snapshot(), usual.snapshot())


@pytest.mark.slow
@pytest.mark.parametrize("pool", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_snapshots_and_predictions_are_the_usual_ones(pool, device):
    ours, usual = both(device, "bernoulli", value="c > 1", pool=pool)
    assert_same(ours.snapshot(), usual.snapshot())
    assert_same(ours.predict({"k": [3, 99]}), usual.predict({"k": [3, 99]}))


@pytest.mark.slow
@pytest.mark.exhaustive
def test_new_labels_widen_the_table(device):
    rows = ROWS.append_column("label", pa.array((np.arange(_EVENTS) // 150).astype(str)))
    ours, usual = both(device, "categorical", rows, value="label")
    assert_same(*(engine.freeze().stored().tables["states"] for engine in (ours, usual)))


@pytest.mark.slow
def test_changes_are_found_in_rounds_and_in_tails(device):
    # The busiest key's change comes after the rounds of its batch, and some others' within them.
    shifted = ROWS["z"].to_numpy() + 30 * (np.arange(_EVENTS) > 700)
    ours, usual = both(
        device, "changepoint", ROWS.append_column("s", [shifted]), value="s", time="t"
    )
    assert len(usual.changes()) == 12
    assert_same(ours.changes(), usual.changes())


@pytest.mark.slow
def test_events_without_times_follow_those_of_a_prior_that_had_them(device):
    prior = sb.Forgetting(sb.BetaBernoulli(), half_life=500)
    engine = sb.Engine(sb.update(prior, [1], time=[7]), value="x", device=device)
    engine.update({"x": np.ones(99)})
    weights = 0.5 ** (np.arange(100) / 500)
    np.testing.assert_allclose(engine.states()[1].summary.weighted.count, [weights.sum()])


@pytest.mark.slow
def test_scores_are_the_usual_ones(device):
    ours, usual = both(device, "bernoulli", kind=sb.ScoringEngine, value="c > 1")
    assert_same(ours.scores(), usual.scores())


@pytest.mark.parametrize("model", [MergingDigest, Digest])
def test_a_checkpoint_goes_from_either_device_to_the_other(model, device, tmp_path):
    k, x = skewed(3000, 40, 0.5)
    engine = sb.Engine(model(), value="x", by="k", device=device)
    for part, where in enumerate(["cpu", device, device]):
        engine.update({"k": k.reshape(3, -1)[part], "x": x.reshape(3, -1)[part]})
        engine.save(tmp_path)
        assert sb.Engine.load(tmp_path, model=model()).spec.device is None
        engine = sb.Engine.load(tmp_path, model=model(), device=where)
    assert digests_in(engine) == digests(k, x)


def test_a_failed_update_is_taken_back_after_its_events_reached_the_device(device, monkeypatch):
    monkeypatch.setattr(GpuKernel, "flush_bytes", 1)
    k, x = skewed(1000, 40, 0.5)
    engine = sb.Engine(Digest(), value="x", by="k", device=device)
    engine.update({"k": k, "x": x})
    many = pa.record_batch({"k": np.zeros(2**20, int), "x": np.ones(2**20)})
    with pytest.raises(sb.BadRowError):
        engine.update(
            pa.Table.from_batches([many, many[:1], pa.record_batch({"k": [0], "x": [np.inf]})])
        )
    assert digests_in(engine) == digests(k, x)


def test_keys_that_would_fill_the_card_are_refused():
    small = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**32})
    assert table_bytes_on(small, Digest()) == 2**30


@pytest.mark.parametrize("name", BUFFERED)
def test_a_model_with_a_buffer_is_refused_with_the_reason(name, device):
    with pytest.raises(sb.UsageError, match=f"{name} cannot run on a GPU: it refits"):
        sb.Engine(name, device=device, **ARGUMENTS[name])


def test_an_unknown_or_absent_device_is_bad_usage():
    with pytest.raises(sb.UsageError, match=r"no device 'tpu'.*'cpu', 'gpu'"):
        sb.Engine("normal", value="x", device="tpu")
    if jax.default_backend() == "cpu":
        with pytest.raises(sb.UsageError, match=r"JAX finds none.*streambayes\[cuda\]"):
            sb.Engine("normal", value="x", device="gpu")
