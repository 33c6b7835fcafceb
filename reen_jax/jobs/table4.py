"""Table 4 of the ReEn-GAN paper: what a detector scores with the settings that each method finds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from reen_jax import files, workdirs
from reen_jax.data import alignment
from reen_jax.errors import InputError
from reen_jax.isp import Params
from reen_jax.jobs import detect, inputs, tables
from reen_jax.jobs.experiment import open_experiment
from reen_jax.report.tables import markdown


def _rows(task: detect.Task, config: ConfigDict, folder: Path) -> Iterator[tuple[str, list[detect.Render]]]:
    """Each row's renders of one fold's held-out frames; a row comes once per fold."""
    proxies = config.proxies
    own = inputs.settings(config.params, task.isp, task.folds[0][0][0].frame())
    rng = np.random.default_rng(config.seed)
    for index, (tuning, held) in enumerate(task.folds):
        given = task.isp, tuning[: proxies.data.images], []  # type: ignore[var-annotated]
        with open_experiment(proxies, folder / f"proxies-{index + 1}", bool(proxies.loss.vgg), given) as experiment:
            space = experiment.pairs.space
            yield (
                "Random",
                [(scene, tables.render(experiment, scene, space.decode(rng.random(len(space))))) for scene in held],
            )
            settings: dict[str, Params] = {"Default": {}} | ({"Your settings": own} if own else {})
            settings["End-to-end proxy"] = tables.paper_settings(experiment, tables.end_to_end(proxies))
            settings["Two-stage proxy"] = tables.paper_settings(experiment, proxies)
            for name, params in settings.items():
                yield name, [(scene, tables.render(experiment, scene, params)) for scene in held]
        # Each compiled model holds thousands of memory maps, and a process may have only 65,530.
        jax.clear_caches()
    yield "Our default method", detect.held_out_renders(detect.tune_folds(task, config, folder), "tuned")
    for _, held in task.folds:
        yield "Clean frames", [(s, alignment.aligned_reference(s, s.frame(), task.isp.geometry)) for s in held]


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    task = detect.load_task(config)
    for scene in (scene for fold in task.folds for part in fold for scene in part if not scene.reference):
        raise InputError(f"Table 4 needs the clean frame of {scene.name}; add reference/{scene.name}.png.")
    with workdirs.claim(workdir, detect.identity(task, config)) as folder:
        pooled: dict[str, list[detect.Render]] = {}
        for name, renders in _rows(task, config, folder):
            pooled.setdefault(name, []).extend(renders)
        rows = {name: [task.score(renders)] for name, renders in pooled.items()}
        result = {"version": 1, "job": "table4", "model_labelled": task.is_model_labelled, "rows": rows}
        text = markdown(rows) + "\nThe frames are model-labelled.\n" * task.is_model_labelled
        files.write_json(folder / "result.json", result)
        files.write_bytes(folder / "table4.md", text.encode())
    print(f"{text}\nFiles: {folder}")
    return result
