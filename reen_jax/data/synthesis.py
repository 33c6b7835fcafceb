"""RAW frames made from photos, after Brooks et al., "Unprocessing images for learned raw denoising" (2019)."""

import dataclasses
from typing import NamedTuple

import numpy as np

from reen_jax import colour, images
from reen_jax.raw import Frame
from reen_jax.raw.frame import sites


class Noise(NamedTuple):
    """A sensor value x in 0..1 gets Gaussian noise of variance `shot * x + read_deviation ** 2`."""

    shot: float = 0.0
    read_deviation: float = 0.0


@dataclasses.dataclass(frozen=True)
class Camera:
    """A made-up sensor. Its fields are those of `Frame`."""

    pattern: str = "RGGB"
    bit_depth: int = 12
    black_level: float = 200
    white_balance: tuple[float, float] = (1.9, 1.6)
    color_matrix: tuple[tuple[float, ...], ...] = ((1.6, -0.45, -0.15), (-0.25, 1.5, -0.25), (0.0, -0.55, 1.55))


def unprocess(photo: np.ndarray, camera: Camera) -> np.ndarray:
    """H x W x 3 sRGB codes to the H/2 x W/2 x 4 linear planes, in 0..1, that `camera` would record."""
    even = photo[: photo.shape[0] // 2 * 2, : photo.shape[1] // 2 * 2]
    red_gain, blue_gain = camera.white_balance
    to_sensor = np.diag([1 / red_gain, 1, 1 / blue_gain]) @ np.linalg.inv(camera.color_matrix)
    linear = colour.srgb_to_linear(images.to_unit(even))
    planes = [
        linear[row::2, column::2] @ to_sensor[channel].astype(np.float32)
        for (row, column), channel in zip(sites(camera.pattern), (0, 1, 1, 2), strict=True)
    ]
    return np.clip(np.stack(planes, axis=-1), 0, 1)


def mosaic_planes(image: np.ndarray, pattern: str) -> np.ndarray:
    """What a colour filter leaves of H x W x 3: H/2 x W/2 x 4."""
    kept = zip(sites(pattern), (0, 1, 1, 2), strict=True)
    return np.stack([image[row::2, column::2, channel] for (row, column), channel in kept], axis=-1)


def add_noise(planes: np.ndarray, noise: Noise, rng: np.random.Generator) -> np.ndarray:
    deviation = np.sqrt(noise.shot * np.maximum(planes, 0) + noise.read_deviation**2)
    return planes + deviation * rng.standard_normal(planes.shape, np.float32)


def capture(photo: np.ndarray, camera: Camera, exposure: float, noise: Noise, rng: np.random.Generator) -> Frame:
    """The frame that `camera` takes of `photo` with `exposure` times the photo's light."""
    blank = Frame(np.zeros((2, 2), np.uint16), white_level=2**camera.bit_depth - 1, **dataclasses.asdict(camera))
    return blank.with_planes(add_noise(unprocess(photo, camera) * exposure, noise, rng))
