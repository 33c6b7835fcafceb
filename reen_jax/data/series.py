"""Exposure series: the multi-exposure set of the low-light paper, SID's Sony set, and a user's own folder."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reen_jax import files, raw
from reen_jax.data import folder as scene_folder
from reen_jax.errors import InputError
from reen_jax.raw import Frame

_MISALIGNED_IN_SID = ("10034", "10045", "10172")
_SID_NAME = re.compile(r"(\d{5})_\d+_([\d.]+)s$", re.IGNORECASE)
# 10s, 0.1s or 0,1s at the end of a name, perhaps after the "1_" or "1-" of a fraction.
_SECONDS = re.compile(r"(?:^|[\s_-])(1[_-])?(\d+(?:[.,]\d+)?)\s?s$", re.IGNORECASE)


class Shot(NamedTuple):
    path: Path
    seconds: float
    sensor: Mapping[str, Any]

    def frame(self) -> Frame:
        return raw.load(self.path, **self.sensor)

    def digest(self) -> str:
        return files.digest([files.file_digest(self.path), self.seconds, self.sensor])


@dataclasses.dataclass(frozen=True)
class Series:
    """Aligned shots of one scene, the shortest first. `is_held_out` is None where the data set does not say."""

    name: str
    shots: tuple[Shot, ...]
    is_held_out: bool | None = None

    def inputs(self, seconds: float) -> list[Shot]:
        """The shots of at most `seconds`, or else the shortest."""
        return [shot for shot in self.shots[:-1] if shot.seconds <= 1.01 * seconds] or [self.shots[0]]

    def source_of(self, seconds: float) -> Shot:
        """The shot to scale to `seconds`: the shortest that is long enough, or else the longest."""
        return next((shot for shot in self.shots if shot.seconds >= 0.99 * seconds), self.shots[-1])


def _series(name: str, shots: list[Shot], source: Path, is_held_out: bool | None = None) -> Series:
    ordered = sorted({shot.path: shot for shot in shots}.values(), key=lambda shot: (shot.seconds, shot.path))
    for shot in shots:
        if not 0 < shot.seconds < math.inf:
            raise InputError(f"{source}: {shot.path.name} has an exposure of {shot.seconds} s; correct it.")
    if not ordered or ordered[0].seconds == ordered[-1].seconds:
        raise InputError(f"{source}: {name} needs two or more different exposures; add one, or remove the scene.")
    return Series(name, tuple(ordered), is_held_out)


def _listed(root: Path, location: str, seconds: float, index: Path) -> Shot:
    path = functools.reduce(files.child, Path(location.replace("\\", "/")).parts, root)
    if not path.is_file():
        raise InputError(f"{path}: missing, though {index.name} lists it; unpack the whole data set beside that file.")
    return Shot(path, seconds, {})


def _multi_exposure(root: Path) -> Iterator[Series]:
    for split in ("train", "test"):
        if not (index := files.child(root, f"{split}.JSON")).is_file():
            continue
        try:
            # The folder's name is not the exposure: one scene has its folders reversed.
            scenes = {
                name: [(shot["location"], float(shot["exposure"])) for shot in shots.values()]
                for name, shots in json.loads(index.read_bytes()).items()
            }
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{index}: not the multi-exposure set's index; download it again.") from None
        for name, shots in scenes.items():
            yield _series(f"{split}-{name}", [_listed(root, *shot, index) for shot in shots], index, split == "test")


def _sid(root: Path) -> Iterator[Series]:
    for split in ("train", "test"):
        if not (index := files.child(root, f"Sony_{split}_list.txt")).is_file():
            continue
        scenes: dict[str, list[Shot]] = {}
        for number, line in enumerate(index.read_text("utf-8-sig", errors="replace").splitlines(), 1):
            for location in line.split()[:2]:
                if not (match := _SID_NAME.search(Path(location).stem)):
                    raise InputError(f"{index}, line {number}: {location} is not named as SID's files are; mend it.")
                if match[1] not in _MISALIGNED_IN_SID:
                    scenes.setdefault(match[1], []).append(_listed(root, location, float(match[2]), index))
        yield from (_series(name, shots, index, split == "test") for name, shots in scenes.items())


def _own_shot(path: Path, sensor: dict) -> Shot:
    if match := _SECONDS.search(path.stem):
        number, is_fraction = float(match[2].replace(",", ".")), match[1] and match[2].isdigit()
        if is_fraction and match[0] != path.stem:
            raise InputError(f"{path}: may mean {number:g} s or 1/{number:g} s; name it {number:g}s or 1_{number:g}s.")
        return Shot(path, 1 / number if is_fraction and number else number, sensor)
    if not (seconds := raw.load(path, **sensor).exposure_time):
        raise InputError(f"{path}: does not say its exposure time; name it so, as in 0.1s or 1_250s.")
    return Shot(path, seconds, sensor)


def _own(root: Path) -> Iterator[Series]:
    scenes = {scene: files.with_suffix(scene, raw.SUFFIXES) for scene in files.entries(root) if scene.is_dir()}
    sensors = scene_folder.sensors_of(
        root, {files.normal_name(path.stem): path for paths in scenes.values() for path in paths}
    )
    for scene, paths in scenes.items():
        if paths:
            yield _series(scene.name, [_own_shot(path, sensors[files.normal_name(path.stem)]) for path in paths], root)


def load(folder: files.PathLike) -> list[Series]:
    """Either data set as downloaded, or a folder that has one folder of shots for each scene."""
    root = Path(folder)
    if not root.is_dir():
        raise InputError(f"{root}: no such folder; check the path.")
    if found := list(_multi_exposure(root)) or list(_sid(root)):
        return found
    if files.child(root, "Fuji_train_list.txt").is_file():
        raise InputError(f"{root}: SID's Fuji set is X-Trans, not Bayer; use its Sony set.")
    if not (found := list(_own(root))):
        raise InputError(f"{root}: holds no exposure series; give each scene a folder of RAW files.")
    return found
