"""Online detection of the points at which a stream's parameters jump.

Start with `detector.py`. It keeps a fixed number of `runs.py`, each a guess at where the current
segment began. `scorer.py` says how well each run predicted an event, and `normal_scorer.py` does so
for the default segment, which must take values of any shape.
"""
