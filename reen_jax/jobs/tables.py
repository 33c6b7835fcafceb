"""The jobs `table2`, `table3` and `table5`: the ReEn-GAN paper's tables, on any scenes."""

import copy
import importlib.util
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from reen_jax import files, images, metrics, tune
from reen_jax.data import Scene, alignment
from reen_jax.data.renderer import Job
from reen_jax.data.scenes import clean_twin
from reen_jax.data.store import Failure
from reen_jax.errors import InputError
from reen_jax.isp import Params
from reen_jax.jobs import inputs
from reen_jax.jobs.experiment import Experiment, open_experiment
from reen_jax.models import generators
from reen_jax.report import tables
from reen_jax.tune import objectives

Row = tuple[str, dict[str, float]]

_TUNING_SCENES = 8
_RANDOM_DRAWS = 5


def _changed(config: ConfigDict, changes: dict[str, Any]) -> ConfigDict:
    changed = copy.deepcopy(config)
    changed.update_from_flattened_dict(changes)
    return changed


def end_to_end(config: ConfigDict) -> ConfigDict:
    """The baseline: one U-Net and L1 alone, trained for as long as the three stages together."""
    sections = config.re_stage, config.en_stage, config.joint
    length = {f"joint.{key}": sum(section[key] for section in sections) for key in ("steps", "epochs")}
    model = {"model.reconstruction": config.baseline_widths, "model.enhancement": (), "model.pyramid": ()}
    return _changed(
        config,
        length | model | {"loss.colour": 0.0, "loss.vgg": 0.0, "joint.learning_rate": config.re_stage.learning_rate},
    )


def render(experiment: Experiment, scene: Scene, params: Params) -> np.ndarray:
    job, renderer = Job(scene, experiment.pairs.space.start | params), experiment.renderer
    renderer.render({renderer.key(job): job})
    outcome = renderer.store.get(renderer.key(job))
    if isinstance(outcome, Failure):
        raise InputError(f"the ISP fails on {scene.name}: {outcome.message}; see {outcome.log}, and narrow the ranges.")
    return outcome


def _reference(experiment: Experiment, scene: Scene) -> np.ndarray:
    if scene.clean:
        return render(experiment, clean_twin(scene), {})
    return alignment.aligned_reference(scene, scene.frame(), experiment.renderer.isp.geometry)


def _quality(experiment: Experiment, settings: list[Params], after: Callable = lambda image: image) -> dict[str, float]:
    """Mean scores of the real ISP on the held-out scenes, over `settings`."""
    rows = []
    for scene in experiment.held_out or experiment.training:
        reference = _reference(experiment, scene)
        for params in settings:
            image = after(render(experiment, scene, params))
            rows.append([metrics.over_frame(metric, image, reference) for metric in (metrics.psnr, metrics.ssim)])
    return dict(zip(("psnr", "ssim"), np.mean(rows, axis=0).tolist(), strict=True))


def paper_settings(experiment: Experiment, config: ConfigDict) -> Params:
    """The settings that the paper's recipe finds on this config's proxy."""
    proxy = experiment.proxy(config, experiment.train(config, "joint")[0])
    scenes = [scene.with_reference(_reference(experiment, scene)) for scene in experiment.training[:_TUNING_SCENES]]
    steps = config.tuning.steps or config.tuning.epochs * len(experiment.pairs.training)
    options = {"starts": 1, "steps": steps, "learning_rate": config.tuning.learning_rate, "seed": config.seed}
    return tune.optimize_params(proxy, scenes, "l1", paper_recipe=True, **options).params


def _tuned(experiment: Experiment, config: ConfigDict) -> dict[str, float]:
    return _quality(experiment, [paper_settings(experiment, config)])


def _bm3d(image: np.ndarray) -> np.ndarray:
    import bm3d

    unit = images.to_unit(image)
    # Donoho's estimate of the noise, from the finest diagonal Haar detail.
    detail = np.diff(np.diff(unit, axis=0), axis=1) / 2
    return images.from_unit(bm3d.bm3d_rgb(unit, max(float(np.median(np.abs(detail))) / 0.6745, 1e-3)))


def _table2(experiment: Experiment, config: ConfigDict) -> Iterator[Row]:
    for name, variant in (("End-to-end proxy", end_to_end(config)), ("Two-stage proxy", config)):
        weights = experiment.train(variant, "joint")[0]
        scores = experiment.fidelity(variant, weights)
        size = {"million_weights": generators.count_weights(weights) / 1e6}
        yield (
            name,
            scores["proxy"] | size | {"gflops_512x512": generators.count_flops(experiment.network(variant)) / 1e9},
        )
    yield "The start's render", scores["start_render"]


def _table3(experiment: Experiment, config: ConfigDict) -> Iterator[Row]:
    space, rng = experiment.pairs.space, np.random.default_rng(config.seed)
    own = inputs.settings(config.params, experiment.renderer.isp, experiment.training[0].frame())
    yield ("Random", _quality(experiment, [space.decode(point) for point in rng.random((_RANDOM_DRAWS, len(space)))]))
    yield "Default", _quality(experiment, [{}])
    if importlib.util.find_spec("bm3d"):
        yield "Default + BM3D", _quality(experiment, [{}], _bm3d)
    if own:
        yield "Your settings", _quality(experiment, [own])
    yield "End-to-end proxy", _tuned(experiment, end_to_end(config))
    yield "Two-stage proxy", _tuned(experiment, config)


def _table5(experiment: Experiment, config: ConfigDict) -> Iterator[Row]:
    off: dict[str, Any] = {"loss.vgg": 0.0, "loss.colour": 0.0, "model.pyramid": ()}
    parts = {"VGG loss": "loss.vgg", "colour loss": "loss.colour", "pyramid pooling": "model.pyramid"}
    variants = {"None": off}
    for name, key in parts.items():
        if key != "loss.vgg" or config.loss.vgg:
            variants[f"+ {name}"] = {other: value for other, value in off.items() if other != key}
    variants |= {"All": {}, "All, no adversarial loss": {"loss.adversarial": 0.0}}
    for name, changes in variants.items():
        variant = _changed(config, changes)
        fidelity = experiment.fidelity(variant, experiment.train(variant, "joint")[0])["proxy"]
        tuned = _tuned(experiment, variant)
        yield name, fidelity | {f"tuned_{score}": value for score, value in tuned.items()}


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    table = {"table2": _table2, "table3": _table3, "table5": _table5}[config.job]
    with open_experiment(config, workdir, needs_vgg=bool(config.loss.vgg)) as experiment:
        if table is not _table2:
            objectives.require_references(experiment.pairs.scenes)
        rows: dict[str, list[dict[str, float]]] = {}
        for seed in range(config.seed, config.seed + config.seeds):
            for name, scores in table(experiment, _changed(config, {"seed": seed})):
                rows.setdefault(name, []).append(scores)
                # Each compiled model holds thousands of memory maps, and a process may have only 65,530.
                jax.clear_caches()
        result = {"version": 1, "job": config.job, "is_held_out": bool(experiment.held_out), "rows": rows}
        text = tables.markdown(rows) + (
            "" if experiment.held_out else "\nToo few scenes: these scores are NOT held out.\n"
        )
        files.write_json(experiment.folder / "result.json", result)
        files.write_bytes(experiment.folder / f"{config.job}.md", text.encode())
    print(f"{text}\nFiles: {experiment.folder}")
    return result
