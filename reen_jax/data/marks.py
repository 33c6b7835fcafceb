"""Where the charts are in a scene: the entries of `charts.yaml`, in sensor pixels."""

from typing import NamedTuple

import cv2
import numpy as np

from reen_jax.errors import InputError
from reen_jax.isp.description import Geometry
from reen_jax.yamlfile import Schema

_Point = tuple[float, float]
_Box = tuple[float, float, float, float]

# Roles 0 to 23 are the ColorChecker's patches in reading order.
CHECKER_PATCHES = 24
FLAT, EDGE, PLAIN = 24, 25, -1


class Marks(Schema):
    """
    Attributes:
        colorchecker: (x, y) of the centres of the corner patches: dark skin, bluish green, black, white.
        flat: (left, top, right, bottom) of an evenly lit, untextured area.
        edge: (left, top, right, bottom) around one straight edge between two flat areas.
    """

    colorchecker: tuple[_Point, _Point, _Point, _Point] | None = None
    flat: _Box | None = None
    edge: _Box | None = None


class Region(NamedTuple):
    """A box in the ISP's output, as its centre (x, y) and half its width and height."""

    role: int
    centre: np.ndarray
    half: np.ndarray


def _checker(corners: np.ndarray, source: str) -> list[Region]:
    if not cv2.isContourConvex(corners.astype(np.float32)):
        raise InputError(f"{source}: give the ColorChecker's corners in order: dark skin, bluish green, black, white.")
    grid = np.array([[0, 0], [5, 0], [5, 3], [0, 3]], np.float32)
    places = np.array([[[column, row] for row in range(4) for column in range(6)]], np.float32)
    centres = cv2.perspectiveTransform(places, cv2.getPerspectiveTransform(grid, corners.astype(np.float32)))[0]
    pitch = np.linalg.norm(np.diff(centres.reshape(4, 6, 2), axis=1), axis=-1).min()
    return [Region(role, centre, np.full(2, max(1.0, 0.22 * pitch))) for role, centre in enumerate(centres)]


def regions(marks: Marks | None, geometry: Geometry, size: tuple[int, ...], source: str) -> list[Region]:
    """The marked regions in an output of `size` (height, width)."""
    if marks is None:
        return []

    def place(points: tuple) -> np.ndarray:
        placed = (np.reshape(points, (-1, 2)) - geometry.crop[:2]) * geometry.scale
        if np.any(placed < 0) or np.any(placed > (size[1], size[0])):
            raise InputError(f"{source}: the mark {list(points)} lies outside the image; give (x, y) in sensor pixels.")
        return placed

    found = _checker(place(marks.colorchecker), source) if marks.colorchecker else []
    for role, box in ((FLAT, marks.flat), (EDGE, marks.edge)):
        if box:
            first, last = place(box)
            if np.any(last - first < 8):
                raise InputError(f"{source}: {list(box)} must be [left, top, right, bottom], 8 pixels a side or more.")
            found.append(Region(role, (first + last) / 2, (last - first) / 2))
    return found
