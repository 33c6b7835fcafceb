"""Adaptive low-light enhancement: one network, any exposure."""

from reen_jax.lowlight.enhancing import as_references, choose_ratio, enhance
from reen_jax.lowlight.model import Model, load_model

__all__ = ["Model", "as_references", "choose_ratio", "enhance", "load_model"]
