"""Train the adaptive low-light network.

python -m reen_jax.main --config=configs/lowlight.py[:tiny|shipped|paper] [--config.data.series=FOLDER]

The keys are in reen_jax/presets.py and docs/lowlight.md.
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    return presets.lowlight_job("lowlight", preset)
