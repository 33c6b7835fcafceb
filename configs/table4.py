"""Table 4: what a detector scores with the settings that each method finds.

python -m reen_jax.main --config=configs/table4.py[:tiny|paper] --config.scenes=KITTI_FOLDER --config.folds=3

It has the keys of detect.py, and under `proxies` those of joint.py.
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    config = presets.detection_base("table4")
    config.params = ""  # a settings file of your own, for one more row
    config.proxies = presets.proxy_job("joint", preset)
    return presets.apply(config, preset, presets.DETECTION_PRESETS | {"paper": {"proxies.tuning.epochs": 35}})
