"""Routes events to a summary for each key, whatever the model."""

from streambayes.engine.counts import BadRow, BadRowError, Counts
from streambayes.engine.engine import Engine

__all__ = ["BadRow", "BadRowError", "Counts", "Engine"]
