"""The worker process of `reen_jax.isp.workers`, and the tasks that it runs."""

import functools
import importlib
import json
import os
import queue
import runpy
import subprocess
import sys
import threading
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from reen_jax import images
from reen_jax.errors import RenderError
from reen_jax.isp import infinite_config, libraw, workers
from reen_jax.raw import Frame


def _command(argv: list[str], cwd: str) -> None:
    status = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, check=False).returncode
    if status:
        raise RenderError(f"it was killed by signal {-status}" if status < 0 else f"it exited with status {status}")


@functools.lru_cache(8)
def _load_function(file: str, name: str, version: str) -> Callable[..., Any]:
    sys.path.insert(0, str(Path(file).parent))
    namespace = runpy.run_path(file)
    if name not in namespace:
        raise RenderError(f"{file} has no function {name}")
    return namespace[name]


def _python(frame: Frame, file: str, name: str, version: str, cwd: str, params: dict[str, Any]) -> np.ndarray:
    os.chdir(cwd)
    return _load_function(file, name, version)(frame, params)


def _infinite(frame: Frame, checkout: str, config: dict[str, Any]) -> np.ndarray:
    """Drives the real Infinite-ISP from memory: no file of the checkout is read for data, or written."""
    if checkout not in sys.path:
        sys.path.insert(0, checkout)
    module: Any = importlib.import_module("infinite_isp")
    if Path(module.__file__).parent != Path(checkout):
        raise RenderError("another checkout of Infinite-ISP is in use; call `isp.workers.stop_all()` first")
    for section in config.values():
        if isinstance(section, dict) and "is_save" in section:
            section["is_save"] = False
    config["platform"].update(disable_progress_bar=True, in_file="frame", out_file="frame")
    outputs: list[np.ndarray] = []
    module.yaml = types.SimpleNamespace(safe_load=lambda _: config)
    module.util.save_pipeline_output = lambda _name, image, _config: outputs.append(image)
    pipeline = module.InfiniteISP(".", os.devnull)
    pipeline.raw, pipeline.out_file = frame.mosaic, "frame"

    # Its own 3A loop never ends on a frame that stays dark at the top gain.
    visited: set[int] = set()
    settled = not config["platform"]["render_3a"]
    while not settled:
        pipeline.run_pipeline(visualize_output=False)
        pipeline.load_3a_statistics()
        settled = infinite_config.exposure_settled(pipeline.dga_current_gain, pipeline.ae_feedback, visited)
        visited.add(pipeline.dga_current_gain)
    pipeline.run_pipeline(visualize_output=True)
    return outputs[-1]


_TASKS: dict[str, Callable[..., Any]] = {
    "command": _command,
    "python": _python,
    "infinite": _infinite,
    "libraw": libraw.postprocess,
}


def _serve(task: str, folder: str, arguments: dict[str, Any]) -> str | None:
    """Runs one request with its output going to the log, and returns its error message, if any."""
    with open(Path(folder, "log.txt"), "ab") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    os.chdir(folder)
    try:
        if "frame" not in arguments:
            return _TASKS[task](**arguments)
        fields = arguments.pop("frame")
        frame = Frame(np.load("mosaic.npy"), **fields | {"path": fields["path"] and Path(fields["path"])})
        np.save(Path(folder, "image.npy"), images.as_rgb(_TASKS[task](frame, **arguments), "its image"))
    except RenderError as error:
        return str(error)
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
    return None


def main() -> None:
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    pending: queue.SimpleQueue[str] = queue.SimpleQueue()

    def listen() -> None:
        for line in requests:
            pending.put(line)
        # The pipe closes however the parent ends, even by SIGKILL.
        workers.kill_tree(os.getpid())

    threading.Thread(target=listen, daemon=True).start()
    print("null", file=answers, flush=True)
    while True:
        print(json.dumps(_serve(**json.loads(pending.get()))), file=answers, flush=True)


if __name__ == "__main__":
    main()
