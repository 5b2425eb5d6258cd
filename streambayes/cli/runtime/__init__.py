"""Runs jobs over their input, for `run`, `serve`, `ab` and `replay` alike.

Start with `runner.py`, which opens the sources and outputs, keeps the state and ends the jobs.
`serve` adds listeners to it, and the other commands drive it with `feeder.py`. `state.py` opens the
folder of `--state`, `inputs.py` checks paths, and `progress.py` draws the progress bar.
"""
