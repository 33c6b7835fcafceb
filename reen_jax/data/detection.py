"""Labelled frames as scenes: KITTI, COCO, their tensorflow-datasets forms, and real RAW with labels."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import imagesize
import numpy as np

from reen_jax import files, images
from reen_jax.data import folder as scene_folder
from reen_jax.data import labels, synthesis
from reen_jax.data.labels import Label
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError


class Light(NamedTuple):
    """How photos become RAW: the share of their light that the sensor gets, and its noise."""

    exposure: float
    noise: synthesis.Noise


class _Photo(NamedTuple):
    name: str
    read: Callable[[], np.ndarray]
    digest: str
    size: tuple[int, ...]
    labels: tuple[Label, ...]
    group: str | None = None


def _size(path: Path) -> tuple[int, int]:
    width, height = imagesize.get(path) if path.is_file() else (-1, -1)
    if width <= 0:
        raise InputError(f"{path}: missing, or not an image; unpack the data set again.")
    return int(height), int(width)


def _kitti_drives(root: Path) -> list[str]:
    """The drive of each frame number, from the devkit's mapping; empty without it."""
    for mapping in (
        files.child(parent, "mapping") for parent in (root, root.parent, files.child(root, "devkit_object"))
    ):
        order, lines = files.child(mapping, "train_rand.txt"), files.child(mapping, "train_mapping.txt")
        if order.is_file() and lines.is_file():
            try:
                drives = [line.split()[1] for line in lines.read_text().splitlines() if line.strip()]
                return [drives[int(entry) - 1] for entry in order.read_text().split(",") if entry.strip()]
            except (IndexError, ValueError):
                raise InputError(f"{mapping}: not the devkit's mapping; unpack devkit_object again.") from None
    raise InputError(
        f"{root}: has no mapping/ folder, so frames of one drive cannot be kept together; "
        "copy it from KITTI's devkit_object, or set split_by_drive to False."
    )


def _kitti(root: Path, training: Path, known: tuple[str, ...], by_drive: bool) -> Iterator[_Photo]:
    drives = _kitti_drives(root) if by_drive else []
    for path in files.with_suffix(files.child(training, "image_2"), images.SUFFIXES):
        if drives and not (path.stem.isdigit() and int(path.stem) < len(drives)):
            raise InputError(f"{path}: is not in the devkit's mapping; set split_by_drive to False.")
        size, drive = _size(path), drives[int(path.stem)] if drives else None
        found = labels.read_kitti(training / "label_2" / f"{path.stem}.txt", size, known)
        yield _Photo(path.stem, functools.partial(images.read, path), files.file_digest(path), size, found, drive)


def _coco(root: Path, index: Path) -> Iterator[_Photo]:
    pictures = files.child(root, index.stem.removeprefix("instances_"))
    try:
        content = json.loads(index.read_bytes())
        names = {category["id"]: category["name"] for category in content["categories"]}
        by_image: dict[int, list[Any]] = {image["id"]: [] for image in content["images"]}
        for annotation in content["annotations"]:
            by_image[annotation["image_id"]].append(
                (names[annotation["category_id"]], *annotation["bbox"], annotation.get("iscrowd"))
            )
        listed = [(pictures / Path(image["file_name"]).name, by_image[image["id"]]) for image in content["images"]]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{index}: not a COCO instances file ({type(error).__name__}: {error}); download it again."
        ) from None
    for path, objects in listed:
        size = _size(path)
        found = tuple(
            labels.from_pixels(name, (x, y, x + w, y + h), size, index, bool(crowd))
            for name, x, y, w, h, crowd in objects
        )
        yield _Photo(path.stem, functools.partial(images.read, path), files.file_digest(path), size, found)


