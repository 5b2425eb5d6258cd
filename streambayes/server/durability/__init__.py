"""Keeps applied batches on disk, in a journal and in checkpoints, and says when they are safe.

Start with `checkpointer.py`. `schedule.py` decides when a checkpoint is due, and which batches skip
the journal. The files' format is in `streambayes.io.checkpoint`.
"""
