"""Finds the JAX device that a user names, and says what can run on it."""

import math
from typing import Any, TypeAlias

import jax

from streambayes.errors import UsageError, unknown_name
from streambayes.models.core.buffer import has_buffer
from streambayes.models.core.model import Model
from streambayes.spelling import opt

Device: TypeAlias = Any
"""A `jax.Device`."""

_NAMES = ("cpu", "gpu")
_SHARE_OF_MEMORY = 4
"""A table may be twice its keys' size, stands beside the last as it grows, and is worked on."""


def find_device(name: str | Device) -> Device | None:
    """Return a device, or None for the kernels of the CPU. Any `jax.Device` gets those of a GPU.

    >>> print(find_device("cpu"))
    None
    """
    if isinstance(name, jax.Device):
        return name
    if (word := str(name).strip().casefold()) not in _NAMES:
        raise unknown_name("device", str(name), _NAMES)
    if word == "cpu":
        return None
    try:
        return jax.local_devices(backend="gpu")[0]
    except RuntimeError as error:
        raise UsageError(
            f"{opt.device('gpu')} needs a GPU, and JAX finds none. With an NVIDIA card and its "
            f"driver, install streambayes[cuda]. Otherwise leave {opt.device} out. JAX says: "
            f"{error}"
        ) from None


def table_bytes_on(device: Device, prior: Model) -> float:
    """Return the bytes that a model's summaries may take on a device, if it can run there."""
    if has_buffer(prior.summary):
        raise UsageError(
            f"{prior.name} cannot run on a GPU: it refits a key's buffer of rows now and then, and "
            f"keys that step together would all refit at every event. Leave {opt.device} out."
        )
    return float((device.memory_stats() or {}).get("bytes_limit", math.inf) / _SHARE_OF_MEMORY)
