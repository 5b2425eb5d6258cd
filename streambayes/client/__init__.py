"""The client, which sends events to a server so that each counts exactly once. It needs no JAX.

It has three entry points: `producer` for Python, `files` for `streambayes send`, and `load` for
load tests. All three put `batches` into an `outbox`, which resends them until they are
acknowledged, over a `connection` (or `flight`) to an `endpoint`. `resume` finds how much of a file
the server has already.
"""
