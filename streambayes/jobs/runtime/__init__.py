"""Runs jobs over their input, for `run`, `serve`, `ab` and `replay` alike.

Start with `runner.py`, which opens the sources and outputs, keeps the state and ends the jobs.
`serve` adds listeners to it, and `run.py` drives it with `feeder.py` for all others. `state.py`
opens the folder of `--state`. `building.py` builds the jobs, and `matching.py` finds the stored
state of each. `replay.py` builds and runs a replay's jobs, `inputs.py` checks paths, and
`signals.py` handles signals.
"""