def _tfds(root: Path, limit: int) -> Iterator[_Photo]:
    import tensorflow_datasets as tfds

    builder = tfds.builder_from_directory(root)
    objects = builder.info.features["objects"]
    is_kitti = "type" in objects.keys()  # noqa: SIM118 (not a dict)
    class_key = "type" if is_kitti else "label"
    # COCO's test splits have no labels.
    for split in (name for name in builder.info.splits if is_kitti or not name.startswith("test")):
        try:
            source = builder.as_data_source(split=split)
        except NotImplementedError:
            raise InputError(f"{root}: needs TensorFlow to read; prepare it with file_format='array_record'.") from None
        for index in range(0, len(source), -(-len(source) // limit)):
            example, found = source[index], []
            boxes = example["objects"]
            for place, (low, left, high, right) in enumerate(np.reshape(boxes["bbox"], (-1, 4)).tolist()):
                # The KITTI builder measures y from the bottom edge.
                top, bottom = (1 - high, 1 - low) if is_kitti else (low, high)
                is_crowd = "is_crowd" in boxes and bool(boxes["is_crowd"][place])
                found.append(
                    Label(
                        objects[class_key].int2str(int(boxes[class_key][place])), (left, top, right, bottom), is_crowd
                    )
                )
            read = functools.partial(lambda its_source, i: its_source[i]["image"], source, index)
            # KITTI's splits are cut by drive, and tell no more of the drives than that.
            digest, group = hashlib.sha256(example["image"].tobytes()).hexdigest(), split if is_kitti else None
            yield _Photo(f"{split}-{index}", read, digest, example["image"].shape[:2], tuple(found), group)


def _as_scene(photo: _Photo, light: Light) -> Scene:
    height, width = (side // 2 * 2 for side in photo.size)
    stretch = (photo.size[1] / width, photo.size[0] / height) * 2
    found = tuple(
        label._replace(box=tuple(np.minimum(np.multiply(label.box, stretch), 1).tolist())) for label in photo.labels
    )
    digest = files.digest([photo.digest, light])

    def reference() -> np.ndarray:
        return np.ascontiguousarray(photo.read()[:height, :width])

    def frame() -> Any:
        return synthesis.capture(reference(), synthesis.Camera(), *light, np.random.default_rng(int(photo.digest, 16)))

    return Scene(photo.name, frame, digest, reference, goal_digest=files.digest(found), group=photo.group, labels=found)


def with_labels(scene: Scene, found: Sequence[Label]) -> Scene:
    return dataclasses.replace(scene, labels=tuple(found), goal_digest=files.digest([scene.goal_digest, found]))


def _labelled_raw(root: Path, known: tuple[str, ...]) -> list[Scene]:
    scenes, folder = scene_folder.load_scenes(root), files.child(root, "labels")
    if not folder.is_dir():
        return scenes
    labelled, paths = [], {files.normal_name(path.stem): path for path in files.with_suffix(folder, (".txt",))}
    for scene in scenes:
        frame = scene.frame()
        path = paths.get(files.normal_name(scene.name), folder / f"{scene.name}.txt")
        upright = labels.read_kitti(path, np.rot90(frame.mosaic, frame.quarter_turns).shape, known)
        labelled.append(
            with_labels(scene, [one._replace(box=labels.turned(one.box, -frame.quarter_turns)) for one in upright])
        )
    return labelled


def load(path: files.PathLike, light: Light, known: Sequence[str] = (), by_drive: bool = True) -> list[Scene]:
    """The scenes of a KITTI, COCO, prepared tensorflow-datasets or scenes folder.

    Args:
        light: Applies to photos; real RAW is used as it is.
        known: Class names that label files may use besides KITTI's.
        by_drive: Whether KITTI's frames are grouped by drive.
    """
    root, names = Path(path), (*known, *labels.KITTI_TYPES)
    training = next((f for f in (files.child(root, "training"), root) if files.child(f, "image_2").is_dir()), None)
    indexes = [p for f in (root, files.child(root, "annotations")) for p in files.with_suffix(f, (".json",))]
    indexes = [p for p in indexes if p.name.startswith("instances_") and files.child(root, p.stem[10:]).is_dir()]
    if training:
        photos = _kitti(root, training, names, by_drive)
    elif indexes:
        photos = _coco(root, min(indexes, key=lambda index: index.stat().st_size))
    elif (root / "dataset_info.json").is_file():
        photos = _tfds(root, limit=200)
    else:
        return _labelled_raw(root, names)
    scenes = [_as_scene(photo, light) for photo in photos]
    if not scenes:
        raise InputError(f"{root}: holds no frames; unpack the data set's images into it.")
    return scenes


def folds(scenes: Sequence[Scene], count: int, seed: int) -> list[list[Scene]]:
    """Shares out the groups, those with pedestrians first, so that every fold has some."""
    groups: dict[str, list[Scene]] = {}
    for index in np.random.default_rng(seed).permutation(len(scenes)):
        groups.setdefault(scenes[index].group or scenes[index].digest, []).append(scenes[index])
    if len(groups) < count:
        raise InputError(f"{len(groups)} drives or scenes cannot make {count} folds; add frames, or lower `folds`.")

    def people(group: list[Scene]) -> int:
        return sum(label.name.lower() in ("pedestrian", "person") for scene in group for label in scene.labels or ())

    shares: list[list[Scene]] = [[] for _ in range(count)]
    for group in sorted(groups.values(), key=lambda group: (-people(group), -len(group))):
        min(shares, key=lambda share: (people(share) if people(group) else 0, len(share))).extend(group)
    return shares
