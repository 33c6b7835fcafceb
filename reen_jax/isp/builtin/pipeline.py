"""The order of the modules, and the 3A passes.

Each module is compiled once for a frame size and its window sizes. Every other setting is traced.
"""

import functools
from typing import Any

import jax
import numpy as np

from reen_jax.errors import InputError
from reen_jax.isp import infinite_config
from reen_jax.isp.builtin import bayer, nonlocal_means, statistics, yuv
from reen_jax.isp.infinite_config import SITES, Config
from reen_jax.raw.frame import check_size

Gains = tuple[float, float]


def _floats(values: Any) -> np.ndarray:
    return np.asarray(values, np.float32)


def _top(config: Config) -> float:
    return 2.0 ** config["sensor_info"]["bit_depth"] - 1


def _pattern(config: Config) -> str:
    return config["sensor_info"]["bayer_pattern"].upper()


def _linearise(mosaic: np.ndarray, config: Config) -> jax.Array:
    planes = bayer.split(mosaic, _pattern(config))
    if (blc := config["black_level_correction"])["is_enable"]:
        offsets, sats = (_floats([blc[f"{site}_{key}"] for site in SITES]) for key in ("offset", "sat"))
        planes = bayer.black_level(planes, offsets, sats, bool(blc["is_linear"]), _top(config))
    if config["oecf"]["is_enable"]:
        planes = bayer.look_up(planes, _floats(config["oecf"]["r_lut"]))
    return planes


def _amplify_and_denoise(planes: jax.Array, config: Config, gain_index: int) -> jax.Array:
    planes = bayer.amplify(planes, _floats([config["digital_gain"]["gain_array"][gain_index]] * 4), _top(config))
    if not (bnr := config["bayer_noise_reduction"])["is_enable"]:
        return planes
    sigmas = _floats([[bnr[f"{colour}_std_dev_s"], bnr[f"{colour}_std_dev_r"]] for colour in "rgb"])
    return bayer.denoise(planes, _pattern(config), int(bnr["filter_window"]), sigmas, _top(config))


def _develop(planes: jax.Array, config: Config, gains: Gains) -> tuple[jax.Array, ...]:
    top = _top(config)
    if config["white_balance"]["is_enable"]:
        planes = bayer.amplify(planes, _floats([gains[0], 1, 1, gains[1]]), top)
    rgb = bayer.demosaic(planes, _pattern(config), top)
    if (ccm := config["color_correction_matrix"])["is_enable"]:
        rgb = bayer.correct_colour(rgb, _floats([ccm[f"corrected_{c}"] for c in ("red", "green", "blue")]), top)
    if (gamma := config["gamma_correction"])["is_enable"]:
        table = _floats(gamma[f"gamma_lut_{config['sensor_info']['bit_depth']}"])
        rgb = tuple(bayer.look_up(channel, table) for channel in rgb)
    return rgb


def _finish(rgb: tuple[jax.Array, ...], config: Config) -> jax.Array:
    standard, cse = config["color_space_conversion"]["conv_standard"], config["color_saturation_enhancement"]
    luma_offset = 2 ** (config["sensor_info"]["bit_depth"] / 2) if standard == 1 else 0.0
    saturation = float(cse["saturation_gain"]) if cse["is_enable"] else 1.0
    planes = yuv.from_rgb(rgb, yuv.TO_YUV[standard], luma_offset, saturation, _top(config))
    y, u, v = (bayer.merge(channel, _pattern(config)) for channel in planes)
    if (ldci := config["ldci"])["is_enable"]:
        y = yuv.equalise(y, float(ldci["clip_limit"]), int(ldci["wind"]))
    if (sharpen := config["sharpen"])["is_enable"]:
        y = yuv.sharpen(y, float(sharpen["sharpen_sigma"]), float(sharpen["sharpen_strength"]))
    if (nlm := config["2d_noise_reduction"])["is_enable"]:
        y = nonlocal_means.denoise(y, float(nlm["wts"]), int(nlm["window_size"]) // 2, int(nlm["patch_size"]) // 2)
    return yuv.to_rgb(y, u, v, yuv.TO_RGB[standard], 16.0 if standard == 1 else 0.0)


def _estimate_gains(planes: jax.Array, config: Config, gains: Gains) -> Gains:
    if not (awb := config["auto_white_balance"])["is_enable"]:
        return gains
    limits = awb["underexposed_percentage"], awb["overexposed_percentage"], awb["percentage"]
    return statistics.white_balance_gains(planes, _top(config), awb["algorithm"], *limits)


def render(mosaic: np.ndarray, config: Config) -> np.ndarray:
    """Renders H x W sensor codes to H x W x 3 uint8.

    Args:
        mosaic: Its size is its own; `sensor_info` gives its pattern and bit depth.
        config: A whole Infinite-ISP configuration.
    """
    if np.ndim(mosaic) != 2:
        raise InputError(f"mosaic: shape {np.shape(mosaic)}; it must be height x width.")
    check_size(mosaic.shape[0], mosaic.shape[1], "mosaic")
    infinite_config.check(config, "config")
    infinite_config.check_supported(config, "config")
    # Passes at the same digital gain share everything up to white balance.
    denoised = functools.lru_cache(1)(functools.partial(_amplify_and_denoise, _linearise(mosaic, config), config))
    digital, exposure = config["digital_gain"], config["auto_exposure"]
    index = infinite_config.stepped_gain(config, digital["current_gain"], digital["ae_feedback"])
    gains = config["white_balance"]["r_gain"], config["white_balance"]["b_gain"]

    visited: set[int] = set()
    settled = not (config["platform"]["render_3a"] and digital["is_auto"])
    while not settled:
        planes, feedback = denoised(index), 0
        if exposure["is_enable"]:
            limits = float(exposure["center_illuminance"]), exposure["histogram_skewness"]
            feedback = statistics.exposure_feedback(_develop(planes, config, gains), _top(config), *limits)
        gains = _estimate_gains(planes, config, gains)
        settled = infinite_config.exposure_settled(index, feedback, visited)
        visited.add(index)
        index = infinite_config.stepped_gain(config, index, feedback)
    return np.asarray(_finish(_develop(denoised(index), config, gains), config))
