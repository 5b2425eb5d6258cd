"""Many streams of one model at once, from arrays of time × streams.

Start with `scan.py`, which holds `scan_streams` and chooses the loop. `vmapped.py` suits any model
and device. `tiled.py` is faster on a CPU for small models, whose step `entrywise.py` rewrites.
`columns.py` checks the caller's arrays.
"""
