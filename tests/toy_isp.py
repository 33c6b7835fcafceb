"""A small ISP for tests, as a function and as a program: toy_isp.py RAW PARAMS OUTPUT [FAULT]."""

import json
import os
import subprocess
import sys
import time

import numpy as np


def develop(mosaic, params):
    """RGGB, 12 bits, black at 200, to floats in 0..1."""
    linear = np.clip((mosaic.astype(np.float32) - 200) / 3895, 0, 1)
    planes = [linear[::2, ::2] * params["red"], (linear[::2, 1::2] + linear[1::2, ::2]) / 2, linear[1::2, 1::2] * 1.6]
    rgb = np.stack(planes, axis=-1).repeat(2, axis=0).repeat(2, axis=1)
    for _ in range(params["blur"]):
        rgb = (np.roll(rgb, 1, 1) + 2 * rgb + np.roll(rgb, -1, 1)) / 4
    return np.clip(rgb * params["gain"], 0, 1) ** (1 / params["gamma"])


def render(frame, params):
    if log := os.environ.get("TOY_CALLS"):
        with open(log, "a") as stream:
            print(frame.digest(), json.dumps(params), file=stream)
        time.sleep(0.02)
    return develop(frame.mosaic, params)


def die(frame, params):
    os.abort()


def main(raw, params, output, fault=""):
    if fault == "crash":
        sys.exit("no licence seat is free")
    if fault == "hang":
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
        print("pids", os.getpid(), child.pid, flush=True)
        time.sleep(600)
    with open(params) as stream:
        image = develop(np.fromfile(raw, "<u2").reshape(32, 48), json.load(stream))
    if fault != "silent":
        np.save(output, image[:-2] if fault == "small" else image)
    if fault == "truncated":
        os.truncate(output, 200)


if __name__ == "__main__":
    main(*sys.argv[1:])
