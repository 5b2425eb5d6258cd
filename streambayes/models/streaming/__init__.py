"""Inference on a stream for any likelihood, including one that has no summary.

Start with `blockwise.py`, which fits a key's rows a block at a time and folds the oldest away.
`methods.py` has the three ways to fit a block, and `likelihood.py` the user's functions and the
predictions from them.
"""
