"""Contact sheets."""

import unicodedata
from collections.abc import Sequence

import cv2
import numpy as np

from reen_jax import images
from reen_jax.average_precision import CONFIDENT, Objects

_TILE = 384
BOXED_SIDE = 768
_CAPTION = 22


def tile(image: np.ndarray | None, caption: str, quarter_turns: int = 0, side: int = _TILE) -> np.ndarray:
    """A captioned preview of at most `side` pixels, the right way up; blank if there is no image."""
    small = np.zeros((8, 8, 3), np.uint8) if image is None else np.rot90(images.shrink(image, side), quarter_turns)
    canvas = np.full((_CAPTION + len(small) + 4, side + 4, 3), 255, np.uint8)
    canvas[_CAPTION : _CAPTION + len(small), : small.shape[1]] = small
    _write(canvas, caption, (2, 15), (0, 0, 0))
    return canvas


def _write(canvas: np.ndarray, text: str, place: tuple[int, int], colour: tuple[int, int, int]) -> None:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    cv2.putText(canvas, plain, place, cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)


def with_boxes(image: np.ndarray, truth: Objects, found: Objects, names: Sequence[str]) -> np.ndarray:
    """A preview with the true objects in green and the confident detections in red."""
    canvas = images.shrink(np.ascontiguousarray(image), BOXED_SIDE)
    for objects, colour in ((truth, (0, 255, 0)), (found, (255, 60, 60))):
        for kind, box, score, _ in zip(*objects, strict=True):
            left, top, right, bottom = np.rint(box * np.tile(canvas.shape[1::-1], 2)).astype(int).tolist()
            if kind >= 0 and score >= CONFIDENT:
                cv2.rectangle(canvas, (left, top), (right, bottom), colour)
                _write(canvas, names[kind] * (objects is found), (left, max(top - 3, 10)), colour)
    return canvas


def sheet(tiles: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """`tiles` in rows of `columns`."""
    rows, width = [], max(one.shape[1] for one in tiles)
    for first in range(0, len(tiles), columns):
        some = tiles[first : first + columns]
        row = np.full((max(map(len, some)), min(columns, len(tiles)) * width, 3), 255, np.uint8)
        for index, one in enumerate(some):
            row[: len(one), index * width : index * width + one.shape[1]] = one
        rows.append(row)
    return np.concatenate(rows)
