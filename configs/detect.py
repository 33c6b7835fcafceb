"""Tune an ISP for a detector. The first run downloads DETR (170 MB).

python -m reen_jax.main --config=configs/detect.py --config.scenes=KITTI_OR_COCO_FOLDER

The keys are in reen_jax/presets.py and docs/detection.md.
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    return presets.apply(presets.detection_base("detect"), preset, presets.DETECTION_PRESETS)
