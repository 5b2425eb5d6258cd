"""Inference for streams whose likelihood has no summary.

Start with `folding.py`, which keeps the latest rows whole and folds the older ones into a Gaussian
factor. `variational.py`, `sgld.py` and `smc.py` each fit that posterior.
"""
