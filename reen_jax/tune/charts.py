"""Objectives that need a chart in the scene instead of a reference. Each is 0 where its mark is absent."""

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax import colour
from reen_jax.data import marks
from reen_jax.data.views import Target

# X-Rite's published sRGB values of the ColorChecker Classic, in reading order.
COLORCHECKER_SRGB = np.array(
    [
        [(115, 82, 68), (194, 150, 130), (98, 122, 157), (87, 108, 67), (133, 128, 177), (103, 189, 170)],
        [(214, 126, 44), (80, 91, 166), (193, 90, 99), (94, 60, 108), (157, 188, 64), (224, 163, 46)],
        [(56, 61, 150), (70, 148, 73), (175, 54, 60), (231, 199, 31), (187, 86, 149), (8, 133, 161)],
        [(243, 243, 242), (200, 200, 200), (160, 160, 160), (122, 122, 121), (85, 85, 85), (52, 52, 52)],
    ],
    np.uint8,
).reshape(24, 3)

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_EDGE_REACH = 10.0
_EDGE_BIN = 0.5
# Keeps square roots and angles differentiable at neutral colours and exact matches.
_TINY = 1e-8


def srgb_to_lab(image: jax.Array) -> jax.Array:
    """... x 3 sRGB in 0..1 to CIELAB under D65."""
    to_white = (colour.SRGB_TO_XYZ / colour.SRGB_TO_XYZ.sum(axis=1, keepdims=True)).astype(np.float32)
    xyz = jnp.matmul(colour.srgb_to_linear(image), to_white.T, precision="highest")
    x, y, z = jnp.moveaxis(
        jnp.where(xyz > 0.008856, jnp.cbrt(jnp.maximum(xyz, 0.008856)), 7.787 * xyz + 16 / 116), -1, 0
    )
    return jnp.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def ciede2000(first: jax.Array, second: jax.Array) -> jax.Array:
    """The difference of two ... x 3 CIELAB colours, after Sharma, Wu and Dalal (2005)."""
    lightness, a, b = jnp.moveaxis(jnp.stack([first, second]), -1, 0)

    def saturation(chroma: jax.Array) -> jax.Array:
        ratio = (chroma.mean(axis=0) / 25) ** 7
        return jnp.sqrt(ratio / (ratio + 1) + _TINY**2)

    a = a * (1.5 - 0.5 * saturation(jnp.sqrt(a**2 + b**2 + _TINY)))
    chroma, hue = jnp.sqrt(a**2 + b**2 + _TINY), jnp.arctan2(b, a + _TINY)
    turn = (hue[1] - hue[0] + jnp.pi) % (2 * jnp.pi) - jnp.pi
    mean_hue = (hue[0] + turn / 2) % (2 * jnp.pi)
    harmonics = ((-0.17, 1, -30), (0.24, 2, 0), (0.32, 3, 6), (-0.20, 4, -63))
    hue_weight = 1 + sum(size * jnp.cos(order * mean_hue + jnp.radians(phase)) for size, order, phase in harmonics)
    off_middle = (lightness.mean(axis=0) - 50) ** 2
    d_lightness = (lightness[1] - lightness[0]) / (1 + 0.015 * off_middle / jnp.sqrt(20 + off_middle))
    d_chroma = (chroma[1] - chroma[0]) / (1 + 0.045 * chroma.mean(axis=0))
    d_hue = 2 * jnp.sqrt(chroma[0] * chroma[1]) * jnp.sin(turn / 2) / (1 + 0.015 * chroma.mean(axis=0) * hue_weight)
    rotation = (
        -2 * saturation(chroma) * jnp.sin(jnp.radians(60) * jnp.exp(-(((jnp.degrees(mean_hue) - 275) / 25) ** 2)))
    )
    return jnp.sqrt(d_lightness**2 + d_chroma**2 + d_hue**2 + rotation * d_chroma * d_hue + _TINY)


def _window_means(values: jax.Array, mask: jax.Array) -> jax.Array:
    """N x H x W x C to N x C."""
    return (values * mask[..., None]).sum(axis=(1, 2)) / jnp.maximum(mask.sum(axis=(1, 2)), 1)[:, None]


def _mean_where(values: jax.Array, chosen: jax.Array) -> jax.Array:
    return jnp.where(chosen, values, 0).sum() / jnp.maximum(chosen.sum(), 1)


def colour_error(image: jax.Array, target: Target) -> jax.Array:
    """The mean CIEDE2000 of the 24 patches, lightness included."""
    is_patch = (target.role >= 0) & (target.role < marks.CHECKER_PATCHES)
    wanted = jnp.asarray(COLORCHECKER_SRGB / np.float32(255))[jnp.where(is_patch, target.role, 0)]
    return _mean_where(ciede2000(srgb_to_lab(_window_means(image, target.mask)), srgb_to_lab(wanted)), is_patch)


def noise(image: jax.Array, target: Target) -> jax.Array:
    """The flat patch's deviation in percent of its mean, so that darkening it gains nothing."""
    means = _window_means(image, target.mask)
    variance = _window_means((image - means[:, None, None]) ** 2, target.mask).mean(axis=-1)
    # A patch clipped to black or white has no deviation, yet is no good picture.
    level = means.mean(axis=-1)
    clipped = jax.nn.relu(jnp.abs(level - 0.5) - 0.45) * 2000
    return _mean_where(100 * jnp.sqrt(variance + _TINY) / jnp.maximum(level, 0.01) + clipped, target.role == marks.FLAT)


def _edge_profile(image: jax.Array, target: Target) -> tuple[jax.Array, jax.Array]:
    """Luma across the edge, from 0 on its dark side to 1 on its bright side; and whether there is an edge."""
    window = jnp.argmax(target.role == marks.EDGE)
    luma, distance, mask = (jnp.ravel(jnp.asarray(a)[window]) for a in (image @ _LUMA, target.distance, target.mask))
    reach = jnp.minimum(_EDGE_REACH, jnp.minimum((distance * mask).max(), (-distance * mask).max()))
    places = jnp.clip(np.arange(-_EDGE_REACH, _EDGE_REACH + _EDGE_BIN, _EDGE_BIN), -reach, reach)
    weights = mask * jnp.maximum(1 - jnp.abs(distance - places[:, None]), 0)
    profile = weights @ luma / jnp.maximum(weights.sum(axis=1), _TINY)
    dark, bright = profile[:4].mean(), profile[-4:].mean()
    return (profile - dark) / jnp.maximum(bright - dark, 0.01), target.role[window] == marks.EDGE


def edge_width(image: jax.Array, target: Target) -> jax.Array:
    """The pixels that the edge would take to rise at its steepest slope; less is sharper."""
    profile, present = _edge_profile(image, target)
    return present * _EDGE_BIN / jnp.maximum(jnp.diff(profile).max(), 0.01)


def overshoot(image: jax.Array, target: Target) -> jax.Array:
    """The halo on both sides of the edge, in percent of its height."""
    profile, present = _edge_profile(image, target)
    return present * 100 * (jax.nn.relu(profile.max() - 1) + jax.nn.relu(-profile.min()))
