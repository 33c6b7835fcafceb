import json
from pathlib import Path

import numpy as np
import support
import toy_isp

from benchmarks import runs, summary, tasks
from reen_jax import isp
from reen_jax.tune import auto


def plant(method, seed, scores):
    path = runs.path_of(Path("curves"), "look", method, seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({budget: [score, 1.0] for budget, score in ({0: 10} | scores).items()}))


def test_a_random_search_with_the_tasks_seed_does_not_draw_its_hidden_settings():
    _, scenes = tasks.hide_settings(support.toy(), support.captures()[:3], seed=1)
    task = tasks._matching(support.toy(), scenes[:2], scenes[2:])
    assert runs.run(task, "random", 1, [60])[60].score < tasks.MAX_PSNR


def test_the_verdicts_compare_seed_by_seed_and_name_the_strongest_rival():
    for seed, (ours, newton) in enumerate([(20, 19), (30, 31), (40, 38)]):
        plant("auto", seed, {100: ours, 300: ours + 2})
        plant("gauss_newton", seed, {100: newton - 4, 300: newton})
        plant("cma", seed, {3000: ours})
    plant("tpe", 2, {3000: 45})
    row = summary.write(Path("curves"), Path("out")).splitlines()[-1]
    # The difference of the medians would be +1.0 at 300.
    assert [cell.strip() for cell in row.split("|")[4:8]] == ["-3.0 (`tpe`, 1)", "+5.0", "+3.0", "100"]
    assert "45.0 [1]" in Path("out/tables.md").read_text()


def test_steps_without_probes_reach_a_planted_look_sooner(monkeypatch):
    def banded(frame, params):
        image = toy_isp.develop(frame.mosaic, support.HIDDEN)
        return image ** np.repeat([params[f"band{band}"] for band in range(16)], 2)[:, None, None]

    target = isp.from_function(
        banded, {f"band{band}": {"default": 1.0, "min": 0.1, "max": 10, "scale": "log"} for band in range(16)}
    )
    _, scenes = tasks.hide_settings(target, support.captures()[:3], seed=1)
    task, early = tasks._matching(target, scenes[:2], scenes[2:]), 24
    coasting = runs.run(task, "measured", 0, [early, 50])
    monkeypatch.setattr(auto, "_MISSES", 0)
    assert coasting[early].score > runs.run(task, "measured", 0, [early, 50])[early].score + 10
