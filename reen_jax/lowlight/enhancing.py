"""Applies a low-light network to frames of any size."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from reen_jax import files, images
from reen_jax.data.scenes import Scene
from reen_jax.errors import InputError
from reen_jax.lowlight.model import Model, load_model
from reen_jax.models import lowlight
from reen_jax.models.lowlight import Exposure, LowLightNetwork
from reen_jax.raw import Frame, develop
from reen_jax.raw.frame import split

# SID caps its ratios here too; beyond it little but noise is left.
MAX_CHOSEN_RATIO = 300.0
_MIDDLE_GREY = 0.12
_TILE_VALUES = 24_000_000


def choose_ratio(frame: Frame) -> float:
    """The gain that brings the typical cell to a middle grey, or less if that would clip over a fiftieth of them."""
    green = frame.planes()[..., 1:3].mean(axis=-1)
    # Averaging first keeps the noise from passing for light.
    cells = cv2.resize(green, [max(1, min(64, side // 8)) for side in green.shape[::-1]], interpolation=cv2.INTER_AREA)
    typical, bright = np.maximum(np.percentile(cells, [50, 98]), 1e-9)
    return float(f"{np.clip(min(_MIDDLE_GREY / typical, 1 / bright), 1, MAX_CHOSEN_RATIO):.3g}")


def ratio_for(frame: Frame, ratio: float | None = None, exposure: float | None = None) -> float:
    """`alpha1`: the given `ratio`, or the one that gives `exposure` seconds, or else a chosen one."""
    if ratio is not None and exposure is not None:
        raise InputError("both a ratio and an exposure are given; keep one.")
    if any(value is not None and not 0 < value < math.inf for value in (ratio, exposure)):
        raise InputError(f"the ratio or exposure is {exposure if ratio is None else ratio}; give a number above 0.")
    if exposure is None:
        return ratio or choose_ratio(frame)
    if not frame.exposure_time:
        source = frame.path or "the frame"
        raise InputError(f"{source}: does not say its exposure time; give a ratio, or exposure_time in sensor.yaml.")
    return exposure / frame.exposure_time


def strength_for(model: Model, alpha1: float, alpha2: float | str) -> float:
    """`alpha2` as a number."""
    if isinstance(alpha2, str):
        return model.alpha2(alpha1, alpha2)
    if not 0 <= alpha2 <= 1:
        raise InputError(f"alpha2 is {alpha2}; give a number from 0 to 1.")
    return alpha2


def _spans(length: int, tile: int, margin: int, multiple: int) -> Iterator[tuple[slice, slice]]:
    """Along one axis, each tile and the part of the axis that it decides. All tiles have one length, and none
    overhangs, so the network pads at the frame's border just as it does for a whole frame."""
    count = 1 if length <= tile else -(-(length - 2 * margin) // (tile - 2 * margin))
    step = -(-(length - 2 * margin) // (count * multiple)) * multiple
    size = min(length, step + 2 * margin)
    for index in range(count):
        first = min(index * step, length - size)
        yield slice(first, first + size), slice(index and first + margin, first + size - margin * (index < count - 1))


def _in_tiles(model: Model, whole: Exposure, alpha2: float, tile: int | None, dtype: type) -> np.ndarray:
    shape = model.architecture
    multiple = 2 ** (len(shape.widths) - 1)
    margin = -(-lowlight.reach(shape) // multiple) * multiple
    side = (
        max((tile or 2 * math.isqrt(_TILE_VALUES // shape.widths[0])) // 2, 2 * margin + multiple)
        // multiple
        * multiple
    )
    height, width = whole.planes.shape[1:3]
    image = np.empty((2 * height, 2 * width, 3), dtype)

    def pixels(span: slice, origin: int = 0) -> slice:
        return slice(2 * (span.start - origin), 2 * (span.stop - origin))

    for rows, own_rows in _spans(height, side, margin, multiple):
        for columns, own_columns in _spans(width, side, margin, multiple):
            part = whole._replace(planes=whole.planes[:, rows, columns])
            output = np.asarray(
                lowlight.compiled_apply(LowLightNetwork(shape), model.on_device, part, np.float32(alpha2))
            )[0]
            own = output[pixels(own_rows, rows.start), pixels(own_columns, columns.start)]
            image[pixels(own_rows), pixels(own_columns)] = images.from_unit(own, dtype)
    return image


def enhance(
    frame: Frame,
    model: Model | None = None,
    *,
    ratio: float | None = None,
    exposure: float | None = None,
    alpha2: float | str = "between",
    bits: int = 8,
    upright: bool = True,
    tile: int | None = None,
) -> np.ndarray:
    """A dark frame as H x W x 3 sRGB codes.

    Args:
        model: By default the one that ships with the package.
        ratio, exposure: The brightness, as `alpha1` or in seconds. With neither, `choose_ratio` picks it.
        alpha2: From 0 to 1, or the rule by which it follows `alpha1`: "between" or "proportional".
        bits: 8 or 16.
        upright: Whether to turn the image as its file says.
        tile: The longest side of a tile, in pixels. The default suits 3 GB of memory.
    """
    model, alpha1 = model or load_model(), ratio_for(frame, ratio, exposure)
    strength = strength_for(model, alpha1, alpha2)
    if bits not in (8, 16):
        raise InputError(f"bits is {bits}; give 8 or 16.")
    mosaic, place = develop.as_rggb(frame, 2 ** len(model.architecture.widths))
    given = split(mosaic, "RGGB"), alpha1, frame.gains(), frame.matrix()
    whole = Exposure(*(np.asarray(field, np.float32)[None] for field in given))
    image = _in_tiles(model, whole, strength, tile, np.uint8 if bits == 8 else np.uint16)[place]
    return np.ascontiguousarray(np.rot90(image, frame.quarter_turns * upright))


def as_references(scenes: Sequence[Scene], model: Model | None = None, ratio: float | None = None) -> list[Scene]:
    """`scenes`, with the network's output as the reference of each that has neither one nor a clean capture.

    One set of ISP settings gives one gain, so all get the same `ratio`: by default the median of those chosen.
    """
    lacking = [scene for scene in scenes if not (scene.reference or scene.clean)]
    if not lacking:
        return list(scenes)
    model = model or load_model()
    some = lacking[:: -(-len(lacking) // 16)]
    alpha1 = ratio_for(some[0].frame(), ratio) if ratio else float(np.median([choose_ratio(s.frame()) for s in some]))
    version = [alpha1, model.digest]

    @functools.lru_cache(32)
    def reference(scene: Scene) -> np.ndarray:
        return enhance(scene.frame(), model, ratio=alpha1, upright=False)

    def referenced(scene: Scene) -> Scene:
        goal = files.digest([scene.goal_digest, version])
        return dataclasses.replace(
            scene, reference=functools.partial(reference, scene), goal_digest=goal, is_model_made=True
        )

    return [referenced(scene) if scene in lacking else scene for scene in scenes]
