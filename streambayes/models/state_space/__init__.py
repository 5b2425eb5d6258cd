"""Kalman filters for parameters that drift in continuous time.

The models are in `level.py`, `trend.py` and `regression.py`. They share `summary.py`, what a key
keeps, `filter.py`, the step from one event to the next, and `base.py`, the answers.

To learn the noise and the drift, a key runs a bank of filters, one for each point of a `grid.py`,
and `bank.py` weighs them. `window.py` chooses where the grid lies, `gaps.py` ties it to the key's
usual gap, and `regrid.py` moves the filters to it. `migration.py` opens banks that were stored with
a wider grid.

`outliers.py` keeps outliers and jumps out of what is learned, and `first_events.py` does so for a
key's first events.
"""
