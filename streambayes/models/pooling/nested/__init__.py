"""Nested pooling: keys borrow from their group, and each group from the one that holds it.

Start with `learning.py`. `tree.py` passes Gaussian messages along the groups, given the covariance
at each depth, and `covariances.py` learns those. `linear.py` fits means and coefficients with them,
on the scales that `scales.py` finds, and `counts.py` fits chances and rates.
"""
