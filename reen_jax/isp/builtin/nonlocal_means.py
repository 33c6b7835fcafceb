"""Non-local means on H x W luma codes.

Opposite shifts share their weights, which halves the work. That fails only within a patch's radius of the
border, where Infinite-ISP mirrors each difference image, so that rim is filtered by the plain formula.
"""

import functools
import os
from concurrent import futures

import jax
import jax.numpy as jnp
import numpy as np

from reen_jax.isp.builtin.arrays import LOG2_E, compiled, exp2, stored, total

# On a CPU the frame is filtered in strips that fit the cache, and that are tall beside their overlap.
_STRIP_PIXELS, _LEAST_STRIP_ROWS = 32_000, 32
_FULL_WEIGHT = 1024.0
_CORES = min(os.cpu_count() or 1, 8)


@functools.cache
def _threads() -> futures.Executor:
    return futures.ThreadPoolExecutor(_CORES)


def _weight(squares: jax.Array, patch: int, strength: float) -> jax.Array:
    """From the sum of a patch's squared differences."""
    # The half keeps whole quotients whole when multiplying by the reciprocal.
    distance = jnp.floor((squares + 0.5) * (1 / patch**2))
    return jnp.floor(_FULL_WEIGHT * exp2(distance * (-LOG2_E / strength**2)))


def _first_rows(padded: jax.Array, strength: float, radius: int, margin: int) -> jax.Array:
    """The first `margin` rows at the top and at the bottom of a frame that is padded by `radius`."""
    side, patch = 2 * radius + 1, 2 * margin + 1
    height, width = min(padded.shape[0] - 2 * radius, 2 * margin), padded.shape[1] - 2 * radius
    ends = jnp.stack([padded[: height + 2 * radius], padded[::-1][: height + 2 * radius]])
    rows = np.arange(side)[:, None] + np.pad(np.arange(height), margin, "reflect")[: 3 * margin]
    columns = np.arange(side)[:, None] + np.pad(np.arange(width), margin, "reflect")
    # shifts across x shifts down x rows x 2 ends x columns
    shifted = stored(stored(ends[:, :, columns].transpose(2, 1, 0, 3))[:, rows])
    squares = (shifted - shifted[radius, radius]) ** 2
    tall = stored(total(squares[:, :, y : y + margin] for y in range(patch)))
    weights = stored(_weight(total(tall[..., x : x + width] for x in range(patch)), patch, strength))
    weighted = weights * shifted[:, :, margin : 2 * margin, :, margin : margin + width]
    sums, weight_sums = (total(stored(total(terms))) for terms in (weighted, weights))
    return jnp.floor(sums / weight_sums)[:height]


@functools.partial(compiled, static_argnames=("radius", "margin"))
def _rim(luma: jax.Array, strength: float, radius: int, margin: int) -> tuple[jax.Array, jax.Array]:
    padded = stored(jnp.pad(luma, radius, "reflect"))
    return _first_rows(padded, strength, radius, margin), _first_rows(padded.T, strength, radius, margin)


@functools.partial(compiled, static_argnames=("reach", "rows"))
def _flatten(luma: jax.Array, reach: int, rows: int) -> jax.Array:
    """Padded and laid out in one line, so that any shift is a slice."""
    return jnp.pad(luma, [(reach, reach + 1 + rows - len(luma)), (reach, reach)], "reflect").ravel()


@functools.partial(compiled, static_argnames=("pitch", "rows", "radius", "margin"))
def _strips(
    line: jax.Array, starts: jax.Array, strength: float, pitch: int, rows: int, radius: int, margin: int
) -> jax.Array:
    """Filters the `rows` rows from each of `starts`. A row of `line` is `pitch` long."""
    patch, count = 2 * margin + 1, rows * pitch
    far, half_patch = radius * (pitch + 1), margin * (pitch + 1)
    shifts = np.add.outer(np.arange(radius + 1) * pitch, np.arange(-radius, radius + 1)).ravel()
    part = functools.partial(jax.lax.dynamic_slice_in_dim, allow_negative_indices=False)

    def strip(start: jax.Array) -> jax.Array:
        values, centre = stored(part(line, start, count + 2 * (far + half_patch))), far + half_patch

        def add_pair(sums: tuple[jax.Array, jax.Array], shift: jax.Array) -> tuple[tuple[jax.Array, jax.Array], None]:
            length = count + far + 2 * margin
            tall = stored(
                total(
                    (values[y * pitch :][:length] - part(values, shift + y * pitch, length)) ** 2 for y in range(patch)
                )
            )
            weights = stored(_weight(total(tall[x : x + count + far] for x in range(patch)), patch, strength))
            ahead, behind = weights[far:], part(weights, far - shift, count)
            weighted = ahead * part(values, centre + shift, count) + behind * part(values, centre - shift, count)
            return (sums[0] + weighted, sums[1] + ahead + behind), None

        own = _FULL_WEIGHT * values[centre : centre + count], jnp.full(count, _FULL_WEIGHT)
        weighted, weights = jax.lax.scan(add_pair, own, jnp.asarray(shifts[shifts > 0]))[0]
        return jnp.floor(weighted / weights).reshape(rows, pitch)

    return jax.lax.map(strip, starts).reshape(-1, pitch)


@functools.partial(compiled, static_argnames="shape")
def _assemble(bands: list[jax.Array], rim: tuple[jax.Array, ...], shape: tuple[int, int]) -> jax.Array:
    luma = jnp.concatenate(bands)[: shape[0], : shape[1]]
    if not rim:
        return luma
    rows, columns = rim
    luma = luma.at[: len(rows)].set(rows[:, 0]).at[-len(rows) :].set(rows[::-1, 1])
    return luma.at[:, : len(columns)].set(columns[:, 0].T).at[:, -len(columns) :].set(columns[::-1, 1].T)


def denoise(luma: jax.Array, strength: float, radius: int, margin: int) -> jax.Array:
    """Over shifts of up to `radius`, comparing patches that reach `margin` from their centre."""
    if not radius:
        return luma
    height, width = luma.shape
    pitch, bands, per_band = width + 2 * (radius + margin), 1, 1
    if jax.default_backend() == "cpu":
        bands, per_band = _CORES, -(-height // (_CORES * max(_LEAST_STRIP_ROWS, _STRIP_PIXELS // width)))
    rows = -(-height // (bands * per_band))
    line = _flatten(luma, radius + margin, bands * per_band * rows)

    def band(starts: np.ndarray) -> jax.Array:
        return _strips(line, starts, strength, pitch, rows, radius, margin).block_until_ready()

    # XLA spreads one small loop over the cores badly, so each core gets a band of strips.
    filtered = _threads().map(band, np.arange(bands * per_band, dtype=np.int32).reshape(bands, -1) * rows * pitch)
    rim = _rim(luma, strength, radius, margin) if margin else ()
    return _assemble(list(filtered), rim, (height, width))
