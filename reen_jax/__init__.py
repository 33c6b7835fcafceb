"""Tunes a camera ISP's settings through a learned, differentiable proxy."""

import os
import sys
from pathlib import Path

# JAX would take three quarters of a GPU at once, and starve an ISP's workers or a PyTorch loss on the same card.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def cache_compilations() -> None:
    """Keeps compiled code on disk, as the command line does, so that later runs start sooner. Call it first."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "reen_jax"
    folder = Path(os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder)))
    seconds = os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # JAX reads those variables when it is imported, which takes too long to do here unasked.
    if jax := sys.modules.get("jax"):
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", float(seconds))
