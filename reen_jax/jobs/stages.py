"""The jobs `generate`, `re_stage`, `en_stage` and `joint`."""

import time
from typing import Any

import jax
from ml_collections import ConfigDict

from reen_jax import files
from reen_jax.jobs.experiment import open_experiment

_STAGES = {"re_stage": "reconstruction", "en_stage": "enhancement", "joint": "joint"}


def run(config: ConfigDict, workdir: files.PathLike | None = None) -> dict[str, Any]:
    began, stage = time.monotonic(), _STAGES.get(config.job)
    needs_vgg = bool(config.loss.vgg) and stage in ("reconstruction", "joint")
    with open_experiment(config, workdir, needs_vgg) as experiment:
        pairs, folders = experiment.pairs, [experiment.folder]
        result: dict[str, Any] = {
            "version": 1,
            "job": config.job,
            "renders": pairs.renders,
            "is_held_out": bool(pairs.held_out),
        }
        result["pairs"] = {"training": len(pairs.training), "held_out": len(pairs.held_out)}
        lines = [f"{len(pairs.training)} training and {len(pairs.held_out)} held-out pairs."]
        if stage:
            weights, result["held_out"], folder = experiment.train(config, stage)
            folders.append(folder)
            before, after = result["held_out"]["start"], result["held_out"]["trained"]
            lines.append(
                f"{'Held-out' if pairs.held_out else 'Training (NOT held-out)'} "
                f"L1 {before['l1']:.4f} -> {after['l1']:.4f}, "
                f"PSNR {before['psnr']:.2f} -> {after['psnr']:.2f} dB."
            )
        if jax.process_index() != 0:
            return result
        if stage == "joint":
            result["fidelity"] = experiment.fidelity(config, weights)
            proxy = experiment.proxy(config, weights)
            for folder in folders:
                proxy.save(folder)
        result["seconds"] = round(time.monotonic() - began, 1)
        for folder in folders:
            files.write_json(folder / "result.json", result)
    print(*lines, f"Files: {folders[-1]}", sep="\n")
    return result
