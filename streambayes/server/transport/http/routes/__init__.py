"""What each HTTP request does, in a file for each group of routes.

Three files serve another: `small_posts.py` gathers the bodies of `events.py`, `questions.py` reads
those of `answers.py`, and `gauges.py` gives `snapshots.py` its format for Prometheus.
"""
