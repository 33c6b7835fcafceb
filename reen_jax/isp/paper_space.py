"""Table 1 of the ReEn-GAN paper, fitted to a configuration and without its invalid ends."""

import math
from typing import Any

from reen_jax.isp import infinite_config
from reen_jax.isp.infinite_config import RENDER_3A, SITES, Config
from reen_jax.isp.space import Params

_ALGORITHM = "auto_white_balance.algorithm"
_RE: dict[str, Any] = {"stage": "reconstruction"}
_EN: dict[str, Any] = {"stage": "enhancement"}
_OPTIONAL_MODULES = {
    "bayer_noise_reduction": _RE,
    "sharpen": _RE,
    "2d_noise_reduction": _RE,
    "color_saturation_enhancement": _EN,
    "ldci": _EN,
}
ALL_ON: Params = {RENDER_3A: True, _ALGORITHM: "pca", **{f"{name}.is_enable": True for name in _OPTIONAL_MODULES}}


# The description of the built-in ISP at the paper's default settings, with every optional module's switch free.
WITH_SWITCHES = {
    "kind": "builtin",
    "space": "switches",
    "parameters": {name: {"default": value} for name, value in ALL_ON.items()},
}


def _table(config: Config) -> dict[str, dict[str, Any]]:
    blc, top = config["black_level_correction"], 2 ** (config["sensor_info"]["bit_depth"] + 1)
    table = {}
    for site in SITES if blc["is_enable"] and blc["is_linear"] else ():
        lowest = math.floor(blc[f"{site}_offset"]) + 1
        table[f"black_level_correction.{site}_sat"] = _RE | {
            "min": lowest,
            "max": top,
            "type": "int",
            "affects": "colour",
        }
    for colour in "rgb":
        spatial = f"bayer_noise_reduction.{colour}_std_dev_s"
        table[spatial] = _RE | {"min": 1, "max": 12, "type": "int"}
        table[f"bayer_noise_reduction.{colour}_std_dev_r"] = _RE | {"min": 0.01, "max": spatial}
    return table | {
        "sharpen.sharpen_sigma": _RE | {"min": 1, "max": 12},
        "sharpen.sharpen_strength": _RE | {"min": 0, "max": 8},
        "2d_noise_reduction.wts": _RE | {"min": 1, "max": 16, "type": "int"},
        "auto_white_balance.underexposed_percentage": _EN | {"min": 0, "max": 16},
        "auto_white_balance.overexposed_percentage": _EN | {"min": 0, "max": 16},
        "auto_white_balance.percentage": _EN | {"min": 0.1, "max": 16},
        "color_saturation_enhancement.saturation_gain": _EN | {"min": 0, "max": 8},
        "ldci.clip_limit": _EN | {"min": 1, "max": 5, "type": "int"},
    }


def _admit(spec: dict[str, Any], start: float, config: Config) -> dict[str, Any]:
    """Widens `spec` until it holds the user's own value."""
    high = spec["max"]
    if not isinstance(high, str):
        high = max(high, start)
    elif start > infinite_config.get(config, high):
        high = max(12, start)
    kind = spec.get("type") if start == int(start) else None
    return spec | {
        "min": min(spec["min"], start),
        "max": high,
        "type": kind,
        "scale": "log" if start >= 0 else "linear",
    }


def specs(config: Config, variant: str) -> dict[str, dict[str, Any]]:
    """Parameter entries without their defaults.

    Args:
        config: Where the run starts.
        variant: "paper" is the 18 parameters alone. "default" adds the switches that some of them need.
            "switches" also lets every optional module be turned off.
    """
    table = {name: _admit(spec, infinite_config.get(config, name), config) for name, spec in _table(config).items()}
    if variant == "paper":
        return table
    switches = {
        RENDER_3A: _EN,
        _ALGORITHM: _EN | {"choices": infinite_config.AWB_ALGORITHMS, "needs": {RENDER_3A: True}},
    }
    for module, stage in _OPTIONAL_MODULES.items():
        if variant == "switches" or module == "ldci" or not config[module]["is_enable"]:
            switches[f"{module}.is_enable"] = stage
    for name, spec in table.items():
        module = name.split(".")[0]
        if module == "auto_white_balance":
            spec["needs"] = {RENDER_3A: True} | ({_ALGORITHM: "pca"} if name.endswith(".percentage") else {})
        elif f"{module}.is_enable" in switches:
            spec["needs"] = {f"{module}.is_enable": True}
    return table | switches
