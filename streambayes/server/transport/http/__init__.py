"""The HTTP listener: events in, results out, and the dashboard.

Start with `app.py`, which lists the routes. `listener.py` and `protocol.py` run the connections,
`guard.py` decides who is let in, `responses.py` builds replies, and `executor.py` runs queries off
the event loop. The routes are in `events.py` (with `bodies.py`), `snapshots.py`, `changes.py`,
`experiments.py`, `dashboard.py` and `status.py`. `static/` holds the dashboard's own files.
"""
