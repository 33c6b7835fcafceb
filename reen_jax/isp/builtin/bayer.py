"""The modules from sensor codes to gamma-corrected RGB.

`planes` are 4 x H/2 x W/2 codes in the order R, Gr, Gb, B; `top` is the largest code. Working on
planes keeps every tap a contiguous slice, and computes each filter only at the sites that keep it.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.isp.builtin.arrays import LOG2_E, compiled, cut, divide, exp2, total
from reen_jax.raw.frame import sites

# Malvar, He and Cutler, "High-quality linear interpolation for demosaicing of Bayer-patterned color
# images" (2004), times 8.
_GREEN = np.array([[0, 0, -1, 0, 0], [0, 0, 2, 0, 0], [-1, 2, 4, 2, -1], [0, 0, 2, 0, 0], [0, 0, -1, 0, 0]])
_ALONG_ROW = np.array([[0, 0, 0.5, 0, 0], [0, -1, 0, -1, 0], [-1, 4, 5, 4, -1], [0, -1, 0, -1, 0], [0, 0, 0.5, 0, 0]])
_DIAGONAL = np.array([[0, 0, -1.5, 0, 0], [0, 2, 0, 2, 0], [-1.5, 0, 6, 0, -1.5], [0, 2, 0, 2, 0], [0, 0, -1.5, 0, 0]])
_KEEP = np.pad([[8]], 2)
# For each output colour, the filter at the R, Gr, Gb and B sites.
_DEMOSAIC = (
    (_KEEP, _ALONG_ROW, _ALONG_ROW.T, _DIAGONAL),
    (_GREEN, _KEEP, _KEEP, _GREEN),
    (_DIAGONAL, _ALONG_ROW.T, _ALONG_ROW, _KEEP),
)

Tap = Callable[[int, int], jax.Array]


@functools.partial(jax.jit, static_argnames="pattern")
def split(mosaic: jax.Array, pattern: str) -> jax.Array:
    return jnp.stack([mosaic[row::2, column::2] for row, column in sites(pattern)]).astype(jnp.float32)


@functools.partial(jax.jit, static_argnames="pattern")
def merge(planes: jax.Array, pattern: str) -> jax.Array:
    """... x 4 x H/2 x W/2 to ... x H x W."""
    at = {site: planes[..., channel, :, :] for channel, site in enumerate(sites(pattern))}
    *leading, _, height, width = planes.shape
    rows = [jnp.stack([at[row, 0], at[row, 1]], axis=-1).reshape(*leading, height, 2 * width) for row in (0, 1)]
    return jnp.stack(rows, axis=-2).reshape(*leading, 2 * height, 2 * width)


@functools.partial(compiled, static_argnames=("pattern", "cells", "mode"))
def _pad_mosaic(planes: jax.Array, pattern: str, cells: int, mode: str) -> jax.Array:
    """The planes of the mosaic once it is padded by `cells` whole cells."""
    return split(jnp.pad(merge(planes, pattern), 2 * cells, mode), pattern)


def _mosaic_tap(padded: jax.Array, pattern: str, cells: int, channel: int) -> Tap:
    """Gives, for every site of `channel`, the mosaic's value that many pixels down and right."""
    layout = sites(pattern)
    height, width = padded.shape[1] - 2 * cells, padded.shape[2] - 2 * cells

    def tap(down: int, right: int) -> jax.Array:
        (top, row), (left, column) = (divmod(layout[channel][0] + down, 2), divmod(layout[channel][1] + right, 2))
        top, left = top + cells, left + cells
        return padded[layout.index((row, column)), top : top + height, left : left + width]

    return tap


def _malvar(padded: jax.Array, pattern: str, channel: int, kernel: np.ndarray) -> jax.Array:
    tap = _mosaic_tap(padded, pattern, 1, channel)
    terms = [float(weight) / 8 * tap(y - 2, x - 2) for (y, x), weight in np.ndenumerate(kernel) if weight]
    return total(terms)


@compiled
def black_level(planes: jax.Array, offsets: jax.Array, sats: jax.Array, linearise: bool, top: float) -> jax.Array:
    above = planes - offsets[:, None, None]
    return cut(jnp.where(linearise, divide(above, (sats - offsets)[:, None, None]) * top, above), top)


@compiled
def look_up(codes: jax.Array, table: jax.Array) -> jax.Array:
    return table.at[codes.astype(jnp.int32)].get(mode="clip")


