"""Hierarchical pooling: a prior is learned from all keys, so that each borrows from the rest.

Start with `hierarchy.py`, which a model must supply in order to pool. `families.py` has one for
each conjugate prior, `learning.py` learns the priors, and `pooled.py` is a key's state under one.
"""
