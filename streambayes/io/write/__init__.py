"""Writes tables to files and to standard output.

Start with `sinks.open_sink`, which writes a whole file. `appending` is for outputs that grow while
a stream lasts, and `rejects` for bad rows. Below them, `rendering` makes CSV and JSON text,
`escaping` makes that text safe to show, and `atomic` replaces a file in one step.
"""
