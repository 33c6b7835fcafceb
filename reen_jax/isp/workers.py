"""Runs ISP calls in worker processes, so that a crash or a hang cannot take the run with it.

A worker (`reen_jax.isp.worker`) is a fresh interpreter that leads its own process group. It takes one
line of JSON per call and answers with one. Arrays travel as NPY files.
"""

import atexit
import contextlib
import json
import os
import queue
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from reen_jax.errors import RenderError
from reen_jax.raw import Frame

_LOG_BYTES = 20_000
_START_SECONDS, _END_SECONDS = 120, 30


def _has_ended(process: psutil.Process) -> bool:
    """A zombie counts: it holds nothing, and in a container nobody may ever collect it."""
    try:
        return not process.is_running() or process.status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.Error:
        return True


def kill_tree(leader: int) -> None:
    """Kills a process group and the leader's descendants that have left the group, and waits for those to end."""
    descendants = []
    with contextlib.suppress(psutil.Error):
        descendants = psutil.Process(leader).children(recursive=True)
    for descendant in descendants:
        with contextlib.suppress(psutil.Error):
            descendant.kill()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
    # A signal only asks. Until a program has ended, it holds the licence seat or the file that a retry needs.
    deadline = time.monotonic() + _END_SECONDS
    while not all(map(_has_ended, descendants)) and time.monotonic() < deadline:
        time.sleep(0.005)


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-B", "-m", "reen_jax.isp.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)},
            start_new_session=True,
        )
        _running.add(self)
        # Waiting for its greeting keeps the interpreter's start out of the first call's timeout.
        self._answer(_START_SECONDS)

    def _answer(self, timeout: float) -> str | None:
        assert self._process.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout, selectors.EVENT_READ)
            if not selector.select(timeout):
                raise RenderError(f"no result within its timeout of {timeout:g} s", timed_out=True)
        line = self._process.stdout.readline()
        if not line:
            raise RenderError(f"its process died with status {self._process.wait()}")
        return json.loads(line)

    def ask(self, request: dict[str, Any], timeout: float) -> str | None:
        """Runs one call, and returns its error message, if any."""
        assert self._process.stdin
        try:
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
            self._process.stdin.flush()
        except BrokenPipeError:
            raise RenderError("its process died between two calls") from None
        return self._answer(timeout)

    def stop(self) -> None:
        if self in _running:
            _running.discard(self)
            kill_tree(self._process.pid)
            self._process.wait()


_running: set[_Worker] = set()
_idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()


@atexit.register
def stop_all() -> None:
    """Ends every worker and all that they started. Later calls start new ones, with freshly read code."""
    while not _idle.empty():
        _idle.get()
    for worker in list(_running):
        worker.stop()


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="reen_jax-", ignore_cleanup_errors=True) as name:
        yield Path(name)


def read_log(folder: Path) -> str:
    """The end of what the call in `folder` printed."""
    with (folder / "log.txt").open("rb") as stream:
        stream.seek(max(0, os.fstat(stream.fileno()).st_size - _LOG_BYTES))
        return stream.read().decode(errors="replace")


def call(task: str, arguments: dict[str, Any], folder: Path, timeout: float) -> None:
    """Runs a task of `reen_jax.isp.worker`, which works in `folder`. Safe to call from many threads."""
    try:
        worker = _idle.get_nowait()
    except queue.Empty:
        worker = _Worker()
    (folder / "log.txt").touch()
    try:
        message = worker.ask({"task": task, "folder": str(folder), "arguments": arguments}, timeout)
    except BaseException as error:
        worker.stop()
        if isinstance(error, RenderError):
            error.log = read_log(folder)
        raise
    _idle.put(worker)
    if message:
        raise RenderError(message, read_log(folder))


def render(task: str, frame: Frame, arguments: dict[str, Any], timeout: float) -> np.ndarray:
    """Runs a task that takes a frame and returns an image."""
    with scratch() as folder:
        np.save(folder / "mosaic.npy", frame.mosaic)
        fields = frame.metadata | {
            "quarter_turns": frame.quarter_turns,
            "path": frame.path and str(frame.path.resolve()),
        }
        call(task, arguments | {"frame": fields}, folder, timeout)
        return np.load(folder / "image.npy")
