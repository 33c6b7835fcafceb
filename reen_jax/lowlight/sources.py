"""Pairs of a dark frame and the picture that a longer exposure gives: synthetic ones, and real ones.

Both kinds copy their frames into a folder of NPY files once, and then map only the patches that they need.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from reen_jax import colour, files, images
from reen_jax.data import synthesis
from reen_jax.data.series import Series, Shot
from reen_jax.errors import InputError
from reen_jax.models.lowlight import Exposure
from reen_jax.raw import Frame, camera, develop
from reen_jax.raw.frame import sites, split

# A patch, and the sRGB in 0..1 that is wanted of it.
Example = tuple[Exposure, np.ndarray]

_LINEAR_OF_CODE = colour.srgb_to_linear(np.arange(2**16, dtype=np.float32) / (2**16 - 1))
_SYNTHETIC_CAMERA = synthesis.Camera(bit_depth=14, black_level=512)
_LARGEST_SCORED_PHOTO = 768


class Case(NamedTuple):
    """A held-out frame, its `alpha1`, and the wanted image as uint16."""

    name: str
    frame: Frame
    alpha1: float
    wanted: np.ndarray


class Source(Protocol):
    taken: float  # the dark frames' usual exposure, in seconds
    count: int  # of training scenes
    smallest_side: int

    def sample(self, seconds: float, size: int, rng: np.random.Generator) -> Example: ...

    def cases(self, seconds: float, held_out: bool = True) -> Iterator[Case]: ...


@functools.lru_cache(256)
def _mapped(path: Path) -> np.ndarray:
    return np.load(path, mmap_mode="r")


def _copied(path: Path, read: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        with files.atomic(path) as stream:
            np.save(stream, read())
    return _mapped(path)


def oriented(image: np.ndarray, turn: int) -> np.ndarray:
    """One of the eight flips and transposes, by the bits of `turn`."""
    flipped = image[:: -1 if turn & 1 else 1, :: -1 if turn & 2 else 1]
    return flipped.swapaxes(0, 1) if turn & 4 else flipped


def window(shape: Sequence[int], pattern: str, size: int, turn: int, rng: np.random.Generator) -> tuple[slice, ...]:
    """A random square of a mosaic that is RGGB once it is `oriented` by `turn`."""
    phases = ((red + (turn >> axis & 1)) % 2 for axis, red in enumerate(sites(pattern)[0]))
    firsts = (
        phase + 2 * rng.integers((side - phase - size) // 2 + 1) for phase, side in zip(phases, shape, strict=False)
    )
    return tuple(slice(first, first + size) for first in firsts)


def _exposure(planes: np.ndarray, alpha1: float, gains: Sequence[float], matrix: np.ndarray) -> Exposure:
    return Exposure(*(np.asarray(field, np.float32) for field in (planes, alpha1, gains, matrix)))


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _any_sensor(rng: np.random.Generator) -> tuple[tuple[float, float], np.ndarray, synthesis.Noise]:
    """A white balance, a colour matrix and a noise level from the range of real cameras."""
    usual = np.eye(3) - _SYNTHETIC_CAMERA.color_matrix
    mixing = -usual * (1 - np.eye(3)) * rng.uniform(0, 1.7) * rng.uniform(0.5, 1.5, (3, 3))
    shot = _log_uniform(rng, 3e-6, 1e-3)
    noise = synthesis.Noise(shot, shot**0.5 * _log_uniform(rng, 0.008, 0.08))
    gains = _log_uniform(rng, 1.0, 2.8), _log_uniform(rng, 1.0, 3.2)
    return gains, mixing + np.diag(1 - mixing.sum(axis=1)), noise


@dataclasses.dataclass
class Synthetic:
    """Photos as what an exposure of `full` seconds shows.

    Attributes:
        photos: By the digest of each, what reads it as uint8 or uint16 sRGB.
        noise: Of the dark frames.
        any_camera: Whether each training patch gets a sensor, a noise level and a brightness of its own.
        with_flaws: Whether it gets what real frames have beyond the noise model: a wide range of brightness,
            and a black level that is a little off, by channel and by row.
    """

    photos: Mapping[str, Callable[[], np.ndarray]]
    held_out: Mapping[str, Callable[[], np.ndarray]]
    folder: Path
    taken: float
    full: float
    noise: synthesis.Noise
    camera: synthesis.Camera = _SYNTHETIC_CAMERA
    any_camera: bool = False
    with_flaws: bool = False

    def __post_init__(self) -> None:
        self._paths = [self.folder / f"{digest}.npy" for digest in self.photos]
        shapes = [_copied(path, read).shape[:2] for path, read in zip(self._paths, self.photos.values(), strict=True)]
        self.count, self.smallest_side = len(shapes), int(np.min(shapes)) - 2

    @staticmethod
    def _linear(photo: np.ndarray) -> np.ndarray:
        return _LINEAR_OF_CODE[:: 257 if photo.dtype == np.uint8 else 1][photo]

    def sample(self, seconds: float, size: int, rng: np.random.Generator) -> Example:
        photo, alpha1 = _mapped(self._paths[rng.integers(self.count)]), seconds / self.taken
        turn = int(rng.integers(8))
        linear = self._linear(oriented(photo[window(photo.shape, "RGGB", size, 0, rng)], turn))
        gains, matrix, noise = self.camera.white_balance, np.array(self.camera.color_matrix), self.noise
        light, step = seconds / self.full, 1 / (2**self.camera.bit_depth - 1 - self.camera.black_level)
        floor = -self.camera.black_level * step
        if self.with_flaws:
            linear, light = linear ** np.float32(rng.uniform(1, 1.5)), light * _log_uniform(rng, 0.06, 3.0)
        if self.any_camera:
            (gains, matrix, noise), light = _any_sensor(rng), _log_uniform(rng, 0.3, 2.0)
            linear = linear * rng.uniform(0.7, 1.3, 3).astype(np.float32)
            # Some sensors have coarse codes, and some cut their noise off at black.
            step, floor = noise.read_deviation * _log_uniform(rng, 0.1, 2.0), 0.0 if rng.random() < 0.2 else -0.1
        balanced = np.maximum(linear @ (light * np.linalg.inv(matrix).T).astype(np.float32), 0)
        planes = synthesis.mosaic_planes(balanced, "RGGB") / (alpha1 * np.array([gains[0], 1, 1, gains[1]], np.float32))
        if self.with_flaws:
            shares = zip((0.15, 0.05, 0.05), ((), (4,), (len(planes), 1, 1)), strict=True)
            planes += max(step, noise.read_deviation / 4) * sum(
                share * rng.standard_t(3, shape) for share, shape in shares
            )
        dark = np.clip(np.rint((synthesis.add_noise(planes, noise, rng) - floor) / step) * step + floor, floor, 1)
        return _exposure(dark, alpha1, gains, matrix), develop.to_srgb(balanced, matrix.astype(np.float32))

    def _cases(self, photos: Mapping[str, Callable[[], np.ndarray]], seconds: float) -> Iterator[Case]:
        for digest, read in photos.items():
            photo = read()
            height, width = (min(side // 2 * 2, _LARGEST_SCORED_PHOTO) for side in photo.shape[:2])
            top, left = (photo.shape[0] - height) // 2, (photo.shape[1] - width) // 2
            photo, rng = photo[top : top + height, left : left + width], np.random.default_rng(int(digest, 16))
            frame = synthesis.capture(photo, self.camera, self.taken / self.full, self.noise, rng)
            wanted = images.from_unit(colour.linear_to_srgb(self._linear(photo) * (seconds / self.full)), np.uint16)
            yield Case(digest[:8], frame, seconds / self.taken, wanted)

    def cases(self, seconds: float, held_out: bool = True) -> Iterator[Case]:
        return self._cases(self.held_out if held_out else self.photos, seconds)


class Real:
    """Captured series. An exposure that a series lacks is scaled from its next longer one."""

    def __init__(
        self, training: Sequence[Series], held_out: Sequence[Series], folder: Path, taken: float, with_libraw: bool
    ) -> None:
        """`with_libraw` renders the wanted images as the paper does, in place of `develop`."""
        self._training, self._held_out, self._folder, self._with_libraw = training, held_out, folder, with_libraw
        self._longest_input, self.count = taken, len(training)
        self.taken = max(shot.seconds for series in training for shot in series.inputs(taken))
        self._sensors: dict[Path, Frame] = {}
        sides: list[int] = []
        for series in training:
            long = series.shots[-1].frame()
            for shot in series.inputs(taken):
                frame = self._dark(shot, long)
                if not sides:
                    needed = frame.mosaic.nbytes * sum(len(one.inputs(taken)) + 6 for one in training)
                    needed -= sum(path.stat().st_size for path in files.entries(folder))
                    files.require_disk(folder, needed, "free some, or use a workdir on another disk")
                mosaic = _copied(self._path(shot), functools.partial(getattr, frame, "mosaic"))
                self._sensors[shot.path] = dataclasses.replace(frame, mosaic=np.zeros((2, 2), np.uint16))
                sides += mosaic.shape
        self.smallest_side = min(sides) - 2

    @staticmethod
    def _dark(shot: Shot, long: Frame) -> Frame:
        """The shot in the colours of the longest one, in which a camera judges white balance best."""
        frame = shot.frame()
        if (frame.mosaic.shape, frame.pattern) != (long.mosaic.shape, long.pattern):
            raise InputError(f"{shot.path}: differs in size or pattern from {long.path}; keep one sensor mode a scene.")
        return dataclasses.replace(frame, white_balance=long.gains(), color_matrix=long.color_matrix)

    def _path(self, shot: Shot, seconds: float = 0) -> Path:
        return self._folder / f"{files.digest([shot.path.parts[-3:], seconds])}.npy"

    def _wanted(self, series: Series, seconds: float) -> np.ndarray:
        shot = series.source_of(seconds)
        frame = self._dark(shot, series.shots[-1].frame())
        return (camera.render if self._with_libraw else develop.develop)(frame, seconds / shot.seconds)

    def sample(self, seconds: float, size: int, rng: np.random.Generator) -> Example:
        series = self._training[int(rng.integers(self.count))]
        inputs, turn = series.inputs(self._longest_input), int(rng.integers(8))
        shot = inputs[rng.integers(len(inputs))]
        sensor, mosaic = self._sensors[shot.path], _mapped(self._path(shot))
        wanted = _copied(self._path(series.shots[-1], seconds), functools.partial(self._wanted, series, seconds))
        place = window(mosaic.shape, sensor.pattern, size, turn, rng)
        # A transpose swaps the two greens.
        black, white = (levels[[0, 2, 1, 3]] if turn & 4 else levels for levels in sensor.levels)
        planes = (split(oriented(mosaic[place], turn), "RGGB") - black) / (white - black)
        exposure = _exposure(planes, seconds / shot.seconds, sensor.gains(), sensor.matrix())
        return exposure, images.to_unit(oriented(wanted[place], turn))

    def cases(self, seconds: float, held_out: bool = True) -> Iterator[Case]:
        for series in self._held_out if held_out else self._training:
            shot = series.inputs(self._longest_input)[-1]
            frame = self._dark(shot, series.shots[-1].frame())
            yield Case(series.name, frame, seconds / shot.seconds, self._wanted(series, seconds))
