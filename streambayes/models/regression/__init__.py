"""Regressions on a list of features.

`linear.py` is exact, and solves its summary with `ridge.py`. `logistic.py` and `poisson.py` are
approximate, and share the one-pass fit in `glm.py` and the default prior in `feature_scales.py`.
"""
