"""The Matplotlib figures of `--plot`.

Start with `engine.py`, which chooses between the two kinds. `intervals` draws one interval for each
key. `over_time` draws estimates as they moved, from the arrays that `history` gathers. `figure` has
the style that both share, and saves them.

Matplotlib takes long to import, so a command imports these modules only when it is asked to plot.
"""
