"""How well a saved proxy stands in for the ISP, on scenes and settings that it has not seen.

python -m benchmarks.proxy_fidelity --proxy WORKDIR --scenes FOLDER --isp isp.yaml
"""

import argparse

import numpy as np

from benchmarks.tasks import hide_settings
from reen_jax import data, isp, tune
from reen_jax.report import tables
from reen_jax.train import stages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proxy", required=True)
    parser.add_argument("--scenes", required=True)
    parser.add_argument("--isp", required=True, help="the description that the proxy was trained on")
    parser.add_argument("--draws", type=int, default=12)
    flags = parser.parse_args()
    proxy, target, scenes = tune.load_proxy(flags.proxy), isp.load(flags.isp), data.load_scenes(flags.scenes)
    anywhere = np.random.default_rng(0).random((flags.draws, len(proxy.space)))
    rows: dict[str, list[dict[str, float]]] = {}
    for name, settings in {
        "hidden settings": [hide_settings(target, scenes, 100 + draw)[0] for draw in range(flags.draws)],
        "whole ranges": [proxy.space.decode(point) for point in anywhere],
    }.items():
        cases = (
            (
                target.geometry.apply(frame.planes(), cell=2),
                start,
                proxy.space.encode(params),
                target.render(frame, params),
            )
            for frame in (scene.frame() for scene in scenes)
            for start in [target.render(frame)]
            for params in settings
        )
        rows |= {
            f"{name}, {row}": [scores] for row, scores in stages.fidelity(proxy.network, proxy.weights, cases).items()
        }
    print(tables.markdown(rows))


if __name__ == "__main__":
    main()
