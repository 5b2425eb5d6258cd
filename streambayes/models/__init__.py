"""Models as pure JAX states: a prior, and a summary of the events seen.

Start with `core/model.py`, the interface, and `conjugate/bernoulli.py`, the simplest model.

- `core/`: the interface, `update` and `merge`, and the summaries that models share.
- `conjugate/`: models whose posterior has a closed form.
- `exponential_family/`: any exponential family, with its posterior integrated numerically.
- `regression/`: linear, logistic and Poisson regression.
- `state_space/`: Kalman filters, for parameters that drift.
- `changepoint/`: parameters that hold for a while and then jump.
- `mixture/`: mixtures of normals.
- `sampled/`: priors that are not conjugate, sampled from a conjugate summary.
- `streaming/`: any likelihood, fitted a block of rows at a time.
- `pooling/`: priors that are learned from all keys.
- `dense/`: `scan_streams`, for arrays of time × streams.
- `forgetting.py`: a wrapper that gives old events less weight.
- `catalogue.py`: the models that `--model` can name.
- `named_priors.py`: the prior state that a name and its options give.

No `__init__.py` here imports anything, so that the models can be listed without loading JAX.
"""
