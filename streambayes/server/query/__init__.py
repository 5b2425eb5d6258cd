"""Answers readers from copies of the operators, so that no query holds up ingest.

Start with `views.py`: a `ViewCache` keeps one `QueryView` for each model, and
`QueryView.select` answers a `Query` (`request.py`). It finds the keys with `keys.py` and
`selection.py`, and orders them with `sorting.py`. `experiments.py` does the same for A/B tests.
`feed.py` holds what the event stream sends beside a snapshot, and `throttle.py` limits the
processor time that reading takes from ingest.

`details.py` answers the dashboard, with `marginals.py`, `scale.py` and `silence.py`. `history.py`
remembers the past for it: `samples.py` takes earlier states, and `archive.py` stores it all.
"""
