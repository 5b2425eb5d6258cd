"""Models whose posterior, predictive and evidence have closed forms.

Each file holds one likelihood and its special cases, in the same order: the summary, then the
model. Start with `bernoulli.py`. A model's `alpha` and `nu` are the parameters of its posterior in
the form exp(αᵀw − ν log Z(w)), for the natural parameter w.
"""
