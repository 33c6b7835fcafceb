"""Object labels. A box is (left, top, right, bottom) in 0..1 of the image, as the sensor lies."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from reen_jax.errors import InputError, unknown

KITTI_TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc", "DontCare")


class Label(NamedTuple):
    name: str
    box: tuple[float, ...]
    is_crowd: bool = False


def turned(box: Any, quarter_turns: int) -> tuple[Any, ...]:
    """The sides of a box once its image has been turned anticlockwise."""
    left, top, right, bottom = box
    for _ in range(quarter_turns % 4):
        left, top, right, bottom = top, 1 - right, bottom, 1 - left
    return left, top, right, bottom


def from_pixels(name: str, sides: Any, size: tuple[int, ...], source: object, is_crowd: bool = False) -> Label:
    """A label from (left, top, right, bottom) in pixels of an image of `size` (height, width)."""
    left, top, right, bottom = box = [side / length for side, length in zip(sides, (size[1], size[0]) * 2, strict=True)]
    if not (
        all(map(math.isfinite, box)) and left <= min(right, 1) and top <= min(bottom, 1) and min(right, bottom) >= 0
    ):
        raise InputError(
            f"{source}: the box {list(sides)} is empty or outside the {size[1]}x{size[0]} image; correct it."
        )
    return Label(name, tuple(min(max(side, 0.0), 1.0) for side in box), is_crowd)


def read_kitti(path: Path, size: tuple[int, ...], known: tuple[str, ...] = KITTI_TYPES) -> tuple[Label, ...]:
    """A label file in KITTI's format, for an image of `size`. An empty file is a frame with no objects."""
    if not path.is_file():
        raise InputError(f"{path}: missing; give every frame a label file, empty if it shows no object.")
    by_lower_case, found = {name.lower(): name for name in known}, []
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        if not (fields := line.split()):
            continue
        where = f"{path}, line {number}"
        try:
            _, _, _, left, top, right, bottom, *_ = map(float, fields[1:])
        except ValueError:
            raise InputError(f"{where}: expected a class, three numbers and a box, with spaces between them.") from None
        if fields[0].lower() not in by_lower_case:
            raise InputError(f"{where}: {unknown('class', fields[0], known)} (or add it to `classes` or `ignored`)")
        found.append(from_pixels(by_lower_case[fields[0].lower()], (left, top, right, bottom), size, where))
    return tuple(found)
