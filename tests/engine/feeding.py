"""Events as (key, time, value), and engines fed with them in batches."""

from itertools import pairwise

import pyarrow as pa
from hypothesis import strategies as st

import streambayes as sb


def batch(events):
    schema = pa.schema({"k": pa.string(), "t": pa.float64(), "x": pa.float64()})
    return pa.RecordBatch.from_pylist([dict(zip("ktx", e, strict=True)) for e in events], schema)


def engine_of(model, **options):
    return sb.Engine(model, value="x", by="k", time="t", **options)


def batches(events, cuts):
    edges = [0, *sorted(cuts), len(events) + max(cuts, default=0)]
    return [batch(events[start:stop]) for start, stop in pairwise(edges)]


def some_events(times, values):
    return st.lists(st.tuples(st.sampled_from("abc"), times, values), min_size=1, max_size=40)


CUTS = st.lists(st.integers(0, 40), max_size=6)


def steady_stream(rows):
    """Events from (key, delay, value). The latest time rises by 1 at every other event."""
    events = [("a", 0, 0), ("a", 0, 0)]
    for place, (key, delay, value) in enumerate(rows):
        events += [("b", place, value), (key, place - delay, -value)]
    return events
