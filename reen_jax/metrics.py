"""Image metrics. Images are ... x H x W x C in 0..1, and each metric is one number for all of them."""

import functools
from collections.abc import Callable

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from reen_jax import images

# Identical images score 100 dB, so that a result is always finite.
MIN_MSE = 1e-10
_SSIM_WINDOW, _SSIM_SIGMA = 11, 1.5
_C1, _C2 = 0.01**2, 0.03**2
_STRIP_PIXELS = 1_000_000


def psnr_of_mse(mse: jax.Array) -> jax.Array:
    return -10 * jnp.log10(jnp.maximum(mse, MIN_MSE))


def mse(image: jax.Array, reference: jax.Array) -> jax.Array:
    return jnp.mean((image - reference) ** 2)


def l1(image: jax.Array, reference: jax.Array) -> jax.Array:
    return jnp.mean(jnp.abs(image - reference))


def psnr(image: jax.Array, reference: jax.Array) -> jax.Array:
    return psnr_of_mse(mse(image, reference))


def gaussian_blur(image: jax.Array, window: int, sigma: float) -> jax.Array:
    """Blurs without padding, so each side shrinks by `window - 1`. A smaller image takes a smaller window."""
    planes = jnp.moveaxis(image, -1, -3)
    for axis in (-1, -2):
        side = planes.shape[axis]
        taps = min(window, side)
        weights = np.exp(-0.5 * ((np.arange(taps) - (taps - 1) / 2) / sigma) ** 2)
        weights = (weights / weights.sum()).astype(np.float32)
        if side <= 128:
            # On a patch, a banded matrix is several times as fast as shifts, above all in the gradient.
            band = sum(weight * np.eye(side, side - taps + 1, -tap, np.float32) for tap, weight in enumerate(weights))
            planes = jnp.matmul(planes.swapaxes(axis, -1), band, precision="highest").swapaxes(axis, -1)
        else:
            shifted = (jax.lax.slice_in_dim(planes, tap, tap + side - taps + 1, axis=axis) for tap in range(taps))
            planes = functools.reduce(jnp.add, map(jnp.multiply, weights, shifted))
    return jnp.moveaxis(planes, -3, -1)


def _local_statistics(a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
    """SSIM's luminance term, the two variances and the covariance, at each place."""
    # Centring keeps the variances of bright, flat areas accurate in float32.
    a, b = a - 0.5, b - 0.5
    mean_a, mean_b, aa, bb, ab = gaussian_blur(jnp.stack([a, b, a * a, b * b, a * b]), _SSIM_WINDOW, _SSIM_SIGMA)
    luminance = 1 - (mean_a - mean_b) ** 2 / ((mean_a + 0.5) ** 2 + (mean_b + 0.5) ** 2 + _C1)
    return luminance, aa - mean_a**2, bb - mean_b**2, ab - mean_a * mean_b


def ssim(image: jax.Array, reference: jax.Array) -> jax.Array:
    """Wang et al. (2004): an 11 x 11 Gaussian window of deviation 1.5, averaged over the channels."""
    luminance, variance_a, variance_b, covariance = _local_statistics(image, reference)
    return jnp.mean(luminance * (2 * covariance + _C2) / (variance_a + variance_b + _C2))


def weighted_ssim(image: jax.Array, reference: jax.Array, powers: tuple[float, ...] = (0.2, 2.8, 3.5)) -> jax.Array:
    """Eq. 9 of the ReEn-GAN paper: luminance, contrast and structure to `powers`, the last clamped at 0."""
    luminance, variance_a, variance_b, covariance = _local_statistics(image, reference)
    deviations = jnp.sqrt(jnp.maximum(variance_a * variance_b, 1e-20))
    contrast = (2 * deviations + _C2) / (variance_a + variance_b + _C2)
    structure = (covariance + _C2 / 2) / (deviations + _C2 / 2)
    terms = (
        jnp.maximum(term, 1e-12) ** power for term, power in zip((luminance, contrast, structure), powers, strict=True)
    )
    return jnp.mean(functools.reduce(jnp.multiply, terms))


def histogram_correlation(image: np.ndarray, reference: np.ndarray) -> float:
    """Eq. 10, on 256 bins per channel, averaged over R, G and B. Takes integer codes; not differentiable."""
    pair = [images.from_unit(images.to_unit(codes)).reshape(-1, 3) for codes in (image, reference)]
    histograms = [[np.bincount(codes[:, channel], minlength=256) for codes in pair] for channel in range(3)]
    return float(np.mean([np.ravel(np.corrcoef(np.array(counts)))[1] for counts in histograms]))


_compiled = functools.cache(jax.jit)


def over_frame(metric: Callable[..., jax.Array], image: np.ndarray, reference: np.ndarray) -> float:
    """`mse`, `l1`, `psnr` or either SSIM of two whole frames of integer codes, in bounded memory."""
    if metric is psnr:
        if image.dtype == reference.dtype:
            error = cv2.norm(image, reference, cv2.NORM_L2SQR) / image.size / float(np.iinfo(image.dtype).max) ** 2
        else:
            error = over_frame(mse, image, reference)
        return float(-10 * np.log10(max(error, MIN_MSE)))
    overlap = min(_SSIM_WINDOW, len(image)) - 1 if metric in (ssim, weighted_ssim) else 0
    rows, values, weights = max(_SSIM_WINDOW, _STRIP_PIXELS // image.shape[1]), [], []
    for top in range(0, len(image) - overlap, rows):
        strips = [images.to_unit(codes[top : top + rows + overlap]) for codes in (image, reference)]
        values.append(float(_compiled(metric)(*strips)))
        weights.append(len(strips[0]) - overlap)
    return float(np.average(values, weights=weights))
