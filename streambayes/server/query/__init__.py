"""Answers readers from copies of the operators, so that no query holds up ingest.

Start with `views.py`: a `ViewCache` keeps one `QueryView` for each model, and
`QueryView.select` answers a `Query` (`request.py`). It finds the keys with `keys.py` and
`selection.py`, and orders them with `sorting.py`. `experiments.py` does the same for A/B tests.
`marginals.py`, `history.py` and `feed.py` hold what the dashboard and the event stream show
beside a snapshot. `throttle.py` limits the processor time that reading takes from ingest.
"""
