"""Whether one key's parameter exceeds another's."""

from typing import Any

import numpy as np

from streambayes.distributions.arrays import Numbers, is_traced
from streambayes.distributions.ordering import exceeds
from streambayes.errors import UsageError
from streambayes.questions.subjects import one_number


def probability_greater(first: Any, second: Any, parameter: str | None = None) -> Numbers:
    """P(first > second), for independent posteriors, by quadrature or in closed form.

    Each is a state or a continuous distribution, and batches of either broadcast. `parameter`
    chooses among a state's several. The answer is NaN where a posterior is improper.

    >>> import streambayes as sb
    >>> many, one = sb.update(sb.BetaBinomial(), 461, trials=1172), sb.update(sb.BetaBernoulli(), 0)
    >>> print(f"{probability_greater(many, one):.6f}")
    0.631987
    """
    if is_traced((first, second)):
        raise UsageError("probability_greater runs on the host. Call it outside jit, on a batch.")
    x, y = one_number("first", first, parameter), one_number("second", second, parameter)
    for argument, distribution in (("first", x), ("second", y)):
        if distribution.discrete or np.any(distribution.cdf(distribution.quantile(0)) > 0):
            raise UsageError(
                f"{argument} is a {type(distribution).__name__}, whose values can tie. "
                "Use simulate(lambda x, y: x > y, first, second)."
            )
    try:
        np.broadcast_shapes(x.batch_shape, y.batch_shape)
    except ValueError:
        raise UsageError(
            f"first is a batch of shape {x.batch_shape} and second of shape {y.batch_shape}, "
            "which do not broadcast."
        ) from None
    return exceeds(x, y)
