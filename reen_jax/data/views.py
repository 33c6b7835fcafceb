"""A view: the fixed-size part of a scene that the proxy and the search work on.

The ISP always renders whole frames, since its statistics depend on them. Everything after that sees
a few windows spread over the frame, so its time and memory do not grow with the frame.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from reen_jax import images
from reen_jax.data import marks
from reen_jax.data.marks import Region

WINDOW = 48
WINDOWS = 16
GRID = 16
_CELLS_PER_SIDE = 20

Array = Any  # of NumPy or of JAX


class Capture(NamedTuple):
    """What a proxy is told of a scene. N is the number of windows, each H x W.

    Attributes:
        planes: N x H/2 x W/2 x 4 linear sensor values, with black at 0 and white at 1.
        start: N x H x W x 3 in 0..1, the render at the start settings.
        cells: N x C x 7, both of the above at points spread over the whole frame.
    """

    planes: Array
    start: Array
    cells: Array


class Target(NamedTuple):
    """What an objective is told of a scene.

    Attributes:
        reference: N x H x W x 3 in 0..1; the start's render where there is no reference.
        role: N, what each window shows (see `marks`).
        mask: N x H x W, 1 inside the window's marked region.
        distance: N x H x W, pixels from a marked edge, positive on its bright side.
    """

    reference: Array
    role: Array
    mask: Array
    distance: Array


class View(NamedTuple):
    corners: np.ndarray
    capture: Capture
    target: Target

    def cut(self, image: np.ndarray) -> np.ndarray:
        """The windows of a whole render, as its own integer codes."""
        return cut(image, self.corners, self.capture.start.shape[1:3])


def cut(image: np.ndarray, corners: np.ndarray, size: Sequence[int]) -> np.ndarray:
    return np.stack([image[top : top + size[0], left : left + size[1]] for top, left in corners])


def cells(planes: np.ndarray, start: np.ndarray) -> np.ndarray:
    """`Capture.cells` of one window, from the whole frame's planes and start render."""
    rows, columns = (
        ((np.arange(_CELLS_PER_SIDE) + 0.5) / _CELLS_PER_SIDE * side).astype(int) for side in planes.shape[:2]
    )
    sampled = planes[np.ix_(rows, columns)], images.to_unit(start[np.ix_(2 * rows, 2 * columns)])
    return np.concatenate(sampled, axis=-1).reshape(-1, 7)


def snap(corners: np.ndarray, frame_size: Sequence[int], size: Sequence[int], grid: int = GRID) -> np.ndarray:
    """Moves windows inside the frame and onto a grid, which keeps the phase of Bayer cells and of tiles."""
    return (np.clip(corners, 0, np.subtract(frame_size[:2], size)) // grid * grid).astype(int)


def _spread(count: int, frame_size: Sequence[int], size: Sequence[int]) -> np.ndarray:
    """Corners on a lattice that covers the frame evenly for any count."""
    index = np.arange(count) + 0.5
    places = np.stack([index * 0.618034 % 1, index / max(count, 1)], axis=-1)
    return snap(places * (np.subtract(frame_size[:2], size) + GRID), frame_size, size)


def _distance_to_edge(planes: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Signed distances, at full size, from the one straight edge in a window's planes."""
    down, right = (slope * mask[::2, ::2] for slope in np.gradient(planes.mean(axis=-1)))
    normal = np.array([down.sum(), right.sum()])
    normal /= np.linalg.norm(normal) + 1e-12
    along = np.tensordot(normal, np.indices(mask.shape), 1)
    weight = np.maximum(normal[0] * down + normal[1] * right, 0) ** 4
    at_cells = along[::2, ::2] + normal.sum() / 2
    return along - (weight * at_cells).sum() / (weight.sum() + 1e-30)


def make(
    planes: np.ndarray,
    start: np.ndarray,
    reference: np.ndarray | None,
    regions: Sequence[Region] = (),
    count: int = WINDOWS,
    size: tuple[int, int] = (WINDOW, WINDOW),
) -> View:
    """A view of `count` windows: one on each marked region, and the rest spread over the frame.

    Args:
        planes: The whole frame's, cropped and scaled as the ISP's output is.
        start: The whole render at the start settings.
        reference: The whole reference, if there is one.
    """
    marked = np.reshape([region.centre[::-1] for region in regions], (-1, 2)) - np.divide(size, 2)
    corners = np.concatenate([snap(marked, start.shape, size, 2), _spread(count - len(regions), start.shape, size)])
    capture = Capture(
        planes=cut(planes, corners // 2, (size[0] // 2, size[1] // 2)),
        start=images.to_unit(cut(start, corners, size)),
        cells=np.repeat(cells(planes, start)[None], count, axis=0),
    )
    role = np.full(count, marks.PLAIN, np.int32)
    mask, distance = np.zeros((2, count, *size), np.float32)
    for index, region in enumerate(regions):
        offsets = np.moveaxis(np.indices(size), 0, -1) + corners[index] + 0.5 - region.centre[::-1]
        role[index], mask[index] = region.role, np.all(np.abs(offsets) <= region.half[::-1], axis=-1)
        if region.role == marks.EDGE:
            distance[index] = _distance_to_edge(capture.planes[index], mask[index])
    wanted = capture.start if reference is None else images.to_unit(cut(reference, corners, size))
    return View(corners, capture, Target(wanted, role, mask, distance))


def whole(planes: np.ndarray, start: np.ndarray) -> View:
    """A view whose one window is the whole frame, which must have even sides."""
    return make(planes, start, None, count=1, size=(start.shape[0], start.shape[1]))
