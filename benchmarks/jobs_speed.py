"""Wall time and peak memory of the jobs on the command line: with nothing compiled, and then again.

python -m benchmarks.jobs_speed [--only NAME ...]
"""

import argparse
import dataclasses
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from reen_jax import raw
from reen_jax.data import sample

_LARGE = "--config.scenes={folder}/large.dng"
_CASES = {
    "help": ["--help"],
    "bad-input": ["--config=configs/tune.py", "--config.scenes=nowhere"],
    "check": ["--config=configs/check.py"],
    "render": ["--config=configs/render.py"],
    "render-24MP": ["--config=configs/render.py", _LARGE],
    "enhance": ["--config=configs/enhance.py"],
    "enhance-24MP": ["--config=configs/enhance.py", _LARGE],
    "tune": ["--config=configs/tune.py"],
    "tune-1080p": ["--config=configs/tune.py", "--config.sample_size=(1080,1920)"],
}


def _measure(flags: list[str], folder: str, should_fail: bool) -> str:
    command = [sys.executable, "-m", "reen_jax.main", *flags, f"--workdir={tempfile.mkdtemp(dir=folder)}"]
    environment, began = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/cache"}, time.monotonic()
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if bool(status) != should_fail:
        raise subprocess.CalledProcessError(status, command)
    return f"{time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1e6:.1f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=_CASES, default=list(_CASES))
    small = sample.scenes((400, 600), 0.02)[2].frame()
    for name in parser.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            raw.save(Path(folder, "large.dng"), dataclasses.replace(small, mosaic=np.tile(small.mosaic, (10, 10))))
            flags = [flag.format(folder=folder) for flag in _CASES[name]]
            cold, warm = (_measure(flags, folder, name in ("help", "bad-input")) for _ in range(2))
        print(f"| {name} | {cold} | {warm} |", flush=True)


if __name__ == "__main__":
    main()
