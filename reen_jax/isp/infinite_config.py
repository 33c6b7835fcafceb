"""Infinite-ISP's configuration: our default one, its checks, and setting values by dotted name."""

import contextlib
import functools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from reen_jax import colour
from reen_jax.errors import InputError, unknown
from reen_jax.raw import PATTERNS, Frame

Config = Mapping[str, Mapping[str, Any]]

SITES = ("r", "gr", "gb", "b")
AWB_ALGORITHMS = ("grey_world", "norm_2", "pca")
RENDER_3A = "platform.render_3a"
# The paper's reconstruction stage is the pipeline with these turned off.
ENHANCEMENT_OFF = {
    "auto_white_balance.is_enable": False,
    "color_saturation_enhancement.is_enable": False,
    "ldci.is_enable": False,
}
_NOT_BUILT_IN = ("crop", "dead_pixel_correction", "scale", "yuv_conversion_format")
_POSITIVE = {
    "bayer_noise_reduction": ("filter_window", *(f"{c}_std_dev_{kind}" for c in "rgb" for kind in "sr")),
    "ldci": ("clip_limit", "wind"),
    "sharpen": ("sharpen_sigma",),
    "2d_noise_reduction": ("window_size", "patch_size", "wts"),
}
# Keys of the default that only the real Infinite-ISP reads.
_NOT_READ = {"is_save", "is_debug", "filename", "disable_progress_bar", "leave_pbar_string", "save_format"}
_NOT_READ |= {"range", "width", "height", "is_auto", "r_lut"}


@functools.cache
def _srgb_table(bit_depth: int) -> list[int]:
    top = 2**bit_depth - 1
    return np.rint(colour.linear_to_srgb(np.arange(top + 1) / top) * top).astype(int).tolist()


def _plain(number: float) -> float:
    return int(number) if float(number).is_integer() else float(number)


def sensor_info(frame: Frame) -> dict[str, Any]:
    height, width = frame.mosaic.shape
    return {"bayer_pattern": frame.pattern.lower(), "bit_depth": frame.bit_depth, "width": width, "height": height}


def default(frame: Frame) -> dict[str, dict[str, Any]]:
    """A whole configuration for `frame`'s sensor, which the real Infinite-ISP accepts too.

    It has the frame's levels, white balance and colour matrix, the sRGB curve, and the defaults of the
    ReEn-GAN paper's Table 1. A frame with no white balance of its own gets automatic white balance.
    """
    black, white = frame.levels
    red_gain, blue_gain = frame.white_balance or (1.0, 1.0)
    matrix = np.array(frame.color_matrix or np.eye(3)).tolist()
    levels = {
        f"{site}_{key}": _plain(value)
        for key, values in (("offset", black), ("sat", white))
        for site, value in zip(SITES, values, strict=True)
    }
    sigmas = {
        f"{name}_std_dev_{kind}": value
        for name, tonal in zip("rgb", (0.1, 0.08, 0.1), strict=True)
        for kind, value in (("s", 1), ("r", tonal))
    }
    on, off = {"is_enable": True}, {"is_enable": False}
    sections: dict[str, dict[str, Any]] = {
        "platform": {
            "filename": "frame.raw",
            "disable_progress_bar": True,
            "leave_pbar_string": False,
            "render_3a": frame.white_balance is None,
            "save_format": "png",
        },
        "sensor_info": sensor_info(frame) | {"range": 2**frame.bit_depth - 1},
        "crop": off | {"new_width": frame.mosaic.shape[1], "new_height": frame.mosaic.shape[0]},
        "dead_pixel_correction": off | {"dp_threshold": 2 ** (frame.bit_depth - 5)},
        "black_level_correction": on | {"is_linear": True} | levels,
        "oecf": off | {"r_lut": []},
        "digital_gain": {"is_auto": True, "gain_array": [1, 2, 4, 8, 16, 32], "current_gain": 0, "ae_feedback": 0},
        "lens_shading_correction": off,
        "bayer_noise_reduction": on | {"filter_window": 9} | sigmas,
        "auto_white_balance": on
        | {"algorithm": "norm_2", "underexposed_percentage": 5, "overexposed_percentage": 0.1, "percentage": 3.5},
        "white_balance": on | {"is_auto": True, "r_gain": red_gain, "b_gain": blue_gain},
        "demosaic": {},
        "color_correction_matrix": on
        | {f"corrected_{name}": row for name, row in zip(("red", "green", "blue"), matrix, strict=True)},
        "gamma_correction": on | {f"gamma_lut_{frame.bit_depth}": _srgb_table(frame.bit_depth)},
        "auto_exposure": off | {"center_illuminance": 90, "histogram_skewness": 0.9},
        "color_space_conversion": {"conv_standard": 2},
        "color_saturation_enhancement": on | {"saturation_gain": 1.5},
        "ldci": off | {"clip_limit": 1, "wind": 16},
        "sharpen": on | {"sharpen_sigma": 5, "sharpen_strength": 1},
        "2d_noise_reduction": on | {"window_size": 9, "patch_size": 5, "wts": 10},
        "rgb_conversion": on,
        "scale": off | {"new_width": frame.mosaic.shape[1], "new_height": frame.mosaic.shape[0]},
        "yuv_conversion_format": off | {"conv_type": "444"},
    }
    return {name: section | {"is_debug": False, "is_save": False} for name, section in sections.items()}


