"""Distributions of vectors. Start with `gaussian.py`, whose base class is in `base.py`."""
