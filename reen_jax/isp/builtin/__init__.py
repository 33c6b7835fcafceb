"""Infinite-ISP's behaviour in JAX."""

from reen_jax.isp.builtin.pipeline import render

__all__ = ["render"]
