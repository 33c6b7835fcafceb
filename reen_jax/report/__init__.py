"""What a person or the firmware receives."""

import importlib
from typing import Any

__all__ = ["write"]


def __getattr__(name: str) -> Any:
    # Jobs that only draw a picture import this package too, and should not pay for JAX.
    if name == "write":
        return importlib.import_module("reen_jax.report.outputs").write
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
