"""SIDD Medium and Small RAW as downloaded (Abdelhamed, Lin and Brown, 2018)."""

import functools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reen_jax import colour, files
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError
from reen_jax.raw import Frame

# SIDD's values are floats with black removed. Twelve bits suit Table 1's defaults, and lose none of its sensors'.
BIT_DEPTH = 12

_PATTERNS = {"GP": "BGGR", "IP": "RGGB", "S6": "GRBG", "N6": "BGGR", "G4": "BGGR"}
_INSTANCE = re.compile(r"\d{4}_(\d{3})_(GP|IP|S6|N6|G4)_\d+_\d+_\d+_[LNH]", re.IGNORECASE)
_D65 = 21


class Capture(NamedTuple):
    """The files of one noisy and clean pair. Every instance of a `scene` shows the same content."""

    name: str
    scene: str
    pattern: str
    noisy: Path
    clean: Path
    metadata: Path


def _instances(folder: Path) -> list[tuple[Path, re.Match[str]]]:
    candidates = [*files.entries(folder), *files.entries(files.child(folder, "Data"))]
    return [(path, match) for path in candidates if (match := _INSTANCE.fullmatch(path.name)) and path.is_dir()]


def is_sidd(folder: Path) -> bool:
    return bool(_instances(folder))


def captures(folder: Path) -> list[Capture]:
    found = []
    for instance, match in _instances(folder):
        for noisy in files.with_suffix(instance, (".mat",)):
            if "NOISY_RAW" not in noisy.name.upper():
                continue
            partners = [files.child(instance, noisy.name.upper().replace("NOISY", kind)) for kind in ("GT", "METADATA")]
            for partner in partners:
                if not partner.is_file():
                    raise InputError(f"{partner}: missing; unpack SIDD's archive again.")
            found.append(
                Capture(f"{instance.name}_{noisy.stem[-3:]}", match[1], _PATTERNS[match[2].upper()], noisy, *partners)
            )
    if not found:
        raise InputError(
            f"{folder}: has SIDD's folders but no NOISY_RAW files; download the Raw-RGB set, not the sRGB one."
        )
    return found


def read_colour(path: Path) -> Mapping[str, Any]:
    """The `white_balance` and `color_matrix` of a `Frame`, from a METADATA file."""
    import scipy.io

    try:
        tags = scipy.io.loadmat(path, simplify_cells=True)["metadata"]
        red, green, blue = tags["AsShotNeutral"]
        matrix = tags["ColorMatrix1" if tags["CalibrationIlluminant1"] == _D65 else "ColorMatrix2"]
    except (OSError, ValueError, KeyError, scipy.io.matlab.MatReadError):
        raise InputError(f"{path}: truncated, or not SIDD metadata; unpack the archive again.") from None
    to_srgb = colour.camera_to_srgb(np.reshape(matrix, (3, 3))).round(4)
    return {
        "white_balance": (float(green / red), float(green / blue)),
        "color_matrix": tuple(map(tuple, to_srgb.tolist())),
    }


def read_frame(capture: Capture, path: Path) -> Frame:
    """`capture.noisy` or `capture.clean`."""
    import h5py

    try:
        with h5py.File(path) as file:
            # MATLAB stores columns first. Only the S6's pattern would show a missed transpose.
            values = np.nan_to_num(file["x"][()].T)
    except (OSError, KeyError):
        raise InputError(
            f"{path}: truncated, or not a MAT v7.3 file with a variable x; unpack the archive again."
        ) from None
    top = 2**BIT_DEPTH - 1
    mosaic = np.rint(np.clip(values, 0, 1) * top).astype(np.uint16, order="C")
    return Frame(mosaic, capture.pattern, BIT_DEPTH, 0, top, **read_colour(capture.metadata))


def scenes(folder: Path) -> list[Scene]:
    """Each noisy frame, with its ground truth as the clean capture, grouped by SIDD's scene number."""
    return [
        Scene(
            name=capture.name,
            frame=functools.partial(read_frame, capture, capture.noisy),
            digest=files.digest([files.file_digest(capture.noisy), files.file_digest(capture.metadata)]),
            clean=functools.partial(read_frame, capture, capture.clean),
            goal_digest=files.file_digest(capture.clean),
            group=capture.scene,
        )
        for capture in captures(folder)
    ]
