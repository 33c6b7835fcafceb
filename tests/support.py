"""Scenes, ISPs and processes that several test files use."""

import functools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import toy_isp
import yaml

from reen_jax import images, isp, raw
from reen_jax.data import sample

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the third-party test data is not beside the checkout")

TOY = str(Path(toy_isp.__file__))
PARAMETERS = {
    "gain": {"default": 1.0, "min": 0.25, "max": 8, "scale": "log", "affects": "colour"},
    "red": {"default": 1.5, "min": 0.5, "max": 4, "scale": "log", "affects": "colour"},
    "gamma": {"default": 2.2, "min": 1, "max": 4, "stage": "enhancement"},
    "blur": {"default": 0, "min": 0, "max": 4, "type": "int", "stage": "reconstruction"},
    "unused": {"default": 0.5, "min": 0, "max": 1},
}
HIDDEN = {"gain": 1.7, "red": 2.0, "gamma": 1.8, "blur": 1}
SENSOR = {"width": 48, "height": 32, "bit_depth": 12, "pattern": "RGGB", "black_level": 200}


def toy(render=toy_isp.render, **keys):
    return isp.from_function(render, PARAMETERS, version="1", **keys)


@functools.cache
def captures(size=(32, 48)):
    return sample.scenes(size)


def planted(count=4):
    """Scenes whose references are the toy ISP's renders at HIDDEN."""
    return [scene.with_reference(toy_isp.develop(scene.frame().mosaic, HIDDEN)) for scene in captures()[:count]]


def write_yaml(path, content):
    Path(path).write_text(yaml.safe_dump(content, sort_keys=False))
    return Path(path)


def write_scenes(folder, scenes):
    folder = Path(folder)
    for scene in scenes:
        raw.save(folder / "raw" / f"{scene.name}.raw", scene.frame())
        if scene.reference:
            images.write(folder / "reference" / f"{scene.name}.png", scene.reference())
    height, width = scenes[0].frame().mosaic.shape
    write_yaml(folder / "sensor.yaml", SENSOR | {"width": width, "height": height})
    return folder


def random_frame(seed=0, size=(32, 48), bit_depth=12, pattern="RGGB", **fields):
    mosaic = np.random.default_rng(seed).integers(0, 2**bit_depth, size).astype(np.uint16)
    return raw.Frame(mosaic, pattern, bit_depth, **{"black_level": 0, "white_level": 2**bit_depth - 1} | fields)


def config(name, preset="tiny", **changes):
    loaded = runpy.run_path(str(ROOT / "configs" / f"{name}.py"))["get_config"](preset)
    loaded.update_from_flattened_dict(changes)
    return loaded


def start(*arguments, **environment):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")])} | environment
    return subprocess.Popen(
        [sys.executable, *arguments], env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def start_job(job, *flags, **environment):
    return start("-m", "reen_jax.main", f"--config=configs/{job}", *flags, **environment)


def finish(process, status=0):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == status, output
    return output
