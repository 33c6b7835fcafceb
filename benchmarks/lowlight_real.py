"""Low-light networks against plain gain on the real series, from 1/256 s to 1/32 s.

python -m benchmarks.lowlight_real --data FOLDER --workdir runs/real

It trains a network on synthetic frames alone, with the noise fitted to the dark frame.
"""

import argparse
import dataclasses
from pathlib import Path

import cv2
import numpy as np

from benchmarks.tasks import mcr_frame
from reen_jax import files, images, lowlight, metrics, presets, raw, yamlfile
from reen_jax.jobs import lowlight as lowlight_job
from reen_jax.raw import develop
from reen_jax.raw.frame import split
from reen_jax.report import pictures

_RATIO = 8.0
# The sensor is linear up to about this code, and its last column is dead.
_LINEAR_UP_TO = 150


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--workdir", type=Path, required=True)
    flags = parser.parse_args()
    short, long = mcr_frame(flags.data, "007f"), mcr_frame(flags.data, "03ff")
    # The dark frame's channels have different black levels, which its own darkest pixels show.
    black = np.percentile(split(short.mosaic, short.pattern), 1, axis=(0, 1)).tolist()
    short = dataclasses.replace(short, black_level=tuple(black), white_balance=long.gains(), path=None)
    raw.save(flags.workdir / "dark" / "dark.npy", short)
    sensor = {"bit_depth": 8, "pattern": "RGGB", "black_level": black, "white_balance": list(long.gains())}
    files.write_bytes(flags.workdir / "dark" / "sensor.yaml", yamlfile.dump(sensor).encode())

    config = presets.lowlight_job("lowlight", "")
    config.data.update({"photos": str(flags.data / "photos"), "noise_from": str(flags.workdir / "dark")})
    config.exposure.update({"taken": 1.0, "first": _RATIO / 2, "last": _RATIO, "test": _RATIO, "full": _RATIO})
    config.isp_budget = 0
    lowlight_job.run(config, flags.workdir / "training")

    usable = cv2.dilate((long.mosaic >= _LINEAR_UP_TO).astype(np.uint8), np.ones((5, 5))) == 0
    usable[:, -3:] = False
    wanted, own = develop.develop(long), lowlight.load_model(flags.workdir / "training")
    made = {"plain gain": develop.develop(short, _RATIO)}
    made |= {
        name: lowlight.enhance(short, model, ratio=_RATIO, bits=16)
        for name, model in (("fitted", own), ("shipped", None))
    }
    for name, image in made.items():
        print(f"{name}: {metrics.over_frame(metrics.psnr, image[usable][None], wanted[usable][None]):.2f} dB")
    tiles = [pictures.tile(image, name, side=900) for name, image in (made | {"1/32 s": wanted}).items()]
    images.write(flags.workdir / "comparison.png", pictures.sheet(tiles, 2))


if __name__ == "__main__":
    main()
