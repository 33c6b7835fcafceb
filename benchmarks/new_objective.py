"""A new objective on a finished run, with no new render, against a fresh run for that objective.

python -m benchmarks.new_objective --data FOLDER --seeds 200 201

On the look task the new objective is L1 to warmer references; on the denoise task it is SSIM.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import tasks
from reen_jax import data, images, tune
from reen_jax.isp import Params
from reen_jax.tune import objectives

_WARMER = np.array([1.06, 1.0, 0.92], np.float32)


def _warmer(scenes: list[data.Scene]) -> list[data.Scene]:
    return [s.with_reference(images.from_unit(images.to_unit(s.reference()) * _WARMER)) for s in scenes if s.reference]


def _compare(task: tasks.Task, objective: str, is_warmer: bool, seed: int, folder: str) -> str:
    tuning, held_out = (_warmer(some) if is_warmer else some for some in (task.tuning, task.held_out))
    first = tune.tune(
        task.isp, task.tuning, held_out=task.held_out, seed=seed, workdir=f"{folder}/first", progress=False
    )
    fresh = tune.tune(
        task.isp, tuning, objective, held_out=held_out, seed=seed, workdir=f"{folder}/fresh", progress=False
    )
    assert first.proxy
    reused, on_frame = tune.optimize_params(first.proxy, tuning, objective).params, objectives.TERMS[objective].on_frame

    def loss(params: Params) -> float:
        return float(
            np.mean(
                [
                    on_frame(task.isp.render(s.frame(), params), s.reference())
                    for s in held_out
                    if s.reference and on_frame
                ]
            )
        )

    start, kept, ours, best = map(loss, ({}, first.params, reused, fresh.params))
    return (
        f"start {start:.4f}, the first run's settings {kept:.4f}, optimize_params {ours:.4f}, fresh run {best:.4f}: "
        f"{(start - ours) / (start - best):.0%} of its gain"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--seeds", nargs="+", type=int, default=[tasks.FIRST_REPORTED_SEED])
    flags = parser.parse_args()
    for seed in flags.seeds:
        for make, objective, is_warmer in ((tasks.look, "l1", True), (tasks.denoise, "ssim", False)):
            with tempfile.TemporaryDirectory() as folder:
                found = _compare(make(flags.data, seed), objective, is_warmer, seed, folder)
            print(f"{make.__name__}, seed {seed}, {objective} loss: {found}", flush=True)


if __name__ == "__main__":
    main()
