"""Applies batches from all clients and sources to the operators, one at a time.

Start with `coordinator.py`. `batches.py` has the steps that it takes for one batch, and
`rejects.py` keeps the rows that could not be used.
"""
