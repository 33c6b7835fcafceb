"""Brightens dark RAW files with the low-light network."""

from typing import Any

import tqdm
from ml_collections import ConfigDict

from reen_jax import data, files, images, workdirs
from reen_jax.data import sample, synthesis
from reen_jax.errors import InputError
from reen_jax.report import pictures

_SWEEP_STOPS = (-2, -1, -0.5, 0, 0.5, 1)


def _alpha2(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text.strip().lower()


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    if config.format.lower() not in ("png", "tiff") or config.bits not in (8, 16):
        raise InputError(f"format is {config.format!r} and bits is {config.bits}; give png or tiff, and 8 or 16.")
    if config.scenes:
        scenes = data.load_scenes(config.scenes)
    else:
        print(f"No scenes were given, so this runs on {sample.NAME}.")
        scenes = sample.scenes(config.sample_size, 0.02, synthesis.Noise(2e-4, 4e-4))
    # Imported only now, so that a bad file is refused without waiting for JAX.
    from reen_jax.lowlight import enhancing, load_model

    model, alpha2 = load_model(config.checkpoint), _alpha2(config.alpha2)
    ratios = [enhancing.ratio_for(scene.frame(), config.ratio or None, config.exposure or None) for scene in scenes]
    strengths = [enhancing.strength_for(model, ratio, alpha2) for ratio in ratios]
    identity = {key: config[key] for key in ("job", "bits", "format", "upright")} | {"model": model.digest}
    identity["scenes"] = files.digest([[(scene.name, scene.digest) for scene in scenes], ratios, strengths])
    made = {}
    with workdirs.claim(workdir, identity) as folder:
        for scene, ratio, strength in zip(tqdm.tqdm(scenes, unit="frame", leave=False), ratios, strengths, strict=True):
            frame, name = scene.frame(), f"{scene.name}.{config.format.lower()}"
            if not (folder / name).exists():
                image = enhancing.enhance(
                    frame, model, ratio=ratio, alpha2=alpha2, bits=config.bits, upright=config.upright
                )
                images.write(folder / name, image)
            if config.sweep:
                tiles = [
                    pictures.tile(
                        enhancing.enhance(frame, model, ratio=one, alpha2=alpha2), f"ratio {one:.3g}", side=640
                    )
                    for one in (ratio * 2**stop for stop in _SWEEP_STOPS)
                ]
                images.write(folder / "sweeps" / f"{scene.name}.png", pictures.sheet(tiles, 3))
            made[name] = {"alpha1": ratio, "alpha2": strength}
        result = {"version": 1, "job": "enhance", "images": made}
        files.write_json(folder / "result.json", result)
    print(*(f"{name}: ratio {alphas['alpha1']:.3g}" for name, alphas in made.items()), f"Files: {folder}", sep="\n")
    return result
