"""The stage that keeps a summary for each slot. Start with `table`.

`summaries` is what it holds at one moment, in the rows that `layout` describes. `merging` combines
such rows, `changes` keeps the change points that were found, and `undo` has the savepoints.
"""
