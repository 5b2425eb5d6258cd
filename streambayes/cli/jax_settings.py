"""JAX's global settings, which only the command line may change."""

import hashlib
import os
import platform
import re
import stat
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def configure_jax(devices: Iterable[str | None] = ()) -> None:
    """Turn on 64-bit numbers and the kernel cache, and choose the platforms that JAX may start.

    `devices` are the values of `--device`. One that the machine lacks is refused here.
    """
    import jax
    import jaxlib.version

    wanted = {name.strip().casefold() for name in devices if name is not None} - {"cpu"}
    # The first platform is the default, and one that is not listed is never started.
    platforms = "cpu,cuda" if "gpu" in wanted else "cpu"
    settings: dict[str, object] = {"jax_enable_x64": True, "jax_platforms": platforms}
    if "gpu" in wanted:
        # Otherwise JAX takes three quarters of the card, however small the table is.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if folder := cache_folder(jaxlib.version.__version__):
        # By default the cache passes over all that compiles within a second.
        settings["jax_persistent_cache_min_compile_time_secs"] = 0
        settings["jax_compilation_cache_dir"] = str(folder)
        # An entry that cannot be read or written only costs a compilation.
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    for name, value in settings.items():
        jax.config.update(name, value)  # type: ignore[no-untyped-call,unused-ignore]
    for name in sorted(wanted):
        from streambayes.engine.kernels.gpu.device import find_device

        find_device(name)


def cache_folder(version: str) -> Path | None:
    """Return the folder for compiled kernels, or None if there is no safe one.

    Kernels are machine code, so the folder must be this user's alone.
    """
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "streambayes")
        folder = home / f"jaxlib-{version}-{_hash_processor()}"
        for each in (home, folder):
            each.mkdir(0o700, parents=True, exist_ok=True)
            status = each.stat()
            if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
        # A power cut can leave an entry empty, which JAX would pass over and never replace.
        for entry in folder.iterdir():
            with suppress(FileNotFoundError):
                if not entry.stat().st_size:
                    entry.unlink()
    except (OSError, RuntimeError):
        return None
    return folder


def _hash_processor() -> str:
    """Return a digest of the instruction set, since many machines may share a home folder."""
    listing = Path("/proc/cpuinfo")
    found = listing.exists() and re.search(r"(?m)^(flags|Features).*", listing.read_text())
    features = found[0] if found else platform.node()
    return hashlib.sha256(f"{platform.machine()} {features}".encode()).hexdigest()[:12]
