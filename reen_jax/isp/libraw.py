"""LibRaw's own processing, through rawpy, with a ready parameter space."""

import io
from importlib import metadata
from typing import Any

import numpy as np

from reen_jax.errors import InputError, unknown
from reen_jax.isp import workers
from reen_jax.isp.parameter import ParameterSpec
from reen_jax.isp.protocol import Isp
from reen_jax.isp.space import Params
from reen_jax.raw import Frame, camera

_RE, _EN = {"stage": "reconstruction"}, {"stage": "enhancement"}
# Wavelet denoising is left out: in LibRaw 0.22.2 it corrupts the heap.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "demosaic": _RE | {"default": "AHD", "choices": ("LINEAR", "VNG", "PPG", "AHD", "DCB", "DHT")},
    "fbdd": _RE | {"default": 0, "min": 0, "max": 2, "type": "int"},
    "median_passes": _RE | {"default": 0, "min": 0, "max": 4, "type": "int"},
    "exposure": _EN | {"default": 1.0, "min": 0.25, "max": 8, "scale": "log"},
    "preserve_highlights": _EN | {"default": 0.0, "min": 0, "max": 1},
    "red_gain": _EN | {"default": 1.0, "min": 0.4, "max": 2.5, "scale": "log"},
    "blue_gain": _EN | {"default": 1.0, "min": 0.4, "max": 2.5, "scale": "log"},
    "brightness": _EN | {"default": 1.0, "min": 0.4, "max": 2.5, "scale": "log"},
    "gamma_power": _EN | {"default": 2.222, "min": 1.2, "max": 4, "scale": "log"},
    "gamma_slope": _EN | {"default": 4.5, "min": 1.5, "max": 20, "scale": "log"},
}


def postprocess(frame: Frame, params: dict[str, Any]) -> np.ndarray:
    """H x W x 3 uint8. The gains multiply the white balance as shot, or else the grey-world one."""
    import rawpy

    red, blue = frame.gains()
    with rawpy.imread(io.BytesIO(camera.encode_dng(frame))) as file:
        return file.postprocess(
            demosaic_algorithm=rawpy.DemosaicAlgorithm[params["demosaic"]],
            fbdd_noise_reduction=rawpy.FBDDNoiseReductionMode(params["fbdd"]),
            median_filter_passes=params["median_passes"],
            exp_shift=params["exposure"],
            exp_preserve_highlights=params["preserve_highlights"],
            user_wb=[red * params["red_gain"], 1, blue * params["blue_gain"], 1],
            bright=params["brightness"],
            gamma=(params["gamma_power"], params["gamma_slope"]),
            no_auto_bright=True,
            adjust_maximum_thr=0,
            user_flip=0,
        )


class LibrawIsp(Isp):
    bytes_per_value = 1

    def _specs(self, frame: Frame) -> dict[str, ParameterSpec]:
        listed = {name: spec.model_dump(exclude_unset=True) for name, spec in self.description.parameters.items()}
        for name in listed.keys() - _PARAMETERS.keys():
            raise InputError(unknown("LibRaw parameter", name, _PARAMETERS))
        left_out = {"lock": bool(listed)}
        return {name: ParameterSpec(**entry | listed.get(name, left_out)) for name, entry in _PARAMETERS.items()}

    def _version(self) -> Any:
        return metadata.version("rawpy")

    def _render(self, frame: Frame, params: Params) -> np.ndarray:
        return workers.render("libraw", frame, {"params": params}, self.description.timeout)
