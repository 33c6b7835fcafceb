"""ISPs that are a Python function `(frame, params) -> image`."""

import dataclasses
import importlib.util
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from reen_jax import files, images
from reen_jax.errors import InputError, RenderError
from reen_jax.isp import workers
from reen_jax.isp.description import Description, PythonDescription
from reen_jax.isp.protocol import Isp
from reen_jax.isp.space import Params
from reen_jax.raw import Frame

RenderFunction = Callable[[Frame, Params], np.ndarray]


def locate_function(reference: str, folder: Path, source: object) -> tuple[Path, str]:
    """The file and the name that `file.py:name` or `module:name` refers to."""
    where, _, name = reference.rpartition(":")
    if not where or not name.isidentifier():
        raise InputError(f"{source}: write the function as `file.py:name` or `module:name`, not {reference!r}.")
    for path in (folder / where, folder / f"{where.replace('.', '/')}.py"):
        if path.is_file():
            return path, name
    try:
        module = None if where.endswith(".py") else importlib.util.find_spec(where)
    except ImportError:
        module = None
    if module is None or module.origin is None:
        raise InputError(f"{source}: no file or module {where!r} in {folder} or installed; check its name.")
    return Path(module.origin), name


class PythonIsp(Isp):
    """A function named in a description. It runs in worker processes."""

    def __init__(self, description: PythonDescription, source: str, folder: Path) -> None:
        super().__init__(description, source, folder)
        self._file, self._name = locate_function(description.function, folder, source)

    def _program(self) -> Iterable[Path]:
        return [self._file, *sorted(self._file.parent.glob("*.py"))]

    def _render(self, frame: Frame, params: Params) -> np.ndarray:
        function = {"file": str(self._file), "name": self._name, "version": files.file_digest(self._file)}
        arguments = function | {"cwd": str(self.folder), "params": params}
        return workers.render("python", frame, arguments, self.description.timeout)


class FunctionIsp(Isp):
    """A function handed over in code. It runs in this process, with no timeout."""

    in_process = True

    def __init__(self, description: Description, function: RenderFunction, version: str) -> None:
        super().__init__(description, "the ISP function", Path.cwd())
        self._function, self._name = function, version

    @property
    def workers(self) -> int:
        return self.description.workers or 1

    def _version(self) -> str:
        return self._name

    def _render(self, frame: Frame, params: Params) -> np.ndarray:
        try:
            # Copies, so that a function that works in place cannot change the scene.
            image = self._function(dataclasses.replace(frame, mosaic=frame.mosaic.copy()), dict(params))
            return images.as_rgb(image, "its image")
        except Exception as error:
            raise RenderError(f"{type(error).__name__}: {error}", traceback.format_exc()) from error
