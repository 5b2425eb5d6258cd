"""Turns the totals and the verdicts of experiments into what a user reads.

Start with `results.py`, the copy that a look returns. `tables` builds its snapshot and history,
and `reasons` explains each verdict in plain words.
"""
