"""Tunes an ISP so that a frozen detector sees best."""

import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from reen_jax import average_precision, files, images, isp, tune, workdirs
from reen_jax.data import Scene, alignment, detection, sample, synthesis
from reen_jax.errors import InputError
from reen_jax.isp import Isp, paper_space
from reen_jax.jobs import inputs
from reen_jax.report import html, outputs, pictures, words
from reen_jax.tune import frame_losses
from reen_jax.tune.detector import Classes, Detector

_PICTURED_SCENES = 8

Render = tuple[Scene, np.ndarray]


def _classes(mapping: str, ignored: str) -> Classes:
    pairs = [[part.strip().lower() for part in entry.split("=")] for entry in mapping.split(",") if entry.strip()]
    if not pairs or any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise InputError(f"classes: cannot read {mapping!r}; write label=class pairs, such as Car=car,Cyclist=person.")
    return Classes(dict(map(tuple, pairs)), [name.strip().lower() for name in ignored.split(",") if name.strip()])  # type: ignore[arg-type]


@dataclasses.dataclass(frozen=True)
class Task:
    """A detector, and labelled scenes split into folds. Each fold is (tuning scenes, held-out scenes)."""

    isp: Isp
    detector: Detector
    classes: Classes
    paper_classes: Classes | None
    folds: list[tuple[list[Scene], list[Scene]]]

    @property
    def is_model_labelled(self) -> bool:
        return self.paper_classes is None

    def worth_tuning_on(self, scenes: list[Scene]) -> list[Scene]:
        """Frames with something to detect are the ones worth a render."""
        return [scene for scene in scenes if self.classes.appear_in(scene)] or scenes

    def _score(self, renders: Sequence[Render], classes: Classes) -> dict[str, float]:
        truths = [self.detector.truth(scene, classes) for scene, _ in renders]
        return average_precision.score(
            truths, [self.detector.detect(image, s, classes) for s, image in renders], classes.names
        )

    def score(self, renders: Sequence[Render]) -> dict[str, float]:
        scores = self._score(renders, self.classes)
        if self.paper_classes:
            by_paper = self._score(renders, self.paper_classes)
            scores |= {f"paper_{name}": value for name, value in by_paper.items() if name == "map50" or "ap50_" in name}
        return scores


def _model_labelled(scenes: list[Scene], detector: Detector, target: Isp) -> tuple[list[Scene], Classes]:
    labelled = []
    for scene in scenes:
        if scene.reference is None:
            raise InputError(f"scene {scene.name} has neither labels nor a reference; add labels/{scene.name}.txt.")
        reference = alignment.aligned_reference(scene, scene.frame(), target.geometry)
        labelled.append(detection.with_labels(scene, detector.label(reference, scene)))
    names = sorted({label.name for scene in labelled for label in scene.labels or ()})
    return labelled, Classes({name.lower(): name for name in names})


def load_task(config: ConfigDict) -> Task:
    target, light = (
        isp.load(config.isp) if config.isp else isp.from_mapping(paper_space.WITH_SWITCHES),
        detection.Light(config.exposure, synthesis.Noise(config.shot, config.read_deviation)),
    )
    if config.exposure <= 0 or min(light.noise) < 0 or config.folds < 1 or config.frames < 1:
        raise InputError("exposure, folds and frames must be above 0, and shot and read_deviation 0 or more.")
    classes = _classes(config.classes, config.ignored)
    paper_classes: Classes | None = _classes(config.paper_classes, config.ignored)
    if config.scenes:
        scenes = detection.load(config.scenes, light, [*classes.of_label, *classes.ignored], config.split_by_drive)
    else:
        print(f"No scenes were given, so this runs on {sample.NAME}.")
        scenes = sample.scenes(config.sample_size, *light)
    detector = Detector(config.detector, target.geometry)
    if scenes[0].labels is None:
        (scenes, classes), paper_classes = _model_labelled(scenes[: 3 * config.frames], detector, target), None
    if not any(map(classes.appear_in, scenes)):
        raise InputError("no frame shows an object of the wanted classes; check `classes` against the labels.")
    for some in filter(None, (classes, paper_classes)):
        detector.indices(some)
    # One run holds out a third, as each of three folds does.
    shares = detection.folds(scenes, config.folds if config.folds > 1 else 3, config.seed)
    folds = [([s for other in shares if other is not held for s in other], held[: config.frames]) for held in shares]
    return Task(target, detector, classes, paper_classes, folds[: config.folds])


