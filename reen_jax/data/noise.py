"""A sensor's two noise terms, from ordinary frames: no pairs, charts or dark frames are needed."""

from collections.abc import Iterable

import numpy as np
import scipy.fft
import scipy.optimize

from reen_jax.data.synthesis import Noise
from reen_jax.errors import InputError
from reen_jax.raw import Frame

_BLOCK = 8
_LEVELS = 12
# At each level of brightness, this share of the blocks is taken to be flat.
_FLAT_SHARE = 0.3
_LEAST_BLOCKS = 60


def _blocks(frame: Frame) -> np.ndarray:
    """For each unclipped block of one colour: its mean, its power at middle frequencies and at high ones."""
    planes = frame.planes()
    rows, columns = (side // _BLOCK for side in planes.shape[:2])
    cut = planes[: rows * _BLOCK, : columns * _BLOCK].reshape(rows, _BLOCK, columns, _BLOCK, 4)
    blocks = cut.transpose(0, 2, 4, 1, 3).reshape(-1, _BLOCK, _BLOCK)
    black, white = frame.levels
    floor = np.tile(-black / (white - black), rows * columns)
    # Some sensors saturate well below their white level, so the top of what this frame reaches is left out too.
    top = min(0.8, 0.8 * float(planes.max()) if planes.max() > 0.5 else 1)
    blocks = blocks[(blocks.min(axis=(1, 2)) > floor + 1e-7) & (blocks.max(axis=(1, 2)) < top)]
    power, order = scipy.fft.dctn(blocks, axes=(1, 2), norm="ortho") ** 2, np.add.outer(*[np.arange(_BLOCK)] * 2)
    middle, high = power[:, (order > 0) & (order < _BLOCK)], power[:, order >= _BLOCK]
    return np.stack([blocks.mean(axis=(1, 2)), middle.mean(axis=1), high.mean(axis=1)], axis=1)


def fit(frames: Iterable[Frame], source: object = "the frames") -> Noise:
    """Fits `variance = shot * x + read_deviation ** 2` to frames of one gain, leaving out their rounding to codes.

    As in Ponomarenko et al. (2007), flat blocks are picked at some frequencies and measured at others, so
    that picking them does not bias the measure.
    """
    measured = [(_blocks(frame), 1 / float(np.subtract(*frame.levels[::-1]).mean())) for frame in frames]
    blocks, code = np.concatenate([some for some, _ in measured]), max(size for _, size in measured)
    if len(blocks) < _LEAST_BLOCKS or not blocks[:, 2].any():
        raise InputError(f"{source}: too small, clipped or clean to measure noise in; add frames of the same gain.")
    levels = np.array_split(blocks[np.argsort(blocks[:, 0])], min(_LEVELS, len(blocks) // (_LEAST_BLOCKS // 2)))
    # Blocks that vary by less than a code are all flat: the flattest of them are those that rounding has emptied.
    limits = [max(np.quantile(level[:, 1], _FLAT_SHARE), code**2) for level in levels]
    flat = np.array([level[level[:, 1] <= limit].mean(axis=0) for level, limit in zip(levels, limits, strict=True)])
    rounding = code**2 / 12
    means, variances = np.maximum(flat[:, 0], 0), np.maximum(flat[:, 2], rounding)
    # Relative errors, or the brightest level alone would decide.
    shot, read = scipy.optimize.nnls(
        np.stack([means, np.ones(len(means))], axis=1) / variances[:, None], 1 - rounding / variances
    )[0]
    return Noise(float(f"{shot:.4g}"), float(f"{read**0.5:.4g}"))
