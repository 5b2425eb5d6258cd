"""Questions that one posterior, or several, can answer beyond a mean and an interval.

Each file holds the public function that it is named after: `comparison.py`, `bayes_factor.py`,
`region.py` and `simulation.py`. `elicitation.py` goes the other way, from a belief to a prior. They
share the checks in `arguments.py`.
"""
