"""The engine, which keeps a posterior for each key. Start with `pipeline`.

    batch ─▶ validate ─▶ route (keys, time) ─▶ state (kernels) ─▶ results, checkpoint

`engine` is the public class around a pipeline, and `spec` checks its arguments. `native` runs the
compiled loops of all stages on every core, and `cache` and `tracing` keep compiled code on disk.
`docs/project/architecture.md` follows a batch through the stages.
"""

from streambayes.engine.engine import Engine
from streambayes.engine.validate.bad_rows import BadRow, BadRowError
from streambayes.io.counts import Counts

__all__ = ["BadRow", "BadRowError", "Counts", "Engine"]
