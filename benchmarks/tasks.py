"""The benchmark's tasks. Each is made from a data folder and a seed; docs/benchmarks.md gives the folder's layout."""

import csv
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reen_jax import colour, data, images, isp, metrics, presets, raw
from reen_jax.data import sample, synthesis
from reen_jax.data import scenes as scene_sets
from reen_jax.isp import Isp, Params, infinite_config, paper_space
from reen_jax.isp.space import SPREAD
from reen_jax.jobs import detect

MAX_PSNR = 50
# Seeds below this are for development, and get other photos than the reported ones.
FIRST_REPORTED_SEED = 300
_SIZE = (256, 384)
_GAMMA_KNOTS, _OECF_KNOTS = 16, 12


class Task(NamedTuple):
    """`score` rates settings on the held-out scenes, through the real ISP; higher is better."""

    isp: Isp
    tuning: list[data.Scene]
    held_out: list[data.Scene]
    objective: Any
    score: Callable[[Params], float]


def hide_settings(target: Isp, scenes: Sequence[data.Scene], seed: int) -> tuple[Params, list[data.Scene]]:
    """Settings a normal step from the start, and the scenes with those renders as their references.

    They are drawn again if the start already scores 28 dB, or if a quarter of the references is clipped.
    """
    frames = [scene.frame() for scene in scenes]
    # A stream of its own: from the bare seed, a random search would draw these very settings.
    space, rng = target.space(frames[0]), np.random.default_rng(seed).spawn(1)[0]
    starts = [target.render(frame, space.start) for frame in frames]
    while True:
        hidden = space.decode(rng.normal(space.start_point, SPREAD))
        renders = [target.render(frame, hidden) for frame in frames]
        score = np.mean([metrics.over_frame(metrics.psnr, *pair) for pair in zip(starts, renders, strict=True)])
        clipped = np.mean([np.mean(np.abs(images.to_unit(render) - 0.5) > 0.4999) for render in renders])
        if score < 28 and clipped < 0.25:
            return hidden, [scene.with_reference(render) for scene, render in zip(scenes, renders, strict=True)]


def _matching(target: Isp, tuning: list[data.Scene], held_out: list[data.Scene]) -> Task:
    pairs = [(scene.frame(), scene.reference()) for scene in held_out if scene.reference]

    def score(params: Params) -> float:
        scores = [metrics.over_frame(metrics.psnr, target.render(frame, params), wanted) for frame, wanted in pairs]
        return float(np.mean(np.minimum(scores, MAX_PSNR)))

    return Task(target, tuning, held_out, "psnr", score)


def _hidden(target: Isp, folder: Path, seed: int) -> Task:
    _, scenes = hide_settings(target, data.load_scenes(folder / "scenes"), seed)
    return _matching(target, *scene_sets.split(scenes, 1 / 3, seed))


def look(folder: Path, seed: int) -> Task:
    return _hidden(isp.from_mapping({"kind": "builtin", "space": "paper"}), folder, seed)


def other_isp(folder: Path, seed: int) -> Task:
    return _hidden(isp.from_mapping({"kind": "libraw"}), folder, seed)


def _curve(places: np.ndarray, params: Params, name: str, knots: int) -> np.ndarray:
    """`places` in 0..1 through the rising curve whose segments have the slopes `name`.0 and on."""
    heights = np.cumsum([0, *(params[f"{name}.{knot}"] for knot in range(knots))])
    return np.interp(places, np.linspace(0, 1, knots + 1), heights / heights[-1])


def _render_wide(frame: raw.Frame, params: Params) -> np.ndarray:
    settings = {name: value for name, value in params.items() if "_slope." not in name}
    config = infinite_config.with_values(infinite_config.default(frame), paper_space.ALL_ON | settings)
    top, blc = 2**frame.bit_depth - 1, config["black_level_correction"]
    for site in infinite_config.SITES:
        blc[f"{site}_sat"] = max(blc[f"{site}_sat"], blc[f"{site}_offset"] + 1)
    linear = np.arange(top + 1) / top
    gamma = _curve(colour.linear_to_srgb(linear), params, "gamma_slope", _GAMMA_KNOTS)
    config["gamma_correction"][f"gamma_lut_{frame.bit_depth}"] = np.rint(top * gamma)
    config["oecf"] |= {"is_enable": True, "r_lut": np.rint(top * _curve(linear, params, "oecf_slope", _OECF_KNOTS))}
    return isp.builtin.render(frame.mosaic, config)


