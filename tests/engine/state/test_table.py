import threading
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import streambayes as sb
from streambayes.engine.kernels import select
from streambayes.engine.native import loops, pool
from streambayes.engine.state.summaries import Summaries
from streambayes.engine.state.table import StateTable
from streambayes.io import threads
from tests.engine.kernels.gpu.digests import BASE, Digest


@pytest.fixture(params=["llvm 1", "llvm 4", "xla 1", "xla 3", "xla 8", "scoring 1"])
def table(request, monkeypatch):
    kernel, cores = request.param.split()
    monkeypatch.setattr(loops, "_INTERPRETED_WORK", -1)
    monkeypatch.setattr(threads, "count", lambda: int(cores))
    if kernel == "xla":
        monkeypatch.setattr(select, "compile_llvm_loop", lambda _: None)
    on_prediction = (lambda _: None) if kernel == "scoring" else None
    return StateTable(Digest(), partial(select.select_kernel, on_prediction=on_prediction))


def digests_of(summaries):
    return summaries.unpack(np.arange(summaries.size, dtype=np.int32)).digest.astype(np.uint64)


def take_a_step(table, digests, random):
    """Do one thing that a transaction may do, and return the digests that should follow."""
    match random.choice(["add", "add", "add", "flush", "compact", "set_prior"]):
        case "add":
            digests = digests + [0] * random.choice([0, 1, 300])
            slots = random.integers(len(digests), size=random.choice([0, 3, 9000]), dtype=np.int32)
            values = random.integers(100, size=len(slots))
            table.reserve(len(digests), 0)
            table.append(slots, [values.astype(float)])
            for slot, value in zip(slots.tolist(), values.tolist(), strict=True):
                digests[slot] = (digests[slot] * BASE + value) % 2**64
        case "flush":
            table.flush()
        case "compact":
            summaries, kept = table.read(), np.arange(0, len(digests), 2, dtype=np.int32)
            table.replace(summaries.with_rows(summaries.take(kept)))
            return digests[::2]
        case "set_prior":
            table.set_prior(Digest())
    return digests


def test_any_transaction_is_kept_or_undone_as_a_whole_and_copies_stay_as_they_were(table):
    random, digests, copies = np.random.default_rng(0), [0], []
    for _ in range(80):
        undo, after = table.savepoint(), digests
        for _ in range(random.integers(6)):
            after = take_a_step(table, after, random)
        table.prepare()
        if random.random() < 0.5:
            undo()
        else:
            table.commit()
            digests = after
        if random.random() < 0.4:
            copies.append((table.copy(), digests))
    assert digests_of(table.read()).tolist() == digests
    for copy, expected in copies:
        assert digests_of(copy.result()).tolist() == expected


@pytest.mark.parametrize("rows", [3, 100_000], ids=["at a snapshot", "at the commit"])
@pytest.mark.parametrize("slow", [(Summaries, "to_rows"), (pool._Pool, "wake")])
def test_ctrl_c_before_a_kernel_starts_loses_no_committed_event(monkeypatch, rows, slow):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(loops, "_INTERPRETED_WORK", -1)
    monkeypatch.setattr(threads, "count", lambda: 2)
    engine = sb.Engine("bernoulli", value="x")
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        with engine.transaction() as add:
            add({"x": np.ones(rows)}, skip_bad=False, now=None)
            patch.setattr(*slow, interrupt)
        engine.snapshot()
        pytest.fail("Nothing was interrupted.")
    assert engine.snapshot()["n"].to_pylist() == [engine.counts.used] == [rows]


def test_a_frozen_view_keeps_the_change_points_that_are_taken_after_it():
    engine = sb.Engine("changepoint", value="x")
    engine.update({"x": np.random.default_rng(0).normal(size=200) + np.repeat([0, 20], 100)})
    engine.wait()
    # The kernel's thread gets to the copy only after the changes have been taken.
    engine.pipeline.table._holder._thread.submit((taken := threading.Event()).wait, 30)
    frozen = engine.freeze()
    assert len(engine.changes(clear=True)) == 1
    taken.set()
    assert len(frozen.stored().tables["changes"]) == 1
    assert len(engine.changes()) == 0
