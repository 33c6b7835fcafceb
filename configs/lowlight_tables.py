"""The low-light paper's experiments: A to D, the filter sizes and the direction of tuning.

python -m reen_jax.main --config=configs/lowlight_tables.py[:tiny|paper] [--config.data.series=FOLDER]

It has the keys of lowlight.py, and reuses that job's trainings when given its workdir.
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    return presets.lowlight_job("lowlight_tables", preset)
