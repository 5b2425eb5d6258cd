"""The commands `run`, `ab` and `replay` as Python functions, which run the same jobs.

Start with `functions.py`. `arguments.py` turns keyword arguments into the commands' options, and
`result.py` hands the tables, counts and notes to the caller.
"""
