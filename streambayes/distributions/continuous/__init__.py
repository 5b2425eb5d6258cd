"""Continuous distributions of one number, a family to a file. `beta.py` is a typical one."""
