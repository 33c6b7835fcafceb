"""The 3A estimates: white-balance gains and exposure feedback."""

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.isp.builtin.arrays import compiled, cut


@compiled
def _usable_cells(planes: jax.Array, low: float, high: float) -> tuple[jax.Array, jax.Array]:
    """3 x N colours of the 2 x 2 cells, zero where a cell is dropped, and the N flags of those kept."""
    colours = jnp.stack([planes[0], (planes[1] + planes[2]) / 2, planes[3]]).reshape(3, -1)
    red, green, blue = colours
    kept = (jnp.minimum(jnp.minimum(red, green), blue) >= low) & (jnp.maximum(jnp.maximum(red, green), blue) <= high)
    return colours * kept, kept


def _principal_colour(colours: np.ndarray, percentage: float) -> np.ndarray:
    """The leading direction of the darkest and the brightest `percentage` % of 3 x N `colours`."""
    count = min(int(np.ceil(colours.shape[1] * percentage / 100)), colours.shape[1])
    brightness = colours.mean(axis=1, dtype=np.float64).astype(np.float32) @ colours
    darkest = np.argpartition(brightness, max(count - 1, 0))[:count]
    brightest = np.argpartition(-brightness, max(count - 1, 0))[:count]
    extremes = colours[:, np.concatenate([darkest, brightest])].astype(np.float64)
    return np.abs(np.linalg.eigh(extremes @ extremes.T)[1][:, -1])


def white_balance_gains(
    planes: jax.Array, top: float, algorithm: str, underexposed: float, overexposed: float, percentage: float
) -> tuple[float, float]:
    """The R and B gains, each at least 1. The last three arguments are in percent.

    The reductions run in NumPy: they need float64 and a partial sort, and XLA's CPU sort is slow.
    """
    colours, kept = _usable_cells(planes, underexposed / 100 * (top + 1), (100 - overexposed) / 100 * (top + 1))
    if algorithm == "pca":
        usable = np.compress(np.asarray(kept), np.asarray(colours), axis=1)
        light = _principal_colour(usable, percentage) if usable.size else np.zeros(3)
    elif algorithm == "norm_2":
        light = np.sqrt(np.square(np.asarray(colours)).sum(axis=1, dtype=np.float64))
    else:
        light = np.asarray(colours).sum(axis=1, dtype=np.float64)
    red, blue = (max(1.0, float(light[1] / value)) if value > 0 else 1.0 for value in (light[0], light[2]))
    return red, blue


@compiled
def _skewness(rgb: tuple[jax.Array, ...], top: float, centre: float) -> jax.Array:
    red, green, blue = (jnp.floor(channel * (256 / (top + 1))) for channel in rgb)
    # 0.144, not BT.601's 0.114, is what Infinite-ISP uses.
    deviation = cut(0.299 * red + 0.587 * green + 0.144 * blue, 256) - centre
    count = deviation.size
    return jnp.mean(deviation**3) / jnp.mean(deviation**2) ** 1.5 * ((count * (count - 1)) ** 0.5 / (count - 2))


def exposure_feedback(rgb: tuple[jax.Array, ...], top: float, centre: float, tolerance: float) -> int:
    """-1 for a frame that is too dark, 1 for one that is too bright, else 0."""
    skewness = float(_skewness(rgb, top, centre))
    return int(skewness > tolerance) - int(skewness < -tolerance)
