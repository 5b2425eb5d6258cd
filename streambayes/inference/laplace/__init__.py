"""Laplace's method, and its refinement by numerical integration.

Start with `approximation.py`. It wraps the density as in `target.py`, finds the mode with
`newton.py`, and integrates about that with `integration.py`.
"""
