"""Distributions of whole numbers.

Those in `bounded.py` have few enough outcomes to list. Those in `unbounded.py` have no last
outcome, so their quantiles are searched for.
"""
