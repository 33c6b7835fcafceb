"""The look task: match renders made with hidden settings, on any ISP.

python -m benchmarks.look --scenes FOLDER --isp isp.yaml --methods auto gauss_newton cma --seeds 0 1 2
"""

import argparse
import tempfile

import numpy as np

from benchmarks.tasks import MAX_PSNR, hide_settings
from reen_jax import data, isp, tune
from reen_jax.report import outputs, tables


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", required=True)
    parser.add_argument("--isp", required=True)
    parser.add_argument("--methods", nargs="+", default=["auto"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102])
    parser.add_argument("--budgets", nargs="+", type=int, default=[300])
    parser.add_argument("--keep", help="a folder in which to keep each run")
    flags = parser.parse_args()
    target = isp.load(flags.isp)
    rows: dict[str, list[dict[str, float]]] = {}
    for seed in flags.seeds:
        _, scenes = hide_settings(target, data.load_scenes(flags.scenes), seed)
        for method, budget in ((method, budget) for method in flags.methods for budget in flags.budgets):
            with tempfile.TemporaryDirectory() as scratch:
                workdir = f"{flags.keep or scratch}/{method}-{budget}-{seed}"
                result = tune.tune(
                    target, scenes, budget=budget, method=method, seed=seed, workdir=workdir, progress=False
                )
                outputs.write(result, target)
            held = [scene for scene in result.summary["scenes"] if scene["held_out"]]
            scores = {
                f"{side}_psnr": float(np.mean([min(scene[side]["psnr"], MAX_PSNR) for scene in held]))
                for side in ("start", "tuned")
            } | {key: result.summary[key] for key in ("renders", "seconds", "isp_seconds")}
            print(
                f"seed {seed}, {method}, {budget}:", {key: round(value, 1) for key, value in scores.items()}, flush=True
            )
            rows.setdefault(f"{method}, {budget} renders", []).append(scores)
    print(tables.markdown(rows))


if __name__ == "__main__":
    main()
