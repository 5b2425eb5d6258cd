"""Runs the tasks in this process, with plain Python in the place of Spark's shuffles."""

import pickle
from collections import defaultdict
from itertools import pairwise

import numpy as np
import pyarrow as pa

from streambayes.engine.describing import Report
from streambayes.spark import stages, streaming
from streambayes.spark.feeding import Feeder
from streambayes.spark.job import TASK_BYTES, Job
from streambayes.spark.results import FATES
from streambayes.spark.snapshots import result_of
from streambayes.spark.source import Source
from tests.spark.events import by_owner


def job_of(table, model, buckets=5, task_bytes=TASK_BYTES, order=None, skip_bad=False, **arguments):
    source = Source(table.schema, (table.column_names.index(order),) if order else ())
    recipe = pickle.dumps({"model": model, **arguments})
    return Job(recipe, Feeder(source, skip_bad), Report(), buckets, task_bytes)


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


def sent(task, job, parts):
    return [row for part in parts for batch in task(job, part) for row in batch.to_pylist()]


def snapshot(job, parts):
    result, pieces = result_of(job, is_counted=True), sent(stages.summarise, job, parts)
    pieces.sort(key=lambda row: row["bucket"])
    halves = ([row for row in pieces if row["bucket"] % 2 == half] for half in range(2))
    tasks = (stages.describe(job, result, pa.Table.from_pylist(h).to_batches(7)) for h in halves)
    return gathered(result, [batch for task in tasks for batch in task])


def gathered(result, batches):
    """The result, and the counts."""
    table = pa.Table.from_batches(batches, result.sent)
    accounts = [[0] * 6, *table["account"].drop_null().to_pylist()]
    counts = dict(zip(FATES, np.sum(accounts, axis=0)[1:].tolist(), strict=True))
    table = table.filter(table["account"].is_null()).drop_columns("account")
    return table.rename_columns(result.schema.names), counts


def counts_of(subject):
    return {fate: getattr(subject.counts, fate) for fate in FATES}


class Stream:
    def __init__(self, job):
        self.job, self.result = job, result_of(job, is_counted=True)
        self.states, self.latest, self.counts = {}, {}, dict.fromkeys(FATES, 0)

    def take(self, table):
        """Returns what the micro-batch gives out."""
        task = streaming.route if self.job.idle.streams_rows else stages.summarise
        cells, batches = defaultdict(list), []
        for row in sent(task, self.job, partitions(table, 2)):
            cells[row["bucket"]].append(row["piece"])
        for bucket, arrivals in cells.items():
            old = self.states.get(bucket)
            self.states[bucket], out = streaming.step(self.job, self.result, bucket, old, arrivals)
            batches += out
        changed, counts = gathered(self.result, batches)
        self.latest |= by_owner(changed)
        self.counts = {fate: self.counts[fate] + counts[fate] for fate in FATES}
        return changed