@functools.cache
def _required_keys() -> list[tuple[str, str, Any]]:
    """(section, key, an example) for every setting that a render reads."""
    example = default(Frame(np.zeros((2, 2), np.uint16), "RGGB", 8, 0, 255))
    return [("digital_gain", "is_auto", True)] + [
        (name, key, value)
        for name, section in example.items()
        for key, value in section.items()
        if key not in _NOT_READ and "_lut_" not in key and (name not in _NOT_BUILT_IN or key == "is_enable")
    ]


def _kind(value: Any) -> str:
    if type(value) in (int, float):  # Every render checks a hundred of these.
        return "a number" if math.isfinite(value) else "not finite"
    if isinstance(value, bool | np.bool_):
        return "true or false"
    if isinstance(value, numbers.Real):
        return "a number" if np.isfinite(float(value)) else "not finite"
    return "a list" if isinstance(value, list | tuple | np.ndarray) else "text"


def _faults(config: Config) -> Iterator[str]:
    """Yields what is wrong with `config`. Each check may rely on those before it."""
    for name, key, example in _required_keys():
        section = config.get(name)
        if not isinstance(section, Mapping) or key not in section:
            yield f"{name}.{key} is missing; give a whole Infinite-ISP configuration"
        elif _kind(section[key]) != _kind(example) and key != "ae_feedback":
            yield f"{name}.{key} must be {_kind(example)}, not {section[key]!r:.40}"
    for name, keys in _POSITIVE.items():
        for key in keys:
            if config[name]["is_enable"] and config[name][key] <= 0:
                yield f"{name}.{key} must be above 0, not {config[name][key]}"
    for name, key, allowed in (
        ("sensor_info", "bayer_pattern", [pattern.lower() for pattern in PATTERNS]),
        ("sensor_info", "bit_depth", range(8, 17)),
        ("auto_white_balance", "algorithm", AWB_ALGORITHMS),
        ("color_space_conversion", "conv_standard", (1, 2)),
        ("digital_gain", "current_gain", range(len(config["digital_gain"]["gain_array"]))),
    ):
        if config[name][key] not in allowed:
            yield unknown(f"{name}.{key}", config[name][key], map(str, allowed))
    blc, depth = config["black_level_correction"], config["sensor_info"]["bit_depth"]
    for site in SITES:
        if blc["is_enable"] and blc["is_linear"] and blc[f"{site}_sat"] <= blc[f"{site}_offset"]:
            yield f"black_level_correction.{site}_sat must be above {site}_offset"
    for name, key in (("gamma_correction", f"gamma_lut_{depth}"), ("oecf", "r_lut")):
        if config[name]["is_enable"] and len(config[name].get(key, ())) < 2**depth:
            yield f"{name}.{key} needs {2**depth} entries for {depth}-bit frames"


def check(config: Config, source: object) -> None:
    """Refuses a configuration on which Infinite-ISP would raise or silently give garbage."""
    for fault in _faults(config):
        raise InputError(f"{source}: {fault}")
    if not config["rgb_conversion"]["is_enable"] or config["yuv_conversion_format"]["is_enable"]:
        raise InputError(f"{source}: gives YUV; turn rgb_conversion on and yuv_conversion_format off.")


def check_supported(config: Config, source: object) -> None:
    for name in _NOT_BUILT_IN:
        if config[name]["is_enable"]:
            raise InputError(f"{source}: the built-in ISP has no {name} module; turn it off or use `kind: infinite`.")


def stepped_gain(config: Config, index: int, feedback: float | None) -> int:
    """The index into `gain_array` after the digital gain has answered the exposure `feedback`."""
    digital = config["digital_gain"]
    step = int(np.sign(feedback or 0)) if digital["is_auto"] else 0
    return min(max(index - step, 0), len(digital["gain_array"]) - 1)


def get(config: Config, name: str) -> Any:
    """The value of `section.key`, or of `section.key.index` in a list."""
    section, key, *index = (*name.split("."), "") if "." not in name else name.split(".")
    try:
        value = config[section][key]
        return value[int(*index)] if index else value
    except (KeyError, IndexError, TypeError, ValueError):
        names = [f"{s}.{k}" for s, keys in config.items() if isinstance(keys, Mapping) for k in keys]
        raise InputError(unknown("setting", name, names)) from None


def like(example: Any, value: Any) -> Any:
    """`value` as Infinite-ISP wants it where `example` stands: names in lower case, numbers out of their quotes."""
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str):
        return value
    if _kind(example) == "a number":
        with contextlib.suppress(ValueError):
            return _plain(float(value))
    return value.strip().lower()


def with_values(config: Config, values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """A copy of `config` with `values` set, and with whatever they need in order to take effect."""
    changed = {name: dict(keys) if isinstance(keys, Mapping) else keys for name, keys in config.items()}
    if values.get(RENDER_3A) and not config["platform"]["render_3a"]:
        # 3A is turned on for white balance alone, so the exposure must stay where it was. The
        # estimated gains only reach the next pass under `digital_gain.is_auto`.
        digital = config["digital_gain"]
        gain = stepped_gain(config, digital["current_gain"], digital["ae_feedback"])
        changed["digital_gain"].update(is_auto=True, current_gain=gain, ae_feedback=0)
        changed["auto_exposure"]["is_enable"] = False
        changed["auto_white_balance"]["is_enable"] = True
    for name, value in values.items():
        get(config, name)
        section, key, *index = name.split(".")
        if index:
            changed[section][key] = list(changed[section][key])
            changed[section][key][int(*index)] = value
        else:
            changed[section][key] = value
    return changed


def exposure_settled(index: int, feedback: float | None, visited: set[int]) -> bool:
    """Whether the 3A passes end. Unlike Infinite-ISP's, they also end when a gain comes round again."""
    return not feedback or (feedback == 1 and index == 0) or index in visited
