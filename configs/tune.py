"""The main job: tune an ISP.

python -m reen_jax.main --config=configs/tune.py --config.scenes=FOLDER --config.isp=isp.yaml
"""

from ml_collections import ConfigDict

from reen_jax import presets


def get_config(preset: str = "") -> ConfigDict:
    config = presets.base("tune")
    config.budget = 300  # all ISP calls of the run, scoring included
    config.method = "auto"
    config.objective = ""  # such as ssim, l1=1,ssim=0.2 or loss.py:name; empty for PSNR, or the marked charts
    config.lowlight = ""  # for scenes with no reference, a network makes one: shipped, or the workdir of lowlight.py
    config.ratio = 0.0  # how much brighter those references are; 0 picks it
    config.nodes = ""  # for a table of settings by ISO: auto, or its ISO values such as 100,400,1600
    config.held_out = 1 / 3  # the share of the scenes that only the final score sees
    config.seed = 0
    config.cluster = ""  # the address of a Dask scheduler; empty for local workers
    return presets.apply(
        config,
        preset,
        {"tiny": {"budget": 40, "sample_size": (64, 96)}, "iso": {"nodes": "100,400,1600,6400", "budget": 600}},
    )
