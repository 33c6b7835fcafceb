"""`load` and `save` for every kind of RAW file, chosen by suffix."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from reen_jax import files, images, yamlfile
from reen_jax.errors import InputError
from reen_jax.raw import camera, dump
from reen_jax.raw.frame import Frame, check_size, merge, split
from reen_jax.raw.sensor import Sensor, from_file_name

ARRAY_SUFFIXES = (".npy", ".png", ".tif", ".tiff", ".pgm")
DUMP_SUFFIXES = (".raw", ".bin", ".dat", ".bayer", ".mipi", ".raw8", ".raw10", ".raw12", ".raw14", ".raw16")
SUFFIXES = (*camera.SUFFIXES, *ARRAY_SUFFIXES, *DUMP_SUFFIXES)

_OVERRIDES = ("bit_depth", "black_level", "white_level", "white_balance", "color_matrix", "iso", "exposure_time")


def _require(path: Path, sensor: Sensor, *keys: str) -> None:
    missing = [key for key in keys if getattr(sensor, key) is None]
    if missing:
        raise InputError(f"{path}: the file does not say its {', '.join(missing)}; give that in sensor.yaml.")


def _read_array(path: Path, sensor: Sensor) -> np.ndarray:
    assert sensor.pattern
    array = images.decode(path)
    if array.dtype.kind not in "ui":
        raise InputError(f"{path}: {array.dtype} values; save the sensor's integer codes.")
    has_planes = path.suffix.lower() == ".npy" and array.ndim == 3 and 4 in (array.shape[0], array.shape[2])
    if has_planes:
        array = array if array.shape[2] == 4 else np.moveaxis(array, 0, -1)
    elif array.ndim != 2:
        raise InputError(f"{path}: shape {array.shape} is a colour image, not a Bayer mosaic; use the RAW capture.")
    height, width = (side * (2 if has_planes else 1) for side in array.shape[:2])
    check_size(height, width, path)
    if array.min() < 0 or array.max() > 65535:
        raise InputError(f"{path}: values from {array.min()} to {array.max()}; save unsigned 16-bit codes.")
    return np.array(merge(array, sensor.pattern) if has_planes else array, np.uint16)


def _spare_bits(sensor: Sensor) -> int:
    """How far the values sit above bit 0 of their words."""
    assert sensor.bit_depth
    return 16 - sensor.bit_depth if sensor.alignment == "msb" and sensor.packing == "none" else 0


def _to_codes(words: np.ndarray, sensor: Sensor, path: Path) -> np.ndarray:
    assert sensor.bit_depth
    codes, limit = words >> _spare_bits(sensor), 2**sensor.bit_depth
    if _spare_bits(sensor) and words.max() < limit and words.any():
        raise InputError(f"{path}: no value uses the top of its 16 bits; remove `alignment: msb`.")
    if codes.max() < limit:
        return codes
    if words.byteswap().max() < limit:
        remedy = f"the bytes look swapped: set `byte_order: {'big' if sensor.byte_order == 'little' else 'little'}`"
    elif not np.any(words % 2 ** (16 - sensor.bit_depth)):
        remedy = "they look shifted to the top of 16 bits: set `alignment: msb`"
    else:
        remedy = f"perhaps `bit_depth` is {int(words.max()).bit_length()}, or `packing` is wrong"
    raise InputError(f"{path}: values reach {words.max()}, beyond {sensor.bit_depth} bits; {remedy}.")


def load(path: files.PathLike, **sensor: Any) -> Frame:
    """Reads one Bayer frame.

    Args:
        path: A camera file or DNG; a headerless dump; or a mosaic in NPY, PNG, TIFF or PGM.
        **sensor: The keys of `sensor.yaml`. They override what the file or its name says.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path}: no such file; check the path.")
    if suffix in (".jpg", ".jpeg", ".heic"):
        raise InputError(f"{path}: a JPEG or HEIC is already processed, not a Bayer mosaic; use the RAW capture.")
    given = yamlfile.validate(Sensor, sensor, path).given
    if suffix in camera.SUFFIXES:
        frame = camera.read(path)
        overrides = {key: given[key] for key in _OVERRIDES if key in given}
        return dataclasses.replace(frame, sensor=Sensor(**given), **overrides)

    packed_bits = dump.PACKED_BITS.get(given.get("packing", ""))
    layout = yamlfile.validate(Sensor, {"bit_depth": packed_bits} | from_file_name(path.stem) | given, path)
    if packed_bits and layout.bit_depth != packed_bits:
        raise InputError(f"{path}: {layout.packing} holds {packed_bits} bits, so bit_depth must be {packed_bits}.")
    if suffix in ARRAY_SUFFIXES:
        _require(path, layout, "bit_depth", "pattern")
        words = _read_array(path, layout)
    else:
        _require(path, layout, "width", "height", "bit_depth", "pattern")
        words = dump.read(path, layout)
    assert layout.pattern and layout.bit_depth
    return Frame(
        mosaic=_to_codes(words, layout, path),
        pattern=layout.pattern.upper(),
        bit_depth=layout.bit_depth,
        black_level=layout.black_level or 0,
        white_level=2**layout.bit_depth - 1 if layout.white_level is None else layout.white_level,
        white_balance=layout.white_balance,
        color_matrix=layout.color_matrix,
        path=path,
        sensor=layout,
        iso=layout.iso,
        exposure_time=layout.exposure_time,
    )


def suffix_for(frame: Frame) -> str:
    """The suffix under which `save` comes closest to the file that `frame` came from."""
    suffix = frame.path.suffix.lower() if frame.path else ".raw"
    return ".dng" if suffix in camera.SUFFIXES else suffix


def save(path: files.PathLike, frame: Frame) -> None:
    """Writes `frame` as the suffix says. Dumps and arrays get the layout that `frame` was read with."""
    path = Path(path)
    suffix = path.suffix.lower()
    if suffix in camera.SUFFIXES:
        if suffix != ".dng":
            raise InputError(f"{path}: camera formats cannot be written; use .dng.")
        return files.write_bytes(path, camera.encode_dng(frame))
    height, width = frame.mosaic.shape
    sensor = (frame.sensor or Sensor()).model_copy(
        update={"width": width, "height": height, "bit_depth": frame.bit_depth}
    )
    words = frame.mosaic << _spare_bits(sensor)
    source = frame.path if frame.path and frame.path.suffix.lower() == suffix else None
    if suffix not in ARRAY_SUFFIXES:
        header = np.fromfile(source, np.uint8, sensor.offset).tobytes() if source else bytes(sensor.offset)
        return files.write_bytes(path, header + dump.encode(words, sensor) * ((sensor.frame or 0) + 1))
    if source:
        original = images.decode(source)
        if original.ndim == 3:
            words = np.moveaxis(split(words, frame.pattern), -1, -1 if original.shape[2] == 4 else 0)
        words = words.astype(original.dtype)
    if suffix != ".npy":
        return images.write(path, words)
    with files.atomic(path) as stream:
        np.save(stream, words)
