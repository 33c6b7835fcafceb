"""The built-in sample: synthetic RAW captures of the photos that ship inside scikit-image."""

from importlib import resources
from pathlib import Path

import cv2
import numpy as np

from reen_jax import images
from reen_jax.data import synthesis
from reen_jax.data.scenes import Scene

NAME = "the built-in synthetic sample"
PHOTOS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
)
_EXPOSURE = 0.5
_NOISE = synthesis.Noise(shot=5e-4, read_deviation=2e-3)


def photos() -> dict[str, np.ndarray]:
    return {Path(name).stem: images.read(str(resources.files("skimage") / "data" / name)) for name in PHOTOS}


def fit(photo: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`photo` scaled to cover `size` (height, width), and cropped to it about its centre."""
    scale = max(size[0] / photo.shape[0], size[1] / photo.shape[1])
    scaled = cv2.resize(photo, [int(np.ceil(side * scale)) for side in photo.shape[1::-1]], interpolation=cv2.INTER_AREA)
    top, left = (scaled.shape[0] - size[0]) // 2, (scaled.shape[1] - size[1]) // 2
    return scaled[top : top + size[0], left : left + size[1]]


def scenes(size: tuple[int, int] = (256, 384)) -> list[Scene]:
    """Underexposed, noisy captures, each with its clean photo as the reference."""
    made = []
    for index, (name, photo) in enumerate(photos().items()):
        reference = fit(photo, size)
        frame = synthesis.capture(reference, synthesis.Camera(), _EXPOSURE, _NOISE, np.random.default_rng(index))
        made.append(Scene.from_arrays(name, frame, reference))
    return made
