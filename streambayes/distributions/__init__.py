"""Probability distributions, with their moments, intervals, densities and samples.

Start with the two interfaces: `univariate.py` for one number and `joint.py` for a vector.
`normal.py` is the shortest implementation. The others are grouped by kind:

    continuous/     beta, gamma, Student, Pareto and what derives from them
    discrete/       counts, with and without a last outcome
    multivariate/   Gaussian, Student, Dirichlet and the normal models' joint posteriors
    mixtures/       weighted mixtures, and the hurdle model's distributions
    approximate/    distributions known only by their draws, or on a grid

They are built on `special.py`, `vectorised.py` and `linalg.py`, which are JAX, and on `host/`,
which is NumPy and SciPy. `arrays.py` passes arrays between the two, and `domain.py` maps a
constrained number to the whole line.
"""
