"""Brighten a dark RAW file, or a folder of them.

python -m reen_jax.main --config=configs/enhance.py --config.scenes=FILE_OR_FOLDER [--config.ratio=50]
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    config = presets.base("enhance")
    del config.isp
    config.checkpoint = ""  # the workdir of lowlight.py; empty for the weights that ship with the package
    config.ratio = 0.0  # alpha1, the wanted exposure over the one taken; 0 picks it for each file
    config.exposure = 0.0  # the wanted exposure in seconds, in place of a ratio
    config.alpha2 = "between"  # a number from 0 to 1, or how it follows alpha1: between or proportional
    config.sweep = False  # also a contact sheet of six exposures for each file
    config.bits = 8  # or 16
    config.format = "png"  # or tiff
    config.upright = True  # turn each image as its camera file says
    return presets.apply(config, preset, {"tiny": {"sample_size": (64, 96)}})
