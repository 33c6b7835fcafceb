"""The built-in ISP against a checkout of Infinite-ISP, on one frame: time and agreement.

python -m benchmarks.isp_speed --checkout Infinite-ISP --raw Scene_1920x1080_12bit_RGGB.raw
"""

import argparse
import dataclasses
import functools
import statistics
import timeit

import numpy as np

from reen_jax import isp, raw


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkout", required=True)
    parser.add_argument("--raw", required=True, help="a 12-bit frame")
    flags = parser.parse_args()
    shipped = {"config": f"{flags.checkout}/config/configs.yml"}
    real = isp.from_mapping({"kind": "infinite", "path": flags.checkout} | shipped)
    ours, whole = isp.from_mapping({"kind": "builtin"} | shipped), raw.load(flags.raw)
    for frame in (whole, dataclasses.replace(whole, mosaic=whole.mosaic[:256, :256].copy())):
        agreement = np.mean(np.abs(real.render(frame).astype(int) - ours.render(frame)) <= 1)
        theirs, mine = (
            statistics.median(timeit.repeat(functools.partial(target.render, frame), number=1, repeat=count))
            for target, count in ((real, 3), (ours, 9))
        )
        print(f"{frame.mosaic.shape}: {theirs:.3f} s against {mine:.4f} s, {theirs / mine:.1f} times as fast")
        print(f"  {agreement:.2%} of values within 1 code")


if __name__ == "__main__":
    main()
