"""A trained low-light network, and its file."""

import dataclasses
import functools
import hashlib
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import numpy as np

from reen_jax import files, tensorfile
from reen_jax.errors import InputError, unknown
from reen_jax.models.architecture import LowLightArchitecture

VERSION = 1
FILE_NAME = "lowlight.safetensors"
RULES = ("between", "proportional")


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """
    Attributes:
        layers: The U-Net's weights, those of the modulation included.
        ends: The `alpha1` at which the base was trained, and that at which the modulation was.
    """

    architecture: LowLightArchitecture
    layers: dict[str, Any]
    ends: tuple[float, float]

    def alpha2(self, alpha1: float, rule: str = "between") -> float:
        """Linear `between` the trained ends, or `proportional` to `alpha1`. Outside them it rests at 0 or 1."""
        if rule not in RULES:
            raise InputError(unknown("rule for alpha2", rule, RULES))
        first, last = self.ends if rule == "between" or self.ends[0] > self.ends[1] else (0, self.ends[1])
        return float(np.clip((alpha1 - first) / (last - first), 0, 1)) if first != last else 0.0

    @functools.cached_property
    def on_device(self) -> dict[str, Any]:
        return jax.device_put(self.layers)

    @functools.cached_property
    def digest(self) -> str:
        return files.digest([hashlib.sha256(leaf.tobytes()).hexdigest() for leaf in jax.tree.leaves(self.layers)])

    def save(self, folder: files.PathLike) -> Path:
        header = {"kind": "lowlight", "version": VERSION, "ends": self.ends}
        path = Path(folder) / FILE_NAME
        tensorfile.write(path, header | {"architecture": dataclasses.asdict(self.architecture)}, self.layers)
        return path


@functools.cache
def _shipped() -> Model:
    return load_model(str(resources.files("reen_jax.lowlight") / FILE_NAME))


def load_model(path: files.PathLike | None = None) -> Model:
    """From its file or the workdir of its training; with no path, the weights that ship with the package."""
    if not path:
        return _shipped()
    header, layers = tensorfile.read(path, FILE_NAME, VERSION, "a low-light network")
    return Model(LowLightArchitecture.from_json(header["architecture"]), layers, tuple(header["ends"]))
