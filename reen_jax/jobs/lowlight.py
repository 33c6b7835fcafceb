"""The jobs `lowlight` and `lowlight_tables`: trains the low-light network, and runs its paper's experiments."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from reen_jax import data, files, images, isp, tune
from reen_jax.data import noise, sample, series, synthesis
from reen_jax.data.scenes import cropped
from reen_jax.errors import InputError
from reen_jax.lowlight import sources, training
from reen_jax.lowlight.training import Schedule, Trainings
from reen_jax.models.architecture import LowLightArchitecture
from reen_jax.raw import Frame, develop
from reen_jax.report import pictures, tables
from reen_jax.train import distributed

_FILTER_SIZES = (1, 3, 5, 7)
_ISP_SCENES, _ISP_SIDE, _NOISE_FRAMES, _PICTURED = 8, 768, 8, 4

Photos = dict[str, Callable[[], np.ndarray]]


def _check(config: ConfigDict) -> None:
    times = config.exposure
    if min(times.values()) <= 0 or times.first == times.last:
        raise InputError("the values of `exposure` must be above 0, and first and last must differ.")
    if config.model.modulation not in _FILTER_SIZES:
        raise InputError(f"model.modulation is {config.model.modulation}; give 1, 3, 5 or 7.")
    if min(config.data.shot, config.data.read_deviation) < 0 or not 0 < config.data.held_out < 1:
        raise InputError("data.shot and data.read_deviation must be 0 or more, and data.held_out between 0 and 1.")
    if config.data.series and (config.data.photos or config.data.clean or config.data.noise_from):
        raise InputError(
            "data.series has real pairs, so data.photos, data.clean and data.noise_from do not apply; drop them."
        )
    for section in (config.base, config.modulation):
        if min(max(section.steps, section.epochs), section.batch_size, section.patch - 1) < 1:
            raise InputError("each training needs steps or epochs, a batch_size and a patch above 0.")
        if section.decay not in ("cosine", "step"):
            raise InputError("a training's decay must be cosine or step.")


def _split(items: list[Any], share: float, source: str) -> tuple[list[Any], list[Any]]:
    if len(items) < 2:
        raise InputError(f"{source}: has {len(items)} scenes, and one is held out; give two or more.")
    held = set(
        np.random.default_rng(0).permutation(len(items))[: np.clip(round(share * len(items)), 1, len(items) - 1)]
    )
    return [item for i, item in enumerate(items) if i not in held], [item for i, item in enumerate(items) if i in held]


def _photos(section: ConfigDict) -> Photos:
    found: Photos = {}
    if section.photos and not (paths := files.with_suffix(Path(section.photos), images.SUFFIXES)):
        raise InputError(f"{section.photos}: no PNG, TIFF or JPEG photos; check data.photos.")
    if not (section.photos or section.clean):
        print(f"No data was given, so this runs on {sample.NAME}.")
    for path in paths if section.photos else [] if section.clean else sample.paths():
        found[files.file_digest(path)] = functools.partial(images.read, path)
    for scene in data.load_scenes(section.clean) if section.clean else ():
        found[scene.digest] = functools.partial(lambda its: develop.develop(its.frame()), scene)
    return found


def _sensor(section: ConfigDict) -> dict[str, Any]:
    """The noise and the camera that synthetic frames get."""
    if not section.noise_from:
        return {"noise": synthesis.Noise(section.shot, section.read_deviation)}
    scenes = data.load_scenes(section.noise_from)
    first, fitted = (
        scenes[0].frame(),
        noise.fit((scene.frame() for scene in scenes[:_NOISE_FRAMES]), section.noise_from),
    )
    print(f"Fitted noise: shot {fitted.shot:g}, read deviation {fitted.read_deviation:g}.")
    matrix = tuple(map(tuple, first.matrix().tolist()))
    return {
        "noise": fitted,
        "camera": synthesis.Camera("RGGB", first.bit_depth, float(first.levels[0].max()), first.gains(), matrix),
        "with_flaws": True,
    }


def _source(config: ConfigDict) -> tuple[Callable[..., sources.Source], dict[str, Any]]:
    """What opens the source in a `folder`, and what tells it from others."""
    section, times = config.data, config.exposure
    if section.series:
        found = series.load(section.series)
        parts = [[one for one in found if bool(one.is_held_out) == is_held] for is_held in (False, True)]
        parts = parts if all(parts) else list(_split(found, section.held_out, section.series))
        shots = [[shot.digest() for one in part for shot in one.shots] for part in parts]
        options = {"taken": times.taken, "with_libraw": section.libraw_targets}
        return functools.partial(sources.Real, parts[0], parts[1], **options), options | {"data": files.digest(shots)}
    photos = [
        dict(part) for part in _split(list(_photos(section).items()), section.held_out, section.photos or section.clean)
    ]
    options = _sensor(section) | {"taken": times.taken, "full": times.full, "any_camera": section.any_camera}
    identity = {"data": files.digest([list(map(list, photos)), options]), "noise": options["noise"]._asdict()}
    return functools.partial(sources.Synthetic, photos[0], photos[1], **options), identity


@contextlib.contextmanager
def _open(config: ConfigDict, workdir: files.PathLike | None) -> Iterator[tuple[Trainings, dict[str, Any]]]:
    _check(config)
    distributed.join(**config.distributed)
    open_source, identity = _source(config)
    is_for_one_sensor = bool(config.data.series or config.data.noise_from)
    with distributed.claim(workdir, {"job": "lowlight"} | identity) as folder:
        schedules = Schedule(**config.base.to_dict()), Schedule(**config.modulation.to_dict())
        architecture = LowLightArchitecture.from_json(config.model.to_dict() | {"biases": is_for_one_sensor})
        source = open_source(folder=folder.resolve() / "frames")
        yield Trainings(source, folder, architecture, *schedules, config.seed, config.interval), identity


def _tuned_isp(trainings: Trainings, config: ConfigDict) -> Callable[[sources.Case], np.ndarray]:
    """The same gain and then the built-in ISP, tuned on the training scenes."""

    def amplified(case: sources.Case) -> Frame:
        sensor = dataclasses.replace(case.frame, bit_depth=14, black_level=512, white_level=2**14 - 1, path=None)
        return sensor.with_planes(case.frame.planes() * case.alpha1)

    target, seconds = isp.from_mapping({"kind": "builtin", "space": "switches"}), config.exposure.test
    cases = itertools.islice(trainings.source.cases(seconds, held_out=False), _ISP_SCENES)
    tuning = [cropped(data.Scene.from_arrays(case.name, amplified(case), case.wanted), _ISP_SIDE) for case in cases]
    folder = trainings.folder / f"isp-{seconds:g}s-{config.isp_budget}-{config.seed}"
    params = tune.tune(target, tuning, budget=config.isp_budget, seed=config.seed, held_out=0, workdir=folder).params
    return lambda case: target.render(amplified(case), params)


def _train(trainings: Trainings, config: ConfigDict) -> tuple[dict[str, Any], str]:
    times, source = config.exposure, trainings.source
    models = {"adaptive": trainings.adaptive(times.first, times.last), "base": trainings.base(times.first)}
    if config.specialist:
        models["specialist"] = trainings.base(times.test)
    if jax.process_index():
        return {}, ""
    path = models["adaptive"].save(trainings.folder)
    makers: dict[str, Callable] = {name: functools.partial(training.output, model) for name, model in models.items()}
    makers |= {"isp": _tuned_isp(trainings, config)} if config.isp_budget else {}
    rows = {
        name: training.scores((make(c), c.wanted) for c in source.cases(times.test)) for name, make in makers.items()
    }
    shown: dict[str, Callable] = {"gain alone": lambda case: develop.develop(case.frame, case.alpha1)}
    shown |= {name: makers[name] for name in ("isp", "adaptive") if name in makers}
    shown[f"wanted: {times.test:g} s"] = lambda case: case.wanted
    cases = itertools.islice(source.cases(times.test), _PICTURED)
    tiles = [
        pictures.tile(make(case), name, case.frame.quarter_turns) for case in cases for name, make in shown.items()
    ]
    images.write(trainings.folder / "comparison.png", pictures.sheet(tiles, len(shown)))
    held_out = {score: {name: row[score] for name, row in rows.items()} for score in ("psnr", "ssim")}
    table = tables.markdown({name: [row] for name, row in rows.items()}, digits=2)
    return {"held_out": held_out}, f"Held-out scores at {times.test:g} s:\n{table}\nWeights: {path}"


def _experiments(trainings: Trainings, config: ConfigDict) -> tuple[dict[str, Any], str]:
    first, test, last = exposures = config.exposure.first, config.exposure.test, config.exposure.last
    ours = functools.partial(trainings.adaptive, first, last)
    runs: dict[str, tuple[Callable, str]] = {
        f"A: specialist for {seconds:g} s": (functools.partial(trainings.base, seconds), "between")
        for seconds in exposures
    }
    runs["B: one plain network for all"] = functools.partial(trainings.base, *exposures), "between"
    runs[f"C: adaptive, {first:g} to {last:g} s"] = ours, "between"
    runs["C with alpha2 proportional to alpha1"] = ours, "proportional"
    runs[f"D: adaptive, {first:g} to {test:g} s"] = functools.partial(trainings.adaptive, first, test), "between"
    runs |= {f"Filters of {size} x {size}": (functools.partial(ours, size), "between") for size in _FILTER_SIZES}
    runs[f"Tuned backwards, {last:g} to {first:g} s"] = functools.partial(trainings.adaptive, last, first), "between"
    rows = {}
    for name, (train, rule) in runs.items():
        model = train()
        scores = {seconds: trainings.score(model, seconds, rule) for seconds in exposures}
        rows[name] = [{f"{kind} at {s:g} s": scores[s][kind] for kind in ("psnr", "ssim") for s in exposures}]
        # Each compiled model holds thousands of memory maps, and a process may have only 65,530.
        jax.clear_caches()
    text = tables.markdown(rows, digits=2)
    files.write_bytes(trainings.folder / "tables.md", text.encode())
    return {"rows": rows}, text


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    began, is_training = time.monotonic(), config.job == "lowlight"
    with _open(config, workdir) as (trainings, identity):
        found, text = (_train if is_training else _experiments)(trainings, config)
        result = {"version": 1, "job": config.job, "synthetic": not config.data.series, "noise": identity.get("noise")}
        result |= found | {"seconds": round(time.monotonic() - began, 1)}
        if jax.process_index() == 0:
            files.write_json(trainings.folder / ("result.json" if is_training else "tables.json"), result)
            print(f"{text}\nFiles: {trainings.folder}")
    return result
