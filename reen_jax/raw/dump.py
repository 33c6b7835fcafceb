"""Headerless sensor dumps: plain words, and MIPI CSI-2 RAW10 and RAW12."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from reen_jax.errors import InputError
from reen_jax.raw.frame import check_size
from reen_jax.raw.sensor import Sensor

PACKED_BITS = {"mipi10": 10, "mipi12": 12}


class _Layout(NamedTuple):
    """A row is groups of `pixels` in `size` bytes; a MIPI group ends in one byte of low bits."""

    height: int
    width: int
    pixels: int
    size: int
    row_bytes: int
    stride: int


def _layout(sensor: Sensor) -> _Layout:
    assert sensor.width and sensor.height and sensor.bit_depth
    size: int
    if sensor.packing == "none":
        pixels, size = 1, sensor.sample_bytes or (1 if sensor.bit_depth == 8 else 2)
    else:
        pixels = 8 // (PACKED_BITS[sensor.packing] - 8)
        size = pixels + 1
    row_bytes = -(-sensor.width // pixels) * size
    return _Layout(sensor.height, sensor.width, pixels, size, row_bytes, sensor.stride or row_bytes)


def _word(sensor: Sensor, layout: _Layout) -> np.dtype:
    return np.dtype(f"{'<' if sensor.byte_order == 'little' else '>'}u{layout.size}")


def _explain_size(available: int, layout: _Layout) -> str:
    """The likeliest reason why `available` bytes are not one frame."""
    expected = layout.stride * layout.height
    row, rest = divmod(available, layout.height)
    causes = []
    if available > expected and available % expected == 0:
        causes.append(f"it holds {available // expected} frames (choose one with `frame: 0`)")
    if row > 0 and rest == 0:
        if row % layout.size == 0:
            causes.append(f"the width is {row // layout.size * layout.pixels}")
        if row > layout.row_bytes:
            causes.append(f"rows are padded (`stride: {row}`)")
        for packing, bits in PACKED_BITS.items():
            if row * 8 == layout.width * bits:
                causes.append(f"it is packed (`packing: {packing}`)")
        if layout.size == 1 and row == 2 * layout.width:
            causes.append("each value takes two bytes (`sample_bytes: 2`)")
    elif available > 0 and available % layout.stride == 0:
        causes.append(f"the height is {available // layout.stride}")
    elif available > expected:
        causes.append(f"it has a header (`offset: {available - expected}`), or width and height are wrong")
    if available < expected:
        causes.append("the file is truncated (copy it again)")
    return "perhaps " + ", or ".join(causes)


def _roughness(mosaic: np.ndarray) -> float:
    """The mean step between a pixel and the next one of its colour below it, on sampled rows."""
    step = max(1, len(mosaic) // 64)
    return float(np.abs(mosaic[2::step].astype(np.float32) - mosaic[:-2:step]).mean())


def read(path: Path, sensor: Sensor) -> np.ndarray:
    """The H x W uint16 words of one frame, not yet shifted for `alignment`."""
    layout = _layout(sensor)
    check_size(layout.height, layout.width, path)
    if layout.stride < layout.row_bytes:
        raise InputError(
            f"{path}: stride {layout.stride} is less than a row's {layout.row_bytes} bytes; "
            "give the stride in bytes, not pixels."
        )
    expected, available = layout.stride * layout.height, path.stat().st_size - sensor.offset
    count, rest = divmod(available, expected)
    if rest or count < 1 or (count > 1 and sensor.frame is None):
        raise InputError(
            f"{path}: {max(available, 0)} bytes, but a {layout.width}x{layout.height} frame takes {expected}; "
            f"{_explain_size(available, layout)}."
        )
    index = sensor.frame or 0
    if index >= count:
        raise InputError(f"{path}: holds {count} frames, so `frame` must be from 0 to {count - 1}, not {index}.")
    rows = np.fromfile(path, np.uint8, expected, offset=sensor.offset + index * expected)
    rows = np.ascontiguousarray(rows.reshape(layout.height, -1)[:, : layout.row_bytes])
    if sensor.packing == "none":
        mosaic = rows.view(_word(sensor, layout)).astype(np.uint16)
    else:
        groups, low_bits = rows.reshape(layout.height, -1, layout.size).astype(np.uint16), 8 // layout.pixels
        low = (groups[..., -1:] >> np.arange(0, 8, low_bits, dtype=np.uint16)) & (2**low_bits - 1)
        mosaic = (groups[..., :-1] << low_bits | low).reshape(layout.height, -1)[:, : layout.width]
    # Swapped sides fit the file's size just as well, so only the picture can tell.
    if min(mosaic.shape) >= 64 and _roughness(mosaic.reshape(layout.width, -1)) < 0.4 * _roughness(mosaic):
        raise InputError(f"{path}: its rows only line up as {layout.height}x{layout.width}; swap width and height.")
    return np.ascontiguousarray(mosaic)


def encode(words: np.ndarray, sensor: Sensor) -> bytes:
    """One frame of H x W uint16 `words`, laid out as `read` takes it, without the header."""
    layout = _layout(sensor)
    if sensor.packing == "none":
        rows = np.ascontiguousarray(words, _word(sensor, layout)).view(np.uint8)
    else:
        low_bits = 8 // layout.pixels
        padded = np.pad(words, ((0, 0), (0, -layout.width % layout.pixels)))
        groups = padded.reshape(layout.height, -1, layout.pixels)
        low = ((groups & (2**low_bits - 1)) << np.arange(0, 8, low_bits)).sum(axis=-1, keepdims=True)
        rows = np.concatenate([groups >> low_bits, low], axis=-1).astype(np.uint8).reshape(layout.height, -1)
    return np.pad(rows, ((0, 0), (0, layout.stride - layout.row_bytes))).tobytes()
