"""The keys of an ISP description, by kind. docs/isp.md explains each."""

import dataclasses
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from reen_jax.isp.parameter import ParameterSpec, Value
from reen_jax.yamlfile import ANY_CASE, Positive, Schema


def _empty_if_none(entries: Any) -> Any:
    return {name: entry or {} for name, entry in entries.items()} if isinstance(entries, dict) else entries


def _arguments(command: Any) -> Any:
    if isinstance(command, str):
        raise ValueError('it runs without a shell, so write a list: [./isp, "{raw}", "{params}", "{output}"]')
    if not isinstance(command, list | tuple):
        return command
    # YAML reads an unquoted {raw} as a mapping with one empty key.
    words = [f"{{{next(iter(w))}}}" if isinstance(w, dict) and list(w.values()) == [None] else w for w in command]
    if any(isinstance(word, bool) for word in words):
        raise ValueError("put true, false, yes, no, on and off in quotes, so that they reach the program as typed")
    return [str(word) if isinstance(word, int | float) else word for word in words]


class Output(Schema):
    format: Annotated[Literal["png", "tiff", "npy", "nv12", "nv21", "i420"], ANY_CASE] = "png"
    matrix: Annotated[Literal["bt601", "bt709"], ANY_CASE] | None = None
    range: Annotated[Literal["full", "limited"], ANY_CASE] | None = None
    crop: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0, 0)
    scale: Annotated[float, Field(gt=0, le=4)] = 1.0

    @property
    def is_yuv(self) -> bool:
        return self.format in ("nv12", "nv21", "i420")

    @model_validator(mode="after")
    def _yuv_is_declared(self) -> "Output":
        if self.is_yuv and not (self.matrix and self.range):
            raise ValueError(f"{self.format} needs `matrix` (bt601 or bt709) and `range` (full or limited)")
        return self


@dataclasses.dataclass(frozen=True)
class Geometry:
    """How an ISP's output lies on the sensor: pixels cut from the left, top, right and bottom, then a scale."""

    crop: tuple[int, int, int, int] = (0, 0, 0, 0)
    scale: float = 1.0

    def size(self, sensor_size: tuple[int, ...]) -> tuple[int, int]:
        """The output's (height, width)."""
        left, top, right, bottom = self.crop
        return round((sensor_size[0] - top - bottom) * self.scale), round((sensor_size[1] - left - right) * self.scale)

    def apply(self, image: np.ndarray, cell: int = 1) -> np.ndarray:
        """Crops and scales an H x W x C array whose pixels each span `cell` sensor pixels."""
        height, width = (side // cell for side in self.size((image.shape[0] * cell, image.shape[1] * cell)))
        left, top, right, bottom = (margin // cell for margin in self.crop)
        cut = image[top : image.shape[0] - bottom, left : image.shape[1] - right]
        return (
            cut[:height, :width] if self.scale == 1 else cv2.resize(cut, (width, height), interpolation=cv2.INTER_AREA)
        )


class Description(Schema):
    kind: Annotated[str, ANY_CASE]
    parameters: Annotated[dict[str, ParameterSpec], BeforeValidator(_empty_if_none)] = {}  # noqa: RUF012
    lock: tuple[str, ...] = ()
    reconstruction: dict[str, Value] = {}  # noqa: RUF012 (pydantic copies defaults)
    output: Output = Output()
    timeout: Positive = 600
    workers: PositiveInt | None = None
    retries: Annotated[int, Field(ge=0, le=10)] = 3
    depends: tuple[str, ...] = ()


class BuiltinDescription(Description):
    config: str | None = None
    space: Annotated[Literal["default", "paper", "switches"], ANY_CASE] | None = None


class InfiniteDescription(BuiltinDescription):
    path: str


class CommandDescription(Description):
    command: Annotated[tuple[str, ...], BeforeValidator(_arguments), Field(min_length=1)]
    template: str | None = None


class PythonDescription(Description):
    function: str


class OfflineDescription(Description):
    round_trips: Annotated[int, Field(ge=2)] = 3
    template: str | None = None
