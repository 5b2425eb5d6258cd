"""Runs a past log as if it were arriving, to learn what would have happened.

There are three kinds of replay. `ranking` scores models on each event before they learn from it,
`verdicts` says when an experiment would have been decided, and `thompson` what a bandit would have
earned. `log` reads the log for all three when it is given in Python.
"""
