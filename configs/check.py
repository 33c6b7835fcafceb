"""Inspect files and an ISP before spending time on them.

python -m reen_jax.main --config=configs/check.py --config.scenes=FOLDER --config.isp=isp.yaml
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    config = presets.base("check")
    config.call_isp = True  # costs up to three renders per parameter
    config.budget = 300  # of the run whose cost is estimated
    return presets.apply(config, preset, {"tiny": {"sample_size": (64, 96)}})
