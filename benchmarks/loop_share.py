"""The share of each training of a job that is spent outside its steps: on batches, checkpoints, scores and logs.

python -m benchmarks.loop_share --config=configs/joint.py --workdir=NEW_FOLDER
"""

import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

from reen_jax import main
from reen_jax.train import fit
from reen_jax.train.loop import Sampler, Trainer, Tree

_BARE_STEPS = 100
_fit = fit.fit


def _timed(
    trainer: Trainer, weights: Tree, sample: Sampler, evaluate: fit.Evaluation, folder: Path, **options: Any
) -> Tree:
    state, frozen = trainer._place((trainer.start(weights), options.get("frozen")), np.zeros(trainer._devices))
    batch = trainer._batch(sample, 0, 0)

    def bare_step(count: int) -> float:
        began, stepped = time.monotonic(), state
        for step in range(count):
            stepped, _ = trainer._step(stepped, batch, frozen, np.int32(step))
        jax.block_until_ready(stepped)
        return (time.monotonic() - began) / count

    # Compilation is left out.
    bare_step(2)
    evaluate(weights)
    step, began = bare_step(_BARE_STEPS), time.monotonic()
    trained = _fit(trainer, weights, sample, evaluate, folder, **options)
    seconds = time.monotonic() - began
    outside = 1 - options["steps"] * step / seconds
    print(f"{folder.name}: {1000 * step:.1f} ms a step; {seconds:.1f} s, of which {outside:.0%} outside it", flush=True)
    return trained


if __name__ == "__main__":
    with mock.patch.object(fit, "fit", _timed):
        main.main()