@compiled
def amplify(planes: jax.Array, gains: jax.Array, top: float) -> jax.Array:
    return cut(planes * gains[:, None, None], top)


def _bilateral(value: Tap, guide: Tap, radius: int, step: int, sigmas: jax.Array, top: float) -> jax.Array:
    """A joint bilateral filter whose taps are `step` pixels apart; `sigmas` are (spatial, range)."""
    spatial, tonal = -LOG2_E / 2 * (step / sigmas[0]) ** 2, -LOG2_E / 2 / (sigmas[1] * top) ** 2
    # Summing differences from the centre keeps a flat area exactly flat in float32.
    change, weights = jnp.zeros_like(value(0, 0)), jnp.ones_like(value(0, 0))
    for down in range(-radius, radius + 1):
        for right in range(-radius, radius + 1):
            if down or right:
                exponent = spatial * (down**2 + right**2) + tonal * (guide(down, right) - guide(0, 0)) ** 2
                weight = exp2(exponent)
                change, weights = change + weight * (value(down, right) - value(0, 0)), weights + weight
    return cut(value(0, 0) + change / weights, top)


@functools.partial(compiled, static_argnames="pattern")
def _green_guide(padded: jax.Array, pattern: str, top: float) -> jax.Array:
    return jnp.stack([jnp.clip(_malvar(padded, pattern, c, kernel), 0, top) for c, kernel in enumerate(_DEMOSAIC[1])])


@functools.partial(compiled, static_argnames=("pattern", "radius", "channel"))
def _denoise_green(
    padded: jax.Array, sigmas: jax.Array, top: float, pattern: str, radius: int, channel: int
) -> jax.Array:
    tap = _mosaic_tap(padded, pattern, (radius + 1) // 2, channel)
    return _bilateral(tap, tap, radius, 1, sigmas, top)


@functools.partial(compiled, static_argnames=("channel", "radius"))
def _pad_plane(planes: jax.Array, channel: int, radius: int) -> jax.Array:
    return jnp.pad(planes[channel], radius, "reflect")


@functools.partial(compiled, static_argnames="radius")
def _denoise_plane(values: jax.Array, guide: jax.Array, sigmas: jax.Array, top: float, radius: int) -> jax.Array:
    height, width = values.shape[0] - 2 * radius, values.shape[1] - 2 * radius

    def tap(padded: jax.Array) -> Tap:
        return lambda y, x: padded[radius + y : radius + y + height, radius + x : radius + x + width]

    return _bilateral(tap(values), tap(guide), radius, 2, sigmas, top)


_stack = compiled(jnp.stack)


def denoise(planes: jax.Array, pattern: str, window: int, sigmas: np.ndarray, top: float) -> jax.Array:
    """Bayer noise reduction. `sigmas` is 3 x 2: (spatial, range) for red, green and blue.

    The steps are compiled apart so that XLA does not redo the padding for every tap.
    """
    guide = _green_guide(_pad_mosaic(planes, pattern, 1, "symmetric"), pattern, top)
    radius, half_radius = window // 2, (window + 1) // 4
    padded = _pad_mosaic(guide, pattern, (radius + 1) // 2, "reflect")
    greens = [_denoise_green(padded, sigmas[1], top, pattern, radius, channel) for channel in (1, 2)]
    red, blue = (
        _denoise_plane(_pad_plane(planes, c, half_radius), _pad_plane(guide, c, half_radius), s, top, half_radius)
        for c, s in ((0, sigmas[0]), (3, sigmas[2]))
    )
    return _stack([red, *greens, blue])


@functools.partial(compiled, static_argnames="pattern")
def _interpolate(padded: jax.Array, pattern: str, top: float) -> tuple[jax.Array, ...]:
    return tuple(
        jnp.stack([cut(_malvar(padded, pattern, channel, kernel), top) for channel, kernel in enumerate(kernels)])
        for kernels in _DEMOSAIC
    )


def demosaic(planes: jax.Array, pattern: str, top: float) -> tuple[jax.Array, ...]:
    """Red, green and blue at every site: three arrays shaped like `planes`."""
    return _interpolate(_pad_mosaic(planes, pattern, 1, "symmetric"), pattern, top)


@compiled
def correct_colour(rgb: tuple[jax.Array, ...], matrix: jax.Array, top: float) -> tuple[jax.Array, ...]:
    red, green, blue = (divide(channel, top) for channel in rgb)
    return tuple(jnp.floor(jnp.clip(r * red + g * green + b * blue, 0, 1) * top) for r, g, b in matrix)
