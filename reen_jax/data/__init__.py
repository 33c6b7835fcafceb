"""Scenes, data set readers, RAW synthesis and the render store."""

from reen_jax.data import sample
from reen_jax.data.folder import load_scenes
from reen_jax.data.scenes import Scene
from reen_jax.data.synthesis import Noise

__all__ = ["Noise", "Scene", "load_scenes", "sample"]
