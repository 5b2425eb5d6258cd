"""The runtime: it applies batches to operators, makes them durable, and serves their results.

A batch comes from a listener in `transport/` or from a source, and goes to the `IngestCoordinator`
in `ingest/`. That applies it to the `LiveState` (`state.py`), and hands it to the `Checkpointer` in
`durability/`. Readers get copies of the state from `query/`, and `outputs.py` writes results to
files. `streambayes run` uses the coordinator and the checkpointer alone.

Start with `runtime.py`, which starts and stops the threads of `streambayes serve`. `context.py`
holds what they share, and `access.py` and `limits.py` what the server asks of its clients.
"""
