"""The options of some experiments, checked before any row is read.

Start with `design.py`, which declares them all. `metrics`, `split` and `lift_prior` parse the
options that have a syntax of their own.
"""
