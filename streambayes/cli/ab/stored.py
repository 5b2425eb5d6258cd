"""Experiments as `show` gives them."""

import sys

from streambayes.cli.ab.arguments import title
from streambayes.cli.ab.documents import documents, write_documents
from streambayes.cli.ab.options import AbOptions
from streambayes.cli.ab.terminal import print_results
from streambayes.cli.engines import given
from streambayes.cli.messages import tell
from streambayes.cli.options import ModelOptions
from streambayes.errors import UsageError, flag
from streambayes.experiments.monitor import Experiments
from streambayes.io.sinks import open_sink
from streambayes.io.state.checkpoint import Stored

_OF_MODELS = (
    *("interval", "above", "parameter", "sort", "top", "plot", "changes"),
    *("pool", "pool_by", "prior_out"),
)


def experiments_like(stored: Stored, options: ModelOptions) -> Experiments:
    weights = {"weights": True} if isinstance(options, AbOptions) and options.weights else {}
    return Experiments.like(stored, **given(options, "level"), **weights)


def present(experiments: Experiments, options: ModelOptions) -> None:
    for name in given(options, *_OF_MODELS):
        raise UsageError(f"{flag(name)} is for a model, and this state holds experiments.")
    standing = experiments.look()
    if isinstance(options, AbOptions):
        write_documents(documents(standing, options))
    if options.out is None and sys.stdout.isatty():
        print_results(standing.snapshot())
    else:
        with open_sink(options.out) as sink:
            sink.write(standing.snapshot())
    tell(f"{title(experiments.design)}: {standing.counts}")