def objective(task: Task, config: ConfigDict) -> dict[Any, float]:
    terms = inputs.objective(config.objective or "detector")
    if "detector" in terms:
        terms[task.detector.loss(task.classes)] = terms.pop("detector")
    if config.max_colour_error:
        terms[frame_losses.limit_colour_error(config.max_colour_error, task.isp.geometry)] = 1.0
    if config.max_clipped_percent:
        terms[frame_losses.limit_clipping(config.max_clipped_percent)] = 1.0
    return terms


def tune_folds(task: Task, config: ConfigDict, folder: Any) -> list[tune.Result]:
    options = {key: config[key] for key in ("budget", "method", "seed", "cluster", "frame_steps")}
    goal, results = objective(task, config), []
    for index, (tuning, held) in enumerate(task.folds):
        useful = task.worth_tuning_on(tuning)
        results.append(
            tune.tune(task.isp, useful, goal, held_out=held, workdir=folder / f"fold-{index + 1}", **options)
        )
        outputs.write_settings(results[-1], task.isp)
    return results


def held_out_renders(results: Sequence[tune.Result], side: str) -> list[Render]:
    """Pooled over the folds. A render that failed is black, so its objects count as missed."""
    held = [comparison for result in results for comparison in result.comparisons if comparison.is_held_out]
    return [(c.scene, np.zeros_like(c.start) if getattr(c, side) is None else getattr(c, side)) for c in held]


def identity(task: Task, config: ConfigDict) -> dict[str, Any]:
    scenes = [[[(s.digest, s.goal_digest) for s in part] for part in fold] for fold in task.folds]
    settings = {key: value for key, value in config.to_dict().items() if key not in ("scenes", "isp", "cluster")}
    return settings | {"scenes": files.digest(scenes), "ISP": task.isp.fingerprint()}


def _boxes(task: Task, before: Sequence[Render], after: Sequence[Render]) -> list[tuple[str, np.ndarray, np.ndarray]]:
    def drawn(scene: Scene, image: np.ndarray) -> np.ndarray:
        truth, found = task.detector.truth(scene, task.classes), task.detector.detect(image, scene, task.classes)
        return pictures.with_boxes(np.rot90(image, scene.frame().quarter_turns), truth, found, task.classes.names)

    pairs = list(zip(before, after, strict=True))[:_PICTURED_SCENES]
    return [(start[0].name, drawn(*start), drawn(*tuned)) for start, tuned in pairs]


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    began, task = time.monotonic(), load_task(config)
    with workdirs.claim(workdir, identity(task, config)) as folder:
        results = tune_folds(task, config, folder)
        renders = {side: held_out_renders(results, side) for side in ("start", "tuned")}
        scores = {side: task.score(its_renders) for side, its_renders in renders.items()}
        summary = {key: results[0].summary[key] for key in ("version", "params", "start_params", "improved", "renders")}
        summary |= {
            "held_out": scores,
            "held_out_frames": len(renders["start"]),
            "model_labelled": task.is_model_labelled,
        }
        summary["folds"] = [
            {key: result.summary[key] for key in ("params", "renders", "seconds")} for result in results
        ]
        summary["seconds"] = round(time.monotonic() - began, 1)
        files.write_json(folder / "result.json", summary)
        boxes = _boxes(task, renders["start"], renders["tuned"])
        tiles = [
            pictures.tile(image, f"{side}: {name} (labels green, detections red)", side=pictures.BOXED_SIDE)
            for name, *pair in boxes
            for side, image in zip(("before", "after"), pair, strict=True)
        ]
        images.write(folder / "detections.png", pictures.sheet(tiles, 2))
        page = html.render(results[0], inputs.command(config), html.Detection(summary, boxes))
        files.write_bytes(folder / "report.html", page)
    print(
        words.describe_detection(summary),
        f"Report: {folder / 'report.html'}; the tuned settings are in fold-1 beside it.",
        sep="\n",
    )
    return summary
