"""Reads a scenes folder: `raw/`, and any of `reference/`, `clean/`, `sensor.yaml` and `charts.yaml`."""

import functools
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np

from reen_jax import files, images, raw, yamlfile
from reen_jax.data import sidd
from reen_jax.data.marks import Marks
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError, unknown
from reen_jax.raw import Frame, Sensor, camera

T = TypeVar("T")


class _SensorFile(Sensor):
    scenes: dict[str, Sensor] = {}  # noqa: RUF012 (pydantic copies defaults)


def _yaml_file(folder: Path, stem: str) -> Path | None:
    candidates = (files.child(folder, stem + suffix) for suffix in (".yaml", ".yml"))
    return next((path for path in candidates if path.is_file()), None)


def _by_name(folder: Path, suffixes: Container[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in files.with_suffix(folder, suffixes):
        if (other := found.setdefault(files.normal_name(path.stem), path)) != path:
            raise InputError(f"{path}: has the same name as {other.name}; keep one of them.")
    return found


def _without_notes(sensor: Mapping[str, Any]) -> dict[str, Any]:
    """Giving a scene its ISO or exposure time changes no pixel, so its stored renders stay valid."""
    return {key: value for key, value in sensor.items() if key not in ("iso", "exposure_time")}


def _per_scene(entries: Mapping[str, T], captures: Mapping[str, Path], source: object) -> dict[str, T]:
    """`entries` keyed like `captures`. A scene may be named with or without its suffix."""
    keys = {files.normal_name(path.name): key for key, path in captures.items()} | {key: key for key in captures}
    for name in entries:
        if files.normal_name(name) not in keys:
            raise InputError(f"{source}: " + unknown("scene", name, [path.stem for path in captures.values()]))
    return {keys[files.normal_name(name)]: entry for name, entry in entries.items()}


def _sensor_settings(path: Path | None, captures: Mapping[str, Path]) -> dict[str, dict[str, Any]]:
    sensor = yamlfile.validate(_SensorFile, yamlfile.read(path) if path else {}, path)
    shared = {key: value for key, value in sensor.given.items() if key != "scenes"}
    own = _per_scene(sensor.scenes, captures, path)
    # A file that gives a layout describes the dumps; camera files beside them know their own levels.
    for_cameras = {} if sensor.pattern or sensor.width else shared
    return {
        key: (for_cameras if capture.suffix.lower() in camera.SUFFIXES else shared)
        | (own[key].given if key in own else {})
        for key, capture in captures.items()
    }


def sensors_of(folder: Path, captures: Mapping[str, Path]) -> dict[str, dict[str, Any]]:
    """The keywords of `raw.load` that the `sensor.yaml` in `folder` gives each capture."""
    return _sensor_settings(_yaml_file(folder, "sensor"), captures)


def _read_clean(paths: Sequence[Path], sensor: dict[str, Any], capture: Callable[[], Frame]) -> Frame:
    """The mean of a burst, or one long exposure, at the brightness of `capture`."""
    frame = capture()
    planes = frame.planes()
    total = np.zeros_like(planes)
    for path in paths:
        other = raw.load(path, **sensor)
        if other.mosaic.shape != frame.mosaic.shape:
            raise InputError(f"{path}: differs in size from {frame.path}; capture both in the same sensor mode.")
        total += other.planes()
    clean = total / len(paths)
    clipped = clean > 0.95
    # Sums, not a regression: the noise of either frame would bias a slope.
    ratio = float(planes.sum(where=~clipped, dtype=np.float64) / max(clean.sum(where=~clipped, dtype=np.float64), 1e-9))
    if not 1e-4 < ratio < 1.5:
        raise InputError(f"{paths[0]}: is darker than {frame.path}, or blank; give a burst or a longer exposure.")
    if ratio > 0.9:
        return frame.with_planes(clean * ratio)
    # Where a long exposure has clipped, only the capture itself knows the brightness.
    return frame.with_planes(np.where(clipped, cv2.blur(planes, (3, 3)), clean * ratio))


def load_scenes(folder: files.PathLike) -> list[Scene]:
    """The scenes of a folder, by name. A folder of RAW files with no `raw/`, a single file or SIDD also works."""
    path = Path(folder)
    if not path.exists():
        raise InputError(f"{path}: no such folder; check the path.")
    if sidd.is_sidd(path):
        return sidd.scenes(path)
    if path.is_file():
        root = (
            path.parent.parent
            if path.parent.name.lower() == "raw" and not _yaml_file(path.parent, "sensor")
            else path.parent
        )
        raw_folder, only = path.parent, files.normal_name(path.stem)
        captures = {files.normal_name(p.stem): p for p in [*files.with_suffix(raw_folder, raw.SUFFIXES), path]}
    else:
        root, only = path, None
        raw_folder = files.child(root, "raw") if files.child(root, "raw").is_dir() else root
        captures = _by_name(raw_folder, raw.SUFFIXES)
    if not captures:
        raise InputError(
            f"{raw_folder}: no RAW files (.dng, .raw, .npy and so on; a JPEG is not one); put them in raw/."
        )
    sensors = _sensor_settings(_yaml_file(root, "sensor") or _yaml_file(raw_folder, "sensor"), captures)
    references = _by_name(files.child(root, "reference"), images.SUFFIXES)
    clean_folder = files.child(root, "clean")
    cleans = {key: [file] for key, file in _by_name(clean_folder, raw.SUFFIXES).items()}
    cleans |= {
        files.normal_name(p.name): files.with_suffix(p, raw.SUFFIXES) for p in files.entries(clean_folder) if p.is_dir()
    }
    charts = _yaml_file(root, "charts")
    marks = _per_scene(yamlfile.read(charts), captures, charts) if charts else {}

    def scene(key: str) -> Scene:
        frame = functools.partial(raw.load, captures[key], **sensors[key])
        goal_files = [references[key]] if key in references else cleans.get(key, [])
        marked = yamlfile.validate(Marks, marks[key], f"{charts}: {captures[key].stem}") if key in marks else None
        has_clean = bool(goal_files) and key not in references
        return Scene(
            name=captures[key].stem,
            frame=frame,
            digest=files.digest(
                [files.file_digest(captures[key]), raw.sensor.from_file_name(key), _without_notes(sensors[key])]
            ),
            reference=functools.partial(images.read, references[key]) if key in references else None,
            clean=functools.partial(_read_clean, goal_files, sensors[key], frame) if has_clean else None,
            goal_digest=files.digest([[files.file_digest(file) for file in goal_files], marked]),
            marks=marked,
            source=str(goal_files[0]) if goal_files else None,
        )

    return [scene(key) for key in ([only] if only else sorted(captures))]
