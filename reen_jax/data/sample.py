"""The built-in sample: synthetic RAW captures of the photos that ship inside scikit-image."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

import cv2
import numpy as np

from reen_jax import images
from reen_jax.data import synthesis
from reen_jax.data.scenes import Scene
from reen_jax.raw import Frame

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


def paths() -> list[Path]:
    return [Path(str(resources.files("skimage") / "data" / name)) for name in PHOTOS]


def photos() -> dict[str, np.ndarray]:
    return {path.stem: images.read(path) for path in paths()}


def fit(photo: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """`photo` scaled to cover `size` (height, width), and cropped to it about its centre."""
    scale = max(size[0] / photo.shape[0], size[1] / photo.shape[1])
    scaled = cv2.resize(
        photo, [int(np.ceil(side * scale)) for side in photo.shape[1::-1]], interpolation=cv2.INTER_AREA
    )
    top, left = (scaled.shape[0] - size[0]) // 2, (scaled.shape[1] - size[1]) // 2
    return scaled[top : top + size[0], left : left + size[1]]


def scenes(
    size: tuple[int, int] = (256, 384), exposure: float = _EXPOSURE, noise: synthesis.Noise = _NOISE
) -> list[Scene]:
    """Underexposed, noisy captures, each with its clean photo as the reference."""
    made = []
    for index, (name, photo) in enumerate(photos().items()):
        reference = fit(photo, size)
        frame = synthesis.capture(reference, synthesis.Camera(), exposure, noise, np.random.default_rng(index))
        made.append(Scene.from_arrays(name, frame, reference))
    return made


def across_iso(size: tuple[int, int] = (256, 384), isos: Sequence[float] = (100, 400, 800, 1600, 6400)) -> list[Scene]:
    """Each photo, well exposed, with the noise of each ISO."""
    made = []
    for index, ((name, photo), iso) in enumerate(itertools.product(photos().items(), isos)):
        reference, noise = fit(photo, size), synthesis.Noise(2e-6 * iso, 4e-6 * iso)
        frame = synthesis.capture(reference, synthesis.Camera(), 1, noise, np.random.default_rng(index))
        made.append(Scene.from_arrays(f"{name}-iso{iso:g}", dataclasses.replace(frame, iso=iso), reference, group=name))
    return made


def _varied(
    photo: np.ndarray, size: tuple[int, int], exposure: tuple[float, float], seed: int
) -> tuple[np.ndarray, Frame]:
    rng = np.random.default_rng(seed)
    turned = np.rot90(photo, int(rng.integers(4)))[:, :: rng.choice([-1, 1])]
    tall = rng.uniform(0.4, 1) * min(turned.shape[0], turned.shape[1] * size[0] / size[1])
    height, width = int(tall), int(tall * size[1] / size[0])
    top, left = rng.integers(0, (turned.shape[0] - height + 1, turned.shape[1] - width + 1))
    reference = fit(np.ascontiguousarray(turned[top : top + height, left : left + width]), size)

    def log_uniform(low: float, high: float) -> float:
        return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))), 5)

    camera = synthesis.Camera(white_balance=(log_uniform(1.1, 2.6), log_uniform(1.1, 3.0)))
    shot = log_uniform(5e-5, 2e-3)
    return reference, synthesis.capture(
        reference, camera, log_uniform(*exposure), synthesis.Noise(shot, shot**0.5 / 10), rng
    )


def varied_scenes(
    sources: Mapping[str, np.ndarray], count: int, size: tuple[int, int], exposure: tuple[float, float]
) -> list[Scene]:
    """`count` captures of the photos in turn, each with its own crop, white balance, exposure and noise."""
    made = []
    for index, name in zip(range(count), itertools.cycle(sources)):
        reference, frame = _varied(sources[name], size, exposure, index)
        made.append(Scene.from_arrays(f"{name}-{index}", frame, reference, group=name))
    return made
