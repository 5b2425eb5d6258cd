"""Jobs: what a command or a call such as `sb.estimate` feeds its rows to, and their results.

Start with `job.py`, which has the `Job` class that `run`, `serve`, `ab` and `replay` all drive.
Its kinds are in `model.py`, `experiment.py` and `replay.py`. `engines.py` builds what they feed,
`prescan.py` looks through files first where that is needed, `writers.py` opens the outputs,
`results.py` gives a model's snapshot and files, `plot.py` draws `--plot`, and `notes.py` words the
remarks that follow a result, which `messages.py` delivers.

`options/` declares and parses the options that jobs are built from, and `runtime/` runs the jobs.
"""
