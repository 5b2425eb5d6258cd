"""Runs the tasks in this process, with plain Python in the place of Spark's shuffles."""

import pickle
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streambayes.engine.results.blocks import SnapshotOptions
from streambayes.spark import snapshots, streaming
from streambayes.spark.inputs import InputColumns
from streambayes.spark.job import TASK_BYTES, RowFeeder, SparkJob
from streambayes.spark.results import COUNT_FIELDS
from streambayes.spark.snapshots import infer_result_schema
from tests.spark.events import by_owner


def job_of(table, model, buckets=5, task_bytes=TASK_BYTES, order=None, skip_bad=False, **arguments):
    inputs = InputColumns(table.schema, (table.column_names.index(order),) if order else ())
    pickled_arguments = pickle.dumps({"model": model, **arguments})
    return SparkJob(
        pickled_arguments, RowFeeder(inputs, skip_bad), SnapshotOptions(), buckets, task_bytes
    )


def partitions(table, count=4):
    """With an empty one."""
    cuts = np.linspace(0, len(table), count + 1).astype(int)
    return [[], *(table[start:stop].to_batches(50) for start, stop in pairwise(cuts))]


def sorted_by_key(table, keys, order, count=3):
    numbers = {}
    owners = table.select(keys).to_pylist() if keys else [{}] * len(table)
    groups = np.array([numbers.setdefault(str(owner), len(numbers)) for owner in owners])
    table = table.append_column("group", pa.array(groups))
    parts = (table.filter(groups % count == part) for part in range(count))
    return [p.sort_by([(name, "ascending") for name in order]).to_batches(50) for p in parts]


def run_tasks(task, job, parts):
    return [row for part in parts for batch in task(job, part) for row in batch.to_pylist()]


def snapshot(job, parts):
    result, parts = (
        infer_result_schema(job, is_counted=True),
        run_tasks(snapshots.summarise_rows, job, parts),
    )
    parts.sort(key=lambda row: row["bucket"])
    halves = ([row for row in parts if row["bucket"] % 2 == half] for half in range(2))
    tasks = (
        snapshots.describe_buckets(job, result, pa.Table.from_pylist(h).to_batches(7))
        for h in halves
    )
    return gathered(result, [batch for task in tasks for batch in task])


def gathered(result, batches):
    """The result, and the counts."""
    table = pa.Table.from_batches(batches, result.task_schema)
    sent = [[0] * (1 + len(COUNT_FIELDS)), *table["counts"].drop_null().to_pylist()]
    counts = dict(zip(COUNT_FIELDS, np.sum(sent, axis=0)[1:].tolist(), strict=True))
    table = table.filter(table["counts"].is_null()).drop_columns("counts")
    return table.rename_columns(result.schema.names), counts


def counts_of(operator):
    return {name: getattr(operator.counts, name) for name in COUNT_FIELDS}


class Stream:
    def __init__(self, job):
        self.job, self.result = job, infer_result_schema(job, is_counted=True)
        self.states, self.latest, self.counts = {}, {}, dict.fromkeys(COUNT_FIELDS, 0)

    def take(self, table):
        """Returns what the micro-batch gives out."""
        task = streaming.route_rows if self.job.streams_rows else snapshots.summarise_rows
        cells, batches = defaultdict(list), []
        for row in run_tasks(task, self.job, partitions(table, 2)):
            cells[row["bucket"]].append(row["partial"])
        for bucket, arrivals in cells.items():
            old = self.states.get(bucket)
            self.states[bucket], out = streaming.update_bucket(
                self.job, self.result, bucket, old, arrivals
            )
            batches += out
        changed, counts = gathered(self.result, batches)
        self.latest |= by_owner(changed)
        self.counts = {name: self.counts[name] + counts[name] for name in COUNT_FIELDS}
        return changed
