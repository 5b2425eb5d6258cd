"""Exponential families whose conjugate posterior has to be integrated numerically.

Start with `base.py`, which derives everything from a statistic and a log partition function.
`named.py` has the built-in families, `custom.py` a user's own, and `predictive.py` the next event.
"""
