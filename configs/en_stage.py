"""Train the enhancement generator against its global discriminator.

python -m reen_jax.main --config=configs/en_stage.py[:tiny|small|long|paper] [--config.scenes=FOLDER]

The ReEn-GAN jobs share their keys and presets: see reen_jax/presets.py and docs/papers.md.
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    return presets.proxy_job("en_stage", preset)
