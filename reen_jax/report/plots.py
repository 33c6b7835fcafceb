"""The report's two charts, as coordinates for its SVG."""

from typing import NamedTuple

import numpy as np
import scipy.ndimage

# The left, top, right and bottom of the area inside the axes.
_AREA = (52, 10, 450, 250)
_MOST_DOTS = 1500


class Plot(NamedTuple):
    """Dots and a line in pixels, and for each axis its title and its ticks as (pixel, label)."""

    dots: list[list[float]]
    line: list[list[float]]
    titles: tuple[str, str]
    ticks: list[list[tuple[float, str]]]
    area: tuple[int, ...] = _AREA


def _ticks(low: float, high: float) -> np.ndarray:
    """Round numbers that span `low` to `high`."""
    rough = max(high - low, 1e-6) / 5
    step = min(size for size in np.multiply((1, 2, 5, 10), 10 ** np.floor(np.log10(rough))) if size >= rough)
    first = np.floor(low / step)
    return np.arange(first, max(np.ceil(high / step), first + 1) + 1) * step + 0.0


def _plot(dots: np.ndarray, line: np.ndarray, titles: tuple[str, str], ticks: list[np.ndarray]) -> Plot:
    left, top, right, bottom = _AREA

    def pixels(values: np.ndarray, axis: int) -> np.ndarray:
        return np.interp(values, ticks[axis][[0, -1]], (bottom, top) if axis else (left, right)).round(1)

    def placed(points: np.ndarray) -> list[list[float]]:
        thinned = points[:: -(-len(points) // _MOST_DOTS)]
        return np.stack([pixels(thinned[:, axis], axis) for axis in (0, 1)], axis=1).tolist()

    labels = [
        list(zip(pixels(some, axis).tolist(), (f"{t:.6g}" for t in some), strict=True))
        for axis, some in enumerate(ticks)
    ]
    return Plot(placed(dots), placed(line), titles, labels)


def over_time(points: np.ndarray, x_title: str, y_title: str) -> Plot:
    """N x 2 points in order, with their running median."""
    median = scipy.ndimage.median_filter(points[:, 1], max(1, len(points) // 6) | 1, mode="reflect")
    ticks = [_ticks(0, points[-1, 0]), _ticks(points[:, 1].min(), points[:, 1].max())]
    return _plot(points, np.stack([points[:, 0], median], axis=1), (x_title, y_title), ticks)


def agreement(points: np.ndarray, x_title: str, y_title: str) -> Plot:
    """N x 2 points, with the line on which both values are equal."""
    ticks = _ticks(points.min(), points.max())
    return _plot(points, np.stack([ticks[[0, -1]]] * 2, axis=1), (x_title, y_title), [ticks, ticks])
