"""The files that pass between us and an outside ISP: its settings going in, its image coming out."""

import difflib
import json
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from reen_jax import images, raw
from reen_jax.errors import InputError, RenderError, unknown
from reen_jax.isp.description import CommandDescription, OfflineDescription, Output
from reen_jax.isp.protocol import Isp
from reen_jax.isp.space import Params
from reen_jax.raw import Frame

IN_ARGUMENT = re.compile(r"\$?\{([^{}\n]+)\}")
IN_TEMPLATE = re.compile(r"\$\{([^{}\n]+)\}")
PLACEHOLDERS = ("raw", "params", "config", "output", "width", "height", "frame")

_LUMA_WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722)}


def placeholders(text: str, pattern: re.Pattern[str], known: Collection[str], source: object) -> set[str]:
    """The known names that `text` uses. Other braces are the vendor's own, unless they look like a slip."""
    found = {match[1].removesuffix(":d") for match in pattern.finditer(text)}
    for name in found.difference(known):
        if difflib.get_close_matches(name.lower(), [k.lower() for k in known], cutoff=0.8):
            raise InputError(f"{source}: " + unknown("placeholder", name, known))
    return found.intersection(known)


def fill(text: str, pattern: re.Pattern[str], values: Mapping[str, Any]) -> str:
    """Fills placeholders in one pass, so that a value is never read as a placeholder itself."""

    def value_of(match: re.Match[str]) -> str:
        name = match[1].removesuffix(":d")
        if name not in values:
            return match[0]
        value = values[name] if name == match[1] else round(values[name])
        if isinstance(value, float):
            return np.format_float_positional(value, trim="0")
        return json.dumps(value) if isinstance(value, bool) else str(value)

    return pattern.sub(value_of, text)


def read_yuv(path: Path, output: Output, size: tuple[int, int]) -> np.ndarray:
    """An 8-bit 4:2:0 file as H x W x 3 uint8 RGB."""
    assert output.matrix
    height, width = size
    data: Any = np.fromfile(path, np.uint8).astype(np.float32)
    if data.size != height * width * 3 // 2 or height % 2 or width % 2:
        raise RenderError(
            f"it wrote {data.size} bytes, but {width}x{height} {output.format} takes {height * width * 3 // 2}"
        )
    luma, chroma = data[: height * width].reshape(size), data[height * width :] - 128
    if output.format == "i420":
        chroma = np.moveaxis(chroma.reshape(2, height // 2, width // 2), 0, -1)
    else:
        chroma = chroma.reshape(height // 2, width // 2, 2)[..., :: -1 if output.format == "nv21" else 1]
    luma, chroma = ((luma - 16) / 219, chroma / 224) if output.range == "limited" else (luma / 255, chroma / 255)
    u, v = np.moveaxis(cv2.resize(chroma, (width, height), interpolation=cv2.INTER_LINEAR), -1, 0)
    red_weight, blue_weight = _LUMA_WEIGHTS[output.matrix]
    red, blue = luma + 2 * (1 - red_weight) * v, luma + 2 * (1 - blue_weight) * u
    green = (luma - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight)
    return images.from_unit(np.stack([red, green, blue], axis=-1))


def _is_its_file(frame: Frame) -> bool:
    if frame.path is None or frame.sensor is None or not frame.path.is_file():
        return False
    return np.array_equal(raw.load(frame.path, **frame.sensor.given).mosaic, frame.mosaic)


class FileIsp(Isp):
    """An ISP that is handed files and writes one."""

    def __init__(self, description: CommandDescription | OfflineDescription, source: str, folder: Path) -> None:
        super().__init__(description, source, folder)
        self.known = {*PLACEHOLDERS, *description.parameters, *description.reconstruction}
        for name in description.parameters.keys() & set(PLACEHOLDERS):
            raise InputError(f"{source}: {name!r} is one of our placeholders; give the parameter another name.")
        self.template_path = self.locate(description.template) if description.template else None
        # Every byte that is no placeholder comes out as it went in.
        self._template = self.template_path.read_bytes().decode(errors="surrogateescape") if self.template_path else ""
        self.in_template = placeholders(self._template, IN_TEMPLATE, self.known, self.template_path)

    def _filled(self, values: Mapping[str, Any]) -> bytes:
        return fill(self._template, IN_TEMPLATE, values).encode(errors="surrogateescape")

    def write_job(self, frame: Frame, params: Params, stem: Path) -> dict[str, Any]:
        """Writes the inputs of one render next to `stem`, and returns what each placeholder stands for."""
        raw_path = frame.path if frame.path and _is_its_file(frame) else stem.with_suffix(".in" + raw.suffix_for(frame))
        if raw_path != frame.path:
            raw.save(raw_path, frame)
        values = params | {
            "raw": str(raw_path.resolve()),
            "params": str(stem.with_suffix(".json")),
            "output": str(self.output_path(stem)),
            "width": frame.mosaic.shape[1],
            "height": frame.mosaic.shape[0],
            "frame": (frame.sensor and frame.sensor.frame) or 0,
        }
        stem.with_suffix(".json").write_text(json.dumps(params, indent=2))
        if self.template_path:
            config = stem.with_suffix(".config" + self.template_path.suffix)
            config.write_bytes(self._filled(values))
            values["config"] = str(config)
        return values

    def output_path(self, stem: Path) -> Path:
        output = self.description.output
        return stem.with_suffix(".yuv" if output.is_yuv else f".{output.format}")

    def read_output(self, path: Path, sensor_size: tuple[int, ...]) -> np.ndarray:
        if not path.is_file():
            raise RenderError(f"it wrote no image to {path.name}")
        if self.description.output.is_yuv:
            return read_yuv(path, self.description.output, self.geometry.size(sensor_size))
        try:
            return np.array(images.read(path))
        except InputError as error:
            raise RenderError(f"its image cannot be read ({error})") from None

    def export(self, frame: Frame, params: Params) -> tuple[str, bytes, bytes] | None:
        if self.template_path is None:
            return None
        size = {"width": frame.mosaic.shape[1], "height": frame.mosaic.shape[0]}
        before, after = (self._filled(self.complete(frame, values) | size) for values in ({}, params))
        return self.template_path.suffix, before, after

    def _program(self) -> list[Path]:
        return [self.template_path] if self.template_path else []
