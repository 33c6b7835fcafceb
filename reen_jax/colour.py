"""The sRGB transfer curve and primaries (IEC 61966-2-1)."""

from typing import Any

import numpy as np

SRGB_TO_XYZ = np.array(
    [[0.4124564, 0.3575761, 0.1804375], [0.2126729, 0.7151522, 0.0721750], [0.0193339, 0.1191920, 0.9503041]]
)


def encode(linear: Any) -> Any:
    """The inverse of `srgb_to_linear`, and like it without a clip."""
    is_dark = linear <= 0.0031308
    # XLA's CPU `pow` takes three times as long as this.
    xp = linear.__array_namespace__()
    return xp.where(is_dark, 12.92 * linear, 1.055 * xp.exp(xp.log(linear.clip(min=0.003)) / 2.4) - 0.055)


def linear_to_srgb(linear: np.ndarray) -> np.ndarray:
    return encode(np.clip(linear, 0, 1))


def srgb_to_linear(encoded: Any) -> Any:
    """Takes NumPy and JAX arrays alike, and is differentiable beyond 0..1."""
    is_dark = encoded <= 0.04045
    return is_dark * (encoded / 12.92) + ~is_dark * ((encoded.clip(min=0.04) + 0.055) / 1.055) ** 2.4


def camera_to_srgb(xyz_to_camera: np.ndarray) -> np.ndarray:
    """The 3 x 3 matrix from white-balanced camera RGB to linear sRGB; its rows sum to 1."""
    srgb_to_camera = xyz_to_camera @ SRGB_TO_XYZ
    return np.linalg.inv(srgb_to_camera / srgb_to_camera.sum(axis=1, keepdims=True))
