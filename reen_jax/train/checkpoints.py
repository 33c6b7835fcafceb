"""Orbax checkpoints of a training state. They hold host arrays, so they load on any number of devices."""

from pathlib import Path

import jax
import numpy as np
from orbax.checkpoint import v1 as orbax

from reen_jax import files
from reen_jax.errors import InputError
from reen_jax.train.loop import State

VERSION = 1


def _checkpointer(folder: Path) -> orbax.training.Checkpointer:
    return orbax.training.Checkpointer(
        folder.resolve(), preservation_policy=orbax.training.preservation_policies.LatestN(2)
    )


def _by_name(state: State) -> dict[str, np.ndarray]:
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="-"): np.asarray(leaf) for path, leaf in leaves}


def save(folder: Path, state: State) -> None:
    """Returns once the checkpoint is complete. Every process must call it."""
    with _checkpointer(folder) as checkpointer:
        if checkpointer.latest is None or checkpointer.latest.step < state.step:
            checkpointer.save(int(state.step), _by_name(state) | {"version": np.asarray(VERSION)})


def restore(folder: Path, like: State) -> State:
    """The latest checkpoint in `folder`, or `like` itself if there is none."""
    with _checkpointer(folder) as checkpointer:
        if checkpointer.latest is None:
            return like
        stored = checkpointer.load()
    files.require_version(folder, int(stored.pop("version")), VERSION)
    wanted = _by_name(like)
    for name in sorted({*stored, *wanted}):
        if name not in stored or name not in wanted or np.shape(stored[name]) != wanted[name].shape:
            raise InputError(f"{folder}: its {name} does not fit this model; use its own config, or a new workdir.")
    return jax.tree.unflatten(jax.tree.structure(like), [np.asarray(stored[name]) for name in wanted])
