"""Distributions with no formula: `empirical.py` has them as draws, and `grid.py` as a table."""
