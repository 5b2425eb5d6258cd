import sys

import pyarrow as pa
import pytest

import streambayes as sb
from streambayes import progress
from streambayes.engine import feeding
from streambayes.io.read.chunks import Chunk
from streambayes.jobs.runtime import runner


def test_each_step_has_its_share_of_the_progress():
    sizes = {0.5: 5, 0.6: 0, 1.0: 4, None: 3}
    chunks = [Chunk("a", pa.record_batch({"x": range(n)}), progress=p) for p, n in sizes.items()]
    pairs = zip(chunks, [None, *sizes], strict=False)
    steps = [step for chunk, before in pairs for step in feeding.split_into_steps(chunk, 2, before)]
    assert [step.progress for step in steps] == pytest.approx(
        [0.2, 0.4, 0.5, 0.6, 0.8, 1.0, None, None]
    )
    rows = [x for step in steps for x in step.batch["x"].to_pylist()]
    assert rows == [*range(5), *range(4), *range(3)]


@pytest.mark.parametrize(
    "scoring", ["replay events.csv --log-score-only", "run events.csv --scores scores.csv"]
)
@pytest.mark.parametrize("is_costly", [False, True])
def test_the_bar_rises_with_the_rows_that_are_scored(scoring, is_costly, command, monkeypatch):
    log, shown = "t,x\n" + "".join(f"{t},{t % 2}\n" for t in range(8)), []
    monkeypatch.setattr(sb.BetaBernoulli, "has_costly_predictive", is_costly)
    monkeypatch.setattr(feeding, "_COSTLY_STEP_ROWS" if is_costly else "_STEP_ROWS", 2)

    class RecordedBar(progress.ProgressBar):
        def advance(self, count, fraction):
            shown.append(fraction)

        def hide(self):
            shown.append("hidden")

    monkeypatch.setattr(runner, "ProgressBar", RecordedBar)
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    assert command(f"{scoring} --model bernoulli --value x --time t", log).status == 0
    assert shown == [0, 0.25, 0.5, 0.75, 1, "hidden"]
