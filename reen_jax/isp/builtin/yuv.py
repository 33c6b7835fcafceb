"""The modules from gamma-corrected RGB to the output. `luma` is H x W codes in 0..255."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.isp.builtin.arrays import compiled, cut, round_half_away

# By `conv_standard`: 1 is BT.709 in limited range, 2 is BT.601 in full range.
TO_YUV = {
    1: np.array([[47, 157, 16], [-26, -86, 112], [112, -102, -10]], np.float32),
    2: np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]], np.float32),
}
TO_RGB = {
    1: np.array([[74, 0, 114], [74, -13, -34], [74, 135, 0]], np.float32),
    2: np.array([[64, 0, 90], [64, -22, -46], [64, 113, 0]], np.float32),
}
_TAPS_PER_PASS = 8


@compiled
def from_rgb(
    rgb: tuple[jax.Array, ...], matrix: jax.Array, luma_offset: float, saturation: float, top: float
) -> tuple[jax.Array, ...]:
    """Y, U and V in 8 bits, with the colour saturation gain applied."""
    y, u, v = (round_half_away((r * rgb[0] + g * rgb[1] + b * rgb[2]) / 256) for r, g, b in matrix)
    shifted = (y + luma_offset, u * saturation + (top + 1) / 2, v * saturation + (top + 1) / 2)
    return tuple(jnp.minimum(round_half_away(jnp.clip(c, 0, top) * (256 / (top + 1))), 255) for c in shifted)


@compiled
def to_rgb(y: jax.Array, u: jax.Array, v: jax.Array, matrix: jax.Array, luma_offset: float) -> jax.Array:
    """H x W x 3 uint8."""
    channels = [cut((a * (y - luma_offset) + b * (u - 128) + c * (v - 128)) / 64, 255) for a, b, c in matrix]
    return jnp.stack([channel.astype(jnp.uint8) for channel in channels], axis=-1)


def _blend_along(size: int, before: int, tiles: int, window: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each pixel of an axis: the two tiles that it blends, and the first one's weight out of 1024."""
    block, place = np.divmod(np.arange(size) + before + window - window // 2, window)
    weight = np.linspace(1024, 0, window).astype(np.int32)[place]
    return np.clip(block - 1, 0, tiles - 1), np.clip(block, 0, tiles - 1), weight


@functools.partial(compiled, static_argnames="window")
def equalise(luma: jax.Array, clip_limit: float, window: int) -> jax.Array:
    """Local dynamic contrast improvement: CLAHE in tiles of `window` pixels."""
    codes = luma.astype(jnp.int32)
    spare = [-side % window for side in luma.shape]
    padded = jnp.pad(codes, [(extra // 2, extra - extra // 2) for extra in spare], "reflect")
    rows, columns = (side // window for side in padded.shape)
    tile = (jnp.arange(padded.shape[0]) // window * columns)[:, None] + jnp.arange(padded.shape[1]) // window
    counts = jnp.zeros(rows * columns * 256).at[tile * 256 + padded].add(1.0, mode="promise_in_bounds")
    capped = jnp.minimum(counts.reshape(-1, 256), jnp.where(clip_limit >= window, 0.08 * window, clip_limit))
    # A product with a triangle of ones is XLA's fastest running sum on a CPU.
    running = jnp.matmul(capped, np.triu(np.ones((256, 256), np.float32)), precision="highest")
    running += ((window**2 - running[:, -1:]) / 256 + 1) * jnp.arange(1, 257)
    # The nudge keeps shares that are whole numbers from falling a code short in float32.
    tables = jnp.floor(running * (255 / (window**2 + 256)) + 4e-5).astype(jnp.int32).ravel()

    upper, lower, down = _blend_along(luma.shape[0], spare[0] // 2, rows, window)
    left, right, across = _blend_along(luma.shape[1], spare[1] // 2, columns, window)

    def along_row(row: np.ndarray) -> jax.Array:
        base = codes + (row * columns * 256)[:, None]
        first, second = (tables.at[base + c * 256].get(mode="promise_in_bounds") for c in (left, right))
        return (across * first + (1024 - across) * second) >> 10

    return ((down[:, None] * along_row(upper) + (1024 - down[:, None]) * along_row(lower)) >> 10).astype(jnp.float32)


def _blur_axis(image: jax.Array, weights: jax.Array, passes: int, axis: int) -> jax.Array:
    reach, size = len(weights), image.shape[axis]
    padded = jnp.pad(image, [(reach, reach) if a == axis else (0, 0) for a in (0, 1)], "symmetric")

    def add_taps(index: jax.Array, change: jax.Array) -> jax.Array:
        for tap in range(_TAPS_PER_PASS):
            distance = index * _TAPS_PER_PASS + tap + 1
            before, after = (
                jax.lax.dynamic_slice_in_dim(padded, start, size, axis, allow_negative_indices=False)
                for start in (reach - distance, reach + distance)
            )
            change += weights[distance - 1] * (before + after - 2 * image)
        return change

    # Summing differences from the centre keeps a flat area exactly flat in float32.
    return image + jax.lax.fori_loop(0, passes, add_taps, jnp.zeros_like(image))


@compiled
def _unsharp(luma: jax.Array, weights: jax.Array, passes: int, strength: float) -> jax.Array:
    blurred = _blur_axis(_blur_axis(luma, weights, passes, 0), weights, passes, 1)
    return cut(luma + (luma - blurred) * strength, 255)


def sharpen(luma: jax.Array, sigma: float, strength: float) -> jax.Array:
    """Unsharp masking with a Gaussian of radius 4 sigma. One program serves every sigma up to 16."""
    radius = int(4 * sigma + 0.5)
    distance = np.arange(1, 64 * max(1, -(-radius // 64)) + 1)
    weights = np.exp(-0.5 * (distance / sigma) ** 2) * (distance <= radius)
    weights = (weights / (1 + 2 * weights.sum())).astype(np.float32)
    return _unsharp(luma, weights, -(-radius // _TAPS_PER_PASS), strength)
