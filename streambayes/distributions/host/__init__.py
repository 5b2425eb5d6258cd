"""Tail probabilities, quantiles and intervals in NumPy and SciPy, for many rows at once.

They run on the host because JAX's incomplete beta and gamma functions have too few digits. Start
with `incomplete_beta.py`, which uses the solvers in `roots.py` for a few rows, and the polynomials
in `chebyshev_tables.py` for thousands.

Modules write `scipy.special.name` in full, so that SciPy loads that sub-package only at its first
use, and importing a distribution stays quick.
"""
