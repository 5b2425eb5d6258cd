"""Mixtures of normals, for measurements that come from several populations.

Start with `normal.py`, the model. Its summary is in `clusters.py`, and `variational.py` fits the
mixture to that summary.
"""
