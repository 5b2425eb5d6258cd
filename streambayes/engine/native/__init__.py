"""Loops over arrays that run as machine code, on all cores and without Python's lock.

The loops are plain Python functions. `loops` runs them, `pool` has the threads that share them,
`instructions` has the processor's operations that they may use, and `compiler` drives Numba.
"""
