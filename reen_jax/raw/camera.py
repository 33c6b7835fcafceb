"""Camera files, read through LibRaw, and DNGs that it reads back exactly."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from reen_jax import colour
from reen_jax.errors import InputError
from reen_jax.raw.frame import PATTERNS, Frame, Level, check_size, sites

SUFFIXES = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".orf", ".rw2", ".rwl"),
    *(".pef", ".raf", ".srw", ".3fr", ".iiq", ".erf", ".kdc", ".dcr", ".mef", ".mos", ".mrw", ".x3f"),
)
_QUARTER_TURNS_OF_FLIP = {3: 2, 5: 1, 6: 3}


def _one_or_four(levels: list[float]) -> Level:
    return levels[0] if len(set(levels)) == 1 else tuple(levels)


def _color_matrix(file: Any) -> tuple[tuple[float, ...], ...] | None:
    """DNGs carry a matrix to sRGB; for other files LibRaw has a table of matrices from XYZ."""
    if np.any(file.color_matrix[:, :3]):
        matrix = file.color_matrix[:, :3]
    elif np.any(file.rgb_xyz_matrix[:3]):
        matrix = colour.camera_to_srgb(file.rgb_xyz_matrix[:3])
    else:
        return None
    return tuple(tuple(round(float(value), 4) for value in row) for row in matrix)


def _describe(file: Any, path: Path) -> Frame:
    if file.raw_pattern is None:
        raise InputError(f"{path}: a linear (already demosaiced) file, not a Bayer mosaic; use the camera's own RAW.")
    if file.raw_pattern.shape != (2, 2):
        kind = "X-Trans" if file.raw_pattern.shape == (6, 6) else "monochrome or non-Bayer"
        raise InputError(f"{path}: from an {kind} sensor; only 2x2 Bayer mosaics can be used.")
    # `color_desc` names the colour indices; only the visible area's own map gives their layout.
    cell = file.raw_colors_visible[:2, :2]
    pattern = "".join(chr(file.color_desc[index]) for index in cell.ravel())
    if pattern not in PATTERNS:
        raise InputError(f"{path}: colour filter {pattern}; only {', '.join(PATTERNS)} can be used.")
    height, width = file.raw_image_visible.shape
    mosaic = file.raw_image_visible[: height // 2 * 2, : width // 2 * 2].copy()
    red, green, blue = file.camera_whitebalance[:3]
    return Frame(
        mosaic=mosaic,
        pattern=pattern,
        bit_depth=max(8, max(file.white_level, int(mosaic.max())).bit_length()),
        black_level=_one_or_four([file.black_level_per_channel[cell[site]] for site in sites(pattern)]),
        white_level=file.white_level,
        white_balance=(round(red / green, 4), round(blue / green, 4)) if min(red, green, blue) > 0 else None,
        color_matrix=_color_matrix(file),
        quarter_turns=_QUARTER_TURNS_OF_FLIP.get(file.sizes.flip, 0),
        path=path,
        iso=float(file.other.iso_speed) or None,
        exposure_time=float(f"{file.other.shutter_speed:.5g}") or None,
    )


def read(path: Path) -> Frame:
    """The visible area of a camera file, with its own levels, white balance and colour matrix."""
    import rawpy

    try:
        with rawpy.RawPy() as file:
            file.open_file(str(path))
            check_size(file.sizes.height // 2 * 2, file.sizes.width // 2 * 2, path)
            file.unpack()
            return _describe(file, path)
    except rawpy.LibRawError:
        raise InputError(f"{path}: truncated, or not a RAW format that LibRaw knows; copy it again.") from None


def render(frame: Frame, gain: float) -> np.ndarray:
    """LibRaw's rendering as SID and the low-light paper ask for it: H x W x 3 uint16, as the sensor lies."""
    import rawpy

    with rawpy.imread(io.BytesIO(encode_dng(frame))) as file:
        return file.postprocess(use_camera_wb=True, no_auto_bright=True, output_bps=16, user_flip=0, bright=gain)


def _rationals(values: Any) -> list[int]:
    return [part for value in np.ravel(values) for part in (round(float(value) * 10_000), 10_000)]


def encode_dng(frame: Frame) -> bytes:
    import tifffile

    black, white = frame.levels
    black_by_position = black[[sites(frame.pattern).index(divmod(position, 2)) for position in range(4)]]
    red_gain, blue_gain = frame.white_balance or (1.0, 1.0)
    neutral = np.array([1 / red_gain, 1, 1 / blue_gain])
    xyz_to_camera = neutral[:, None] * np.linalg.inv(colour.SRGB_TO_XYZ @ np.array(frame.color_matrix or np.eye(3)))
    tags = [
        (274, "H", 1, (1, 8, 3, 6)[frame.quarter_turns]),  # Orientation
        (33421, "H", 2, (2, 2)),  # CFARepeatPatternDim
        (33422, "B", 4, ["RGB".index(name) for name in frame.pattern]),  # CFAPattern
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50708, "s", 0, "reen_jax"),  # UniqueCameraModel
        (50713, "H", 2, (2, 2)),  # BlackLevelRepeatDim
        (50714, "2I", 4, _rationals(black_by_position)),  # BlackLevel
        (50717, "I", 1, int(white.min())),  # WhiteLevel
        (50721, "2i", 9, _rationals(xyz_to_camera)),  # ColorMatrix1
        (50728, "2I", 3, _rationals(neutral)),  # AsShotNeutral
        (50778, "H", 1, 21),  # CalibrationIlluminant1: D65
    ]
    if frame.exposure_time:
        tags.append((33434, "2I", 1, (round(frame.exposure_time * 1e6), 1_000_000)))  # ExposureTime
    stream = io.BytesIO()
    tifffile.imwrite(stream, frame.mosaic, photometric="cfa", extratags=[(*tag, True) for tag in tags], metadata=None)
    return stream.getvalue()
