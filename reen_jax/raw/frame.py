"""A Bayer frame in memory. Whatever is per channel is in the order R, Gr, Gb, B."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from reen_jax import files, images
from reen_jax.errors import InputError
from reen_jax.raw.sensor import Sensor

PATTERNS = ("RGGB", "GRBG", "GBRG", "BGGR")

Level = float | tuple[float, ...]


def sites(pattern: str) -> tuple[tuple[int, int], ...]:
    """The (row, column) of R, Gr, Gb and B in the 2 x 2 cell. Gr is the green on red rows."""
    row, column = divmod(pattern.upper().index("R"), 2)
    return (row, column), (row, 1 - column), (1 - row, column), (1 - row, 1 - column)


def split(mosaic: np.ndarray, pattern: str) -> np.ndarray:
    """H x W to H/2 x W/2 x 4."""
    return np.stack([mosaic[row::2, column::2] for row, column in sites(pattern)], axis=-1)


def merge(planes: np.ndarray, pattern: str) -> np.ndarray:
    """The inverse of `split`."""
    mosaic = np.empty((2 * planes.shape[0], 2 * planes.shape[1]), planes.dtype)
    for channel, (row, column) in enumerate(sites(pattern)):
        mosaic[row::2, column::2] = planes[..., channel]
    return mosaic


def check_size(height: int, width: int, source: object) -> None:
    images.check_pixels(height, width, source)
    if height % 2 or width % 2 or min(height, width) < 2:
        raise InputError(f"{source}: {width}x{height} is not whole Bayer cells; width and height must be even.")


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """One capture.

    Attributes:
        mosaic: H x W uint16 sensor codes, as the sensor lies (never rotated).
        pattern: The top-left 2 x 2 cell in reading order, such as "RGGB".
        bit_depth: 8 to 16.
        black_level: The code of no light: one number, or four.
        white_level: The code of saturation: one number, or four.
        white_balance: The R and B gains as shot, if known.
        color_matrix: 3 x 3, white-balanced camera RGB to linear sRGB, if known.
        quarter_turns: Anticlockwise quarter turns that put a render the right way up.
        path: The file that it came from, if any.
        sensor: How that file was read.
        iso: The ISO speed or the gain, if known.
        exposure_time: In seconds, if known.
    """

    mosaic: np.ndarray
    pattern: str
    bit_depth: int
    black_level: Level
    white_level: Level
    white_balance: tuple[float, float] | None = None
    color_matrix: tuple[tuple[float, ...], ...] | None = None
    quarter_turns: int = 0
    path: Path | None = None
    sensor: Sensor | None = None
    iso: float | None = None
    exposure_time: float | None = None

    def __post_init__(self) -> None:
        source = self.path or "frame"
        if self.mosaic.ndim != 2 or self.pattern not in PATTERNS:
            raise InputError(f"{source}: needs an H x W mosaic and a pattern among {', '.join(PATTERNS)}.")
        check_size(self.mosaic.shape[0], self.mosaic.shape[1], source)
        black, white = self.levels
        if np.any(black >= white) or np.any(white >= 2**self.bit_depth):
            raise InputError(
                f"{source}: black_level {self.black_level} must be below white_level {self.white_level}, "
                f"and that within {self.bit_depth} bits; correct the levels or bit_depth."
            )

    @property
    def levels(self) -> tuple[np.ndarray, np.ndarray]:
        """The black and the white level of each of the four channels."""
        return np.full(4, self.black_level, np.float32), np.full(4, self.white_level, np.float32)

    @property
    def metadata(self) -> dict[str, Any]:
        """The fields, other than the mosaic, that can change a render."""
        names = ("pattern", "bit_depth", "black_level", "white_level", "white_balance", "color_matrix")
        return {name: getattr(self, name) for name in names}

    def planes(self) -> np.ndarray:
        """H/2 x W/2 x 4 float32 with black at 0 and white at 1. Noise below black is kept."""
        black, white = self.levels
        return (split(self.mosaic, self.pattern) - black) / (white - black)

    def gains(self) -> tuple[float, float]:
        """The R and B gains as shot, or else those that make the frame grey on average."""
        if self.white_balance:
            return self.white_balance
        red, beside_red, beside_blue, blue = np.maximum(
            self.planes().mean(axis=(0, 1), dtype=np.float64), 1e-6
        ).tolist()
        return beside_red / red, beside_blue / blue

    def matrix(self) -> np.ndarray:
        """`color_matrix`, or the identity."""
        return np.array(self.color_matrix or np.eye(3), np.float32)

    def with_planes(self, planes: np.ndarray) -> "Frame":
        """The same sensor showing `planes`, scaled as `planes()` gives them, rounded to its codes."""
        black, white = self.levels
        codes = np.clip(np.rint(planes * (white - black) + black), 0, white).astype(np.uint16)
        return dataclasses.replace(self, mosaic=merge(codes, self.pattern))

    def digest(self) -> str:
        pixels = hashlib.sha256(np.ascontiguousarray(self.mosaic, np.uint16).data).hexdigest()
        return files.digest([pixels, self.mosaic.shape, self.metadata])
