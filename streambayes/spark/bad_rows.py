"""`rejects`: the rows of a DataFrame that a job with `skip_bad` leaves out."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from streambayes import signatures
from streambayes.engine.engine import Engine
from streambayes.engine.spec import build_spec
from streambayes.engine.validate.bad_rows import BadRow
from streambayes.engine.validate.validator import Validator
from streambayes.experiments.design.design import Design
from streambayes.experiments.experiments import Experiments
from streambayes.experiments.validator import RowValidator
from streambayes.io.arrays import from_numpy, from_texts
from streambayes.io.read.projection import Projection, mark_exposures
from streambayes.keywords import typed_as
from streambayes.models.core.model import Model
from streambayes.spark.inputs import InputColumns, check_arguments, read_query_time, rebatch
from streambayes.spark.job import pickle_arguments, unpickle_arguments

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

BadRowFinder = Callable[[pa.RecordBatch, float | None], Iterable[BadRow]]
"""Finds the bad rows of a batch, given the query's wall clock."""
_IGNORED_ARGUMENTS = ("order", "skip_bad", "buckets", "level", "interval", "above")


@typed_as(signatures.spark_rejects)
def rejects(
    df: "DataFrame", model: str | Model | Callable[..., Any] | None = None, **arguments: Any
) -> "DataFrame":
    """List the bad rows of a Spark DataFrame, in a pass of its own.

    To list the bad rows of `exposures`, give that same DataFrame as `df` too.

    Args:
        df: The events.
        model: The model, as for `posteriors`, or None for the rows that `experiments` rejects.
        **arguments: The other arguments of that function, except `observation`.

    Returns:
        A lazy DataFrame with all the columns of `df`, followed by each row's `reason`.

    Example:
        >>> df = spark.createDataFrame([("20",), ("soon",)], ["delay"])
        >>> rejects(df, "normal", value="delay").first().reason
        "delay is 'soon', which is not a number."
    """
    from pyspark.sql import functions

    check_arguments(df, arguments)
    arguments = {name: value for name, value in arguments.items() if name not in _IGNORED_ARGUMENTS}
    if model is None and (exposures := arguments.pop("exposures", None)) is not None:
        check_arguments(exposures, {})
        arguments["exposures"], is_exposures = True, exposures is df
    else:
        is_exposures = False
    operator = Experiments(**arguments) if model is None else Engine(model, **arguments)
    columns = Projection(operator.columns).present if "exposures" in arguments else operator.columns
    inputs = InputColumns.from_frame(df, columns, None)
    operator.update(inputs.empty_batch())
    if isinstance(operator, Experiments):
        make_finder = partial(_make_experiments_finder, operator.design.arguments(), is_exposures)
    else:
        make_finder = partial(_make_model_finder, pickle_arguments(model, arguments))
    rows = inputs.select(df, "*", with_now=True)
    schema = rows.withColumn("reason", functions.lit(None).cast("string")).schema
    found = rows.mapInArrow(partial(_select_bad_rows, make_finder, inputs), schema)
    found = found.drop("now", *map(inputs.alias, inputs.schema.names))
    reason, taken = "reason", {name.casefold() for name in df.columns}
    while reason in taken:
        reason += "_rejected"
    return found.toDF(*df.columns, reason)


def _select_bad_rows(
    make_finder: Callable[[], BadRowFinder], inputs: InputColumns, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    find_bad_rows = make_finder()
    for batch in rebatch(batches):
        if bad := list(find_bad_rows(inputs.restore_names(batch), read_query_time(batch))):
            rows = batch.take(from_numpy(np.array([row.position for row in bad])))
            yield rows.append_column("reason", from_texts(row.reason for row in bad))


def _make_model_finder(pickled_arguments: bytes) -> BadRowFinder:
    # A row is bad whatever its id, so none need be remembered.
    spec = build_spec(unpickle_arguments(pickled_arguments) | {"id": None})
    validator, clock = Validator.of(spec), spec.time.first_clock()
    return lambda rows, now: validator.validate(rows, 0, clock, now).bad_rows


def _make_experiments_finder(options: dict[str, Any], is_exposures: bool) -> BadRowFinder:
    validator = RowValidator(Design(**options))
    projection = Projection(validator.columns)

    def find_bad_rows(rows: pa.RecordBatch, now: float | None) -> Iterable[BadRow]:
        rows = projection.add_absent(mark_exposures(rows) if is_exposures else rows)
        return validator.validate(rows, 0, now, live=True).bad_rows

    return find_bad_rows
