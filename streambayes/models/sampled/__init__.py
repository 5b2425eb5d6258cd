"""Models with a conjugate summary but a prior that is not conjugate, whose posterior is sampled.

The chains read only the summary, so more events cost no more. `semi_conjugate.py` has the normal
models with independent priors, `noise.py` their sampler, and `custom_prior.py` any prior at all.
"""
