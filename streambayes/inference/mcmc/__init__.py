"""Markov chain Monte Carlo.

Start with `sampling.py` or `gibbs.py`. Both run `chains.py` over BlackJAX's `kernels.py`, tuned by
`adaptation.py`, and return `draws.py`. `ensemble.py` is a small sampler that models run for many
keys at once.
"""
