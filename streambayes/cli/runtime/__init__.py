"""Runs jobs over their input, for `run`, `serve`, `ab` and `replay` alike.

Start with `runner.py`, which opens the sources and outputs, keeps the state and ends the jobs.
`serve` adds listeners to it, and the other commands drive it with `feeder.py`. `state.py` opens the
folder of `--state`. `building.py` builds the jobs, `matching.py` finds the stored state of each,
and `reload.py` swaps those of a running server. `inputs.py` checks paths, `signals.py` handles
signals, and `progress.py` draws the progress bar.
"""
