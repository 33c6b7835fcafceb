"""An ISP that we cannot call at all, such as a hardware rig: jobs go out in batches, images come back."""

from pathlib import Path

import numpy as np

from reen_jax.errors import InputError
from reen_jax.isp import exchange
from reen_jax.isp.description import OfflineDescription
from reen_jax.isp.space import Params
from reen_jax.raw import Frame


class AwaitingImages(Exception):
    """The run has written a batch of jobs, and goes on once their images are there."""

    def __init__(self, folder: Path, missing: int) -> None:
        super().__init__(
            f"Waiting for {missing} images. Render the jobs listed in {folder / 'jobs.json'}, "
            "save each image as its `output`, and run the same command again."
        )
        self.folder = folder


class OfflineIsp(exchange.FileIsp):
    def __init__(self, description: OfflineDescription, source: str, folder: Path) -> None:
        super().__init__(description, source, folder)
        self.round_trips = description.round_trips

    def _render(self, frame: Frame, params: Params) -> np.ndarray:
        raise InputError(f"{self.source}: an offline ISP renders only in the batches of a tuning run.")
