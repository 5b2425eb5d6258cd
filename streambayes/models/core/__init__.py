"""The interface of a model, the functions that run one, and the parts that models share.

Start with `model.py` and `update.py`. A new model declares its events with `inputs.py`, checks its
prior with `priors.py`, and can often take its summary from `summary.py`.
"""
