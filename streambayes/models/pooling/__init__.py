"""Hierarchical pooling: a prior is learned from all keys, so that each borrows from the rest.

Start with `hierarchy.py`, which a model must supply in order to pool. `families.py` has one for
each conjugate prior, `means.py` one for means, and `regression.py` one for coefficients.
`learning.py` learns one prior for all keys, `nested/` learns those of groups within groups, and
`pooled.py` is a key's state under either.
"""
