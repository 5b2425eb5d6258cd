"""Mixtures of distributions.

`mixture.py` mixes any one family, `student.py` is the faster form for Students, and `hurdle.py`
mixes a zero with a positive amount.
"""
