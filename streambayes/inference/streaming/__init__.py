"""Inference for streams whose likelihood has no summary.

Start with `folding.py`, which states the posterior of some weighted rows. `coreset.py` chooses the
rows and their weights. `variational.py`, `sgld.py` and `smc.py` each fit that posterior.
"""
