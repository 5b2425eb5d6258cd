"""The Matplotlib figures of `--plot`.

Start with `engine.py`, which chooses among the three kinds. `intervals` draws one interval for each
key. `over_time` draws estimates as they moved, from the arrays that `history` gathers, and `fans`
draws forecasts. `panels` lays out those two. `figure` has the style that all share, and saves them.

Matplotlib takes long to import, so a command imports these modules only when it is asked to plot.
"""
