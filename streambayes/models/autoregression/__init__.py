"""A regression on a series' own past. Start with `model`.

`steps` divides time into steps, and `open_step` averages the events of the latest. `history` keeps
the earlier steps' values, and `lags` makes regressors of them. `series` learns from each step with
the regressions of `bank`, after `outliers` has judged it. `forecast` runs the best one forwards.
"""
