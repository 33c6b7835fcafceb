"""The parameter space, and ISPs behind one small protocol."""

import importlib
from typing import Any

from reen_jax.isp.loading import from_function, from_mapping, load
from reen_jax.isp.protocol import Isp
from reen_jax.isp.space import Params, Space

__all__ = ["Isp", "Params", "Space", "builtin", "from_function", "from_mapping", "load"]


def __getattr__(name: str) -> Any:
    # Worker processes import this package too, and should not pay for JAX.
    if name == "builtin":
        return importlib.import_module("reen_jax.isp.builtin")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
