"""Scenes, data set readers, RAW synthesis and the render store."""

from reen_jax.data.folder import load_scenes
from reen_jax.data.scenes import Scene

__all__ = ["Scene", "load_scenes"]
