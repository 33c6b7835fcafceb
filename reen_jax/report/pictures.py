"""Contact sheets."""

import unicodedata
from collections.abc import Sequence

import cv2
import numpy as np

from reen_jax import images

_TILE = 384
_CAPTION = 22


def tile(image: np.ndarray | None, caption: str, quarter_turns: int = 0) -> np.ndarray:
    """A captioned preview, the right way up; blank if there is no image."""
    small = np.zeros((8, 8, 3), np.uint8) if image is None else np.rot90(images.shrink(image, _TILE), quarter_turns)
    canvas = np.full((_CAPTION + len(small) + 4, _TILE + 4, 3), 255, np.uint8)
    canvas[_CAPTION : _CAPTION + len(small), : small.shape[1]] = small
    text = unicodedata.normalize("NFKD", caption).encode("ascii", "ignore").decode()
    cv2.putText(canvas, text, (2, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas


def sheet(tiles: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """`tiles` in rows of `columns`."""
    rows = []
    for first in range(0, len(tiles), columns):
        some = tiles[first : first + columns]
        row = np.full((max(map(len, some)), min(columns, len(tiles)) * (_TILE + 4), 3), 255, np.uint8)
        for index, one in enumerate(some):
            row[: len(one), index * (_TILE + 4) : (index + 1) * (_TILE + 4)] = one
        rows.append(row)
    return np.concatenate(rows)
