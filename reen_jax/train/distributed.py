"""Joins the processes of a run on many machines. Nothing is detected: the config says it all."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
from jax.experimental import multihost_utils

from reen_jax import files, workdirs
from reen_jax.errors import InputError


def join(coordinator: str, processes: int, process: int) -> None:
    """Call it before any other use of JAX. `coordinator` is the host:port of process 0, which listens there alone."""
    if processes == 1:
        return
    if not coordinator or not 0 <= process < processes:
        raise InputError(
            f"{processes} processes need distributed.coordinator=HOST:PORT and a process below {processes}."
        )
    jax.distributed.initialize(
        coordinator, processes, process, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
    )


def wait_for_all(name: str) -> None:
    if jax.process_count() > 1:
        multihost_utils.sync_global_devices(name)


@contextlib.contextmanager
def claim(workdir: files.PathLike | None, identity: Mapping[str, Any]) -> Iterator[Path]:
    """`workdirs.claim` by the first process, on behalf of all. They must share a file system."""
    with contextlib.ExitStack() as stack:
        if jax.process_index() == 0:
            stack.enter_context(workdirs.claim(workdir, identity))
        wait_for_all("claimed")
        yield workdirs.locate(workdir, identity)
