"""Jobs: what a command feeds its rows to, and the results that each writes.

Start with `job.py`, which has the `Job` class that `run`, `serve`, `ab` and `replay` all drive.
Its kinds are in `model.py`, `experiment.py` and `replay.py`. `engines.py` builds what they feed,
`prescan.py` looks through files first where that is needed, `writers.py` opens the outputs,
`results.py` gives a model's snapshot and files, `plot.py` draws `--plot`, and `notes.py` words the
remarks that follow a result.
"""
