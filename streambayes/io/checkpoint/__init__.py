"""The state folder: two copies of a checkpoint, and a journal of the batches that came after it.

Start at `folder`, which locks, writes and reads one. `format` and `journal` are the two file
formats, and `positions` records how far each source and producer has got. `older` keeps earlier
checkpoints, and `backup` copies a folder that is in use.

docs/project/state-format.md describes the bytes.
"""
