"""Render a RAW file, or a folder of them, to PNG.

python -m reen_jax.main --config=configs/render.py --config.scenes=FOLDER --config.params=params.json
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    config = presets.base("render")
    config.params = ""  # a settings file or a result.json; empty for the start settings
    config.upright = True  # turn each image as its camera file says
    return presets.apply(config, preset, {"tiny": {"sample_size": (64, 96)}})