def wide(folder: Path, seed: int) -> Task:
    """The paper's 18 parameters, and 42 more: the colour matrix, a gain, black levels, and two curves."""
    frame = data.load_scenes(folder / "scenes")[0].frame()
    config, factor = infinite_config.default(frame), {"default": 1.0, "min": 0.5, "max": 2, "scale": "log"}
    specs = paper_space.specs(config, "paper")
    parameters = {name: spec | {"default": infinite_config.get(config, name)} for name, spec in specs.items()}
    for row, name in enumerate(("red", "green", "blue")):
        for column in range(3):
            entry = factor if row == column else {"default": 0.0, "min": -0.5, "max": 0.5}
            parameters[f"color_correction_matrix.corrected_{name}.{column}"] = entry
    for site, black in zip(infinite_config.SITES, frame.levels[0].tolist(), strict=True):
        parameters[f"black_level_correction.{site}_offset"] = {"default": black, "min": black / 2, "max": 1.5 * black}
    parameters["digital_gain.gain_array.0"] = factor
    for name, knots in (("gamma_slope", _GAMMA_KNOTS), ("oecf_slope", _OECF_KNOTS)):
        parameters |= {f"{name}.{knot}": factor for knot in range(knots)}
    return _hidden(isp.from_function(_render_wide, parameters, version="1"), folder, seed)


def denoise(folder: Path, seed: int) -> Task:
    """Eleven photos, with the noise of one capture from SIDD's noisier half."""
    rng = np.random.default_rng(seed)
    with (folder / "sidd" / "noise_level_functions.csv").open() as stream:
        levels = sorted((float(row["beta1_g"]), float(row["beta2_g"]) ** 0.5) for row in csv.DictReader(stream))
    noise, scenes = synthesis.Noise(*levels[rng.integers(len(levels) // 2, len(levels))]), []
    for path in sorted((folder / "photos").glob("*.png"))[seed >= FIRST_REPORTED_SEED :: 2][:11]:
        photo = images.read(path)
        photo = sample.fit(np.ascontiguousarray(np.rot90(photo, photo.shape[0] > photo.shape[1])), _SIZE)
        scenes.append(
            data.Scene.from_arrays(path.stem, synthesis.capture(photo, synthesis.Camera(), 1, noise, rng), photo)
        )
    return _matching(isp.from_mapping(paper_space.WITH_SWITCHES), *scene_sets.split(scenes, 1 / 3, seed))


def one_batch(folder: Path, seed: int) -> Task:
    task = denoise(folder, seed)
    # A run keeps its last round trip for the final score, which is free here.
    task.isp.round_trips = 4
    return task


def mcr_frame(folder: Path, exposure: str) -> raw.Frame:
    """A frame of the real exposure series, by the hexadecimal end of its name."""
    (path,) = (folder / "lowlight" / "mcr").glob(f"*0x{exposure}.raw")
    return raw.load(path, width=1280, height=1024, bit_depth=8, pattern="RGGB")


def real_pair(folder: Path, seed: int) -> Task:
    """Twelve tiles of one scene at 1/256 s, to match its render at 1/32 s. The split is by tile."""
    target, short, long = isp.load(), mcr_frame(folder, "007f"), mcr_frame(folder, "03ff")
    red, green, _, blue = long.planes().mean(axis=(0, 1), dtype=np.float64).tolist()
    short, long = (dataclasses.replace(f, white_balance=(green / red, green / blue), path=None) for f in (short, long))
    wanted, scenes = target.render(long), []
    for row, column in np.ndindex(4, 3):
        tile = np.s_[row * _SIZE[0] : (row + 1) * _SIZE[0], column * _SIZE[1] : (column + 1) * _SIZE[1]]
        frame = dataclasses.replace(short, mosaic=short.mosaic[tile].copy())
        scenes.append(data.Scene.from_arrays(f"tile-{row}-{column}", frame, wanted[tile]))
    return _matching(target, *scene_sets.split(scenes, 1 / 3, seed))


@functools.cache
def _kitti(folder: Path) -> tuple[detect.Task, Any]:
    config = presets.detection_base("detect")
    config.scenes, config.folds = str(folder / "kitti"), 3
    task = detect.load_task(config)
    return task, detect.objective(task, config)


def detection(folder: Path, seed: int) -> Task:
    """The seed picks one of three folds of drives."""
    task, objective = _kitti(folder)
    tuning, held_out = task.folds[seed % 3]

    def score(params: Params) -> float:
        return task.score([(scene, task.isp.render(scene.frame(), params)) for scene in held_out])["map50"]

    return Task(task.isp, task.worth_tuning_on(tuning), held_out, objective, score)


TASKS = {task.__name__: task for task in (look, denoise, real_pair, other_isp, wide, one_batch, detection)}
