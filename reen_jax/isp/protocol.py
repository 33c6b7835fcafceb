"""What the rest of the project may ask of an ISP."""

import abc
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from reen_jax import files
from reen_jax.errors import InputError, RenderError
from reen_jax.isp import space
from reen_jax.isp.description import Description, Geometry
from reen_jax.isp.parameter import ParameterSpec
from reen_jax.isp.space import Params, Space
from reen_jax.raw import Frame


class Isp(abc.ABC):
    """A black box from (frame, settings) to an image.

    Attributes:
        source: The description file, for messages.
        folder: What paths in the description are relative to.
        round_trips: How many batches of renders a run may ask for; None for any number.
    """

    round_trips: int | None = None
    in_process = False
    # For estimates of disk use. Until it has rendered, an unknown ISP is taken to give 16 bits.
    bytes_per_value = 2

    def __init__(self, description: Description, source: str, folder: Path) -> None:
        self.description, self.source, self.folder = description, source, folder
        self.geometry = Geometry(description.output.crop, description.output.scale)

    @property
    def workers(self) -> int:
        """How many renders may run at once."""
        return self.description.workers or min(os.cpu_count() or 1, 4)

    @property
    def reconstruction(self) -> Params:
        """The settings that turn the enhancement stage off; empty if the ISP has no such switch."""
        return self.description.reconstruction

    def space(self, frame: Frame) -> Space:
        """The parameter space for captures like `frame`."""
        try:
            return space.build(self._specs(frame)).lock(self.description.lock)
        except InputError as error:
            raise InputError(f"{self.source}: {error}") from None

    def check(self, frame: Frame) -> None:
        """Refuses a frame that this ISP cannot render, without calling it."""
        if min(self.geometry.size(frame.mosaic.shape)) < 2:
            raise InputError(f"{self.source}: `output` leaves nothing of {frame.path}; crop less.")

    def check_alike(self, first: Frame, other: Frame) -> None:  # noqa: B027 (most ISPs take any mix)
        """Refuses two frames that one set of settings cannot serve."""

    def complete(self, frame: Frame, params: Mapping[str, Any]) -> Params:
        """`params`, checked, over the start settings."""
        switches = {name: params[name] for name in self.reconstruction if name in params}
        return self.space(frame).complete({n: v for n, v in params.items() if n not in switches}) | switches

    def render(self, frame: Frame, params: Mapping[str, Any] | None = None) -> np.ndarray:
        """Renders `frame` to H x W x 3 in uint8 or uint16. `params` may name only some parameters.

        Raises:
            RenderError: The ISP crashed or hung, or its image is missing or of the wrong size.
        """
        image = self._render(frame, self.complete(frame, params or {}))
        self.check_output(image, frame.mosaic.shape)
        return image

    def check_output(self, image: np.ndarray, sensor_size: tuple[int, ...]) -> None:
        height, width = self.geometry.size(sensor_size)
        if image.shape[:2] != (height, width):
            raise RenderError(
                f"its image is {image.shape[1]}x{image.shape[0]}, not {width}x{height}; "
                "declare any crop or scale under `output`"
            )

    def fingerprint(self) -> str:
        """A digest of everything but the frame and the settings that can change a render."""
        ignored = {"parameters", "lock", "timeout", "workers", "retries", "round_trips"}
        paths = [*self._program(), *(self.locate(name) for name in self.description.depends)]
        contents = [
            files.file_digest(file)
            for path in paths
            for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
            if file.is_file() and "__pycache__" not in file.parts
        ]
        return files.digest(
            [self.description.model_dump(exclude=ignored, exclude_defaults=True), contents, self._version()]
        )

    def export(self, frame: Frame, params: Params) -> tuple[str, bytes, bytes] | None:
        """The ISP's own config file, if it has one: its suffix, and its content before and after tuning."""
        return None

    def locate(self, name: str) -> Path:
        """The file or folder that the description calls `name`."""
        path = self.folder / Path(name).expanduser()
        if not path.exists():
            raise InputError(f"{self.source}: {path} does not exist; paths are relative to the description.")
        return path

    def _specs(self, frame: Frame) -> dict[str, ParameterSpec]:
        return self.description.parameters

    def _version(self) -> Any:
        """Whatever else decides the renders, as plain data."""
        return None

    def _program(self) -> Iterable[Path]:
        """The files and folders that make up the ISP."""
        return ()

    @abc.abstractmethod
    def _render(self, frame: Frame, params: Params) -> np.ndarray: ...
