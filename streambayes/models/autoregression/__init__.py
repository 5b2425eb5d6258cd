"""A regression on a series' own past. Start with `model`.

`steps` puts events into steps of time, `history` keeps the latest steps' values, and `lags` makes
regressors of them. `series` learns from each step with the regressions of `bank`, and `forecast`
runs the best of those forwards.
"""
