"""The plainest rendering of a frame: gain, white balance, demosaic, colour matrix and the sRGB curve."""

import cv2
import numpy as np

from reen_jax import colour, images
from reen_jax.raw.frame import Frame, merge, sites

_HEADROOM = 4


def as_rggb(frame: Frame, multiple: int = 2) -> tuple[np.ndarray, tuple[slice, slice]]:
    """The mosaic with black at 0 and white at 1, mirrored outwards until red comes first and its sides are
    multiples of `multiple`; and where the frame lies in it."""
    origin, shape = sites(frame.pattern)[0], frame.mosaic.shape
    margins = [(first, -(first + side) % multiple) for first, side in zip(origin, shape, strict=True)]
    rows, columns = (slice(first, first + side) for first, side in zip(origin, shape, strict=True))
    return np.pad(merge(frame.planes(), frame.pattern), margins, "reflect"), (rows, columns)


def linear_rgb(frame: Frame) -> np.ndarray:
    """H x W x 3 white-balanced camera RGB, with the sensor's saturation at 1."""
    mosaic, place = as_rggb(frame)
    red, blue = frame.gains()
    mosaic[::2, ::2] *= red
    mosaic[1::2, 1::2] *= blue
    # OpenCV demosaics only integers. The pedestal keeps noise below black, which would otherwise bias the mean.
    pedestal = 2**16 // _HEADROOM
    codes = np.rint(np.clip(mosaic * (2**16 - 1 - pedestal) + pedestal, 0, 2**16 - 1)).astype(np.uint16)
    return (cv2.demosaicing(codes, cv2.COLOR_BayerRGGB2RGB_EA)[place] - np.float32(pedestal)) / (2**16 - 1 - pedestal)


def to_srgb(linear: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """... x 3 balanced camera RGB to sRGB in 0..1. Clipping before the matrix keeps highlights white."""
    return colour.linear_to_srgb(np.minimum(linear, 1) @ matrix.T)


def develop(frame: Frame, gain: float = 1.0) -> np.ndarray:
    """H x W x 3 uint16, as the sensor lies."""
    return images.from_unit(to_srgb(linear_rgb(frame) * np.float32(gain), frame.matrix()), np.uint16)
