"""What an object shows when it is printed, as a `Description` that `streambayes.display` renders.

`engine` describes an engine, `results` experiments and replays, and `marginals` states and
distributions. `cost` says which posteriors are too slow to compute for that.
"""
