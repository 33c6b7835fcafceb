"""Any executable as an ISP. It runs without a shell, in the folder of its description."""

import os
import shutil
from pathlib import Path

import numpy as np

from reen_jax.errors import InputError, RenderError
from reen_jax.isp import exchange, workers
from reen_jax.isp.description import CommandDescription
from reen_jax.isp.space import Params
from reen_jax.raw import Frame


class CommandIsp(exchange.FileIsp):
    description: CommandDescription

    def __init__(self, description: CommandDescription, source: str, folder: Path) -> None:
        super().__init__(description, source, folder)
        name = description.command[0]
        executable = shutil.which(folder / name) or (None if os.sep in name else shutil.which(name))
        if executable is None:
            raise InputError(f"{source}: cannot run {name!r}; check its path, and that it is executable.")
        self._executable = os.path.abspath(executable)
        used = exchange.placeholders("\n".join(description.command), exchange.IN_ARGUMENT, self.known, source)
        if ("config" in used) != (self.template_path is not None):
            raise InputError(f'{source}: a `template` reaches the program as "{{config}}"; give both or neither.')
        used |= self.in_template
        for needed in {"raw", "output"} - used:
            raise InputError(f'{source}: the program is never told its {needed} file; add "{{{needed}}}" to `command`.')
        for lost in sorted(description.parameters.keys() - used) if "params" not in used else ():
            raise InputError(f'{source}: {lost} never reaches the program; add "{{params}}" or a placeholder for it.')

    @property
    def workers(self) -> int:
        # A vendor's program may need a licence seat, or write to a fixed file.
        return self.description.workers or 1

    def _program(self) -> list[Path]:
        named = [self.folder / argument.rpartition("=")[2] for argument in self.description.command[1:]]
        return [*super()._program(), Path(self._executable), *filter(os.path.isfile, named)]

    def _render(self, frame: Frame, params: Params) -> np.ndarray:
        with workers.scratch() as folder:
            values = self.write_job(frame, params, folder / "job")
            arguments = [exchange.fill(word, exchange.IN_ARGUMENT, values) for word in self.description.command[1:]]
            request = {"argv": [self._executable, *arguments], "cwd": str(self.folder)}
            workers.call("command", request, folder, self.description.timeout)
            try:
                image = self.read_output(Path(values["output"]), frame.mosaic.shape)
                self.check_output(image, frame.mosaic.shape)
            except RenderError as error:
                error.log = workers.read_log(folder)
                raise
            return image
