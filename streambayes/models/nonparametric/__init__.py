"""The models that assume no shape of distribution: `mean.py`, the default, and `quantiles.py`.

`moments.py` is the mean's summary of single events, and `blocks.py` its summary of groups of them.
`bins.py` is the adaptive histogram that holds both a mean's blocks of time and a key's quantiles.
"""
