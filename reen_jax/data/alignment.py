"""Checks that a reference shows the same pixels as its capture, before any render is spent."""

import cv2
import numpy as np

from reen_jax import images
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError
from reen_jax.isp.description import Geometry
from reen_jax.raw import Frame

_MAX_SHIFT = 1.4
_CONFIDENT_PEAK = 0.15


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two grey images' thumbnails."""
    a, b = (cv2.resize(image, (32, 32), interpolation=cv2.INTER_AREA).ravel() for image in (first, second))
    a, b = a - a.mean(), b - b.mean()
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-9))


def _shift(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """How far `second` lies right of and below `first`, or (0, 0) where the content cannot tell."""
    height, width = (min(side, 512) for side in first.shape)
    if min(height, width) < 16:
        return 0.0, 0.0
    top, left = (first.shape[0] - height) // 2, (first.shape[1] - width) // 2
    a, b = (image[top : top + height, left : left + width].astype(np.float64) for image in (first, second))
    (right, down), peak = cv2.phaseCorrelate(
        a - a.mean(), b - b.mean(), cv2.createHanningWindow((width, height), cv2.CV_64F)
    )
    if peak < _CONFIDENT_PEAK:
        return 0.0, 0.0
    # Stripes and noise give false peaks, so the shift must also make the edges agree clearly better.
    edges_a, edges_b = (cv2.GaussianBlur(image, (0, 0), 0.7) - cv2.GaussianBlur(image, (0, 0), 2) for image in (a, b))
    moved_back = np.roll(edges_b, (-round(down), -round(right)), axis=(0, 1))
    size = np.linalg.norm(edges_a) * np.linalg.norm(edges_b) + 1e-12
    as_is, shifted = (np.vdot(edges_a, edges) / size for edges in (edges_b, moved_back))
    return (right, down) if shifted > max(0.5, as_is + 0.1) else (0.0, 0.0)


def _half_grey(image: np.ndarray) -> np.ndarray:
    green = images.to_unit(image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2, 1])
    return cv2.resize(green, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def aligned_reference(scene: Scene, frame: Frame, geometry: Geometry) -> np.ndarray:
    """The scene's reference, on the pixels of the ISP's output.

    It may have the size of the output or of the sensor, and may be turned upright as the capture's own
    orientation says.

    Raises:
        InputError: It has another size, or is shifted, turned or mirrored.
    """
    assert scene.reference
    pair = f"{scene.source or 'the reference'} and {frame.path or scene.name}"
    reference, size = scene.reference(), geometry.size(frame.mosaic.shape)
    fitting = []
    for turns in {0, -frame.quarter_turns}:
        turned = np.rot90(reference, turns)
        if turned.shape[:2] == size:
            fitting.append(np.ascontiguousarray(turned))
        # A camera's odd last row or column is dropped from the mosaic.
        elif all(0 <= side - wanted <= 1 for side, wanted in zip(turned.shape, frame.mosaic.shape, strict=False)):
            on_sensor = turned[: frame.mosaic.shape[0], : frame.mosaic.shape[1]]
            fitting.append(np.ascontiguousarray(geometry.apply(on_sensor)))
    if not fitting:
        raise InputError(
            f"{pair} differ in size: {reference.shape[1]}x{reference.shape[0]} against {size[1]}x{size[0]}; "
            "export the reference uncropped, or declare the ISP's crop and scale under `output`."
        )
    planes = geometry.apply(frame.planes(), cell=2)
    capture = np.sqrt(np.maximum(planes[..., 1] + planes[..., 2], 0))
    reference = max(fitting, key=lambda image: _likeness(capture, _half_grey(image)))
    grey = _half_grey(reference)
    flipped = max(_likeness(capture, np.ascontiguousarray(np.flip(grey, axes))) for axes in (0, 1, (0, 1)))
    if flipped > max(0.8, _likeness(capture, grey) + 0.25):
        raise InputError(f"{pair} do not line up: one is turned or mirrored; save the reference as the sensor lies.")
    right, down = (2 * cells for cells in _shift(capture, grey))
    # An odd crop puts the Bayer cells up to a pixel off the output's.
    if max(abs(right), abs(down)) > _MAX_SHIFT + any(margin % 2 for margin in geometry.crop):
        raise InputError(
            f"{pair} do not line up: the reference is {right:+.0f} pixels right and {down:+.0f} down; align it."
        )
    return reference
