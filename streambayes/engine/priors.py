"""Settles an engine's prior, and finds a faulty model before any kernel runs it."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from streambayes.engine import limits
from streambayes.engine.computing import computing
from streambayes.engine.layout import Layout
from streambayes.errors import LimitError, UsageError
from streambayes.models.catalogue import prior_named
from streambayes.models.model import Model


def checked_prior(
    model: str | Model,
    prior: Mapping[str, float] | None,
    noise_sd: float | None,
    categories: Sequence[str] | None,
) -> Model:
    if isinstance(model, str):
        model = prior_named(model, prior, noise_sd=noise_sd, categories=categories)
    elif not isinstance(model, Model):
        raise UsageError(f"The model is {model!r}, but must be a name or a state of sb.Model.")
    elif any(option is not None for option in (prior, noise_sd, categories)):
        raise UsageError("prior, noise_sd and categories go with a model's name, not a state.")
    if not hasattr(model.summary, "count") or np.shape(model.summary.count):
        raise UsageError(f"The summary of {model.name} needs a `count` that is one number.")
    if any(len(part.labels or ()) > limits.CATEGORIES for part in model.inputs):
        raise LimitError(f"A model takes at most {limits.CATEGORIES:,} categories.")
    _check_step(model)
    return model


def _check_step(model: Model) -> None:
    event = [jax.ShapeDtypeStruct(part.shape, np.float64) for part in model.inputs]
    with computing():
        after = jax.eval_shape(type(model).observe, model, *event)
    before, after = Layout.of(model.summary), Layout.of(after)
    if before != after:
        raise UsageError(
            f"{type(model).__name__}.observe must return a summary with the structure, shapes and "
            f"dtypes of the one it had. It turns {before} into {after}."
        )
