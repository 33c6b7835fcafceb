"""A long training run: resumed, checkpointed, evaluated and logged at intervals."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import tensorboardX
import tqdm

from reen_jax.train import checkpoints
from reen_jax.train.loop import Diverged, Sampler, Trainer, Tree

# weights -> (held-out scores, an H x W x 3 picture in 0..1)
Evaluation = Callable[[Tree], tuple[dict[str, float], np.ndarray]]


def fit(
    trainer: Trainer,
    weights: Tree,
    sample: Sampler,
    evaluate: Evaluation,
    folder: Path,
    *,
    steps: int,
    interval: int,
    seed: int,
    frozen: Tree = None,
) -> Tree:
    """Trains from the latest checkpoint in `folder`, or else from `weights`, and returns the last weights.

    Raises:
        Diverged: After saving the last good state.
    """
    state = checkpoints.restore(folder / "checkpoints", trainer.start(weights))
    if state.step >= steps:
        return state.weights
    is_first = jax.process_index() == 0
    with (
        contextlib.closing(tensorboardX.SummaryWriter(str(folder / "logs"), write_to_disk=is_first)) as writer,
        tqdm.tqdm(
            desc=folder.name, total=steps, initial=int(state.step), leave=False, disable=not is_first, mininterval=1
        ) as bar,
    ):
        while state.step < steps:
            began, first = time.monotonic(), int(state.step)
            until = min(steps, (first // interval + 1) * interval)
            try:
                state, terms = trainer.run(state, sample, until, seed, frozen, bar.update)
            except Diverged as diverged:
                checkpoints.save(folder / "checkpoints", diverged.state)
                raise
            terms["steps_per_second"] = (until - first) / (time.monotonic() - began)
            checkpoints.save(folder / "checkpoints", state)
            scores, picture = evaluate(state.weights)
            for group, scalars in (("train", terms), ("held_out", scores)):
                for name, value in scalars.items():
                    writer.add_scalar(f"{group}/{name}", value, until)
            writer.add_image("held_out/predicted_over_real", np.clip(picture, 0, 1), until, dataformats="HWC")
            bar.set_postfix(scores)
    return state.weights
