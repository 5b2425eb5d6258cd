"""`streambayes predict`: predicts the rows of files from a stored state, a chunk at a time."""

from collections.abc import Iterator
from contextlib import ExitStack, closing

from streambayes.engine import Engine
from streambayes.engine.answers.prediction import Predictions
from streambayes.engine.context import engine_context
from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.io.read.chunks import Chunk
from streambayes.io.read.paths import expand_paths
from streambayes.io.sources import read
from streambayes.io.write.rejects import find_first_error
from streambayes.jobs.messages import print_message
from streambayes.jobs.options.predict import PredictOptions
from streambayes.jobs.options.run import SharedOptions
from streambayes.jobs.options.values import given_values
from streambayes.jobs.runtime import inputs
from streambayes.jobs.writers import Writers

_BLOCK_CELLS = 2**16


def predict(options: PredictOptions) -> None:
    """Write the predictive of each row, in order. The folder is neither locked nor changed."""
    paths = inputs.paths_or_pipe(options.files)
    inputs.check_outputs(paths, expand_paths(paths), SharedOptions(), [options])
    report = SnapshotOptions(**given_values(options, ("level", "interval", "above")))
    engine = Engine.load(options.folder, **given_values(options, ("number", "model", "segment")))
    answerer, by = engine.answerer, engine.spec.by
    reader, rows, unknown = answerer.rows_to_predict, 0, 0

    def predict_chunk(chunk: Chunk) -> Iterator[Predictions]:
        for row in chunk.broken:
            if not row.is_error:
                print_message(row.describe(chunk.source))
        if chunk.batch.num_columns or len(chunk.batch) or find_first_error(chunk):
            yield from answerer.predict_blocks(reader.read_chunk(chunk), report, _BLOCK_CELLS)

    chunks = read(paths, reader.columns, inputs.read_options(options), dictionary=by)
    with closing(chunks), engine_context(), ExitStack() as files:
        write = Writers(files, files).open(options.out)
        for block in (block for chunk in chunks for block in predict_chunk(chunk)):
            write(block.to_table(by))
            rows, unknown = rows + len(block.counts), unknown + int((block.counts == 0).sum())
    note = f" The keys of {unknown:,} have no events, and so have the prior." * bool(unknown)
    print_message(f"Predicted {rows:,} {'row' if rows == 1 else 'rows'}.{note}")
