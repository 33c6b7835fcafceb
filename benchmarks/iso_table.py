"""A table across ISO against the best single setting, and against a separate run for each node.

python -m benchmarks.iso_table [--seeds 0 1]
"""

import argparse
import functools
import tempfile
from pathlib import Path

from reen_jax import isp, tune
from reen_jax.data import sample
from reen_jax.report import tables

_NODES = (100, 400, 1600, 6400)


def _rows(seed: int, folder: Path) -> dict[str, dict[str, float]]:
    run = functools.partial(tune.tune, isp.load(), seed=seed, progress=False)
    scenes = sample.across_iso()
    result = run(scenes, budget=600, nodes=_NODES, workdir=folder / "table")
    plan, levels = result.plan, result.summary["table"]["by_iso"]
    rows = {
        name: {f"ISO {level['iso']:g}": level[side]["psnr"] for level in levels}
        for name, side in (("Start", "start"), ("Best single setting", "single"), ("Table", "tuned"))
    }
    rows["Table"]["Renders"], separate = result.summary["renders"], {"Renders": 0.0}
    held_groups = {scene.group for scene in plan.held_out}
    for node in _NODES:
        tuning = [scene for scene in scenes if scene.frame().iso == node and scene.group not in held_groups]
        held_out = [scene for scene in plan.held_out if plan.isos[scene] == node]
        summary = run(tuning, held_out=held_out, workdir=folder / str(node)).summary
        separate |= {
            f"ISO {node}": summary["held_out"]["tuned"]["psnr"],
            "Renders": separate["Renders"] + summary["renders"],
        }
    return rows | {"Four separate runs": separate}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    by_seed = []
    for seed in parser.parse_args().seeds:
        with tempfile.TemporaryDirectory() as folder:
            by_seed.append(_rows(seed, Path(folder)))
    print(tables.markdown({name: [rows[name] for rows in by_seed] for name in by_seed[0]}, 2))


if __name__ == "__main__":
    main()
