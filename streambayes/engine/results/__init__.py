"""What an engine says about all that it has learned. Start with `view`.

A view chooses the `rows` of a result, with `sliding` for windows that overlap. `snapshot`
and `pooling` turn those into tables, a number of `blocks` at a time. `scores` has the
table of a scoring engine, and `ranking` sorts and cuts a snapshot.
"""
