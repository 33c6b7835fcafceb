"""Objectives, `optimize_params`, the budgeted loop and its rivals."""

from reen_jax.tune.frame_losses import host_loss, jax_loss, plain_score
from reen_jax.tune.iso import Table
from reen_jax.tune.optimize import Optimum, optimize_params
from reen_jax.tune.proxy import Proxy, load_proxy
from reen_jax.tune.run import Result, tune

__all__ = [
    "Optimum",
    "Proxy",
    "Result",
    "Table",
    "host_loss",
    "jax_loss",
    "load_proxy",
    "optimize_params",
    "plain_score",
    "tune",
]
