"""Renders RAW files with given settings."""

from typing import Any

import numpy as np
import tqdm
from ml_collections import ConfigDict

from reen_jax import files, images, isp, workdirs
from reen_jax.errors import InputError, RenderError
from reen_jax.jobs import inputs


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    target, scenes = isp.load(config.isp), inputs.scenes(config)
    params = inputs.settings(config.params, target, scenes[0].frame())
    for scene in scenes:
        target.check(scene.frame())
    identity = {"job": "render", "ISP": target.fingerprint(), "params": params, "upright": config.upright}
    with workdirs.claim(workdir, identity | {"scenes": files.digest([(s.name, s.digest) for s in scenes])}) as folder:
        for scene in tqdm.tqdm(scenes, unit="frame", leave=False):
            frame = scene.frame()
            try:
                image = target.render(frame, params)
            except RenderError as error:
                raise InputError(
                    f"{target.source}: the ISP fails on {scene.name}: {error}.\n{error.log}".strip()
                ) from None
            images.write(folder / f"{scene.name}.png", np.rot90(image, frame.quarter_turns * config.upright))
        result = {"version": 1, "params": params, "renders": len(scenes), "images": [f"{s.name}.png" for s in scenes]}
        files.write_json(folder / "result.json", result)
    print(f"Rendered {len(scenes)} frames into {folder}")
    return result
