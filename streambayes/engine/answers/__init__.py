"""Answers about new rows, from which nothing is learned: predictions, memberships and choices.

Start with `answerer.py`. The rows are validated in `rows.py`, their keys' states are copied out of
the engine in `states.py`, and `prediction.py` and `choice.py` work from that copy.
"""
