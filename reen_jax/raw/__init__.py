"""Bayer frames and their file formats."""

from reen_jax.raw.formats import SUFFIXES, load, save, suffix_for
from reen_jax.raw.frame import PATTERNS, Frame
from reen_jax.raw.sensor import Sensor

__all__ = ["PATTERNS", "SUFFIXES", "Frame", "Sensor", "load", "save", "suffix_for"]
