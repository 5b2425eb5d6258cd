"""A streaming Bayesian engine: events in, a posterior per key out.

The public names are listed in `__init__.pyi`. Each is imported when it is first used, so that the
command line can answer `--help` without waiting for JAX.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)

# `import *` and `help` load all that is listed, and must work without PySpark.
__all__ = [name for name in _names if name not in ("datasets", "spark", "testing")]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
