"""The HTTP listener: events in, results out, and the dashboard.

Start with `app.py`, which lists the routes. They are in `routes/`, and `static/` holds the
dashboard's own files. `listener.py` and `protocol.py` run the connections, and `guard.py` decides
who is let in. The routes share `bodies.py`, which parses requests, `executor.py`, which runs
queries off the event loop, and `formats.py` and `responses.py`, which build replies.
"""
